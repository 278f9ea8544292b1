//! A WebSocket under the server's limits, in its request's span and log line.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::FromRequestParts;
use axum::http::header::SEC_WEBSOCKET_PROTOCOL;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode};
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{DuplexStream, Join, WriteHalf, duplex, join, split};
use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_tungstenite::WebSocketStream;
use tracing::{Instrument, Span};
use tungstenite::Message;
use tungstenite::error::{Error, ProtocolError};
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use super::ending::{Ending, Expect, PROBE_INTERVAL, ending};
use super::fragments::{FRAGMENT_BYTES, relay};
use crate::config::ByteSize;
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::guard::{key_removed, subprotocols};
use crate::server::http::request::RequestInfo;
use crate::server::http::trace;
use crate::server::limits::sessions::SessionPermit;

/// How long the client gets to read the last messages. Closing while it still sends would reset the
/// connection, and lose them.
const LINGER: Duration = Duration::from_secs(1);
/// The protocol's limit on a close frame's reason.
const MAX_REASON_BYTES: usize = 123;

pub struct SocketUpgrade {
    response: Response,
    upgraded: OnUpgrade,
    headers: HeaderMap,
    app: Arc<App>,
}

pub struct Socket {
    pub permit: Arc<SessionPermit>,
    frames: Frames,
    /// The handshake's, which hold its key.
    headers: HeaderMap,
    app: Arc<App>,
}

struct Frames {
    stream: WebSocketStream<Join<DuplexStream, WriteHalf<TokioIo<Upgraded>>>>,
    /// Dropping it ends the task that reads from the client.
    _relay: JoinSet<()>,
    refusals: Receiver<ApiError>,
    max_bytes: usize,
    /// What was read while the session expected nothing.
    unread: Option<Result<Bytes>>,
    /// It is not after a fault in the framing.
    is_readable: bool,
    next_probe: Instant,
}

pub struct ClientLeft;

/// Why no message will come.
pub enum Stop {
    Left,
    Ending(Ending),
}

impl From<ClientLeft> for Stop {
    fn from(_: ClientLeft) -> Self {
        Self::Left
    }
}

impl From<ApiError> for Stop {
    fn from(fault: ApiError) -> Self {
        Self::Ending(Ending::Fault(fault))
    }
}

impl FromRequestParts<Arc<App>> for SocketUpgrade {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let refuse = |cause| ApiError::invalid(format!("this route is a WebSocket: {cause}"));
        let request = Request::from_parts(head.clone(), ());
        let response = create_response_with_body(&request, Body::empty).map_err(refuse)?;
        let missing = || refuse(ProtocolError::MissingConnectionUpgradeHeader.into());
        let upgraded = head.extensions.remove().ok_or_else(missing)?;
        Ok(Self { response, upgraded, headers: head.headers.clone(), app: Arc::clone(app) })
    }
}

impl SocketUpgrade {
    /// Echoes this subprotocol if the client offers it.
    pub fn protocol(mut self, name: &'static str) -> Self {
        if subprotocols(&self.headers).any(|offered| offered == name) {
            self.response
                .headers_mut()
                .insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
        }
        self
    }

    /// A message may have `max_bytes`, or `max_upload` if that is less.
    pub async fn serve<F>(
        self,
        max_bytes: usize,
        session: impl FnOnce(Socket) -> F + Send + 'static,
    ) -> Result<Response>
    where
        F: Future<Output = Result<(), ClientLeft>> + Send,
    {
        let Self { mut response, upgraded, headers, app } = self;
        let (permit, (running, mark)) = (app.sockets.take().await?, trace::session());
        let max_bytes = max_bytes.min(app.settings.max_upload.try_into().unwrap_or(usize::MAX));
        let (request, span) = (RequestInfo::current(), Span::current());
        tokio::spawn(async move {
            let Ok(connection) = upgraded.await else { return };
            let frames = Frames::new(&app, connection, max_bytes).await;
            let socket = Socket { permit, frames, headers, app };
            let _ = request.scope(session(socket)).instrument(span).await;
            drop(running);
        });
        response.extensions_mut().insert(mark);
        Ok(response)
    }
}

