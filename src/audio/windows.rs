//! Cutting a 16 kHz recording into the windows that a recogniser takes.

use std::collections::VecDeque;

use anyhow::Result;

use super::detect::{DETECTOR_BLOCK, DETECTOR_STEP, FRAME, SpeechDetector};
use super::energy;
use super::speech_window::{SpeechWindow, Splice, TURN_BREAK};

pub(super) const fn frames(milliseconds: usize) -> usize {
    milliseconds * 16 / FRAME
}

/// Non-speech is cut out when it is longer than this.
const LONG_PAUSE: usize = frames(2000);
/// This much of it is kept next to the speech on each side, and the detector's lag on top.
const PADDING: usize = frames(300);
/// A cut is judged by the level within each of these distances, so that it finds a short pause
/// but prefers a long one.
const CUT_REACH: [usize; 2] = [frames(120), frames(400)];
/// A cut this far below the level around it is as good as one in digital silence.
const CUT_DEPTH_DB: f32 = 35.0;
/// An earlier cut wastes a part of the window, so it must be this much quieter for each frame that
/// it is earlier: 1.25 dB a second.
const CUT_SLOPE_DB: f32 = 0.02;

/// The shortest pause that ends a window before it is full.
#[derive(Clone, Copy)]
pub enum Pause {
    /// Half a second, as between two speakers' turns.
    Brief,
    /// One that is long enough to be cut out, so no window has a splice.
    Long,
    /// Half a minute. A stream's text must not wait for speech that may never come.
    Break,
}

impl Pause {
    fn frames(self) -> usize {
        match self {
            Self::Brief => TURN_BREAK / FRAME,
            Self::Long => LONG_PAUSE,
            Self::Break => frames(30_000),
        }
    }
}

/// Packs a stream's speech into full windows that end in pauses. Holds about one window of audio.
pub struct WindowCutter {
    max_samples: usize,
    detector: Option<Box<dyn SpeechDetector>>,
    /// The detector's lag, or `None` without one.
    lag: Option<usize>,
    ends_at: Pause,
    /// The audio that the detector has not been given yet, which begins at `offset`.
    unheard: Vec<f32>,
    offset: u64,
    /// The audio that has been neither returned nor cut out, and an entry for each frame of it.
    samples: VecDeque<f32>,
    frames: VecDeque<Frame>,
    /// Frames since the last speech, those that were cut out included.
    pause: usize,
}

#[derive(Clone, Copy)]
struct Frame {
    /// Of its first sample, in the recording.
    offset: u64,
    energy: f32,
    speech: bool,
}

impl WindowCutter {
    /// Keeps only speech and the short pauses in it.
    pub fn new(max_samples: usize, detector: Box<dyn SpeechDetector>, ends_at: Pause) -> Self {
        let lag = Some(detector.lag());
        Self { detector: Some(detector), lag, ends_at, ..Self::without_detection(max_samples) }
    }

    /// Keeps every sample. A limit of less than one 16 ms frame is raised to that.
    pub fn without_detection(max_samples: usize) -> Self {
        Self {
            max_samples: max_samples.max(FRAME),
            detector: None,
            lag: None,
            ends_at: Pause::Break,
            unheard: Vec::new(),
            offset: 0,
            samples: VecDeque::new(),
            frames: VecDeque::new(),
            pause: 0,
        }
    }

