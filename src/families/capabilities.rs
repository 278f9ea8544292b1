//! What a loaded model can do, and the work before and after a job that runs on callers' threads.

use std::sync::Arc;

use anyhow::Result;
use ndarray::Array2;

use super::job::EncodedReference;
use super::one_pass::Pronouncer;
use crate::options::SpeakOptions;
use crate::text::Style;
use crate::warning::Warnings;

/// The sample rate that every speech recognition model takes.
pub const ASR_SAMPLE_RATE: u32 = 16_000;
/// 0.2 s, before a window of less than 2 s.
const LEAD_IN: usize = ASR_SAMPLE_RATE as usize / 5;
const FEW_WORDS: usize = ASR_SAMPLE_RATE as usize * 2;

/// Each part is present if its task was loaded.
#[derive(Default)]
pub struct Capabilities {
    pub transcriber: Option<Transcriber>,
    pub synthesizer: Option<Box<dyn Synthesizer>>,
}

/// Turns a window's samples into a model's own kind of log-mel spectrogram, `[bands, frames]`.
type MelFunction = dyn Fn(&[f32]) -> Array2<f32> + Send + Sync;

/// A speech recognition model's feature extractor, and the options that it supports.
#[derive(Clone)]
pub struct Transcriber {
    pub mel: Arc<MelFunction>,
    /// The most audio that the model takes at once.
    pub window_samples: usize,
    /// The language codes that it accepts; empty if they are unknown.
    pub languages: Vec<String>,
    /// It reports which of them it heard.
    pub detects_language: bool,
    /// The one of `languages` that the checkpoint is set to, for a request that names none.
    pub default_language: Option<String>,
    /// The model reports where it stopped, so a window may end in the middle of a word.
    pub resumes: bool,
    /// It loses the first sound of a lone word that starts at once.
    pub needs_lead_in: bool,
    pub translates: bool,
    pub takes_prompt: bool,
    pub takes_keywords: bool,
    pub times_words: bool,
    pub searches_beams: bool,
}

impl Transcriber {
    /// For a model that turns windows into text, and supports none of the options.
    pub fn plain(
        mel: impl Fn(&[f32]) -> Array2<f32> + Send + Sync + 'static,
        window_samples: usize,
    ) -> Self {
        Self {
            mel: Arc::new(mel),
            window_samples,
            languages: Vec::new(),
            detects_language: false,
            default_language: None,
            resumes: false,
            needs_lead_in: false,
            translates: false,
            takes_prompt: false,
            takes_keywords: false,
            times_words: false,
            searches_beams: false,
        }
    }

    /// The samples of silence to put before a window of this length.
    pub fn lead_in(&self, sample_count: usize) -> usize {
        let fits = sample_count + LEAD_IN <= self.window_samples;
        if self.needs_lead_in && sample_count < FEW_WORDS && fits { LEAD_IN } else { 0 }
    }

    /// The log-mel spectrogram, `[bands, frames]`. It takes as long as the encoder does on a GPU,
    /// so callers compute it and the scheduler's thread doesn't.
    pub fn mel_of(&self, samples: &[f32]) -> Array2<f32> {
        (self.mel)(samples)
    }
}

/// A text-to-speech model's voices, and its way from text to audio.
pub trait Synthesizer: Send + Sync {
    fn sample_rate(&self) -> u32;

    /// The codes of the languages that it speaks well; empty if they are unknown.
    fn languages(&self) -> Vec<String>;

    /// How text is normalized and cut into pieces for this model.
    fn style(&self, options: &SpeakOptions) -> Style;

    /// Warns of what the model will misread in a text that it is about to be given.
    fn check_text(&self, _text: &str, _warnings: &Warnings) {}

    /// Whether it takes a `voice` to clone. One that doesn't may take a `speaker` of its own.
    fn clones(&self) -> bool {
        true
    }

    /// The name of each of its own speakers, in the order of their numbers.
    fn speakers(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether its speakers are embeddings, so that one may be a mix such as `a(2)+b`, or a file.
    fn mixes_speakers(&self) -> bool {
        false
    }

    /// Whether it gives this speed itself. If not, the engine time-stretches the audio.
    fn sets_speed(&self, _speed: f32) -> bool {
        false
    }

    /// Checks the options, and prepares their voice (or the default one) for a request.
    fn begin(&self, options: &SpeakOptions, warnings: &Warnings) -> Result<Voicing>;
}

/// A family's part in one request for speech.
pub enum Voicing {
    /// The voice as codes for the decoder's prompt, and what turns the decoder's codes into audio.
    Codes(Vec<EncodedReference>, Box<dyn Renderer>),
    OnePass(Box<dyn Pronouncer>),
}

/// Turns one request's codes into samples.
pub trait Renderer: Send {
    /// Takes the next codes, perhaps of many steps, and gives the samples that are ready, if any.
    fn push(&mut self, codes: &[i32]) -> Result<Vec<f32>>;

    /// Gives the rest of the piece's samples, and gets ready for another piece.
    fn end_piece(&mut self) -> Result<Vec<f32>>;
}
