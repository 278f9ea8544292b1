//! What is known of one request: its id, its warnings, and the times of its stages.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use axum::http::HeaderValue;

use super::warnings::ReplyWarnings;
use crate::server::error::ApiError;

const MAX_ID_BYTES: usize = 128;

tokio::task_local! {
    static CURRENT: RequestInfo;
}

/// Clones share their warnings and their record.
#[derive(Clone)]
pub struct RequestInfo {
    pub id: String,
    pub arrived: Instant,
    pub warnings: ReplyWarnings,
    record: Arc<Mutex<Record>>,
}

/// What the log says of a request, filled in as it goes.
#[derive(Default)]
pub struct Record {
    pub model: Option<String>,
    /// Seconds heard or spoken so far.
    pub audio: Option<f64>,
    /// When each stage began, and when the last ended.
    pub uploaded: Option<Instant>,
    pub queued: Option<Instant>,
    pub started: Option<Instant>,
    pub finished: Option<Instant>,
    /// Why its stream broke off after the status was sent.
    pub failure: Option<ApiError>,
}

impl RequestInfo {
    /// The request that this task is serving.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_else(|_| Self::new(None))
    }

    /// Makes this the current request of `work`.
    pub async fn scope<T>(self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self, work).await
    }

    /// The same for work that blocks.
    pub fn sync_scope<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps an id that a client or a balancer gave, if it is safe to write in a log.
    pub fn new(given: Option<&HeaderValue>) -> Self {
        let is_plain = |id: &&str| {
            (1..=MAX_ID_BYTES).contains(&id.len())
                && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
        };
        let given = given.and_then(|id| id.to_str().ok()).filter(is_plain);
        let id = given.map_or_else(|| format!("{:016x}", rand::random::<u64>()), str::to_owned);
        Self {
            id,
            arrived: Instant::now(),
            warnings: ReplyWarnings::default(),
            record: Arc::default(),
        }
    }
}
