//! What all requests share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use axum::http::StatusCode;
use tokio::sync::{Semaphore, watch};

use super::error::{ApiError, Result};
use super::http::drain::Drain;
use super::limits::pressure::Pressure;
use super::limits::sessions::{MAX_SESSIONS, SessionLimit};
use super::metrics::Metrics;
use super::models::Models;
use super::models::residency::{Residency, Role};
use super::models::served::ServedModel;
use super::work::voices::VoiceRegistry;
use crate::config::{Secret, ServerSettings};
use crate::helpers::Diarizer;
use crate::text::Lexicon;

/// All the request bodies in memory may add up to this many times `max_upload`.
const FULL_UPLOADS: usize = 8;
/// The limit on audio that has been made but not yet read, over all clients. Below it, a slow
/// reader's speech is finished at full speed and its slot is freed.
const UNREAD_BYTES: usize = 256 << 20;

pub struct App {
    /// As they were at the start. The keys and the models may have changed since.
    pub settings: ServerSettings,
    pub voices: VoiceRegistry,
    pub lexicon: Lexicon,
    pub metrics: Metrics,
    /// Memory for request bodies, at a permit for each byte.
    pub upload_budget: Arc<Semaphore>,
    /// Memory for audio that clients have yet to read, at a permit for each byte.
    pub unread_budget: Arc<Semaphore>,
    pub pressure: Pressure,
    /// For WebSockets.
    pub sockets: SessionLimit,
    pub drain: Drain,
    pub residency: Arc<Residency>,
    /// Set before the first models are offered, if the config asks for it.
    pub diarizer: OnceLock<Diarizer>,
    models: RwLock<Option<Arc<Models>>>,
    api_keys: watch::Sender<Arc<[Secret]>>,
    stopping: AtomicBool,
    cut_off: AtomicBool,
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
            pressure: Pressure::default(),
            sockets: SessionLimit::new(MAX_SESSIONS),
            drain: Drain::default(),
            residency: Arc::default(),
            diarizer: OnceLock::new(),
            models: RwLock::default(),
            api_keys: watch::Sender::new(settings.api_keys[..].into()),
            cut_off: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            settings,
        })
    }

    /// Gives new requests these models. Any others are unloaded once their requests and sessions
    /// have ended.
    pub fn offer(&self, models: Arc<Models>) {
        let role = |model: &Arc<ServedModel>| {
            let role = if model.on_demand { Role::OnDemand } else { Role::Resident };
            (Arc::clone(&model.prepared), role)
        };
        self.residency.assign(models.iter().map(role).collect(), models.idle_unload);
        *self.models.write().unwrap_or_else(PoisonError::into_inner) = Some(models);
    }

    pub fn api_keys(&self) -> Arc<[Secret]> {
        Arc::clone(&self.api_keys.borrow())
    }

    pub fn watch_api_keys(&self) -> watch::Receiver<Arc<[Secret]>> {
        self.api_keys.subscribe()
    }

    pub fn set_api_keys(&self, keys: &[Secret]) {
        self.api_keys.send_replace(keys.into());
    }

    /// Fails the health check from now on. Requests are still served.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// Records that the requests which are still in flight won't be finished.
    pub fn cut_off(&self) {
        self.cut_off.store(true, Ordering::Relaxed);
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off.load(Ordering::Relaxed)
    }

    pub fn models(&self) -> Result<Arc<Models>> {
        let models = self.models.read().unwrap_or_else(PoisonError::into_inner).clone();
        models.ok_or_else(|| unavailable("the models are still loading"))
    }

    /// Whether new requests should be sent here.
    pub fn check_ready(&self) -> Result<()> {
        self.models()?;
        if self.residency.has_failed() {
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
