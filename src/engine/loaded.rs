//! What an engine's clones and its requests share.

use anyhow::{Result, anyhow};

use super::worker::Worker;
use crate::error::reject;
use crate::families::{Capabilities, Synthesizer, Transcriber};
use crate::plan::Plan;
use crate::sampler::NonFinite;

pub struct LoadedModel {
    pub name: String,
    pub plan: Plan,
    pub worker: Worker,
    pub capabilities: Capabilities,
}

impl LoadedModel {
    pub fn transcriber(&self) -> Result<&Transcriber> {
        match &self.capabilities.transcriber {
            Some(transcriber) => Ok(transcriber),
            None => reject!(Unsupported, "{} is not loaded for transcribing", self.name),
        }
    }

    pub fn synthesizer(&self) -> Result<&dyn Synthesizer> {
        match &self.capabilities.synthesizer {
            Some(synthesizer) => Ok(synthesizer.as_ref()),
            None => reject!(Unsupported, "{} is not loaded for speaking", self.name),
        }
    }

    /// Makes an error ready for the caller. A numeric overflow gets advice that depends on the plan.
    pub fn explain(&self, error: anyhow::Error) -> crate::Error {
        if error.chain().any(|cause| cause.is::<NonFinite>()) {
            let (dtype, remedy) = (self.plan.dtype, self.plan.overflow_remedy());
            return anyhow!("{error:#} in {dtype}: {remedy}").into();
        }
        error.into()
    }
}
