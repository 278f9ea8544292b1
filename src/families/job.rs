//! The work that a model is given, and the outputs that it gives back.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use ndarray::Array2;

use super::ASR_SAMPLE_RATE;
use super::one_pass::{Spoken, Utterance};
use crate::options::{Cancel, SpeakOptions, TranscribeOptions};
use crate::store::Codes;
use crate::text::{Piece, Segment};
use crate::warning::Warnings;

/// The unit of work that the scheduler queues and gives a slot to.
pub enum Job {
    Transcribe(TranscribeJob),
    Speak(SpeakJob),
    Utterance(UtteranceJob),
}

/// One window of a recording. It ends with one [`JobOutput::Transcript`].
#[cfg_attr(test, derive(Default))]
pub struct TranscribeJob {
    /// The window's log-mel spectrogram, `[bands, frames]`.
    pub mel: Array2<f32>,
    /// The window's length at 16 kHz: at least 400, and at most what the model takes at once.
    pub sample_count: usize,
    /// The samples in which speech was detected, in order. Empty without detection.
    pub speech: Vec<Range<usize>>,
    /// The language so far, for a window whose own is neither given nor clear.
    pub earlier_language: Option<String>,
    pub options: TranscribeOptions,
    /// Those of the whole request.
    pub warnings: Warnings,
}

/// A text, or as much of one as has been written, spoken piece after piece.
///
/// Each piece gives any number of [`JobOutput::Codes`], then a [`JobOutput::PieceEnd`].
pub struct SpeakJob {
    /// With `raw_text`, one piece that holds the text as it was given.
    pub pieces: Vec<Piece>,
    pub references: Vec<EncodedReference>,
    /// `decoding.seed` is always set: the engine draws one if the caller gave none.
    pub options: SpeakOptions,
    pub carryover: Carryover,
}

/// One pass of a [`OnePassModel`](super::OnePassModel). It gives one [`JobOutput::Spoken`].
pub struct UtteranceJob {
    pub utterance: Utterance,
    /// How many of its text's utterances are playing or queued before it: 0 only for the first.
    pub rank: u32,
    pub cancel: Cancel,
}

/// What a family passes from one job of a text to the next, so that they sound like one job. A text
/// that is still being written has several, and holds no slot between them.
#[derive(Clone, Default)]
pub struct Carryover(Arc<Mutex<Option<Box<dyn Any + Send>>>>);

impl Carryover {
    pub fn put(&self, state: impl Any + Send) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(state));
    }

    /// `None` for a text's first job.
    pub fn take<T: Any>(&self) -> Option<T> {
        let state = self.0.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        state.downcast().ok().map(|state| *state)
    }
}

/// One recording of a voice, as a model's codes, and its transcript.
#[derive(Clone)]
pub struct EncodedReference {
    pub codes: Codes,
    pub text: Option<String>,
}

pub enum JobOutput {
    Transcript(WindowTranscript),
    /// Codec tokens for the job's renderer, in the family's own layout.
    Codes(Vec<i32>),
    PieceEnd {
        /// The piece reached a token limit before the model ended it.
        cut_short: bool,
    },
    Spoken(Spoken),
}

/// The text of one window.
#[derive(Debug, Default)]
pub struct WindowTranscript {
    /// Times are seconds from the window's start.
    pub segments: Vec<Segment>,
    pub language: Option<String>,
    pub language_basis: LanguageBasis,
    /// The samples of a segment whose scores suggest that it is in another language.
    pub maybe_foreign: Option<Range<usize>>,
    /// The text reached a token limit before the model ended it.
    pub cut_short: bool,
    /// The sample where the model stopped, if the rest of the window is still to be transcribed.
    pub resume_at: Option<usize>,
}

impl WindowTranscript {
    /// Counts its times from the end of this many samples of silence that came first.
    pub fn skip_lead_in(&mut self, samples: usize) {
        let seconds = samples as f64 / f64::from(ASR_SAMPLE_RATE);
        for Segment { start, end, words, .. } in &mut self.segments {
            let times = words.iter_mut().flat_map(|word| [&mut word.start, &mut word.end]);
            times.chain([start, end]).for_each(|time| *time = (*time - seconds).max(0.0));
        }
        let earlier = |sample: usize| sample.saturating_sub(samples);
        self.maybe_foreign = self.maybe_foreign.take().map(|it| earlier(it.start)..earlier(it.end));
        self.resume_at = self.resume_at.map(earlier).filter(|sample| *sample > 0);
    }
}

/// What a window's language rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LanguageBasis {
    /// It was given, or detected with confidence, or there was no earlier one.
    #[default]
    Own,
    /// It was not clear by itself, and was weighed against the job's `earlier_language`.
    Weighed,
    /// It is the earlier language, though that is unlikely. The window may hold several others.
    Doubted,
}
