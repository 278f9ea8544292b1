//! Takes a recording a block at a time, and cuts it into windows that a model can take.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use ndarray::Array2;

use crate::audio::{Pause, SpeechWindow, WindowCutter};
use crate::engine::inner::{EngineInner, Recogniser};
use crate::engine::pool::{Pending, Pool};
use crate::families::{ASR_SAMPLE_RATE, Transcriber};
use crate::options::TranscribeOptions;

/// Half a second. A shorter remainder of a window holds no word, and a model would hallucinate one.
const SHORTEST_REST: usize = ASR_SAMPLE_RATE as usize / 2;
/// Nor does a remainder with less detected speech than this: 0.3 s.
const SHORTEST_WORD: usize = ASR_SAMPLE_RATE as usize * 3 / 10;
/// With a pool, this many windows are cut and get their features before the model has room for
/// them, so that a slot that falls free is filled at once. Each holds up to 3.5 MB.
const WINDOWS_AHEAD: usize = 4;

pub struct Windowing {
    samples_read: u64,
    at_end: bool,
    window_samples: usize,
    method: Method,
    /// The samples at which a window must end, in order. Only `Method::AtPauses` heeds them.
    cuts: Vec<u64>,
    /// `None` if each window's features are made as it is submitted.
    features: Option<FeaturesAhead>,
}

struct FeaturesAhead {
    pool: Pool,
    transcriber: Arc<Transcriber>,
    /// One for each window that is ready.
    tasks: VecDeque<Pending<Array2<f32>>>,
}

enum Method {
    /// Windows end in pauses, so they are independent of each other.
    AtPauses { windows: Box<WindowCutter>, ready: VecDeque<SpeechWindow>, detects_speech: bool },
    /// As in Whisper's reference implementation, each window starts where the model stopped in the
    /// last. This holds the audio that has been read and not yet submitted.
    Sliding(SpeechWindow),
}

/// A cutter for windows of at most `longest` samples, which the model may need to be shorter.
pub fn cutter(model: &Recogniser, options: &TranscribeOptions, longest: usize) -> WindowCutter {
    let transcriber = &model.transcriber;
    let window_samples = transcriber.window_samples.min(longest);
    // Only word times can tell on which side of a pause that was cut out some text belongs.
    let ends_at = match transcriber.times_words {
        true if options.mixed_languages => Pause::Brief,
        true => Pause::Break,
        false => Pause::Long,
    };
    match options.no_vad {
        true => WindowCutter::without_detection(window_samples),
        false => WindowCutter::new(window_samples, model.detector.start(), ends_at),
    }
}

impl Windowing {
    pub fn new(model: &EngineInner, options: &TranscribeOptions, pool: &Pool) -> Result<Self> {
        let (transcriber, detects_speech) = (model.transcriber()?, !options.no_vad);
        let method = if !detects_speech && transcriber.resumes {
            Method::Sliding(SpeechWindow::default())
        } else {
            let windows = Box::new(cutter(&model.recogniser()?, options, usize::MAX));
            Method::AtPauses { windows, ready: VecDeque::new(), detects_speech }
        };
        let works_ahead = pool.threads() > 0 && matches!(method, Method::AtPauses { .. });
        let features = works_ahead.then(|| FeaturesAhead {
            pool: pool.clone(),
            transcriber: Arc::new(transcriber.clone()),
            tasks: VecDeque::new(),
        });
        Ok(Self {
            features,
            samples_read: 0,
            at_end: false,
            window_samples: transcriber.window_samples,
            method,
            cuts: Vec::new(),
        })
    }

    /// Also ends a window at each of these seconds, which are in order.
    pub fn cutting_at(self, seconds: &[f64]) -> Self {
        let cuts = seconds.iter().map(|time| (time * f64::from(ASR_SAMPLE_RATE)) as u64).collect();
        Self { cuts, ..self }
    }

    /// A live turn's windows, after which there is no more audio.
    pub fn already_cut(windows: Vec<SpeechWindow>, options: &TranscribeOptions) -> Self {
        let method = Method::AtPauses {
            windows: Box::new(WindowCutter::without_detection(0)),
            ready: windows.into(),
            detects_speech: !options.no_vad,
        };
        Self {
            samples_read: 0,
            at_end: true,
            window_samples: 0,
            method,
            cuts: Vec::new(),
            features: None,
        }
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

    /// Whether more audio would be of use, even though the model has no room for a window.
    pub fn reads_ahead(&self) -> bool {
        !self.at_end && self.features.as_ref().is_some_and(|it| it.tasks.len() < WINDOWS_AHEAD)
    }

    /// Takes the next block, or `None` at the recording's end.
    pub fn push(&mut self, block: Option<Vec<f32>>) -> Result<()> {
        self.at_end = block.is_none();
        self.samples_read += block.as_ref().map_or(0, Vec::len) as u64;
        match (&mut self.method, block) {
            (Method::AtPauses { windows, ready, detects_speech }, block) => {
                let complete = match block {
                    Some(block) => windows.push(&block)?,
                    None => windows.finish()?,
                };
                match &self.cuts[..] {
                    [] => ready.extend(complete),
                    cuts => ready.extend(
                        (complete.iter().flat_map(|window| window.split_at_offsets(cuts)))
                            .filter(|part| !*detects_speech || !part.speech.is_empty()),
                    ),
                }
            }
            (Method::Sliding(pending), block) => pending.samples.extend(block.unwrap_or_default()),
        }
        if let (Method::AtPauses { ready, .. }, Some(features)) = (&self.method, &mut self.features)
        {
            ready.range(features.tasks.len()..).for_each(|window| features.start(window));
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

    /// The next window if it is complete, with its features if they were made ahead. Those
    /// include the model's usual lead-in.
    pub fn take_window(&mut self) -> Result<Option<(SpeechWindow, Option<Array2<f32>>)>> {
        let Some(FeaturesAhead { tasks, .. }) = &mut self.features else {
            return Ok(self.next_window().map(|window| (window, None)));
        };
        let Some(mel) = tasks.front().map_or(Ok(None), Pending::poll)? else { return Ok(None) };
        tasks.pop_front();
        Ok(self.next_window().map(|window| (window, Some(mel))))
    }

    fn next_window(&mut self) -> Option<SpeechWindow> {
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

impl FeaturesAhead {
    fn start(&mut self, window: &SpeechWindow) {
        let transcriber = Arc::clone(&self.transcriber);
        let samples = window.samples_after(transcriber.lead_in(window.samples.len()));
        self.tasks.push_back(self.pool.spawn(move || Ok(transcriber.mel_of(&samples))));
    }
}
