//! One Wyoming connection, as events in and out.

use std::pin::Pin;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::stream::{self, BoxStream, Peekable, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader, WriteHalf, split};
use tokio::time::{Instant, sleep_until, timeout};

use super::event::{self, Event, ReadError};
use crate::server::app::App;
use crate::server::error::ApiError;
use crate::server::http::connections::Connection;
use crate::server::limits::sessions::SessionPermit;
use crate::server::live::{Ending, Expect, PROBE_INTERVAL, ending};

/// How a request went, if its client is still there.
pub type Outcome = Result<(), ApiError>;

pub enum Received {
    Event(Event),
    /// Only this event is lost.
    Invalid(ApiError),
    /// No more events will be read.
    Ending(Ending),
}

pub struct Client {
    pub permit: Arc<SessionPermit>,
    /// A stream keeps a half-read event when a wait for it is cancelled.
    events: Peekable<BoxStream<'static, Result<Event, ReadError>>>,
    writer: WriteHalf<Connection>,
    next_probe: Instant,
    is_open: bool,
    app: Arc<App>,
}

impl Client {
    /// A connection that gets no permit is told why.
    pub async fn new(
        app: Arc<App>,
        mut connection: Connection,
        permit: Result<Arc<SessionPermit>, ApiError>,
    ) -> Result<Self> {
        let permit = match permit {
            Ok(permit) => permit,
            Err(refusal) => {
                connection.write_all(&event::error(&refusal)).await?;
                return Err(refusal.into());
            }
        };
        let (reader, writer) = split(connection);
        let state = (Arc::clone(&app), BufReader::new(reader));
        let events = stream::unfold(state, |(app, mut reader)| async move {
            Some((event::read(&app, &mut reader).await, (app, reader)))
        });
        let (events, next_probe) = (events.boxed().peekable(), Instant::now());
        Ok(Self { permit, events, writer, next_probe, is_open: true, app })
    }

    /// Whether it can carry another request.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// If no event is expected, it only waits for the client to leave, which is an error. It loses
    /// nothing if it is cancelled.
    pub async fn receive(&mut self, expect: Expect) -> Result<Received> {
        if expect == Expect::Nothing {
            // Until something comes, the client is there. After the end of its input it may still be.
            Pin::new(&mut self.events).peek().await;
            loop {
                sleep_until(self.next_probe).await;
                self.next_probe = Instant::now() + PROBE_INTERVAL;
                // The next event's JSON may begin with white space.
                self.writer.write_all(b" ").await?;
            }
        }
        let read = tokio::select! {
            biased;
            ending = ending(&self.app, &self.permit, expect) => Received::Ending(ending),
            read = self.events.next() => match read {
                Some(Ok(event)) => Received::Event(event),
                Some(Err(ReadError::Invalid(refusal))) => Received::Invalid(refusal),
                Some(Err(ReadError::Unframed(fault))) => Received::Ending(Ending::Fault(fault)),
                Some(Err(ReadError::Closed)) | None => bail!("the client left"),
            },
        };
        self.is_open &= !matches!(read, Received::Ending(_));
        self.next_probe = Instant::now() + PROBE_INTERVAL;
        Ok(read)
    }

    /// Answers what belongs to no request. The protocol drops the events that a service has no use for.
    pub async fn answer_aside(&mut self, received: Received) -> Result<()> {
        match received {
            Received::Event(Event::Ping { text }) => {
                self.write(&event::encode("pong", &json!({ "text": text }), &[])).await
            }
            Received::Invalid(fault) | Received::Ending(Ending::Fault(fault)) => {
                self.write(&event::error(&fault)).await
            }
            _ => Ok(()),
        }
    }

    pub async fn send(&mut self, kind: &str, data: Value) -> Result<()> {
        self.send_with_payload(kind, &data, &[]).await
    }

    pub async fn send_with_payload(
        &mut self,
        kind: &str,
        data: &Value,
        payload: &[u8],
    ) -> Result<()> {
        self.write(&event::encode(kind, data, payload)).await.map(|()| self.permit.touch())
    }

    /// Tells the client why its request failed. The connection then closes, since Home Assistant
    /// before mid-2026 ignores the event and waits.
    pub async fn refuse(&mut self, refusal: ApiError) -> Result<Outcome> {
        self.is_open = false;
        self.write(&event::error(&refusal)).await.map(|()| Err(refusal))
    }

    /// Closing while the client still sends would reset the connection, and lose the last events.
    pub async fn close(mut self) -> Result<()> {
        self.writer.shutdown().await?;
        let discard =
            async { while !matches!(self.events.next().await, Some(Err(ReadError::Closed))) {} };
        tokio::select! {
            _ = timeout(self.app.settings.client_timeout, discard) => {}
            _ = ending(&self.app, &self.permit, Expect::More) => {}
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        tokio::select! {
            biased;
            written = self.writer.write_all(bytes) => Ok(written?),
            () = self.permit.dismissed() => bail!("the client read nothing, and another needed its place"),
        }
    }
}