    /// Takes more audio and returns the windows that are complete.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<SpeechWindow>> {
        let mut unheard = std::mem::take(&mut self.unheard);
        unheard.extend(samples);
        let (blocks, rest) = unheard.as_chunks::<DETECTOR_BLOCK>();
        self.unheard = rest.to_vec();
        let mut windows = Vec::new();
        for block in blocks {
            windows.extend(self.hear(block)?);
        }
        Ok(windows)
    }

    /// Ends the recording and returns its last windows.
    pub fn finish(&mut self) -> Result<Vec<SpeechWindow>> {
        let rest = std::mem::take(&mut self.unheard);
        let mut windows = self.hear(&rest)?;
        windows.extend(self.take_all_but(0));
        Ok(windows)
    }

    /// The earliest sample at which the next window can start.
    pub fn earliest_start(&self) -> u64 {
        let speech = self.frames.iter().find(|frame| frame.speech);
        // A window keeps less than a long pause before its first speech.
        speech.map_or(self.offset, |frame| frame.offset).saturating_sub((LONG_PAUSE * FRAME) as u64)
    }

    pub(super) fn set_threshold(&mut self, threshold: f32) {
        self.detector.iter_mut().for_each(|detector| detector.set_threshold(threshold));
    }

    /// The samples that have been heard.
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// The frames since the last speech.
    pub(super) fn pause(&self) -> usize {
        self.pause
    }

    /// The earliest sample at which the speech that is held may begin.
    pub(super) fn first_speech(&self) -> Option<u64> {
        let detected = self.frames.iter().find(|frame| frame.speech)?.offset;
        Some(detected.saturating_sub(self.lag() as u64).max(self.frames[0].offset))
    }

    /// A cutter with the same audio to give, which can hear no more.
    pub(super) fn copy_held(&self) -> Self {
        let (samples, frames) = (self.samples.clone(), self.frames.clone());
        Self { detector: None, unheard: Vec::new(), samples, frames, ..*self }
    }

    /// Throws away all but the last `count` frames.
    pub(super) fn keep_last(&mut self, count: usize) {
        let dropped = self.frames.len().saturating_sub(count);
        self.frames.drain(..dropped);
        self.samples.drain(..self.samples.len().min(dropped * FRAME));
    }

    /// Detects speech in the next block, which is padded with zeros to a whole step.
    pub(super) fn hear(&mut self, block: &[f32]) -> Result<Vec<SpeechWindow>> {
        let mut padded = block.to_vec();
        padded.resize(block.len().next_multiple_of(DETECTOR_STEP), 0.0);
        let verdicts = match &mut self.detector {
            Some(detector) if !block.is_empty() => detector.detect(&padded)?,
            _ => vec![true; padded.len() / FRAME],
        };
        let mut windows = Vec::new();
        for (frame, speech) in block.chunks(FRAME).zip(verdicts) {
            self.frames.push_back(Frame { offset: self.offset, energy: energy(frame), speech });
            self.samples.extend(frame);
            self.offset += frame.len() as u64;
            self.pause = if speech { 0 } else { self.pause + 1 };

            if self.pause == self.ends_at.frames() {
                let padding = self.padding().min(self.pause / 2);
                windows.extend(self.take_all_but(self.held_pause().saturating_sub(padding)));
            }
            if self.pause > LONG_PAUSE {
                self.shorten_pause();
            }
            if self.frames.len() > self.max_samples / FRAME + CUT_REACH[1] {
                windows.extend(self.take_window(self.best_cut()));
            }
        }
        Ok(windows)
    }

    fn lag(&self) -> usize {
        self.lag.unwrap_or(0)
    }

    /// The frames of a long pause that are kept at each of its ends.
    fn padding(&self) -> usize {
        PADDING + self.lag() / FRAME
    }

    /// The frames of the current pause that are still held.
    pub(super) fn held_pause(&self) -> usize {
        self.frames.iter().rev().take_while(|frame| !frame.speech).count()
    }

    /// Cuts out the middle of the current pause.
    fn shorten_pause(&mut self) {
        let (count, padding) = (self.frames.len(), self.padding());
        let (from, to) = (count - self.held_pause() + padding, count.saturating_sub(padding));
        if from < to {
            self.frames.drain(from..to);
            self.samples.drain(from * FRAME..to * FRAME);
        }
    }

    /// Makes windows of all but the last `left` frames.
    pub(super) fn take_all_but(&mut self, left: usize) -> Vec<SpeechWindow> {
        let mut windows = Vec::new();
        while self.frames.len() > left {
            let count = self.frames.len() - left;
            let fits = self.samples.len().min(count * FRAME) <= self.max_samples;
            windows.extend(self.take_window(if fits { count } else { self.best_cut() }));
        }
        windows
    }

    /// The frame before which to end a window: a quiet one, late in the last third that fits.
    fn best_cut(&self) -> usize {
        // The cut stays away from the recording's end, so that the last window is not tiny.
        let latest = self.frames.len().saturating_sub(CUT_REACH[1]);
        let latest = latest.clamp(1, self.max_samples / FRAME);
        let earliest = latest - latest / 3;
        let decibels = |from: usize, to: usize| {
            let frames = self.frames.range(from..to.min(self.frames.len()));
            let count = frames.len() as f32;
            10.0 * (frames.map(|frame| frame.energy).sum::<f32>() / count + 1e-12).log10()
        };
        let floor = decibels(earliest - 1, latest) - CUT_DEPTH_DB;
        let cost = |cut: usize| {
            let level = |reach| decibels(cut.saturating_sub(reach), cut + reach).max(floor);
            let [near, far] = CUT_REACH.map(level);
            (near + far) / 2.0 + CUT_SLOPE_DB * (latest - cut) as f32
        };
        let costs = (earliest..=latest).map(|cut| (cost(cut), cut));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(latest, |(_, cut)| cut)
    }

    /// Removes the first `count` frames, and returns the pieces among them that hold speech.
    fn take_window(&mut self, count: usize) -> Option<SpeechWindow> {
        let mut window = SpeechWindow { lag: self.lag(), ..SpeechWindow::default() };
        let frames: Vec<Frame> = self.frames.drain(..count).collect();
        let mut held = &*self.samples.make_contiguous();
        for piece in frames.chunk_by(|a, b| a.offset + FRAME as u64 == b.offset) {
            let (samples, later) = held.split_at(held.len().min(piece.len() * FRAME));
            held = later;
            if !piece.iter().any(|frame| frame.speech) {
                continue;
            }
            let mut at = window.samples.len();
            match at {
                0 => window.start = piece[0].offset,
                _ => window.splices.push(Splice { at, resumes: piece[0].offset }),
            }
            window.samples.extend(samples);
            for run in piece.chunk_by(|a, b| a.speech == b.speech) {
                let end = at + run.len() * FRAME;
                window.speech.extend((run[0].speech && self.lag.is_some()).then_some(at..end));
                at = end;
            }
        }
        self.samples.drain(..self.samples.len().min(count * FRAME));
        (!window.samples.is_empty()).then_some(window)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::audio::testing::{noise, read_all, recordings, tone};
    use crate::audio::{Audio, Earshot};
    use crate::testing::shared;

    const SECOND: usize = 16_000;
    const MAX: usize = 30 * SECOND;

    fn load(relative: &str) -> Vec<f32> {
        read_all(Audio::file(shared(relative))).unwrap()
    }

    fn cutter(ends_at: Pause) -> WindowCutter {
        WindowCutter::new(MAX, Box::new(Earshot::default()), ends_at)
    }

    fn cut(mut cutter: WindowCutter, samples: &[f32], piece: usize) -> Vec<SpeechWindow> {
        let mut windows: Vec<_> =
            samples.chunks(piece).flat_map(|x| cutter.push(x).unwrap()).collect();
        windows.extend(cutter.finish().unwrap());
        for window in &windows {
            assert!((1..=cutter.max_samples).contains(&window.samples.len()));
            let original = |at: usize| samples[window.offset_of(at) as usize];
            assert!(window.samples.iter().enumerate().all(|(at, sample)| *sample == original(at)));
        }
        windows
    }

    /// The start and end of each window with speech, in seconds.
    fn spans(samples: &[f32]) -> Vec<(f64, f64)> {
        let span = |window: SpeechWindow| {
            let end = window.offset_of(window.samples.len());
            (window.start as f64 / SECOND as f64, end as f64 / SECOND as f64)
        };
        cut(cutter(Pause::Break), samples, 5000).into_iter().map(span).collect()
    }

    fn scaled(samples: &[f32], gain: f32) -> Vec<f32> {
        samples.iter().map(|sample| sample * gain).collect()
    }

    #[test]
    #[cfg_attr(no_test_data, ignore = "needs the test data")]
    fn silence_noise_and_tones_give_no_window() {
        for name in ["silence-65s.flac", "room-noise-10s.flac", "dial-tone-10s.wav", "10ms.wav"] {
            let samples = load(&format!("audio-forms/no-speech/{name}"));
            assert_eq!(spans(&samples), [], "{name}");
            assert_eq!(spans(&scaled(&samples, 20.0)), [], "{name}, louder");
        }
        let busy_signal = [tone(425.0, 16_000, SECOND / 2), vec![0.0; SECOND / 2]].concat();
        assert_eq!(spans(&busy_signal.repeat(5)), []);
        assert_eq!(spans(&noise(1, 5 * SECOND)), []);
        assert_eq!(spans(&[]), []);
    }

    #[test]
    fn silence_is_not_held_in_memory() {
        let mut windows = cutter(Pause::Break);
        assert_eq!(windows.push(&vec![0.0; 20 * SECOND]).unwrap(), []);
        assert!(windows.samples.len() < 3 * SECOND);
    }

    #[test]
    #[cfg_attr(no_test_data, ignore = "needs the test data")]
    fn every_short_clip_is_one_window() {
        let folder = shared("speech");
        for (name, path) in recordings(&folder) {
            if name.starts_with("long-") {
                continue;
            }
            let samples = read_all(Audio::file(path)).unwrap();
            let windows = cut(cutter(Pause::Break), &samples, 5000);
            assert_eq!(windows.len(), 1, "{name}");
            // Only the single word has more than two seconds of silence at one end.
            if name.starts_with("cv-") {
                assert!(energy(&windows[0].samples) > 0.99 * energy(&samples));
            } else {
                assert_eq!(windows[0].samples.len(), samples.len(), "{name}");
            }
        }
    }

    #[test]
    #[cfg_attr(no_test_data, ignore = "needs the test data")]
    fn quiet_and_noisy_speech_is_kept_and_long_silence_trimmed() {
        let loud = load("audio-forms/same-speech/pcm16-16k-mono.wav");
        let word = load("speech/cv-en-22058264.mp3");
        assert_eq!(spans(&scaled(&word, 0.01)).len(), 1);

        let (quiet, gap) = (scaled(&loud, 0.01), vec![0.0; 10 * SECOND]);
        assert_eq!(spans(&quiet), [(0.0, 2.51)]);
        assert!(matches!(spans(&[&loud[..], &quiet, &gap].concat())[..], [(0.0, 5.0..6.0)]));

        let mut padded = [&gap[..], &loud, &gap].concat();
        assert!(matches!(spans(&padded)[..], [(9.0..10.0, 12.5..13.5)]));
        // Noise 5 dB below the speech.
        let gain = (energy(&loud) / energy(&noise(1, loud.len())) / 3.16).sqrt();
        let hiss = noise(1, padded.len());
        padded.iter_mut().zip(hiss).for_each(|(sample, hiss)| *sample += gain * hiss);
        let noisy = spans(&padded);
        assert!(matches!(noisy[..], [(9.0..10.2, 12.3..13.5)]), "{noisy:?}");
    }

    #[test]
    #[cfg_attr(no_test_data, ignore = "needs the test data")]
    fn a_pause_is_kept_or_cut_out_or_ends_the_window() {
        let speech = load("audio-forms/same-speech/pcm16-16k-mono.wav");
        let splices = |ends_at, seconds: usize| {
            let samples = [&speech[..], &vec![0.0; seconds * SECOND], &speech].concat();
            let windows = cut(cutter(ends_at), &samples, 5000);
            let kept: Vec<f32> = windows.iter().flat_map(|it| it.samples.clone()).collect();
            assert!(kept.len() < 7 * SECOND && energy(&kept) > 0.999 * energy(&samples));
            Vec::from_iter(windows.iter().map(|window| window.splices.len()))
        };
        assert_eq!(splices(Pause::Break, 1), [0]);
        assert_eq!(splices(Pause::Break, 28), [1]);
        assert_eq!(splices(Pause::Break, 31), [0, 0]);
        assert_eq!(splices(Pause::Long, 1), [0]);
        assert_eq!(splices(Pause::Long, 3), [0, 0]);
        assert_eq!(splices(Pause::Brief, 1), [0, 0]);
    }

    #[test]
    #[cfg_attr(no_test_data, ignore = "needs the test data")]
    fn a_long_pause_is_dropped() {
        let samples = load("speech/long-lj-with-pause.flac");
        let spans = spans(&samples);
        let expected = matches!(
            spans[..],
            [(0.0, 25.6..26.6), (59.6..60.5, cut), (resumed, 92.5..)] if cut == resumed
        );
        assert!(expected, "{spans:?}");
    }

    #[test]
    #[cfg_attr(no_test_data, ignore = "needs the test data")]
    fn long_speech_is_packed_and_cut_in_pauses() {
        let samples = load("speech/long-ls-3080.flac");
        let windows = cut(cutter(Pause::Break), &samples, 4096);
        assert_eq!(windows, cut(cutter(Pause::Break), &samples, usize::MAX));
        assert_eq!(windows.len(), 4);
        assert_eq!(windows.iter().map(|window| window.samples.len()).sum::<usize>(), samples.len());
        let power = |samples: &[f32]| energy(samples) / samples.len() as f32;
        for window in &windows[1..] {
            let at = window.start as usize;
            assert!(power(&samples[at - 1600..at + 1600]) < 0.01 * power(&samples), "{at}");
        }
    }

    #[test]
    fn without_detection_the_cut_is_at_the_quietest_point() {
        let mut samples = noise(1, 5 * SECOND);
        samples[40_000..44_000].iter_mut().for_each(|sample| *sample *= 0.1);
        let windows = cut(WindowCutter::without_detection(3 * SECOND), &samples, 999);
        assert!(matches!(windows[..], [_, SpeechWindow { start: 41_000..43_000, .. }]));
    }

    #[test]
    fn without_detection_every_sample_is_kept() {
        let mut rng = ChaCha8Rng::seed_from_u64(5);
        for seed in 0..100 {
            let max = rng.random_range(FRAME..20_000);
            let length = [max, max + 1, rng.random_range(0..50_000)][seed as usize % 3];
            let samples = scaled(&noise(seed, length), (seed % 2) as f32);
            let windows =
                cut(WindowCutter::without_detection(max), &samples, rng.random_range(1..9000));
            assert_eq!(windows.len() <= 1, length <= max);
            let kept: Vec<f32> = windows.into_iter().flat_map(|window| window.samples).collect();
            assert!(kept == samples, "{length} samples in windows of {max}");
        }
    }
}
