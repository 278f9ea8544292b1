//! The models on offer, and which of them a request means.
//!
//! A route asks [`Models`] for a [`ServedModel`], which knows what it can do whether or not it is in
//! memory. Admitting work to it gives a [`residency::Lease`], which holds the engine and the work's
//! permits. [`provision`] makes the models ready, at the start and on a [`reload`].

pub mod changes;
mod eviction;
mod mixes;
mod offer;
pub mod provision;
pub mod reload;
pub mod residency;
pub mod served;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::offer::Offer;
use self::served::ServedModel;
use super::error::Result;
use crate::config::ServerSettings;
use crate::options::TranscribeOptions;
use crate::plan::Task;

/// All that SIGHUP replaces, other than the keys.
pub struct Models {
    served: Vec<Arc<ServedModel>>,
    pub recognisers: Offer,
    pub synthesizers: Offer,
    pub voice_aliases: BTreeMap<String, String>,
    pub idle_unload: Option<Duration>,
}

impl Models {
    /// The two defaults are indices in `served`.
    pub fn new(
        served: Vec<Arc<ServedModel>>,
        transcription_model: Option<usize>,
        speech_model: Option<usize>,
        settings: &ServerSettings,
    ) -> Self {
        let (voice_aliases, idle_unload) = (settings.voice_aliases.clone(), settings.idle_unload);
        let recognisers = Offer::new(Task::Transcribe, &served, transcription_model);
        let synthesizers = Offer::new(Task::Speak, &served, speech_model);
        Self { served, recognisers, synthesizers, voice_aliases, idle_unload }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        self.served.iter()
    }

    pub fn named(&self, name: &str) -> Option<Arc<ServedModel>> {
        offer::named(&self.served, name).cloned()
    }

    /// The model that this name, Hugging Face id or alias means.
    pub fn get(&self, name: &str) -> Option<Arc<ServedModel>> {
        [&self.recognisers, &self.synthesizers]
            .iter()
            .find_map(|it| it.find(Some(name), |_| true).ok())
    }

    /// Each of OpenAI's names that no model has taken, with the model that it stands for.
    pub fn aliases(&self) -> impl Iterator<Item = (&'static str, &Arc<ServedModel>)> {
        self.recognisers.aliases().chain(self.synthesizers.aliases())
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
        let model = self.recognisers.find(name, suits)?;
        needs.iter().try_for_each(|it| model.check_transcription(it))?;
        Ok(model)
    }
}
