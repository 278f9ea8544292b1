//! The loaded models, and which of them a request means.

use std::sync::Arc;

use anyhow::Context;

use super::admission::Gate;
use super::error::{ApiError, Result};
use super::voices::VoiceShelf;
use crate::audio::Audio;
use crate::config::{ByteSize, Config, ServerSettings};
use crate::engine::Engine;
use crate::error::reject;
use crate::options::{Decoding, SpeakOptions, TranscribeOptions};
use crate::plan::Task;
use crate::sample;
use crate::store::ResolvedModel;

/// OpenAI's names, which stand for the default model of each task.
pub const ALIASES: [(&str, Task); 6] = [
    ("whisper-1", Task::Transcribe),
    ("gpt-4o-transcribe", Task::Transcribe),
    ("gpt-4o-mini-transcribe", Task::Transcribe),
    ("tts-1", Task::Speak),
    ("tts-1-hd", Task::Speak),
    ("gpt-4o-mini-tts", Task::Speak),
];

const WARM_UP_TEXT: &str = "The server is ready.";
/// Enough to measure a step, and few enough for a slow machine.
const WARM_UP_TOKENS: usize = 24;

pub struct Served {
    pub name: String,
    pub family: String,
    pub engine: Engine,
    pub gate: Gate,
    /// Decoder steps in a second of speech.
    pub token_rate: Option<f64>,
    /// The voice for a request that names none, if not the model's own.
    pub default_voice: Option<String>,
    max_streams: Option<usize>,
}

impl Served {
    fn new(name: String, model: &ResolvedModel, engine: Engine, settings: &ServerSettings) -> Self {
        let capacity = engine.plan().slots().saturating_add(settings.max_queue);
        Self {
            name,
            family: model.family().to_owned(),
            engine,
            gate: Gate::new(capacity, settings.queue_timeout),
            token_rate: model.footprint().speech_token_rate(),
            default_voice: None,
            max_streams: settings.max_streams,
        }
    }

    pub fn does(&self, task: Task) -> bool {
        self.engine.plan().tasks.contains(&task)
    }

    pub fn clones(&self) -> bool {
        self.engine.synthesizer().is_ok_and(|speaker| speaker.clones())
    }

    /// The speech streams that may run now.
    pub fn stream_limit(&self) -> usize {
        let limit = self.max_streams.or_else(|| self.engine.activity().stream_limit);
        limit.unwrap_or(usize::MAX).min(self.engine.plan().slots())
    }

    /// Runs each task once, so that a model that loads but can't compute is never ready.
    fn warm_up(&self, voices: &VoiceShelf) -> anyhow::Result<()> {
        let decoding = Decoding::new().max_new_tokens(WARM_UP_TOKENS);
        if self.does(Task::Transcribe) {
            let options = TranscribeOptions::new().decoding(decoding.clone().temperature(0.0));
            self.engine.transcribe(Audio::bytes(sample::RECORDING), &options)?;
        }
        if self.does(Task::Speak) {
            let mut options =
                SpeakOptions::new().decoding(Decoding { ignore_end: true, ..decoding });
            voices.choose(self, None, &mut options)?;
            self.engine.speak(WARM_UP_TEXT, &options)?.try_for_each(|block| block.map(drop))?;
        }
        Ok(())
    }
}

pub struct Models {
    served: Vec<Arc<Served>>,
    /// The places in `served` of the models that the config names as defaults.
    transcription_model: Option<usize>,
    speech_model: Option<usize>,
}

