//! Turns the config's lists of models into models that can be served, at the start and at SIGHUP.
//!
//! All that can be slow or can fail is done here, before any request sees a model: the download, the
//! export, a first load and a warm-up.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Handle;

use super::Models;
use super::residency::{Lease, PreparedModel};
use super::served::ServedModel;
use crate::audio::{Audio, Channels, Clip};
use crate::config::{Config, ServerSettings};
use crate::engine::{self, Engine, Vitals};
use crate::error::reject;
use crate::load::{self, Host};
use crate::options::{Decoding, LiveOptions, SpeakOptions, TranscribeOptions};
use crate::plan::Task;
use crate::sample;
use crate::server::app::App;
use crate::server::work::voices::name_in;
use crate::store::ResolvedModel;

const WARM_UP_TEXT: &str = "The server is ready.";
/// Enough tokens to measure the time of a step, and few enough for a slow machine.
const WARM_UP_TOKENS: usize = 24;

/// Its methods block.
pub struct Provisioner {
    app: Arc<App>,
    /// As it was at the start.
    config: Config,
    /// The machine before any model but the speaker models was loaded, so that every plan has the same budget.
    host: Option<Host>,
}

impl Provisioner {
    pub fn new(app: &Arc<App>, config: Config) -> Self {
        Self { app: Arc::clone(app), config, host: None }
    }

    /// The models that `settings` name. One that is served already, under the same plan, is kept.
    pub fn prepare(&mut self, settings: &ServerSettings) -> Result<Models> {
        let (names, sources) = resolve(settings, self.config.offline)?;
        let default = |key, name: &Option<String>, task| {
            default_for(task, name.as_deref(), &names, &sources).context(key)
        };
        let transcription_model =
            default("transcription_model", &settings.transcription_model, Task::Transcribe)?;
        let speech_model = default("speech_model", &settings.speech_model, Task::Speak)?;

        let footprints = Vec::from_iter(sources.iter().map(ResolvedModel::footprint));
        let host = match &self.host {
            Some(host) => host.tested_for(&self.config, &footprints)?,
            None => {
                let mut host = Host::for_running(&self.config, &footprints)?;
                self.load_diarizer(&sources, &mut host)?;
                host
            }
        };
        let resident = settings.models.len();
        let loaders = engine::loaders(&sources, resident, &self.config, self.host.insert(host))?;

        let mut served = Vec::new();
        for (index, ((name, source), loader)) in
            names.into_iter().zip(sources).zip(loaders).enumerate()
        {
            let voice = settings.default_voice.clone().filter(|_| speech_model == Some(index));
            let changes = self.app.residency.changes.clone();
            let own = changes.clone();
            let vitals = Arc::new(Vitals::watched(move || own.announce()));
            let prepared = PreparedModel { name, source, loader, vitals, changes };
            served.push(Arc::new(self.serve(prepared, index >= resident, voice)?));
        }
        let models = Models::new(served, transcription_model, speech_model, settings);
        self.warn_of_missing_and_hidden_voices(&models);
        Ok(models)
    }

    /// Loads the speaker models for good, if the config asks for them, and warms them up.
    fn load_diarizer(&self, models: &[ResolvedModel], host: &mut Host) -> Result<()> {
        if self.config.diarizer.is_some() {
            let model = load::find_diarizer(&self.config, models)?;
            let diarizer = engine::load_diarizer(&model, &self.config, host)?;
            let (audio, options) = (Audio::bytes(sample::RECORDING), TranscribeOptions::new());
            engine::diarize(&diarizer, audio, &options, |_, _| Ok(()))
                .context("the speaker models failed their warm-up")?;
            self.app.diarizer.get_or_init(|| diarizer);
        }
        Ok(())
    }

    /// Loads any resident model that gave up its memory while others were tried.
    pub fn restore(&self, models: &Models) -> Result<()> {
        let mut resident = models.iter().filter(|model| !model.on_demand);
        resident.try_for_each(|model| self.lease(&model.prepared).map(drop))
    }

    fn serve(
        &self,
        prepared: PreparedModel,
        on_demand: bool,
        default_voice: Option<String>,
    ) -> Result<ServedModel> {
        let App { residency, settings, voices, .. } = &*self.app;
        let current = self.app.models().ok();
        let mut current = current.iter().flat_map(|models| models.iter());
        if let Some(kept) = current.find(|model| is_same(&model.prepared, &prepared)) {
            let model = ServedModel::clone(kept).with_settings(on_demand, default_voice);
            voices.choose(&model, None, &mut SpeakOptions::new()).context("default_voice")?;
            return Ok(model);
        }

        let prepared = Arc::new(prepared);
        let lease = self.lease(&prepared)?;
        let model = ServedModel::new(prepared, lease.engine(), residency, settings)
            .with_settings(on_demand, default_voice);
        self.warm_up(&model, lease.engine())
            .with_context(|| format!("{} failed its warm-up", model.name))?;
        drop(lease);
        if on_demand {
            residency.unload(&model.prepared);
        }
        Ok(model)
    }

