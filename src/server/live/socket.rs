//! A WebSocket under the server's limits, in its request's span and log line.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::FromRequestParts;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{Instrument, Span};

use crate::config::ByteSize;
use crate::server::app::{App, MAX_SOCKETS};
use crate::server::error::{ApiError, Result};
use crate::server::request::RequestInfo;
use crate::server::trace;

/// How long the client gets to read the last messages. Closing while it still sends would reset the
/// connection, and lose them.
const LINGER: Duration = Duration::from_secs(1);
/// The protocol's limit on a close frame's reason.
const MAX_REASON_BYTES: usize = 123;
const READ_BUFFER_BYTES: usize = 16 << 10;

/// A handshake that has a place among the server's sockets.
pub struct SocketUpgrade {
    handshake: WebSocketUpgrade,
    place: OwnedSemaphorePermit,
    app: Arc<App>,
}

pub struct Socket {
    stream: WebSocket,
    max_bytes: usize,
    idle_timeout: Duration,
    last_active: Instant,
}

pub struct ClientLeft;

/// Why the server reads no more from a client that is still there.
pub enum Ending {
    Done,
    Drain,
    Fault(ApiError),
}

impl FromRequestParts<Arc<App>> for SocketUpgrade {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let handshake = WebSocketUpgrade::from_request_parts(head, app).await.map_err(|cause| {
            ApiError::invalid(format!("this route is a WebSocket: {}", cause.body_text()))
        })?;
        let place = Arc::clone(&app.sockets).try_acquire_owned().map_err(|_| {
            ApiError::busy(format!("the server has its limit of {MAX_SOCKETS} WebSockets open"))
        })?;
        Ok(Self { handshake, place, app: Arc::clone(app) })
    }
}

impl SocketUpgrade {
    /// Echoes this subprotocol if the client offers it.
    pub fn protocol(self, name: &'static str) -> Self {
        Self { handshake: self.handshake.protocols([name]), ..self }
    }

    /// A message may have `max_bytes`, or `max_upload` if that is less.
    pub fn serve<F>(
        self,
        max_bytes: usize,
        session: impl FnOnce(Socket) -> F + Send + 'static,
    ) -> Response
    where
        F: Future<Output = Result<(), ClientLeft>> + Send,
    {
        let Self { handshake, place, app } = self;
        let max_bytes = max_bytes.min(app.settings.max_upload.try_into().unwrap_or(usize::MAX));
        let (idle_timeout, (running, mark)) = (app.settings.idle_timeout, trace::session());
        let (request, span) = (RequestInfo::current(), Span::current());
        let handshake = handshake.read_buffer_size(READ_BUFFER_BYTES);
        let handshake = handshake.max_message_size(max_bytes).max_frame_size(max_bytes);
        let mut response = handshake.on_upgrade(move |stream| async move {
            let socket = Socket { stream, max_bytes, idle_timeout, last_active: Instant::now() };
            let _ = request.scope(session(socket)).instrument(span).await;
            drop((place, running));
        });
        response.extensions_mut().insert(mark);
        response
    }
}

impl Socket {
    /// The next message of either kind, or why there will be none. It loses nothing if it is
    /// cancelled.
    pub async fn receive(&mut self) -> Result<Result<Bytes>, ClientLeft> {
        loop {
            let deadline = self.last_active + self.idle_timeout;
            let Ok(received) = timeout_at(deadline, self.stream.recv()).await else {
                let cause = format!("the session was idle for {:?}", self.idle_timeout);
                return Ok(Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, cause)));
            };
            match received.ok_or(ClientLeft)? {
                Ok(message @ (Message::Text(_) | Message::Binary(_))) => {
                    self.last_active = Instant::now();
                    return Ok(Ok(message.into_data()));
                }
                // The library answers pings and a close as it reads on.
                Ok(_) => {}
                Err(cause) => return self.explain(cause).map(Err),
            }
        }
    }

    pub fn last_active(&self) -> Instant {
        self.last_active
    }

    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), ClientLeft> {
        self.stream.send(message.into()).await.map_err(|_| ClientLeft)?;
        self.last_active = Instant::now();
        Ok(())
    }

    pub async fn close(mut self, ending: Ending) -> Result<(), ClientLeft> {
        let (code, reason) = match &ending {
            Ending::Done => (close_code::NORMAL, ""),
            Ending::Drain => (close_code::AWAY, "the server is stopping"),
            Ending::Fault(fault) => {
                RequestInfo::current().record().failure = Some(fault.clone());
                (code_of(fault.status), fault.message.as_str())
            }
        };
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
        self.send(Message::Close(Some(CloseFrame { code, reason }))).await?;
        if code == close_code::SIZE {
            // The rest of that message can't be read.
            sleep(LINGER).await;
        }
        let discard = async { while let Some(Ok(_)) = self.stream.recv().await {} };
        let _ = timeout(LINGER, discard).await;
        Ok(())
    }

    fn explain(&self, cause: axum::Error) -> Result<ApiError, ClientLeft> {
        use tungstenite::error::{Error, ProtocolError};
        match cause.into_inner().downcast_ref().ok_or(ClientLeft)? {
            Error::Capacity(_) => {
                let most = ByteSize(self.max_bytes as u64);
                let cause = format!("a message is over the limit of {most}");
                Ok(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, cause))
            }
            Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => Err(ClientLeft),
            cause @ (Error::Protocol(_) | Error::Utf8(_)) => {
                Ok(ApiError::invalid(format!("can't read a message: {cause}")))
            }
            _ => Err(ClientLeft),
        }
    }
}

fn code_of(status: StatusCode) -> u16 {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => close_code::SIZE,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => close_code::AGAIN,
        _ if status.is_server_error() => close_code::ERROR,
        _ => close_code::POLICY,
    }
}
