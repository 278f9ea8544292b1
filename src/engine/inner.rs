//! What an engine's clones and its requests share.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use crossbeam_utils::sync::Unparker;
use voxlet_numerics::sampler::NonFinite;

use super::diarizer::LazyDiarizer;
use super::pool::Pool;
use super::scheduler::vitals::Vitals;
use super::scheduler::worker::Worker;

use crate::error::{ErrorKind, reject};
use crate::families::{Capabilities, Synthesizer, Transcriber};
use crate::helpers::Detector;
use crate::load::Reservation;
use crate::plan::Plan;

pub struct EngineInner {
    pub name: String,
    pub plan: Plan,
    pub worker: Worker,
    pub capabilities: Capabilities,
    pub detector: Detector,
    pub diarizer: LazyDiarizer,
    pub vitals: Arc<Vitals>,
    /// Not on the CPU, where the model has a use for every core, and is so much slower than
    /// preparing its audio that the request's own thread keeps up.
    pub uses_pool: bool,
    /// How many recordings a batch reads at once, however many slots the plan chose.
    pub most_recordings: usize,
    /// Each live session holds a clone while it has a turn in hand.
    pub live_sessions: Arc<()>,
    // Dropped last, when the memory is free again.
    pub _reservation: Reservation,
}

/// What it takes to check options and to cut audio for a model, which need not stay loaded.
#[derive(Clone)]
pub struct Recogniser {
    pub(super) name: String,
    pub transcriber: Transcriber,
    pub(super) detector: Detector,
}

impl EngineInner {
    pub fn has_live_sessions(&self) -> bool {
        Arc::strong_count(&self.live_sessions) > 1
    }

    pub fn transcriber(&self) -> Result<&Transcriber> {
        match &self.capabilities.transcriber {
            Some(transcriber) => Ok(transcriber),
            None => reject!(Unsupported, "{} is not loaded for transcribing", self.name),
        }
    }

    pub fn recogniser(&self) -> Result<Recogniser> {
        let (name, transcriber) = (self.name.clone(), self.transcriber()?.clone());
        Ok(Recogniser { name, transcriber, detector: self.detector.clone() })
    }

    /// Where a recording is prepared.
    pub fn pool(&self, reader: Unparker) -> Pool {
        if self.uses_pool { Pool::shared(reader) } else { Pool::inline(reader) }
    }

    pub fn synthesizer(&self) -> Result<&dyn Synthesizer> {
        match &self.capabilities.synthesizer {
            Some(synthesizer) => Ok(synthesizer.as_ref()),
            None => reject!(Unsupported, "{} is not loaded for speaking", self.name),
        }
    }

    /// Makes an error ready for the caller, and notes one that is fatal. A numeric overflow gets
    /// advice that depends on the plan.
    pub fn explain(&self, error: anyhow::Error) -> crate::Error {
        if ErrorKind::of(&error) == ErrorKind::DeviceLost {
            self.vitals.fail();
        }
        if error.chain().any(|cause| cause.is::<NonFinite>()) {
            let (dtype, remedy) = (self.plan.dtype, self.plan.overflow_remedy());
            return anyhow!("{error:#} in {dtype}: {remedy}").into();
        }
        error.into()
    }
}