impl Models {
    /// Loads the config's models under one plan, and warms each up.
    pub fn load(config: &Config, voices: &VoiceShelf) -> anyhow::Result<Self> {
        let settings = &config.server;
        let (names, models) = resolve(&settings.models, config.offline)?;
        let default = |key, name: &Option<String>, task| {
            default_for(task, name.as_deref(), &names, &models).context(key)
        };
        let transcription_model =
            default("transcription_model", &settings.transcription_model, Task::Transcribe)?;
        let speech_model = default("speech_model", &settings.speech_model, Task::Speak)?;

        let engines = Engine::load_together(&models, settings.max_streams, config)?;
        let mut served = Vec::new();
        for (place, ((name, model), engine)) in
            names.into_iter().zip(&models).zip(engines).enumerate()
        {
            let mut one = Served::new(name, model, engine, settings);
            if speech_model == Some(place) {
                one.default_voice.clone_from(&settings.default_voice);
            }
            one.warm_up(voices).with_context(|| format!("{} failed its warm-up", one.name))?;
            let plan = one.engine.plan();
            let (provider, slots, memory) = (plan.provider, plan.slots, ByteSize(plan.total_bytes));
            tracing::info!("Loaded {} on {provider}: {slots} slots in {memory}", one.name);
            served.push(Arc::new(one));
        }
        Ok(Self { served, transcription_model, speech_model })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.served.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Served>> {
        self.iter().find(|model| model.name == name)
    }

    /// The model with this name. With none, or one of OpenAI's, the default for `task`.
    pub fn find(
        &self,
        name: Option<&str>,
        task: Task,
        suits: impl Fn(&Served) -> bool,
    ) -> Result<&Arc<Served>> {
        let Some(name) = name else { return self.best(task, suits) };
        match self.named(name) {
            Some(model) if model.does(task) => Ok(model),
            Some(_) => Err(ApiError::invalid(format!("{name} can't {task}")).param("model")),
            None if ALIASES.contains(&(name, task)) => self.best(task, suits),
            None => {
                let names: Vec<_> = self.able(task).map(|model| model.name.as_str()).collect();
                let cause = format!("no model {name:?} is loaded to {task}; there are {names:?}");
                Err(no_model(cause))
            }
        }
    }

    /// The default for `task`, unless another model `suits` the request and it doesn't.
    pub fn best(&self, task: Task, suits: impl Fn(&Served) -> bool) -> Result<&Arc<Served>> {
        let found = self.able(task).find(|model| suits(model)).or_else(|| self.able(task).next());
        found.ok_or_else(|| no_model(format!("no model that can {task} is loaded")))
    }

    /// For a family's own routes: its model if one is loaded, and otherwise the best.
    pub fn of_family(
        &self,
        family: &str,
        task: Task,
        suits: impl Fn(&Served) -> bool,
    ) -> Result<&Arc<Served>> {
        self.able(task)
            .find(|model| model.family == family)
            .map_or_else(|| self.best(task, suits), Ok)
    }

    /// The default first.
    fn able(&self, task: Task) -> impl Iterator<Item = &Arc<Served>> {
        let default =
            if task == Task::Speak { self.speech_model } else { self.transcription_model };
        let others = (0..self.served.len()).filter(move |place| Some(*place) != default);
        let models = default.into_iter().chain(others).map(|place| &self.served[place]);
        models.filter(move |model| model.does(task))
    }
}

fn no_model(cause: String) -> ApiError {
    ApiError::not_found(cause).param("model").code("model_not_found")
}

/// The parts of `MODEL` or `NAME=MODEL`.
pub fn split_entry(entry: &str) -> (Option<&str>, &str) {
    let named = entry.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains('/'));
    named.map_or((None, entry), |(name, source)| (Some(name), source))
}

/// The name and the model of each entry.
fn resolve(entries: &[String], offline: bool) -> anyhow::Result<(Vec<String>, Vec<ResolvedModel>)> {
    let (mut names, mut models) = (Vec::new(), Vec::new());
    for entry in entries {
        let (name, source) = split_entry(entry);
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

/// The place of the model that is `asked` for, or else of the first that does `task`.
fn default_for(
    task: Task,
    asked: Option<&str>,
    names: &[String],
    models: &[ResolvedModel],
) -> anyhow::Result<Option<usize>> {
    let place = names.iter().zip(models).position(|(name, model)| {
        asked.is_none_or(|asked| asked == name)
            && model.footprint().steps_per_second.contains_key(&task)
    });
    if let (None, Some(asked)) = (place, asked) {
        reject!(InvalidInput, "{asked:?} is not a model that can {task} among {names:?}");
    }
    Ok(place)
}
