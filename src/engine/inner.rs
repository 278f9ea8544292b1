//! What an engine's clones and its requests share.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use crossbeam_utils::sync::Unparker;

use super::pool::Pool;
use super::scheduler::vitals::Vitals;
use super::scheduler::worker::Worker;
use super::silero::Silero;

use crate::audio::{Earshot, SpeechDetector};
use crate::error::{ErrorKind, reject};
use crate::families::{Capabilities, Synthesizer, Transcriber};
use crate::load::Reservation;
use crate::plan::Plan;
use crate::runtime::SharedGraph;
use crate::sampler::NonFinite;

pub struct EngineInner {
    pub name: String,
    pub plan: Plan,
    pub worker: Worker,
    pub capabilities: Capabilities,
    pub silero: Option<Arc<SharedGraph>>,
    pub vitals: Arc<Vitals>,
    /// Not on the CPU, where the model has a use for every core, and is so much slower than
    /// preparing its audio that the request's own thread keeps up.
    pub uses_pool: bool,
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
    silero: Option<Arc<SharedGraph>>,
}

impl Recogniser {
    /// A detector for one recording.
    pub(super) fn speech_detector(&self) -> Box<dyn SpeechDetector> {
        match &self.silero {
            Some(graph) => Box::new(Silero::new(Arc::clone(graph))),
            None => Box::new(Earshot::default()),
        }
    }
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
        Ok(Recogniser { name, transcriber, silero: self.silero.clone() })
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
