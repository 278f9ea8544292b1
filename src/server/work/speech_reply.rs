//! A speech job's audio as a reply: streamed, or held back until its length is known.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::job::Update;
use super::speech_output::{SpeechSummary, UnreadAudio};
use super::synthesis::SpeechJob;
use crate::audio::AudioFormat;
use crate::config::ByteSize;
use crate::server::app::App;
use crate::server::error::{ApiError, Result};

/// The most of one reply that is held back.
const MAX_HELD_BYTES: usize = 64 << 20;

impl SpeechJob {
    /// One continuous file, sent as it is made. A failure on the way breaks the connection.
    pub async fn into_stream(mut self, format: AudioFormat) -> Result<Response> {
        // Waiting for the first block gives a bad request its own status, and not a broken 200.
        Ok(match self.next().await? {
            Update::Part(part) => self.stream_after(part.audio, format),
            Update::End(_) => [(CONTENT_TYPE, format.mime())].into_response(),
        })
    }

    /// A file with its true length, if the speech ends within `wait` of its first block and there
    /// is memory to hold it. Otherwise a stream.
    pub async fn into_file_or_stream(
        mut self,
        app: &App,
        format: AudioFormat,
        wait: Duration,
    ) -> Result<Response> {
        let (held, summary) = self.hold(app, wait).await?;
        let held = Bytes::from_owner(held);
        Ok(match summary {
            Some(_) => ([(CONTENT_TYPE, format.mime())], held).into_response(),
            None => self.stream_after(held, format),
        })
    }

    /// The finished file, which from here on counts against no budget.
    pub async fn into_file(mut self, app: &App) -> Result<(Bytes, SpeechSummary)> {
        match self.hold(app, app.settings.request_timeout).await? {
            (held, Some(summary)) => Ok((held.bytes.into(), summary)),
            (held, None) if held.bytes.len() > MAX_HELD_BYTES => {
                let most = ByteSize(MAX_HELD_BYTES as u64);
                Err(ApiError::invalid(format!("the audio is over the limit of {most} for a file")))
            }
            _ => Err(ApiError::busy("the memory for unread audio is full; try again shortly")),
        }
    }

    /// Gathers audio under the budget for unread audio. With a summary, it is the whole file.
    async fn hold(
        &mut self,
        app: &App,
        wait: Duration,
    ) -> Result<(UnreadAudio, Option<SpeechSummary>)> {
        let reserve = |bytes| Arc::clone(&app.unread_budget).try_acquire_many_owned(bytes);
        let reserved = reserve(0).map_err(anyhow::Error::new)?;
        let mut held = UnreadAudio::empty(reserved);
        let (mut update, deadline) = (self.next().await?, Instant::now() + wait);
        loop {
            let length = match update {
                Update::Part(part) => {
                    held.bytes.extend_from_slice(&part.audio);
                    part.audio.len() as u32
                }
                Update::End(summary) => {
                    let header = summary.header.as_deref().unwrap_or_default();
                    held.bytes.iter_mut().zip(header).for_each(|(old, new)| *old = *new);
                    return Ok((held, Some(summary)));
                }
            };
            let Ok(share) = reserve(length) else { return Ok((held, None)) };
            held.reserved.merge(share);
            if held.bytes.len() > MAX_HELD_BYTES {
                return Ok((held, None));
            }
            let Ok(next) = timeout_at(deadline, self.next()).await else { return Ok((held, None)) };
            update = next?;
        }
    }

    fn stream_after(self, first: Bytes, format: AudioFormat) -> Response {
        let rest = self.rest().map(|update| match update {
            Ok(Update::Part(part)) => Ok(part.audio),
            Ok(Update::End(_)) => Ok(Bytes::new()),
            Err(error) => Err(error.message),
        });
        let body = Body::from_stream(stream::iter([Ok(first)]).chain(rest));
        ([(CONTENT_TYPE, format.mime())], body).into_response()
    }
}
