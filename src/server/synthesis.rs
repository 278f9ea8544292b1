//! A request for speech, whichever API it came through.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use axum::body::Bytes;
use axum::http::HeaderName;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::app::App;
use super::error::{ApiError, Result};
use super::job::{BlockingJob, PartSender, blocking};
use super::models::Models;
use super::request::RequestInfo;
use super::served::ServedModel;
use super::voices;
use crate::audio::{AudioFormat, Encoder};
use crate::engine::Engine;
use crate::error::{NothingToSpeak, reject};
use crate::options::SpeakOptions;
use crate::plan::Task;
use crate::store::Reference;

/// Sent with samples that have no header to give their rate.
pub const SAMPLE_RATE: HeaderName = HeaderName::from_static("x-sample-rate");
/// The seconds of audio for a text that has nothing to say.
const SHORT_SILENCE: f64 = 0.25;

pub struct SynthesisRequest {
    pub text: String,
    /// A stored voice, a model's own voice or speaker, or a name for the default, such as `alloy`.
    pub voice: Option<String>,
    /// Recordings of a voice to clone. If there are any, `voice` is ignored.
    pub references: Vec<Reference>,
    pub options: SpeakOptions,
    pub format: AudioFormat,
    /// By default, the model's own.
    pub sample_rate: Option<u32>,
    /// A factor on every sample.
    pub gain: f32,
}

/// The encoded audio, block by block.
pub type SpeechJob = BlockingJob<Bytes, SpeechSummary>;

pub struct SpeechSummary {
    /// The file's header with its true length, to write over the one that was sent first.
    pub header: Option<Vec<u8>>,
    pub seconds: f64,
    /// The part of `seconds` that the model didn't make, at its natural speed.
    pub added_silence: f64,
    pub cut_short: bool,
}

impl SynthesisRequest {
    pub fn new(text: String, format: AudioFormat) -> Self {
        let (references, options) = (Vec::new(), SpeakOptions::new());
        Self { text, voice: None, references, options, format, sample_rate: None, gain: 1.0 }
    }

    /// Has `pick` choose among the models, given a test of whether one can speak in the voice.
    pub async fn choose_model(
        &mut self,
        app: &Arc<App>,
        pick: impl FnOnce(&Models, &dyn Fn(&ServedModel) -> bool) -> Result<Arc<ServedModel>>,
    ) -> Result<Arc<ServedModel>> {
        let models = app.models()?;
        if !self.references.is_empty() {
            return pick(&models, &ServedModel::clones);
        }
        let asked = self.voice.take().unwrap_or_default();
        let voice = models.voice_aliases.get(&asked).unwrap_or(&asked).clone();
        let is_stock = voices::is_stock(&voice);
        let (own, name) = (Arc::clone(app), voice.clone());
        let is_stored = !is_stock && blocking(move || Ok(own.voices.stored.has(&name))).await?;
        // A stored voice comes before a speaker of the same name, if any model can clone it.
        let is_cloned = is_stored && models.iter().any(|model| model.clones());
        let suits = |model: &ServedModel| match is_cloned {
            true => model.clones(),
            false => is_stock || model.has_voice(&voice),
        };
        let model = pick(&models, &suits)?;
        // A model that lacks the voice which `alloy` is mapped to still answers to `alloy`.
        self.voice = Some(if !suits(&model) && voices::is_stock(&asked) { asked } else { voice });
        Ok(model)
    }

    /// Waits for the model to have room, and begins.
    pub async fn start(mut self, app: &Arc<App>, model: &Arc<ServedModel>) -> Result<SpeechJob> {
        let most = app.settings.max_text;
        if self.text.chars().nth(most).is_some() {
            return Err(ApiError::invalid(format!(
                "the text is over the limit of {most} characters"
            )));
        }
        self.options.check()?;
        let mut permit = model.admit()?;
        // The voice is found first, so that no model is loaded for a request that must fail.
        let (own_app, own_model) = (Arc::clone(app), Arc::clone(model));
        self = blocking(move || Ok(self.with_voice(&own_app, &own_model)?)).await?;
        let lease = model.lease_for_stream(&mut permit).await?;
        let (cancel, model) = (self.options.cancel.clone(), Arc::clone(model));
        Ok(BlockingJob::spawn(app, permit, cancel, move |app, request, parts| {
            self.run(app, &model, lease.engine(), request, parts)
        }))
    }

