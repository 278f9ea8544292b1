//! Chooses among the models that can do one task.

use std::sync::Arc;

use super::served::ServedModel;
use crate::plan::Task;
use crate::server::error::{ApiError, Result};

/// OpenAI's names, which stand for the default model of each task.
const RECOGNISER_ALIASES: &[&str] = &[
    "whisper-1",
    "gpt-transcribe",
    "gpt-4o-transcribe-diarize",
    "gpt-4o-transcribe",
    "gpt-4o-mini-transcribe",
    "gpt-live-transcribe",
    "gpt-realtime-whisper",
];
const SYNTHESIZER_ALIASES: &[&str] = &["tts-1", "tts-1-hd", "gpt-4o-mini-tts"];
/// Kokoro-FastAPI's name for its model. It stands for the first model of that family.
const KOKORO: &str = "kokoro";

pub struct Offer {
    task: Task,
    aliases: &'static [&'static str],
    /// Every served model, so that one for the other task is refused with the reason.
    served: Vec<Arc<ServedModel>>,
    /// The default's index in `served`.
    default: Option<usize>,
}

impl Offer {
    pub fn new(task: Task, served: &[Arc<ServedModel>], default: Option<usize>) -> Self {
        let aliases = match task {
            Task::Transcribe => RECOGNISER_ALIASES,
            Task::Speak => SYNTHESIZER_ALIASES,
            Task::Diarize => &[],
        };
        Self { task, aliases, served: served.to_vec(), default }
    }

    /// The models that can do the task, with the default first.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        let others = (0..self.served.len()).filter(|index| Some(*index) != self.default);
        let models = self.default.into_iter().chain(others).map(|index| &self.served[index]);
        models.filter(|model| model.plan.tasks.contains(&self.task))
    }

    /// The model with this name. With no name, or one of OpenAI's, it is [`Self::best`].
    pub fn find(
        &self,
        name: Option<&str>,
        suits: impl Fn(&ServedModel) -> bool,
    ) -> Result<Arc<ServedModel>> {
        let (Some(name), task) = (name, self.task) else { return self.best(suits) };
        match named(&self.served, name) {
            Some(model) if model.plan.tasks.contains(&task) => Ok(Arc::clone(model)),
            Some(_) => Err(ApiError::invalid(format!("{name} can't {task}")).param("model")),
            None if self.is_alias(name) => self.best(suits),
            None => {
                let names = Vec::from_iter(self.iter().map(|model| &model.name));
                let cause = format!("no model {name:?} is served to {task}; there are {names:?}");
                Err(no_model(cause))
            }
        }
    }

    /// The first model that `suits` the request, trying the default first. If none does, the default.
    pub fn best(&self, suits: impl Fn(&ServedModel) -> bool) -> Result<Arc<ServedModel>> {
        let found = self.iter().find(|model| suits(model)).or_else(|| self.iter().next());
        found.cloned().ok_or_else(|| no_model(format!("no model that can {} is served", self.task)))
    }

    /// For the routes of a family's own API: a model of that family if one `suits`, and otherwise
    /// [`Self::best`].
    pub fn of_family(
        &self,
        family: &str,
        suits: impl Fn(&ServedModel) -> bool,
    ) -> Result<Arc<ServedModel>> {
        let own = self.iter().find(|model| model.family == family && suits(model));
        own.cloned().map_or_else(|| self.best(suits), Ok)
    }

    pub(super) fn aliases(&self) -> impl Iterator<Item = (&'static str, &Arc<ServedModel>)> {
        let free = self.aliases.iter().filter(|alias| named(&self.served, alias).is_none());
        let kokoro =
            named(&self.served, KOKORO).filter(|it| self.task == Task::Speak && it.name != KOKORO);
        let kokoro = kokoro.map(|model| (KOKORO, model));
        free.filter_map(|&alias| Some((alias, self.iter().next()?))).chain(kokoro)
    }

    /// OpenAI's names may end in a date such as `-2025-12-15` or `-1106`.
    fn is_alias(&self, name: &str) -> bool {
        let is_date = |rest: &str| {
            let shape = rest.replace(|c: char| c.is_ascii_digit(), "0");
            ["", "-0000", "-0000-00-00"].contains(&shape.as_str())
        };
        self.aliases.iter().any(|alias| name.strip_prefix(alias).is_some_and(is_date))
    }
}

/// The model that is served under this name, or else the first with this Hugging Face id.
pub fn named<'a>(served: &'a [Arc<ServedModel>], name: &str) -> Option<&'a Arc<ServedModel>> {
    let exact = served.iter().find(|model| model.name == name);
    let is_meant =
        |model: &ServedModel| model.comes_from(name) || name == KOKORO && model.family == name;
    exact.or_else(|| served.iter().find(|model| is_meant(model)))
}

fn no_model(cause: String) -> ApiError {
    ApiError::not_found(cause).param("model").code("model_not_found")
}
