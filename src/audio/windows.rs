//! Cutting a 16 kHz recording into the windows that a recogniser takes.

use std::collections::VecDeque;
use std::ops::Range;

use super::detect::{FRAME, LAG, SpeechDetector};
use super::energy;

const fn frames(milliseconds: usize) -> usize {
    milliseconds * 16 / FRAME
}

/// Non-speech at the edge of a window is trimmed when it is longer than this.
const LONG_SILENCE: usize = frames(2300);
/// This much of the trimmed non-speech is kept, next to the speech.
const PADDING: usize = frames(800);
/// A cut is judged by the level within each of these distances, so that it finds a short pause
/// but prefers a long one.
const CUT_REACH: [usize; 2] = [frames(120), frames(400)];
/// A cut this far below the level around it is as good as one in digital silence.
const CUT_DEPTH_DB: f32 = 35.0;
/// An earlier cut wastes a part of the window, so it must be this much quieter for each frame that
/// it is earlier: 1.25 dB a second.
const CUT_SLOPE_DB: f32 = 0.02;

/// A contiguous piece of a recording.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpeechWindow {
    /// The offset of the first sample in the recording.
    pub start: u64,
    pub samples: Vec<f32>,
    /// Where in `samples` speech was detected, in order. Empty without detection.
    pub speech: Vec<Range<usize>>,
}

impl SpeechWindow {
    /// The part from `sample` on.
    pub fn rest(&self, sample: usize) -> Option<Self> {
        let later = self.speech.iter().filter(|range| range.end > sample);
        Some(Self {
            start: self.start + sample as u64,
            samples: self.samples.get(sample..)?.to_vec(),
            speech: later.map(|it| it.start.saturating_sub(sample)..it.end - sample).collect(),
        })
    }

    /// The earliest sample at which speech may begin, if `span` starts in a pause and holds speech.
    pub fn onset(&self, span: Range<usize>) -> Option<usize> {
        let next = self.speech.iter().find(|range| range.end > span.start)?;
        next.start.checked_sub(LAG).filter(|onset| span.contains(onset))
    }
}

/// Packs a stream into full windows that are cut in pauses. Holds about one window of audio.
pub struct WindowCutter {
    max_samples: usize,
    detector: Option<SpeechDetector>,
    /// The audio not yet returned or dropped, which begins at `start` in the recording.
    samples: VecDeque<f32>,
    start: u64,
    /// An entry for each whole frame of `samples`.
    frames: VecDeque<Frame>,
}

#[derive(Clone, Copy)]
struct Frame {
    energy: f32,
    speech: bool,
}

impl WindowCutter {
    /// Keeps only windows with speech, and drops long silences between them.
    pub fn new(max_samples: usize) -> Self {
        Self { detector: Some(SpeechDetector::new()), ..Self::without_detection(max_samples) }
    }

    /// Keeps every sample. A limit of less than one 16 ms frame is raised to that.
    pub fn without_detection(max_samples: usize) -> Self {
        let (samples, frames) = (VecDeque::new(), VecDeque::new());
        Self { max_samples: max_samples.max(FRAME), detector: None, samples, start: 0, frames }
    }

    /// Takes more audio and returns the windows that are complete.
    pub fn push(&mut self, mut samples: &[f32]) -> Vec<SpeechWindow> {
        let mut windows = Vec::new();
        while let Some((piece, rest)) = samples.split_at_checked(FRAME - self.samples.len() % FRAME)
        {
            samples = rest;
            self.samples.extend(piece);
            self.add_frame();
            self.drop_leading_silence();
            if self.frames.len() > self.max_samples / FRAME + CUT_REACH[1] {
                windows.extend(self.take_window(self.best_cut()));
            }
        }
        self.samples.extend(samples);
        windows
    }

    /// Ends the recording and returns its last windows.
    pub fn finish(&mut self) -> Vec<SpeechWindow> {
        if !self.samples.len().is_multiple_of(FRAME) {
            self.add_frame();
        }
        let mut windows = Vec::new();
        while !self.frames.is_empty() {
            let fits = self.samples.len() <= self.max_samples;
            windows.extend(self.take_window(if fits {
                self.frames.len()
            } else {
                self.best_cut()
            }));
        }
        windows
    }

    /// Measures the samples that have no frame yet, padded with zeros at the recording's end.
    fn add_frame(&mut self) {
        let mut frame = [0.0; FRAME];
        let fresh = self.samples.range(self.frames.len() * FRAME..);
        frame.iter_mut().zip(fresh).for_each(|(slot, &sample)| *slot = sample);
        let speech = self.detector.as_mut().is_none_or(|detector| detector.is_speech(&frame));
        self.frames.push_back(Frame { energy: energy(&frame), speech });
    }

