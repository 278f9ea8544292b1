//! One Wyoming connection, as events in and out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::http::StatusCode;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader, WriteHalf, split};
use tokio::time::{Instant, timeout_at};

use super::event::{self, Event, ReadError};
use crate::server::app::App;
use crate::server::connections::Connection;
use crate::server::error::ApiError;

/// How a request went, if its client is still there.
pub type Outcome = Result<(), ApiError>;

#[derive(Clone, Copy)]
pub enum Abandoned {
    Transcription,
    Speech,
}

pub struct Client {
    /// A stream keeps a half-read event when a wait for it is cancelled.
    events: BoxStream<'static, Result<Event, ReadError>>,
    writer: WriteHalf<Connection>,
    idle_timeout: Duration,
    last_active: Instant,
    is_readable: bool,
    abandoned: Option<Abandoned>,
}

impl Client {
    pub fn new(app: &Arc<App>, connection: Connection) -> Self {
        let (reader, writer) = split(connection);
        let state = (Arc::clone(app), BufReader::new(reader));
        let events = stream::unfold(state, |(app, mut reader)| async move {
            Some((event::read(&app, &mut reader).await, (app, reader)))
        });
        let (idle_timeout, last_active) = (app.settings.idle_timeout, Instant::now());
        Self {
            events: events.boxed(),
            writer,
            idle_timeout,
            last_active,
            is_readable: true,
            abandoned: None,
        }
    }

    /// It is not after a fault that leaves the next event's start unknown, or after a long silence.
    pub fn is_readable(&self) -> bool {
        self.is_readable
    }

    /// The next event, or what was wrong with it. It loses nothing if it is cancelled.
    pub async fn receive(&mut self) -> Result<Result<Event, ApiError>> {
        let read = timeout_at(self.last_active + self.idle_timeout, self.events.next()).await;
        self.last_active = Instant::now();
        let fault = match read {
            Ok(Some(Ok(event))) => return Ok(Ok(self.unless_abandoned(event))),
            Ok(Some(Err(ReadError::Invalid(refusal)))) => return Ok(Err(refusal)),
            Ok(Some(Err(ReadError::Closed)) | None) => bail!("the client left"),
            Ok(Some(Err(ReadError::Unframed(fault)))) => fault,
            Err(_) => {
                let cause = format!("the connection was idle for {:?}", self.idle_timeout);
                ApiError::new(StatusCode::REQUEST_TIMEOUT, cause)
            }
        };
        self.is_readable = false;
        Ok(Err(fault))
    }

    fn unless_abandoned(&mut self, event: Event) -> Event {
        match (self.abandoned, &event) {
            (Some(Abandoned::Transcription), Event::AudioStart | Event::AudioChunk(..))
            | (Some(Abandoned::Speech), Event::Synthesize(_)) => return Event::Other,
            (_, Event::AudioStop | Event::SynthesizeStop)
            | (_, Event::Transcribe(_) | Event::SynthesizeStart(_)) => self.abandoned = None,
            _ => {}
        }
        event
    }

    /// Drops the events that are still to come of a request that has failed.
    pub fn abandon(&mut self, request: Abandoned) {
        self.abandoned = Some(request);
    }

    pub async fn send(&mut self, kind: &str, data: Value) -> Result<()> {
        self.send_with_payload(kind, data, &[]).await
    }

    pub async fn send_with_payload(
        &mut self,
        kind: &str,
        data: Value,
        payload: &[u8],
    ) -> Result<()> {
        // Clients limit a line to 64 KiB, so the data follows it.
        let data = data.to_string();
        let header =
            json!({ "type": kind, "data_length": data.len(), "payload_length": payload.len() });
        self.writer.write_all(&[format!("{header}\n{data}").as_bytes(), payload].concat()).await?;
        self.last_active = Instant::now();
        Ok(())
    }

    pub async fn pong(&mut self, text: Option<String>) -> Result<()> {
        self.send("pong", json!({ "text": text })).await
    }

    pub async fn send_error(&mut self, error: &ApiError) -> Result<()> {
        let code = error.status.canonical_reason().map(|it| it.to_lowercase().replace(' ', "-"));
        self.send("error", json!({ "text": error.message, "code": code })).await
    }

    /// Tells the client why its request failed.
    pub async fn refuse(&mut self, refusal: ApiError) -> Result<Outcome> {
        self.send_error(&refusal).await.map(|()| Err(refusal))
    }
}
