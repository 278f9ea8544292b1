//! A request for speech, whichever API it came through.

use std::sync::Arc;
use std::time::Instant;

use axum::http::HeaderName;

use super::job::{BlockingJob, blocking};
use super::speech_output::{SpeechOutput, SpeechPart, SpeechSender, SpeechSummary};
use super::voices;
use crate::audio::{AudioFormat, Encoder};
use crate::engine::Engine;
use crate::error::NothingToSpeak;
use crate::options::SpeakOptions;
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::request::RequestInfo;
use crate::server::models::Models;
use crate::server::models::served::ServedModel;
use crate::store::Reference;

/// Sent with samples that have no header to give their rate.
pub const SAMPLE_RATE: HeaderName = HeaderName::from_static("x-sample-rate");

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
pub type SpeechJob = BlockingJob<SpeechPart, SpeechSummary>;

impl SynthesisRequest {
    pub fn new(text: String, format: AudioFormat) -> Self {
        let (references, options) = (Vec::new(), SpeakOptions::new());
        Self { text, voice: None, references, options, format, sample_rate: None, gain: 1.0 }
    }

    /// The rate for [`SAMPLE_RATE`], unless it is the model's own.
    pub fn stated_rate(&self) -> Option<u32> {
        self.sample_rate.or(self.format.usual_rate())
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
        let is_built_in = is_stock || models.iter().any(|model| model.has_voice(&voice));
        let is_cloned = !is_built_in && blocking(move || Ok(own.voices.has(&name))).await?;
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
    pub async fn start(self, app: &Arc<App>, model: &Arc<ServedModel>) -> Result<SpeechJob> {
        self.check(app)?;
        let permit = model.enqueue()?;
        let admitted = self.prepare(app, model).await?;
        let lease = model.admit_speech(permit).await?;
        let (cancel, model) = (admitted.options.cancel.clone(), Arc::clone(model));
        Ok(BlockingJob::spawn(app, cancel, move |app, request, parts| {
            admitted.run(app, &model, lease.engine(), request, parts)
        }))
    }

    /// Checks the request and finds its voice, so that no model is loaded for one that must fail.
    pub async fn prepare(self, app: &Arc<App>, model: &Arc<ServedModel>) -> Result<Self> {
        self.check(app)?;
        let (app, model) = (Arc::clone(app), Arc::clone(model));
        blocking(move || Ok(self.with_voice(&app, &model)?)).await
    }

    fn check(&self, app: &App) -> Result<()> {
        let most = app.settings.max_text;
        if self.text.chars().nth(most).is_some() {
            return Err(ApiError::invalid(format!(
                "the text is over the limit of {most} characters"
            )));
        }
        Ok(self.options.check()?)
    }

    /// Whether the text was refused for having only marks. A voice agent sends a reply a sentence at
    /// a time, and one of them may be "..." alone.
    pub fn is_wordless(&self, refusal: &crate::Error) -> bool {
        refusal.is::<NothingToSpeak>() && !self.text.trim().is_empty()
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

    /// `rate` is the model's.
    pub fn output<'a>(
        &self,
        app: &'a App,
        rate: u32,
        request: &'a RequestInfo,
        parts: &'a SpeechSender,
    ) -> anyhow::Result<SpeechOutput<'a>> {
        let encoder = Encoder::new(self.format, rate, self.sample_rate)?;
        Ok(SpeechOutput::new(app, encoder, rate, self.gain, request, parts))
    }

    fn run(
        self,
        app: &App,
        model: &ServedModel,
        engine: &Engine,
        request: &RequestInfo,
        parts: &SpeechSender,
    ) -> anyhow::Result<SpeechSummary> {
        let (began, rate) = (Instant::now(), engine.synthesizer()?.sample_rate());
        let mut output = self.output(app, rate, request, parts)?;
        let mut speech = match engine.speak(&self.text, &self.options) {
            Err(error) if self.is_wordless(&error) => None,
            started => Some(started?),
        };
        match &mut speech {
            Some(speech) => {
                let first = speech.next();
                output.report(speech);
                first.into_iter().try_for_each(|block| output.write(block?, speech.captions()))?;
            }
            None => output.write_silence()?,
        }
        app.metrics.record_first_audio(model, request.arrived.elapsed());
        while let Some(speech) = &mut speech
            && let Some(block) = speech.next()
        {
            output.write(block?, speech.captions())?;
        }
        let summary = output.finish(speech.as_ref())?;
        app.metrics.speech(model).record(summary.seconds, began.elapsed());
        Ok(summary)
    }
}