    fn drop_leading_silence(&mut self) {
        match self.frames.iter().position(|frame| frame.speech) {
            Some(first) if first > LONG_SILENCE => self.advance(first - PADDING),
            Some(_) => {}
            // Some silence is kept, so that the next speech is still seen to follow a long pause.
            None => self.advance(self.frames.len().saturating_sub(LONG_SILENCE + 1)),
        }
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

    /// Removes the first `count` frames, and returns them as a window if they hold speech.
    fn take_window(&mut self, count: usize) -> Option<SpeechWindow> {
        let window = self.frames.range(..count).rposition(|frame| frame.speech).map(|last| {
            let end = if count - last > LONG_SILENCE { last + 1 + PADDING } else { count };
            let samples = self.samples.iter().take(end * FRAME).copied().collect();
            SpeechWindow { start: self.start, samples, speech: self.speech_before(end) }
        });
        self.advance(count);
        self.drop_leading_silence();
        window
    }

    fn speech_before(&self, frame: usize) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for at in (0..frame).filter(|&at| self.detector.is_some() && self.frames[at].speech) {
            match ranges.last_mut() {
                Some(last) if last.end == at * FRAME => last.end += FRAME,
                _ => ranges.push(at * FRAME..(at + 1) * FRAME),
            }
        }
        ranges
    }

    fn advance(&mut self, frames: usize) {
        let samples = self.samples.len().min(frames * FRAME);
        self.frames.drain(..frames);
        self.samples.drain(..samples);
        self.start += samples as u64;
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::audio::Audio;
    use crate::audio::testing::{noise, read_all, recordings, tone};
    use crate::testing::shared;

    const SECOND: usize = 16_000;
    const MAX: usize = 30 * SECOND;

    fn load(relative: &str) -> Vec<f32> {
        read_all(Audio::file(shared(relative))).unwrap()
    }

    fn cut(mut cutter: WindowCutter, samples: &[f32], piece: usize) -> Vec<SpeechWindow> {
        let mut windows: Vec<_> = samples.chunks(piece).flat_map(|x| cutter.push(x)).collect();
        windows.extend(cutter.finish());
        for window in &windows {
            assert!((1..=cutter.max_samples).contains(&window.samples.len()));
            assert!(samples[window.start as usize..].starts_with(&window.samples));
        }
        windows
    }

    /// The start and end of each window with speech, in seconds.
    fn spans(samples: &[f32]) -> Vec<(f64, f64)> {
        let span = |SpeechWindow { start, samples, .. }| {
            (start as f64 / SECOND as f64, (start as usize + samples.len()) as f64 / SECOND as f64)
        };
        cut(WindowCutter::new(MAX), samples, 5000).into_iter().map(span).collect()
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
        let mut windows = WindowCutter::new(MAX);
        assert_eq!(windows.push(&vec![0.0; 20 * SECOND]), []);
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
            let windows = cut(WindowCutter::new(MAX), &samples, 5000);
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
    fn a_silence_that_fits_does_not_end_the_window() {
        let speech = load("audio-forms/same-speech/pcm16-16k-mono.wav");
        let samples = [&speech[..], &vec![0.0; MAX - 2 * speech.len()], &speech].concat();
        assert_eq!(spans(&samples), [(0.0, 30.0)]);
    }

    #[test]
    #[cfg_attr(no_test_data, ignore = "needs the test data")]
    fn a_span_that_opens_in_a_pause_has_a_later_onset() {
        let speech = load("audio-forms/same-speech/pcm16-16k-mono.wav");
        let (resumes, end) = (10 * SECOND, 10 * SECOND + speech.len());
        let samples = [&speech[..], &vec![0.0; resumes - speech.len()], &speech].concat();
        let window = cut(WindowCutter::new(MAX), &samples, 5000).remove(0);

        let onset = window.onset(4 * SECOND..end).unwrap();
        assert!(onset.abs_diff(resumes) < SECOND / 2, "{onset}");
        assert_eq!(window.rest(4 * SECOND).unwrap().onset(0..end), Some(onset - 4 * SECOND));
        assert_eq!(window.onset(onset + LAG..end), None);
        assert_eq!(window.onset(4 * SECOND..5 * SECOND), None);
        assert!(cut(WindowCutter::without_detection(MAX), &samples, 5000)[0].speech.is_empty());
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
        let windows = cut(WindowCutter::new(MAX), &samples, 4096);
        assert_eq!(windows, cut(WindowCutter::new(MAX), &samples, usize::MAX));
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