impl Socket {
    /// The next message of either kind. If none is expected, it only waits for the client to leave
    /// or to lose its key. It loses nothing if it is cancelled.
    pub async fn receive(&mut self, expect: Expect) -> Result<Bytes, Stop> {
        let Self { permit, frames, headers, app } = self;
        let is_wanted = expect != Expect::Nothing;
        tokio::select! {
            biased;
            refusal = key_removed(app, headers) => Err(refusal.into()),
            ending = ending(app, permit, expect), if is_wanted => Err(Stop::Ending(ending)),
            message = frames.next(is_wanted) => Ok(message??),
        }
    }

    pub async fn left(&mut self) -> ClientLeft {
        self.frames.next(false).await.err().unwrap_or(ClientLeft)
    }

    /// A client that is being sent away is not waited for if it doesn't read.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<(), ClientLeft> {
        tokio::select! {
            biased;
            sent = self.frames.stream.send(message.into()) => sent.map_err(|_| ClientLeft),
            () = self.permit.dismissed() => Err(ClientLeft),
            _ = async { key_removed(&self.app, &self.headers).await; sleep(LINGER).await } => Err(ClientLeft),
        }
    }

    pub async fn close(mut self, ending: Ending) -> Result<(), ClientLeft> {
        let (code, reason) = match &ending {
            Ending::Drain => (CloseCode::Away, "the server is stopping"),
            Ending::Fault(fault) => {
                RequestInfo::current().record().failure = Some(fault.clone());
                (code_of(fault.status), fault.message.as_str())
            }
        };
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
        self.send(Message::Close(Some(CloseFrame { code, reason }))).await?;
        let discard = async {
            while let Some(Ok(_)) = self.frames.stream.next().await {}
            if code == CloseCode::Size {
                // The rest of that message is still coming.
                sleep(LINGER).await;
            }
        };
        tokio::select! {
            _ = timeout(LINGER, discard) => {}
            () = self.permit.dismissed() => {}
        }
        Ok(())
    }
}

impl Frames {
    async fn new(app: &Arc<App>, connection: Upgraded, max_bytes: usize) -> Self {
        let (reader, writer) = split(TokioIo::new(connection));
        let ((fragments, pipe), (refuse, refusals)) = (duplex(FRAGMENT_BYTES), channel(1));
        let _relay = JoinSet::from_iter([relay(Arc::clone(app), reader, pipe, max_bytes, refuse)]);
        let config = WebSocketConfig::default().read_buffer_size(FRAGMENT_BYTES);
        let config = config.max_message_size(Some(max_bytes)).max_frame_size(Some(max_bytes));
        let stream = join(fragments, writer);
        let stream = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
        let next_probe = Instant::now();
        Self { stream, _relay, refusals, max_bytes, unread: None, is_readable: true, next_probe }
    }

    /// Unless a message `is_wanted`, it reads at most one ahead, and returns only if the client leaves.
    async fn next(&mut self, is_wanted: bool) -> Result<Result<Bytes>, ClientLeft> {
        loop {
            if let Some(message) = self.unread.take_if(|_| is_wanted) {
                return Ok(message);
            }
            // Nothing is read until the answer to a ping has gone, or the answers would pile up.
            self.stream.flush().await.map_err(|_| ClientLeft)?;
            if self.unread.is_some() || !self.is_readable {
                sleep_until(self.next_probe).await;
                self.next_probe = Instant::now() + PROBE_INTERVAL;
                self.stream.feed(Message::Ping(Bytes::new())).await.map_err(|_| ClientLeft)?;
                continue;
            }
            let read = tokio::select! {
                biased;
                Some(refusal) = self.refusals.recv() => Err(refusal),
                read = self.stream.next() => match read.ok_or(ClientLeft)? {
                    Ok(message) => Ok(message),
                    Err(cause) => Err(self.explain(cause)?),
                },
            };
            self.unread = match read {
                Ok(message @ (Message::Text(_) | Message::Binary(_))) => {
                    Some(Ok(message.into_data()))
                }
                // The library answers pings and a close.
                Ok(_) => None,
                Err(fault) => {
                    self.is_readable = false;
                    Some(Err(fault))
                }
            };
            self.next_probe = Instant::now() + PROBE_INTERVAL;
        }
    }

    fn explain(&self, cause: Error) -> Result<ApiError, ClientLeft> {
        match cause {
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

fn code_of(status: StatusCode) -> CloseCode {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => CloseCode::Size,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => CloseCode::Again,
        _ if status.is_server_error() => CloseCode::Error,
        _ => CloseCode::Policy,
    }
}
