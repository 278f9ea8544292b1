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
use super::job::{BlockingJob, PartSender};
use super::served::ServedModel;
use super::trace::RequestInfo;
use super::voices;
use crate::audio::{AudioFormat, Encoder};
use crate::error::reject;
use crate::options::SpeakOptions;
use crate::plan::Task;
use crate::store::Reference;

/// Sent with samples that have no header to give their rate.
pub const SAMPLE_RATE: HeaderName = HeaderName::from_static("x-sample-rate");

pub struct SynthesisRequest {
    pub text: String,
    /// A stored voice, one of the model's speakers, or a name for the default, such as `alloy`.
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

    /// Whether `model` can give the kind of voice that this request asks for.
    pub fn suits(&self, model: &ServedModel) -> bool {
        model.clones()
            || self.references.is_empty() && self.voice.as_deref().is_none_or(voices::is_stock)
    }

    /// Waits for the model to have room, and begins.
    pub async fn start(self, app: &Arc<App>, model: &Arc<ServedModel>) -> Result<SpeechJob> {
        let most = app.settings.max_text;
        if self.text.chars().nth(most).is_some() {
            return Err(ApiError::invalid(format!(
                "the text is over the limit of {most} characters"
            )));
        }
        self.options.check()?;
        let permit = model.admission.admit_stream(|| model.stream_limit()).await?;
        let (cancel, model) = (self.options.cancel.clone(), Arc::clone(model));
        Ok(BlockingJob::spawn(app, permit, cancel, move |app, request, parts| {
            self.run(app, &model, request, parts)
        }))
    }

    fn run(
        mut self,
        app: &App,
        model: &ServedModel,
        request: &RequestInfo,
        parts: &PartSender<Bytes, SpeechSummary>,
    ) -> anyhow::Result<SpeechSummary> {
        let began = Instant::now();
        let rate = model.engine.synthesizer()?.sample_rate();
        let mut encoder = Encoder::new(self.format, rate, self.sample_rate)?;
        if self.references.is_empty() {
            app.voices.choose(model, self.voice.as_deref(), &mut self.options)?;
        } else {
            self.options.voice = Some(app.voices.inline(self.references)?);
        }
        self.options.lexicon = app.lexicon.clone();
        let mut speech = model.engine.speak(&self.text, &self.options)?;

        let sender =
            AudioSender { parts, shared: &app.unread_budget, own: Arc::new(Semaphore::new(1)) };
        let (mut seconds, most) = (0.0, app.settings.max_audio.as_secs_f64());
        for block in &mut speech {
            let mut block = block?;
            block.iter_mut().for_each(|sample| *sample *= self.gain);
            let is_first = seconds == 0.0;
            seconds += block.len() as f64 / f64::from(rate);
            if seconds > most {
                reject!(InvalidInput, "the speech is longer than the limit of {most} s");
            }
            sender.send(encoder.push(&block)?)?;
            if is_first {
                app.metrics.record_first_audio(model, request.arrived.elapsed());
            }
        }
        let ending = encoder.finish()?;
        sender.send(ending.tail)?;
        app.metrics.record_audio(model, Task::Speak, seconds, began.elapsed());
        if speech.cut_short() {
            tracing::warn!(request_id = request.id, "The speech was cut short by a token limit");
        }
        let (added_silence, cut_short) = (speech.added_silence(), speech.cut_short());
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