    fn lease(&self, model: &Arc<PreparedModel>) -> Result<Lease> {
        let lease = self.app.residency.lease(model, self.app.settings.request_timeout);
        Handle::current().block_on(lease).map_err(|error| anyhow!(error.message))
    }

    /// Runs each task once, so that a model that loads but can't compute is never served.
    fn warm_up(&self, model: &ServedModel, engine: &Engine) -> Result<()> {
        let decoding = Decoding::new().max_new_tokens(WARM_UP_TOKENS);
        if model.plan.transcribes() {
            let options = TranscribeOptions::new().decoding(decoding.clone().temperature(0.0));
            engine.transcribe(Audio::bytes(sample::RECORDING), &options)?;
            time_a_turn(engine, options)?;
        }
        if model.plan.speaks() {
            let decoding = Decoding { ignore_end: true, ..decoding };
            let mut options = SpeakOptions::new().decoding(decoding);
            self.app.voices.choose(model, None, &mut options)?;
            engine.speak(WARM_UP_TEXT, &options)?.try_for_each(|block| block.map(drop))?;
        }
        Ok(())
    }

    /// Neither is an error, since voices may be stored and renamed later.
    fn warn_of_missing_and_hidden_voices(&self, models: &Models) {
        for (alias, voice) in &models.voice_aliases {
            if !self.app.voices.has(voice) && !models.iter().any(|it| it.has_voice(voice)) {
                tracing::warn!("`voice_aliases` maps {alias} to {voice:?}, which is not a voice");
            }
        }
        let ids = self.app.voices.ids(Some(models)).unwrap_or_default();
        for (name, id) in ids.iter().map(|id| (name_in(id), id)).filter(|(name, id)| name != id) {
            tracing::warn!("{name:?} means another voice, so the stored one is called {id:?}");
        }
    }
}

/// Lets the engine judge how many live turns it can keep on time, before it admits any.
fn time_a_turn(engine: &Engine, options: TranscribeOptions) -> Result<()> {
    let clip = Clip::decode(Audio::bytes(sample::RECORDING), Channels::Average, f64::INFINITY)?;
    let options = LiveOptions::new().transcribe(options).turn_silence(None).partials(false);
    let (mut audio, mut events) = engine.transcribe_live(clip.rate, &options)?;
    audio.push(&clip.samples)?;
    audio.finish();
    Ok(events.try_for_each(|event| event.map(drop))?)
}

/// The settings of the engine never change, so of a plan only what depends on other models can.
fn is_same(old: &PreparedModel, new: &PreparedModel) -> bool {
    let key = |PreparedModel { name, loader, .. }: &PreparedModel| {
        let (bundle, plan) = (&loader.bundle, &loader.plan);
        let choices = (plan.variant(), plan.slots, plan.kv_capacity, plan.total_bytes);
        (name.clone(), bundle.dir().to_owned(), bundle.identity(), choices)
    };
    key(old) == key(new)
}

/// The name and the model of each entry.
fn resolve(settings: &ServerSettings, offline: bool) -> Result<(Vec<String>, Vec<ResolvedModel>)> {
    let (mut names, mut models) = (Vec::new(), Vec::new());
    for (name, source) in settings.entries() {
        let model = ResolvedModel::resolve(source, offline)?;
        let name = name.unwrap_or(model.name()).to_owned();
        if names.contains(&name) {
            reject!(InvalidInput, "two models are named {name:?}; rename one with NAME=MODEL");
        }
        names.push(name);
        models.push(model);
    }
    Ok((names, models))
}

/// The index of the model that is `asked` for, or else of the first that does `task`.
fn default_for(
    task: Task,
    asked: Option<&str>,
    names: &[String],
    models: &[ResolvedModel],
) -> Result<Option<usize>> {
    let index = names.iter().zip(models).position(|(name, model)| {
        asked.is_none_or(|asked| asked == name) && model.footprint().has_task(task)
    });
    if let (None, Some(asked)) = (index, asked) {
        reject!(InvalidInput, "{asked:?} is not a model that can {task} among {names:?}");
    }
    Ok(index)
}
