//! Reads a recording a block at a time, and cuts it into windows that a model can hear.

use std::collections::VecDeque;

use anyhow::Result;

use crate::audio::{Audio, Reader, Window, Windows};
use crate::families::{ASR_SAMPLE_RATE, Transcriber};

/// A leftover shorter than this holds no word, and a model would invent one: half a second.
const SHORTEST_REST: usize = ASR_SAMPLE_RATE as usize / 2;

pub struct Cutter {
    reader: Reader,
    samples_read: u64,
    at_end: bool,
    window_samples: usize,
    method: Method,
}

enum Method {
    /// Windows end in pauses, so they are independent of each other.
    AtPauses { windows: Box<Windows>, ready: VecDeque<Window>, detects_speech: bool },
    /// Whisper's own way: a full window from wherever the model stopped in the last.
    Sliding(Window),
}

impl Cutter {
    pub fn open(audio: Audio, transcriber: &Transcriber, detects_speech: bool) -> Result<Self> {
        let window_samples = transcriber.window_samples;
        let at_pauses = |windows| Method::AtPauses {
            windows: Box::new(windows),
            ready: VecDeque::new(),
            detects_speech,
        };
        let method = match (detects_speech, transcriber.resumes) {
            (true, _) => at_pauses(Windows::new(window_samples)),
            (false, false) => at_pauses(Windows::without_detection(window_samples)),
            (false, true) => Method::Sliding(Window::default()),
        };
        let reader = Reader::open(audio, ASR_SAMPLE_RATE)?;
        Ok(Self { reader, samples_read: 0, at_end: false, window_samples, method })
    }

    pub fn seconds_read(&self) -> f64 {
        self.samples_read as f64 / f64::from(ASR_SAMPLE_RATE)
    }

    pub fn duration_hint(&self) -> Option<f64> {
        self.reader.duration_hint()
    }

    /// A window can be cut only once the last has been heard.
    pub fn is_sequential(&self) -> bool {
        matches!(self.method, Method::Sliding(_))
    }

    pub fn is_exhausted(&self) -> bool {
        self.at_end
            && match &self.method {
                Method::AtPauses { ready, .. } => ready.is_empty(),
                Method::Sliding(unheard) => unheard.samples.is_empty(),
            }
    }

    /// Gives the next window if one is complete, and otherwise reads one more block.
    pub fn read(&mut self) -> Result<Option<Window>> {
        if let Some(window) = self.take_window() {
            return Ok(Some(window));
        }
        let block = self.reader.read()?;
        self.at_end = block.is_none();
        self.samples_read += block.as_ref().map_or(0, Vec::len) as u64;
        match (&mut self.method, block) {
            (Method::AtPauses { windows, ready, .. }, Some(block)) => {
                ready.extend(windows.push(&block))
            }
            (Method::AtPauses { windows, ready, .. }, None) => ready.extend(windows.finish()),
            (Method::Sliding(unheard), block) => unheard.samples.extend(block.unwrap_or_default()),
        }
        Ok(None)
    }

    /// Takes back the part of a window from `sample` on. Gives it as a window if it is to be heard
    /// by itself, and otherwise makes it the start of the next.
    pub fn resume(&mut self, window: &Window, sample: usize) -> Option<Window> {
        let mut rest = window.rest(sample)?;
        let length = rest.samples.len();
        match &mut self.method {
            Method::AtPauses { detects_speech, .. } => {
                let worth_hearing =
                    length >= SHORTEST_REST && (!*detects_speech || has_speech(&rest.samples));
                worth_hearing.then_some(rest)
            }
            Method::Sliding(unheard) => {
                if !self.at_end || length + unheard.samples.len() >= SHORTEST_REST {
                    rest.samples.append(&mut unheard.samples);
                    *unheard = rest;
                }
                None
            }
        }
    }

    fn take_window(&mut self) -> Option<Window> {
        match &mut self.method {
            Method::AtPauses { ready, .. } => ready.pop_front(),
            Method::Sliding(unheard) => {
                let length = unheard.samples.len().min(self.window_samples);
                (length == self.window_samples || self.at_end).then(|| {
                    let start = unheard.start;
                    unheard.start += length as u64;
                    let samples = unheard.samples.drain(..length).collect();
                    Window { start, samples, speech: Vec::new() }
                })
            }
        }
    }
}

fn has_speech(samples: &[f32]) -> bool {
    let mut windows = Windows::new(samples.len().max(10 * ASR_SAMPLE_RATE as usize));
    !windows.push(samples).is_empty() || !windows.finish().is_empty()
}
