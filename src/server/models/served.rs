//! One model that the server offers, loaded or not: what it can do, and the way to its engine.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mixes;
use super::residency::{Lease, PreparedModel, Residency};
use crate::config::ServerSettings;
use crate::engine::{self, Engine, Recogniser};
use crate::error::reject;
use crate::families::Transcriber;
use crate::options::TranscribeOptions;
use crate::plan::Plan;
use crate::server::error::{ApiError, Result};
use crate::server::http::request::RequestInfo;
use crate::server::limits::admission::{Limit, Permit};
use crate::text::find_language;

/// Clones share their engine and their limits.
#[derive(Clone)]
pub struct ServedModel {
    pub name: String,
    pub family: String,
    /// With any graph that fell back as it first loaded.
    pub plan: Plan,
    /// Holds as many requests as there are slots, plus the queue's length, and refuses the rest.
    pub requests: Arc<Limit>,
    /// Speech and live turns wait at these until one more would leave them all in real time.
    /// Recordings begin at once, and share the slots a window at a time.
    pub streams: Arc<Limit>,
    pub turns: Arc<Limit>,
    pub on_demand: bool,
    /// Decoder steps in a second of speech.
    pub token_rate: Option<f64>,
    /// The voice for a request that names none, if not the model's own.
    pub default_voice: Option<String>,
    /// The names of its own speakers, in the order of their numbers.
    pub speakers: Vec<String>,
    pub mixes_speakers: bool,
    /// The languages that it speaks well, and the rate of its speech.
    pub spoken_languages: Vec<String>,
    pub sample_rate: Option<u32>,
    pub prepared: Arc<PreparedModel>,
    recogniser: Option<Recogniser>,
    clones: bool,
    residency: Arc<Residency>,
    queue_timeout: Duration,
}

impl ServedModel {
    /// Notes what `engine` can do, so that requests are routed and checked without loading it.
    pub fn new(
        prepared: Arc<PreparedModel>,
        engine: &Engine,
        residency: &Arc<Residency>,
        settings: &ServerSettings,
    ) -> Self {
        let ServerSettings { max_queue, max_streams, max_sessions, .. } = *settings;
        let (slots, changes) = (engine.plan().slots(), &residency.changes);
        let (vitals, own) = (Arc::clone(&prepared.vitals), Arc::clone(&prepared.vitals));
        let streams = move || max_streams.unwrap_or_else(|| vitals.streams.limit()).min(slots);
        let turns = move || max_sessions.unwrap_or_else(|| own.turns.limit());
        let synthesizer = engine.synthesizer().ok();
        Self {
            name: prepared.name.clone(),
            family: prepared.source.family().to_owned(),
            plan: engine.plan().clone(),
            requests: Limit::new(changes, move || slots.saturating_add(max_queue)).into(),
            streams: Limit::new(changes, streams).into(),
            turns: Limit::new(changes, turns).into(),
            on_demand: false,
            token_rate: prepared.source.footprint().speech_token_rate(),
            default_voice: None,
            speakers: synthesizer.map(|it| it.speakers()).unwrap_or_default(),
            mixes_speakers: synthesizer.is_some_and(|it| it.mixes_speakers()),
            spoken_languages: synthesizer.map(|it| it.languages()).unwrap_or_default(),
            sample_rate: synthesizer.map(|it| it.sample_rate()),
            prepared,
            recogniser: engine.recogniser().ok(),
            clones: synthesizer.is_some_and(|it| it.clones()),
            residency: Arc::clone(residency),
            queue_timeout: settings.queue_timeout,
        }
    }

    /// With the settings that may change while it stays loaded.
    pub fn with_settings(self, on_demand: bool, default_voice: Option<String>) -> Self {
        Self { on_demand, default_voice, ..self }
    }

    /// Counts the current request in the model's queue, or refuses it with a 429 if that is full.
    pub fn enqueue(&self) -> Result<Permit> {
        let request = RequestInfo::current();
        let mut record = request.record();
        (record.model, record.queued) = (Some(self.name.clone()), Some(Instant::now()));
        let full = || ApiError::busy("the model's queue is full; try again shortly");
        self.requests.try_acquire().ok_or_else(full)
    }

    pub async fn admit_recording(&self, request: Permit) -> Result<Lease> {
        self.admit(Some(request), None).await
    }