    fn with_voice(mut self, app: &App, model: &ServedModel) -> anyhow::Result<Self> {
        if self.references.is_empty() {
            app.voices.choose(model, self.voice.as_deref(), &mut self.options)?;
        } else {
            self.options.voice = Some(app.voices.inline(std::mem::take(&mut self.references))?);
        }
        self.options.lexicon = app.lexicon.clone();
        Ok(self)
    }

    fn run(
        self,
        app: &App,
        model: &ServedModel,
        engine: &Engine,
        request: &RequestInfo,
        parts: &PartSender<Bytes, SpeechSummary>,
    ) -> anyhow::Result<SpeechSummary> {
        let began = Instant::now();
        let rate = engine.synthesizer()?.sample_rate();
        let mut encoder = Encoder::new(self.format, rate, self.sample_rate)?;
        let mut speech = match engine.speak(&self.text, &self.options) {
            // A voice agent sends a reply a sentence at a time, and one of them may be "..." alone.
            Err(error) if error.is::<NothingToSpeak>() && !self.text.trim().is_empty() => None,
            started => Some(started?),
        };
        let silence = speech.is_none().then(|| {
            tracing::warn!("The text has no words or numbers, so the audio is a short silence");
            Ok(vec![0.0; (SHORT_SILENCE * f64::from(rate)) as usize])
        });

        let sender =
            AudioSender { parts, shared: &app.unread_budget, own: Arc::new(Semaphore::new(1)) };
        let (mut seconds, most) = (0.0, app.settings.max_audio.as_secs_f64());
        for block in speech.iter_mut().flatten().chain(silence) {
            let mut block = block?;
            block.iter_mut().for_each(|sample| *sample *= self.gain);
            let is_first = seconds == 0.0;
            seconds += block.len() as f64 / f64::from(rate);
            if seconds > most {
                reject!(InvalidInput, "the speech is longer than the limit of {most} s");
            }
            request.record().audio = Some(seconds);
            sender.send(encoder.push(&block)?)?;
            if is_first {
                app.metrics.record_first_audio(model, request.arrived.elapsed());
            }
        }
        let ending = encoder.finish()?;
        sender.send(ending.tail)?;
        app.metrics.record_audio(model, Task::Speak, seconds, began.elapsed());
        let (added_silence, cut_short) =
            speech.map_or((seconds, false), |speech| (speech.added_silence(), speech.cut_short()));
        // With `ignore_end`, the caller asked for the limit to be reached.
        if cut_short && !self.options.decoding.ignore_end {
            tracing::warn!("The speech was cut short by a token limit");
        }
        Ok(SpeechSummary { header: ending.header, seconds, added_silence, cut_short })
    }
}

/// Sends audio with backpressure. A job runs ahead of its client while the server's shared budget
/// for unread audio lasts. After that, its own single permit keeps it one block ahead.
struct AudioSender<'a> {
    parts: &'a PartSender<Bytes, SpeechSummary>,
    shared: &'a Arc<Semaphore>,
    own: Arc<Semaphore>,
}

impl AudioSender<'_> {
    fn send(&self, bytes: Vec<u8>) -> anyhow::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let reserved = Arc::clone(self.shared)
            .try_acquire_many_owned(bytes.len().try_into()?)
            .or_else(|_| Handle::current().block_on(Arc::clone(&self.own).acquire_owned()))
            .context("the server is stopping")?;
        self.parts.send(Bytes::from_owner(UnreadAudio { bytes, reserved }))
    }
}

/// A block of audio that returns its share of the budget once it has been written to the socket, or
/// the client has left.
pub struct UnreadAudio {
    pub bytes: Vec<u8>,
    pub reserved: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for UnreadAudio {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
