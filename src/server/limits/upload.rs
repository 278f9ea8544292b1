//! Receives bodies into a bounded memory, and drops those that come too slowly.

use std::time::Duration;

use axum::body::BodyDataStream;
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until, timeout};

use super::pressure::PRESSED_GRACE;
use crate::config::{ByteSize, ServerSettings};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};

/// Bytes a second. An upload may fall `client_timeout` behind this rate.
const LEAST_RATE: f64 = 1024.0;
/// While another caller waits for room, an upload may fall only [`PRESSED_GRACE`] behind this rate.
const PRESSED_RATE: f64 = 64.0 * 1024.0;
/// A request for speech holds at most one voice, which is 43 MiB in base64.
const MAX_SPEECH_BYTES: u64 = 64 << 20;
/// How long an upload waits for memory. Slow ones have been dropped by then.
const MEMORY_WAIT: Duration = Duration::from_millis(1500);

/// The whole body, and its share of the memory for uploads.
pub async fn receive(
    app: &App,
    chunks: &mut BodyDataStream,
    limit: u64,
) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>)> {
    let (mut bytes, mut intake) = (Vec::new(), Intake::new(app));
    while let Some(chunk) = intake.in_time(chunks.next()).await? {
        let chunk = chunk.map_err(|_| ApiError::invalid("the request's body broke off"))?;
        check_size((bytes.len() + chunk.len()) as u64, limit)?;
        intake.reserve(chunk.len()).await?;
        bytes.extend_from_slice(&chunk);
    }
    Ok((bytes, intake.reserved))
}

/// The pace of one body or large message, and its share of the memory for uploads. The share is taken
/// as bytes arrive, so announcing a large size reserves nothing.
pub struct Intake<'a> {
    app: &'a App,
    reserved: Option<OwnedSemaphorePermit>,
    /// The times at which uploads at the two rates would have sent as much as this one.
    least: Instant,
    pressed: Instant,
}

impl<'a> Intake<'a> {
    pub fn new(app: &'a App) -> Self {
        Self { app, reserved: None, least: Instant::now(), pressed: Instant::now() }
    }

    /// Waits for more bytes, until the upload is too far behind.
    pub async fn in_time<T>(&self, more: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = sleep_until(self.least + self.app.settings.client_timeout) => Err(too_slow()),
            more = more => Ok(more),
            () = self.app.pressure.after(self.pressed + PRESSED_GRACE) => Err(too_slow()),
        }
    }

    /// For bytes that have just arrived.
    pub async fn reserve(&mut self, bytes: usize) -> Result<()> {
        let (arrived, App { pressure, upload_budget, .. }) = (Instant::now(), self.app);
        let full = |_| ApiError::busy("the memory for uploads is full; try again shortly");
        let share = timeout(MEMORY_WAIT, pressure.acquire(upload_budget, bytes as u32));
        let mut share = share.await.map_err(full)?;
        self.reserved.take().into_iter().for_each(|earlier| share.merge(earlier));
        self.reserved = Some(share);
        for (due, rate) in [(&mut self.least, LEAST_RATE), (&mut self.pressed, PRESSED_RATE)] {
            let earned = Duration::from_secs_f64(bytes as f64 / rate) + arrived.elapsed();
            // Never ahead of the clock, so that a fast start buys no time for a trickle.
            *due = Instant::now().min(*due + earned);
        }
        Ok(())
    }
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
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "the upload took too long to arrive")
}
