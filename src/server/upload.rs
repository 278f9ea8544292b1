//! Receives bodies into a bounded memory, and drops those that come too slowly.

use std::time::Duration;

use axum::body::BodyDataStream;
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until, timeout};

use super::app::App;
use super::crowding::CROWDED_GRACE;
use super::error::{ApiError, Result};
use crate::config::{ByteSize, ServerSettings};

/// Bytes a second. An upload may fall `client_timeout` behind this rate.
const LEAST_RATE: f64 = 1024.0;
/// While another caller waits for room, an upload may fall only [`CROWDED_GRACE`] behind this rate.
const CROWDED_RATE: f64 = 64.0 * 1024.0;
/// A request for speech holds at most one voice, which is 43 MiB in base64.
const MAX_SPEECH_BYTES: u64 = 64 << 20;
/// How long an upload waits for memory. Slow ones have been dropped by then.
const MEMORY_WAIT: Duration = Duration::from_millis(1500);

/// The whole body, and its share of the memory for uploads. The share is taken as bytes arrive, so
/// announcing a large body reserves nothing.
pub async fn receive(
    app: &App,
    chunks: &mut BodyDataStream,
    limit: u64,
) -> Result<(Vec<u8>, OwnedSemaphorePermit)> {
    let (mut bytes, mut reserved) = (Vec::new(), reserve(app, 0).await?);
    // The times at which uploads at the two rates would have sent as much as this one.
    let (mut least, mut crowded) = (Instant::now(), Instant::now());
    loop {
        let chunk = tokio::select! {
            biased;
            () = sleep_until(least + app.settings.client_timeout) => return Err(too_slow()),
            chunk = chunks.next() => chunk,
            () = app.crowding.after(crowded + CROWDED_GRACE) => return Err(too_slow()),
        };
        let Some(chunk) = chunk else { return Ok((bytes, reserved)) };
        let chunk = chunk.map_err(|_| ApiError::invalid("the request's body broke off"))?;
        check_size((bytes.len() + chunk.len()) as u64, limit)?;
        let arrived = Instant::now();
        reserved.merge(reserve(app, chunk.len()).await?);
        bytes.extend_from_slice(&chunk);
        for (due, rate) in [(&mut least, LEAST_RATE), (&mut crowded, CROWDED_RATE)] {
            let earned = Duration::from_secs_f64(chunk.len() as f64 / rate) + arrived.elapsed();
            // Never ahead of the clock, so that a fast start buys no time for a trickle.
            *due = Instant::now().min(*due + earned);
        }
    }
}

async fn reserve(app: &App, bytes: usize) -> Result<OwnedSemaphorePermit> {
    let reserved = timeout(MEMORY_WAIT, app.crowding.acquire(&app.upload_budget, bytes as u32));
    reserved.await.map_err(|_| ApiError::busy("the memory for uploads is full; try again shortly"))
}

/// The most bytes that a body for this path may have.
pub fn size_limit(settings: &ServerSettings, path: &str) -> u64 {
    match path {
        "/v1/audio/speech" | "/v1/tts" | "/api/tts" => settings.max_upload.min(MAX_SPEECH_BYTES),
        _ => settings.max_upload,
    }
}

pub fn check_size(bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit {
        let cause = format!("the request is over the limit of {}", ByteSize(limit));
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    Ok(())
}

pub fn too_slow() -> ApiError {
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request's body took too long to arrive")
}
