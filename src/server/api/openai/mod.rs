//! OpenAI's audio API (<https://platform.openai.com/docs/api-reference/audio>).

mod models;
mod realtime;
mod speakers;
pub mod speech;
mod transcript_reply;
mod transcription;
mod voices;

use std::convert::Infallible;

use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde_json::Value;

use super::Routes;
use crate::server::error::Result;

pub fn routes() -> Routes {
    speech::routes()
        .merge(transcription::routes())
        .merge(voices::routes())
        .merge(models::routes())
        .merge(realtime::routes())
}

/// Server-sent events. A failure is the last of them, which the official clients raise.
fn event_stream(events: impl Stream<Item = Result<Value>> + Send + 'static) -> Response {
    let events = events.map(|event| {
        let data = event.unwrap_or_else(|error| error.openai_body());
        Ok::<_, Infallible>(sse::Event::default().data(data.to_string()))
    });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}
