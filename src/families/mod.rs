//! The model families: prompts, decoding rules and codecs.
//!
//! A family has two halves. Its [`Model`] lives on the engine's thread and advances every live
//! request by one step at a time. Its [`Capabilities`] are used on callers' threads, before a request
//! is queued and, for speech, to turn the model's codes into audio while decoding goes on.

mod fish;
mod gpa;
mod piper;
mod whisper;

use anyhow::Result;
use ndarray::Array2;

use crate::audio::LogMel;
use crate::error::reject;
use crate::load::Loader;
use crate::options::{SpeakOptions, TranscribeOptions};
use crate::store::Codes;
use crate::text::{Piece, Segment, Style};

/// The sample rate that every recogniser hears.
pub const ASR_SAMPLE_RATE: u32 = 16_000;

/// Loads the graphs that the plan's tasks need.
pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    match loader.bundle.family() {
        "fish" => fish::load(loader),
        "gpa" => gpa::load(loader),
        "piper" => piper::load(loader),
        "whisper" => whisper::load(loader),
        other => reject!(Unsupported, "this version of voxlet has no family {other:?}"),
    }
}

/// The half of a family that the engine's loop drives. Slots count from 0 to the plan's number.
pub trait Model {
    /// Puts a job in a free slot, and does its one-off work, such as encoding and prefill.
    fn start(&mut self, slot: usize, job: Job) -> Result<()>;

    /// Advances these slots by one token each, and reports on each in the same order.
    ///
    /// An inner error fails one request, and an outer error all of them. A started slot that isn't
    /// listed is waiting for its reader, and must be left as it is.
    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<Progress>>>;

    /// Frees a slot whose job has finished, failed (even in `start`) or been cancelled.
    fn release(&mut self, slot: usize) -> Result<()>;

    /// The KV positions that all slots hold.
    fn cached_positions(&self) -> usize {
        0
    }
}

/// One slot's worth of work.
pub enum Job {
    Transcribe(TranscribeJob),
    Speak(SpeakJob),
}

/// One window of a recording. It ends with one [`JobOutput::Transcript`].
pub struct TranscribeJob {
    /// From [`Transcriber::mel_of`].
    pub mel: Array2<f32>,
    /// At [`ASR_SAMPLE_RATE`]; at least 400 and at most [`Transcriber::window_samples`].
    pub sample_count: usize,
    /// The sample where detected speech ends. Such a window was cut in a pause.
    pub speech_end: Option<usize>,
    pub options: TranscribeOptions,
}

/// A whole text, spoken piece after piece. Each gives [`JobOutput::Codes`], then [`JobOutput::PieceEnd`].
pub struct SpeakJob {
    /// Under `raw_text`, one piece that holds the text as it was given.
    pub pieces: Vec<Piece>,
    pub references: Vec<EncodedReference>,
    /// The engine has filled in `decoding.seed`.
    pub options: SpeakOptions,
}

/// One recording of a voice, as a model's codes.
#[derive(Clone)]
pub struct EncodedReference {
    pub codes: Codes,
    pub text: Option<String>,
}

/// What one step gave one request.
#[derive(Default)]
pub struct Progress {
    pub outputs: Vec<JobOutput>,
    pub finished: bool,
}

impl Progress {
    pub fn last(output: JobOutput) -> Self {
        Self { outputs: vec![output], finished: true }
    }
}

pub enum JobOutput {
    Transcript(WindowTranscript),
    /// For the [`Renderer`], in the family's own layout.
    Codes(Vec<i32>),
    /// `cut_short`: the piece reached a limit before the model ended it.
    PieceEnd {
        cut_short: bool,
    },
}

/// The text of one window.
#[derive(Debug, Default)]
pub struct WindowTranscript {
    /// Times are seconds from the window's start.
    pub segments: Vec<Segment>,
    pub language: Option<String>,
    /// The text reached a limit before the model ended it.
    pub cut_short: bool,
    /// The sample where the model stopped, if the rest of the window needs another hearing.
    pub resume_at: Option<usize>,
}

/// The half of a family that callers use; each part is there if its task was loaded.
#[derive(Default)]
pub struct Capabilities {
    pub transcriber: Option<Transcriber>,
    pub synthesizer: Option<Box<dyn Synthesizer>>,
}

/// What a recogniser can do.
pub struct Transcriber {
    pub mel: LogMel,
    /// It hears a whole window, however short the audio.
    pub pads: bool,
    pub window_samples: usize,
    /// The codes that it can be told and can detect; empty if it takes no language.
    pub languages: Vec<String>,
    /// It reports where it stopped, so a window may end in the middle of a word.
    pub resumes: bool,
    pub translates: bool,
    pub takes_prompt: bool,
    pub times_words: bool,
}

impl Transcriber {
    /// One that only turns windows into text.
    pub fn plain(mel_bands: usize, window_samples: usize) -> Self {
        Self {
            mel: LogMel::new(mel_bands),
            pads: false,
            window_samples,
            languages: Vec::new(),
            resumes: false,
            translates: false,
            takes_prompt: false,
            times_words: false,
        }
    }

    /// `[bands, frames]`. Callers compute it, because it takes as long as a GPU's encoder does.
    pub fn mel_of(&self, samples: &[f32]) -> Array2<f32> {
        self.mel.compute(samples, self.pads.then_some(self.window_samples))
    }
}

pub trait Synthesizer: Send + Sync {
    fn sample_rate(&self) -> u32;

    /// How text is prepared for it.
    fn style(&self, options: &SpeakOptions) -> Style;

    /// It takes a `voice`. Otherwise it may take a `speaker`.
    fn clones(&self) -> bool {
        true
    }

    /// Its renderer gives this speed itself. Otherwise the engine stretches the audio.
    fn sets_speed(&self, _speed: f32) -> bool {
        false
    }

    /// Checks the options, and encodes their voice or supplies the default one.
    fn begin(&self, options: &SpeakOptions) -> Result<(Vec<EncodedReference>, Box<dyn Renderer>)>;
}

/// Turns one request's codes into samples.
pub trait Renderer: Send {
    /// Takes the next codes, perhaps of many steps, and gives the samples that are ready, if any.
    fn push(&mut self, codes: &[i32]) -> Result<Vec<f32>>;

    /// Gives the rest of the piece's samples, and gets ready for another piece.
    fn end_piece(&mut self) -> Result<Vec<f32>>;
}
