//! The models on offer, and which of them a request means.

pub mod changes;
mod eviction;
pub mod provision;
pub mod reload;
pub mod residency;
pub mod served;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::served::ServedModel;
use super::error::{ApiError, Result};
use crate::config::ServerSettings;
use crate::options::TranscribeOptions;
use crate::plan::Task;

/// OpenAI's names, which stand for the default model of each task.
pub const ALIASES: [(&str, Task); 10] = [
    ("whisper-1", Task::Transcribe),
    ("gpt-transcribe", Task::Transcribe),
    ("gpt-4o-transcribe-diarize", Task::Transcribe),
    ("gpt-4o-transcribe", Task::Transcribe),
    ("gpt-4o-mini-transcribe", Task::Transcribe),
    ("gpt-live-transcribe", Task::Transcribe),
    ("gpt-realtime-whisper", Task::Transcribe),
    ("tts-1", Task::Speak),
    ("tts-1-hd", Task::Speak),
    ("gpt-4o-mini-tts", Task::Speak),
];

/// All that SIGHUP replaces, other than the keys.
pub struct Models {
    served: Vec<Arc<ServedModel>>,
    /// The indices in `served` of the default models.
    transcription_model: Option<usize>,
    speech_model: Option<usize>,
    pub voice_aliases: BTreeMap<String, String>,
    pub idle_unload: Option<Duration>,
}

impl Models {
    pub fn new(
        served: Vec<Arc<ServedModel>>,
        transcription_model: Option<usize>,
        speech_model: Option<usize>,
        settings: &ServerSettings,
    ) -> Self {
        let (voice_aliases, idle_unload) = (settings.voice_aliases.clone(), settings.idle_unload);
        Self { served, transcription_model, speech_model, voice_aliases, idle_unload }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        self.served.iter()
    }

    /// The model that is served under this name, or else the first with this Hugging Face id.
    pub fn named(&self, name: &str) -> Option<Arc<ServedModel>> {
        let served = self.iter().find(|model| model.name == name);
        served.or_else(|| self.iter().find(|model| model.comes_from(name))).cloned()
    }

    /// The model with this name. With no name, or one of OpenAI's, it is [`Self::best`].
    pub fn find(
        &self,
        name: Option<&str>,
        task: Task,
        suits: impl Fn(&ServedModel) -> bool,
    ) -> Result<Arc<ServedModel>> {
        let Some(name) = name else { return self.best(task, suits) };
        match self.named(name) {
            Some(model) if model.supports(task) => Ok(model),
            Some(_) => Err(ApiError::invalid(format!("{name} can't {task}")).param("model")),
            None if task_of_alias(name) == Some(task) => self.best(task, suits),
            None => {
                let names: Vec<_> =
                    self.supporting(task).map(|model| model.name.as_str()).collect();
                let cause = format!("no model {name:?} is served to {task}; there are {names:?}");
                Err(no_model(cause))
            }
        }
    }

    /// The model for a transcription that may be in any of `languages`, which must have them all.
    pub fn find_transcriber(
        &self,
        name: Option<&str>,
        options: &TranscribeOptions,
        languages: &[String],
    ) -> Result<Arc<ServedModel>> {
        let in_each = languages.iter().map(|code| options.clone().language(code));
        let needs = Vec::from_iter(in_each.chain([options.clone()]));
        let suits = |model: &ServedModel| needs.iter().all(|it| model.can_transcribe(it));
        let model = self.find(name, Task::Transcribe, suits)?;
        needs.iter().try_for_each(|it| model.check_transcription(it))?;
        Ok(model)
    }

    /// The first model that `suits` the request, trying the default first. If none does, the default.
    pub fn best(
        &self,
        task: Task,
        suits: impl Fn(&ServedModel) -> bool,
    ) -> Result<Arc<ServedModel>> {
        let found = self
            .supporting(task)
            .find(|model| suits(model))
            .or_else(|| self.supporting(task).next());
        found.cloned().ok_or_else(|| no_model(format!("no model that can {task} is served")))
    }

    /// For the routes of a family's own API: a model of that family if one `suits`, and otherwise
    /// [`Self::best`].
    pub fn of_family(
        &self,
        family: &str,
        task: Task,
        suits: impl Fn(&ServedModel) -> bool,
    ) -> Result<Arc<ServedModel>> {
        let own = self.supporting(task).find(|model| model.family == family && suits(model));
        own.cloned().map_or_else(|| self.best(task, suits), Ok)
    }

    /// The models that can do `task`, with the default first.
    pub fn supporting(&self, task: Task) -> impl Iterator<Item = &Arc<ServedModel>> {
        let default =
            if task == Task::Speak { self.speech_model } else { self.transcription_model };
        let others = (0..self.served.len()).filter(move |index| Some(*index) != default);
        let models = default.into_iter().chain(others).map(|index| &self.served[index]);
        models.filter(move |model| model.supports(task))
    }
}

/// The task of one of OpenAI's names, which may end in a date such as `-2025-12-15` or `-1106`.
pub fn task_of_alias(name: &str) -> Option<Task> {
    let is_date = |rest: &str| {
        let shape = rest.replace(|c: char| c.is_ascii_digit(), "0");
        ["", "-0000", "-0000-00-00"].contains(&shape.as_str())
    };
    let found = ALIASES.iter().find(|(alias, _)| name.strip_prefix(alias).is_some_and(is_date));
    found.map(|(_, task)| *task)
}

fn no_model(cause: String) -> ApiError {
    ApiError::not_found(cause).param("model").code("model_not_found")
}
