//! Receives bodies into a bounded memory, and drops those that come too slowly.

use std::sync::Arc;
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::app::App;
use super::error::{ApiError, Result};
use crate::config::{ByteSize, ServerSettings};

/// Bytes a second. An upload may fall `client_timeout` behind this rate.
const LEAST_RATE: f64 = 1024.0;
/// While another caller waits for room, an upload may fall only [`CROWDED_GRACE`] behind this rate.
const CROWDED_RATE: f64 = 64.0 * 1024.0;
pub const CROWDED_GRACE: Duration = Duration::from_secs(1);
/// How long an upload waits for memory. Slow ones have been dropped by then.
const MEMORY_WAIT: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(50);

/// Tells slow and idle clients' tasks that another caller needs their memory or their connection.
#[derive(Default)]
pub struct Crowding(Notify);

impl Crowding {
    /// Takes `count` permits, asking for room for as long as there are too few.
    pub async fn acquire(&self, room: &Arc<Semaphore>, count: u32) -> OwnedSemaphorePermit {
        loop {
            if let Ok(permit) = Arc::clone(room).try_acquire_many_owned(count) {
                return permit;
            }
            self.0.notify_waiters();
            sleep(POLL).await;
        }
    }

    /// Waits until a caller needs room, at `earliest` or later.
    pub async fn after(&self, earliest: Instant) {
        sleep_until(earliest).await;
        self.0.notified().await;
    }
}

/// The whole body, and its share of the memory for uploads. The share is taken as bytes arrive, so
/// announcing a large body reserves nothing.
pub async fn receive(
    app: &App,
    chunks: &mut BodyDataStream,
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
        check_size(&app.settings, (bytes.len() + chunk.len()) as u64)?;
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

pub fn check_size(settings: &ServerSettings, bytes: u64) -> Result<()> {
    if bytes > settings.max_upload {
        let cause = format!("the request is over the limit of {}", ByteSize(settings.max_upload));
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
    }
    Ok(())
}

pub fn too_slow() -> ApiError {
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request's body took too long to arrive")
}
