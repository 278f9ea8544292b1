//! Takes a recording a block at a time, and cuts it into windows that a model can take.

use std::collections::VecDeque;

use anyhow::Result;

use super::loaded::LoadedModel;
use crate::audio::{Pause, SpeechWindow, WindowCutter};
use crate::families::ASR_SAMPLE_RATE;
use crate::options::TranscribeOptions;

/// Half a second. A shorter remainder of a window holds no word, and a model would hallucinate one.
const SHORTEST_REST: usize = ASR_SAMPLE_RATE as usize / 2;
/// Nor does a remainder with less detected speech than this: 0.3 s.
const SHORTEST_WORD: usize = ASR_SAMPLE_RATE as usize * 3 / 10;

pub struct Windowing {
    samples_read: u64,
    at_end: bool,
    window_samples: usize,
    method: Method,
}

enum Method {
    /// Windows end in pauses, so they are independent of each other.
    AtPauses { windows: Box<WindowCutter>, ready: VecDeque<SpeechWindow>, detects_speech: bool },
    /// As in Whisper's reference implementation, each window starts where the model stopped in the
    /// last. This holds the audio that has been read and not yet submitted.
    Sliding(SpeechWindow),
}

/// A cutter for windows of at most `longest` samples, which the model may need to be shorter.
pub fn cutter(
    model: &LoadedModel,
    options: &TranscribeOptions,
    longest: usize,
) -> Result<WindowCutter> {
    let transcriber = model.transcriber()?;
    let window_samples = transcriber.window_samples.min(longest);
    // Only word times can tell on which side of a pause that was cut out some text belongs.
    let ends_at = match transcriber.times_words {
        true if options.mixed_languages => Pause::Brief,
        true => Pause::Break,
        false => Pause::Long,
    };
    Ok(match options.no_vad {
        true => WindowCutter::without_detection(window_samples),
        false => WindowCutter::new(window_samples, model.speech_detector(), ends_at),
    })
}

impl Windowing {
    pub fn new(model: &LoadedModel, options: &TranscribeOptions) -> Result<Self> {
        let (transcriber, detects_speech) = (model.transcriber()?, !options.no_vad);
        let method = if !detects_speech && transcriber.resumes {
            Method::Sliding(SpeechWindow::default())
        } else {
            let windows = Box::new(cutter(model, options, usize::MAX)?);
            Method::AtPauses { windows, ready: VecDeque::new(), detects_speech }
        };
        Ok(Self {
            samples_read: 0,
            at_end: false,
            window_samples: transcriber.window_samples,
            method,
        })
    }

    /// A live turn's windows, after which there is no more audio.
    pub fn already_cut(windows: Vec<SpeechWindow>, options: &TranscribeOptions) -> Self {
        let method = Method::AtPauses {
            windows: Box::new(WindowCutter::without_detection(0)),
            ready: windows.into(),
            detects_speech: !options.no_vad,
        };
        Self { samples_read: 0, at_end: true, window_samples: 0, method }
    }

    pub fn seconds_read(&self) -> f64 {
        self.samples_read as f64 / f64::from(ASR_SAMPLE_RATE)
    }

    /// The earliest sample at which the next window can start.
    pub fn earliest_start(&self) -> u64 {
        match &self.method {
            Method::AtPauses { windows, ready, .. } => {
                ready.front().map_or_else(|| windows.earliest_start(), |next| next.start)
            }
            Method::Sliding(pending) => pending.start,
        }
    }

    /// Whether a window can be cut only once the last has been transcribed.
    pub fn is_sequential(&self) -> bool {
        matches!(self.method, Method::Sliding(_))
    }

    pub fn is_exhausted(&self) -> bool {
        self.at_end
            && match &self.method {
                Method::AtPauses { ready, .. } => ready.is_empty(),
                Method::Sliding(pending) => pending.samples.is_empty(),
            }
    }

    /// Whether the next window is still to be completed by [`Self::push`].
    pub fn needs_audio(&self) -> bool {
        !self.at_end
            && match &self.method {
                Method::AtPauses { ready, .. } => ready.is_empty(),
                Method::Sliding(pending) => pending.samples.len() < self.window_samples,
            }
    }

    /// Takes the next block, or `None` at the recording's end.
    pub fn push(&mut self, block: Option<Vec<f32>>) -> Result<()> {
        self.at_end = block.is_none();
        self.samples_read += block.as_ref().map_or(0, Vec::len) as u64;
        match (&mut self.method, block) {
            (Method::AtPauses { windows, ready, .. }, Some(block)) => {
                ready.extend(windows.push(&block)?)
            }
            (Method::AtPauses { windows, ready, .. }, None) => ready.extend(windows.finish()?),
            (Method::Sliding(pending), block) => pending.samples.extend(block.unwrap_or_default()),
        }
        Ok(())
    }

    /// Takes back the part of a window from `sample` on, which the model didn't transcribe. It is
    /// either returned as a window of its own, or becomes the start of the next one.
    pub fn resume(&mut self, window: &SpeechWindow, sample: usize) -> Option<SpeechWindow> {
        let mut rest = window.rest(sample)?;
        let length = rest.samples.len();
        match &mut self.method {
            Method::AtPauses { detects_speech, .. } => {
                let speech: usize = rest.speech.iter().map(ExactSizeIterator::len).sum();
                let is_worth_a_job =
                    length >= SHORTEST_REST && (!*detects_speech || speech >= SHORTEST_WORD);
                is_worth_a_job.then_some(rest)
            }
            Method::Sliding(pending) => {
                if !self.at_end || length + pending.samples.len() >= SHORTEST_REST {
                    rest.samples.append(&mut pending.samples);
                    *pending = rest;
                }
                None
            }
        }
    }

    /// The next window, if it is complete.
    pub fn take_window(&mut self) -> Option<SpeechWindow> {
        match &mut self.method {
            Method::AtPauses { ready, .. } => ready.pop_front(),
            Method::Sliding(pending) => {
                let length = pending.samples.len().min(self.window_samples);
                (length == self.window_samples || self.at_end && length > 0).then(|| {
                    let start = pending.start;
                    pending.start += length as u64;
                    let samples = pending.samples.drain(..length).collect();
                    SpeechWindow { start, samples, ..SpeechWindow::default() }
                })
            }
        }
    }
}