    pub async fn admit_speech(&self, request: Permit) -> Result<Lease> {
        self.admit(Some(request), Some(&self.streams)).await
    }

    /// A full queue doesn't break off a live speech.
    pub async fn admit_utterance(&self) -> Result<Lease> {
        self.admit(self.requests.force_acquire(), Some(&self.streams)).await
    }

    pub async fn admit_turn(&self) -> Result<Lease> {
        self.admit(None, Some(&self.turns)).await
    }

    /// Waits for the model to be loaded, and then at the limit.
    async fn admit(&self, request: Option<Permit>, limit: Option<&Limit>) -> Result<Lease> {
        let mut lease = self.residency.lease(&self.prepared, self.queue_timeout).await?;
        lease.permits.extend(request);
        if let Some(limit) = limit {
            lease.permits.push(limit.acquire(self.queue_timeout).await?);
        }
        Ok(lease)
    }

    /// Reads from the engine if it is loaded.
    pub fn inspect<T>(&self, read: impl FnOnce(&Engine) -> T) -> Option<T> {
        self.residency.inspect(&self.prepared, read)
    }

    pub fn is_loaded(&self) -> bool {
        self.inspect(|_| ()).is_some()
    }

    /// Whether `id` is its checkpoint's Hugging Face id: the repository, or its file in one.
    pub fn comes_from(&self, id: &str) -> bool {
        let (source, id) = (self.prepared.loader.bundle.source().to_lowercase(), id.to_lowercase());
        let is_id = id.contains('/') && Path::new(&id).is_relative();
        is_id && Path::new(&source).starts_with(id)
    }

    pub fn recogniser(&self) -> anyhow::Result<&Recogniser> {
        match &self.recogniser {
            Some(recogniser) => Ok(recogniser),
            None => reject!(Unsupported, "{} can't transcribe", self.name),
        }
    }

    pub fn transcriber(&self) -> anyhow::Result<&Transcriber> {
        Ok(&self.recogniser()?.transcriber)
    }

    /// Gives the error that any transcription with these options would get, if there is one.
    pub fn check_transcription(&self, options: &TranscribeOptions) -> anyhow::Result<()> {
        engine::normalize_options(&mut options.clone(), self.transcriber()?, &self.name)
    }

    /// Adds those of the hints that it takes, and checks the result.
    pub fn with_hints<'a>(
        &self,
        mut options: TranscribeOptions,
        prompt: Option<String>,
        keywords: impl Iterator<Item = &'a String>,
    ) -> anyhow::Result<TranscribeOptions> {
        let transcriber = self.transcriber()?;
        options.prompt = prompt.filter(|_| transcriber.takes_prompt);
        options = options.keywords(keywords.filter(|_| transcriber.takes_keywords));
        self.check_transcription(&options).map(|()| options)
    }

    /// Whether it has the language, the task and whatever else the options ask for.
    pub fn can_transcribe(&self, options: &TranscribeOptions) -> bool {
        let mut options = options.clone();
        let Ok(transcriber) = self.transcriber() else { return false };
        // A model that takes no language accepts any code, but knows only those that it speaks.
        let knows = |code: String| {
            !transcriber.languages.is_empty()
                || find_language(&code, &self.spoken_languages).is_some()
        };
        engine::normalize_options(&mut options, transcriber, &self.name).is_ok()
            && options.language.is_none_or(knows)
    }

    pub fn clones(&self) -> bool {
        self.clones
    }

    /// The speaker that `voice` means, if it is a speaker's name or number or a mix of speakers,
    /// alone or as `MODEL/SPEAKER`.
    pub fn speaker(&self, voice: &str) -> Option<String> {
        let is_number =
            |speaker: &str| speaker.parse().is_ok_and(|n: usize| n < self.speakers.len());
        let find = |speaker: &str| match self.speakers.iter().any(|name| name == speaker) {
            false if self.mixes_speakers => mixes::in_own_names(speaker, &self.speakers),
            is_name => (is_name || is_number(speaker)).then(|| speaker.to_owned()),
        };
        let qualified = voice.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix('/'));
        qualified.into_iter().chain([voice]).find_map(find)
    }

    /// Whether `voice` is one of its speakers, or the name of a model that is itself a voice.
    pub fn has_voice(&self, voice: &str) -> bool {
        self.speaker(voice).is_some() || !self.speakers.is_empty() && voice == self.name
    }
}
