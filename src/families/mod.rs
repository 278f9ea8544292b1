//! The model families: prompts, decoding rules and codecs.
//!
//! A family has two parts. Its [`Model`] lives on the scheduler's thread, where it runs prompts and
//! decoding steps. Its [`Capabilities`] are used on callers' threads: they prepare a job before it
//! is queued and, for speech, turn the model's codes into audio while decoding goes on. A voice that
//! speaks a sentence in one pass has no codes or steps, and has a [`OnePassModel`] instead.

mod capabilities;
pub mod coverage;
mod fish;
mod gpa;
mod job;
mod kokoro;
mod model;
mod one_pass;
mod parakeet;
mod phonemes;
mod piper;
mod respelling;
mod whisper;

use anyhow::Result;

pub use self::capabilities::{
    ASR_SAMPLE_RATE, Capabilities, Renderer, Synthesizer, Transcriber, Voicing,
};
pub use self::job::{
    Carryover, EncodedReference, Job, JobOutput, LanguageBasis, SpeakJob, TranscribeJob,
    UtteranceJob, WindowTranscript,
};
pub use self::model::{Model, NewJob, Next, StepResult};
pub use self::one_pass::{OnePassModel, Pronouncer, Speaker, Spoken, Utterance, WordStarts};
use crate::error::reject;
use crate::load::Loader;

/// The part of a family that lives on the model's thread.
pub enum Network {
    Stepped(Box<dyn Model>),
    OnePass(Box<dyn OnePassModel>),
}

/// Loads the graphs that the plan's tasks need.
pub fn load(loader: &Loader) -> Result<(Network, Capabilities)> {
    let stepped = |(model, capabilities)| (Network::Stepped(model), capabilities);
    let one_pass = |(model, capabilities)| (Network::OnePass(model), capabilities);
    match loader.bundle.family() {
        "fish" => fish::load(loader).map(stepped),
        "gpa" => gpa::load(loader).map(stepped),
        "kokoro" => kokoro::load(loader).map(one_pass),
        "parakeet" => parakeet::load(loader).map(stepped),
        "piper" => piper::load(loader).map(one_pass),
        "whisper" => whisper::load(loader).map(stepped),
        "speakers" => {
            reject!(Unsupported, "the speaker models only work beside a recogniser, as `diarizer`")
        }
        other => reject!(Unsupported, "this version of voxlet has no family {other:?}"),
    }
}
