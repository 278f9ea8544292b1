//! The model families: prompts, decoding rules and codecs.
//!
//! A family has two parts. Its [`Model`] lives on the scheduler's thread, where it runs prompts and
//! decoding steps. Its [`Capabilities`] are used on callers' threads: they prepare a job before it
//! is queued and, for speech, turn the model's codes into audio while decoding goes on.

mod capabilities;
pub mod coverage;
mod fish;
mod gpa;
mod job;
mod model;
mod parakeet;
mod piper;
mod respelling;
mod whisper;

use anyhow::Result;

pub use self::capabilities::{ASR_SAMPLE_RATE, Capabilities, Renderer, Synthesizer, Transcriber};
pub use self::job::{
    Carryover, EncodedReference, Job, JobOutput, LanguageBasis, SpeakJob, TranscribeJob,
    WindowTranscript,
};
pub use self::model::{Model, NewJob, Next, StepResult};
use crate::error::reject;
use crate::load::Loader;

/// Loads the graphs that the plan's tasks need.
pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    match loader.bundle.family() {
        "fish" => fish::load(loader),
        "gpa" => gpa::load(loader),
        "parakeet" => parakeet::load(loader),
        "piper" => piper::load(loader),
        "whisper" => whisper::load(loader),
        other => reject!(Unsupported, "this version of voxlet has no family {other:?}"),
    }
}
