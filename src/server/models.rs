//! The loaded models, and which of them a request means.

use std::sync::Arc;

use anyhow::Context;

use super::error::{ApiError, Result};
use super::served::ServedModel;
use super::voices::VoiceRegistry;
use crate::audio::Audio;
use crate::config::{ByteSize, Config, split_entry};
use crate::engine::Engine;
use crate::error::reject;
use crate::options::{Decoding, SpeakOptions, TranscribeOptions};
use crate::plan::Task;
use crate::sample;
use crate::store::ResolvedModel;

/// OpenAI's names, which stand for the default model of each task.
pub const ALIASES: [(&str, Task); 7] = [
    ("whisper-1", Task::Transcribe),
    ("gpt-4o-transcribe-diarize", Task::Transcribe),
    ("gpt-4o-transcribe", Task::Transcribe),
    ("gpt-4o-mini-transcribe", Task::Transcribe),
    ("tts-1", Task::Speak),
    ("tts-1-hd", Task::Speak),
    ("gpt-4o-mini-tts", Task::Speak),
];

const WARM_UP_TEXT: &str = "The server is ready.";
/// Enough tokens to measure the time of a step, and few enough for a slow machine.
const WARM_UP_TOKENS: usize = 24;

pub struct Models {
    served: Vec<Arc<ServedModel>>,
    /// The indices in `served` of the models that the config names as defaults.
    transcription_model: Option<usize>,
    speech_model: Option<usize>,
}

impl Models {
    /// Loads the config's models under one plan, and warms each up.
    pub fn load(config: &Config, voices: &VoiceRegistry) -> anyhow::Result<Self> {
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
        for (index, ((name, model), engine)) in
            names.into_iter().zip(&models).zip(engines).enumerate()
        {
            let mut one = ServedModel::new(name, model, engine, settings);
            if speech_model == Some(index) {
                one.default_voice.clone_from(&settings.default_voice);
            }
            warm_up(&one, voices).with_context(|| format!("{} failed its warm-up", one.name))?;
            let plan = one.engine.plan();
            let (provider, slots, memory) = (plan.provider, plan.slots, ByteSize(plan.total_bytes));
            tracing::info!("Loaded {} on {provider}: {slots} slots in {memory}", one.name);
            served.push(Arc::new(one));
        }
        Ok(Self { served, transcription_model, speech_model })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        self.served.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<ServedModel>> {
        self.iter().find(|model| model.name == name)
    }

    /// The model with this name. With no name, or one of OpenAI's, it is [`Self::best`].
    pub fn find(
        &self,
        name: Option<&str>,
        task: Task,
        suits: impl Fn(&ServedModel) -> bool,
    ) -> Result<&Arc<ServedModel>> {
        let Some(name) = name else { return self.best(task, suits) };
        match self.named(name) {
            Some(model) if model.supports(task) => Ok(model),
            Some(_) => Err(ApiError::invalid(format!("{name} can't {task}")).param("model")),
            None if ALIASES.contains(&(name, task)) => self.best(task, suits),
            None => {
                let names: Vec<_> =
                    self.supporting(task).map(|model| model.name.as_str()).collect();
                let cause = format!("no model {name:?} is loaded to {task}; there are {names:?}");
                Err(no_model(cause))
            }
        }
    }

    /// The first model that `suits` the request, trying the default first. If none does, the default.
    pub fn best(
        &self,
        task: Task,
        suits: impl Fn(&ServedModel) -> bool,
    ) -> Result<&Arc<ServedModel>> {
        let found = self
            .supporting(task)
            .find(|model| suits(model))
            .or_else(|| self.supporting(task).next());
        found.ok_or_else(|| no_model(format!("no model that can {task} is loaded")))
    }

    /// For the routes of a family's own API: a model of that family if one is loaded, and otherwise
    /// [`Self::best`].
    pub fn of_family(
        &self,
        family: &str,
        task: Task,
        suits: impl Fn(&ServedModel) -> bool,
    ) -> Result<&Arc<ServedModel>> {
        self.supporting(task)
            .find(|model| model.family == family)
            .map_or_else(|| self.best(task, suits), Ok)
    }

    /// The models that can do `task`, with the default first.
    fn supporting(&self, task: Task) -> impl Iterator<Item = &Arc<ServedModel>> {
        let default =
            if task == Task::Speak { self.speech_model } else { self.transcription_model };
        let others = (0..self.served.len()).filter(move |index| Some(*index) != default);
        let models = default.into_iter().chain(others).map(|index| &self.served[index]);
        models.filter(move |model| model.supports(task))
    }
}

/// Runs each task once, so that a model that loads but can't compute is never ready.
fn warm_up(model: &ServedModel, voices: &VoiceRegistry) -> anyhow::Result<()> {
    let decoding = Decoding::new().max_new_tokens(WARM_UP_TOKENS);
    if model.supports(Task::Transcribe) {
        let options = TranscribeOptions::new().decoding(decoding.clone().temperature(0.0));
        model.engine.transcribe(Audio::bytes(sample::RECORDING), &options)?;
    }
    if model.supports(Task::Speak) {
        let mut options = SpeakOptions::new().decoding(Decoding { ignore_end: true, ..decoding });
        voices.choose(model, None, &mut options)?;
        model.engine.speak(WARM_UP_TEXT, &options)?.try_for_each(|block| block.map(drop))?;
    }
    Ok(())
}

fn no_model(cause: String) -> ApiError {
    ApiError::not_found(cause).param("model").code("model_not_found")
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

/// The index of the model that is `asked` for, or else of the first that does `task`.
fn default_for(
    task: Task,
    asked: Option<&str>,
    names: &[String],
    models: &[ResolvedModel],
) -> anyhow::Result<Option<usize>> {
    let index = names.iter().zip(models).position(|(name, model)| {
        asked.is_none_or(|asked| asked == name)
            && model.footprint().steps_per_second.contains_key(&task)
    });
    if let (None, Some(asked)) = (index, asked) {
        reject!(InvalidInput, "{asked:?} is not a model that can {task} among {names:?}");
    }
    Ok(index)
}
