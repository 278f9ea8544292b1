//! What all requests share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use axum::http::StatusCode;
use tokio::sync::Semaphore;

use super::error::{ApiError, Result};
use super::metrics::Metrics;
use super::models::Models;
use super::upload::Crowding;
use super::voices::VoiceRegistry;
use crate::config::ServerSettings;
use crate::text::Lexicon;

/// All the request bodies in memory may add up to this many times `max_upload`.
const FULL_UPLOADS: usize = 8;
/// The limit on audio that has been made but not yet read, over all clients. Below it, a slow
/// reader's speech is finished at full speed and its slot is freed.
const UNREAD_BYTES: usize = 256 << 20;

pub struct App {
    pub settings: ServerSettings,
    pub voices: VoiceRegistry,
    pub lexicon: Lexicon,
    pub metrics: Metrics,
    /// Memory for request bodies, at a permit for each byte.
    pub upload_budget: Arc<Semaphore>,
    /// Memory for audio that clients have yet to read, at a permit for each byte.
    pub unread_budget: Arc<Semaphore>,
    pub crowding: Crowding,
    models: OnceLock<Models>,
    stopping: AtomicBool,
    device_lost: AtomicBool,
}

impl App {
    pub fn new(settings: ServerSettings) -> anyhow::Result<Self> {
        let upload_bytes = usize::try_from(settings.max_upload)?.saturating_mul(FULL_UPLOADS);
        let lexicon = settings.lexicon.as_ref().map(Lexicon::from_file).transpose()?;
        Ok(Self {
            voices: VoiceRegistry::open(&settings)?,
            lexicon: lexicon.unwrap_or_default(),
            metrics: Metrics::new(),
            upload_budget: Arc::new(Semaphore::new(upload_bytes.min(Semaphore::MAX_PERMITS))),
            unread_budget: Arc::new(Semaphore::new(UNREAD_BYTES)),
            crowding: Crowding::default(),
            models: OnceLock::new(),
            stopping: AtomicBool::new(false),
            device_lost: AtomicBool::new(false),
            settings,
        })
    }

    pub fn start(&self, models: Models) {
        self.models.get_or_init(|| models);
    }

    /// Fails the health check from now on. Requests are still served.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// Records a fatal error that a request met outside the model's loop, as in a codec.
    pub fn lose_device(&self) {
        self.device_lost.store(true, Ordering::Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        let mut models = self.models.get().into_iter().flat_map(Models::iter);
        self.device_lost.load(Ordering::Relaxed) || models.any(|model| model.engine.has_failed())
    }

    pub fn models(&self) -> Result<&Models> {
        self.models.get().ok_or_else(|| unavailable("the models are still loading"))
    }

    /// Whether new requests should be sent here.
    pub fn check_ready(&self) -> Result<()> {
        self.models()?;
        if self.has_failed() {
            return Err(unavailable("a model has failed"));
        }
        if self.stopping.load(Ordering::Relaxed) {
            return Err(unavailable("the server is stopping"));
        }
        Ok(())
    }
}

fn unavailable(cause: &str) -> ApiError {
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause)
}
