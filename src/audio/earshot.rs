//! The speech detector that is built in, for a stored bundle that has no Silero VAD. It also tells
//! a faint voice from a room's noise when a voice is stored, which loads no model.
//!
//! Earshot's network is not enough by itself: it misses quiet speech, and calls a dial tone or
//! amplified room noise a voice. So quiet audio is raised before the network gets it, and a
//! voice only counts while the level moves as it does between syllables.

use anyhow::Result;

use super::detect::{AutoGain, FRAME, SpeechDetector};
use super::energy;

/// 0.4 s.
const LAG: usize = 25 * FRAME;
/// The gain rises by up to 16 dB a second.
const PEAK_DECAY: f32 = 0.97;
/// The score above which a frame is voiced. Earshot's suggested 0.5 loses short words in noise.
const VOICE_SCORE: f32 = 0.4;
/// The level moves when it differs by this ratio (2 dB) from 32 ms before.
const MOVEMENT: f32 = 1.6;
/// Speech is detected once this many of the last `RECENT` frames are voiced and changing in level.
/// The onset of a tone has fewer such frames.
const EVIDENCE: u32 = 6;
const RECENT: u32 = (1 << 24) - 1;

pub struct Earshot {
    network: Box<earshot::Detector>,
    gain: AutoGain,
    band: SpeechBand,
    /// The energy in the speech band of the last four frames, oldest first.
    levels: [f32; 4],
    /// A bit for each recent frame that was voiced and moving.
    evidence: u32,
    voice_score: f32,
}

impl Default for Earshot {
    fn default() -> Self {
        let (network, band) = Default::default();
        Self {
            network,
            gain: AutoGain::new(PEAK_DECAY),
            band,
            levels: [0.0; 4],
            evidence: 0,
            voice_score: VOICE_SCORE,
        }
    }
}

impl SpeechDetector for Earshot {
    fn detect(&mut self, samples: &[f32]) -> Result<Vec<bool>> {
        Ok(samples.as_chunks().0.iter().map(|frame| self.is_speech(frame)).collect())
    }

    fn lag(&self) -> usize {
        LAG
    }

    fn set_threshold(&mut self, threshold: f32) {
        // A power keeps 0 and 1 where they are.
        self.voice_score = threshold.powf(VOICE_SCORE.log(0.5));
    }
}

impl Earshot {
    /// Whether the next frame is speech. The answer turns true some 0.1 to 0.3 s into a word.
    fn is_speech(&mut self, frame: &[f32; FRAME]) -> bool {
        let gain = self.gain.next(frame);
        let raised = frame.map(|sample| (sample * gain * 32768.0) as i16);
        let voiced = self.network.predict_i16(&raised) >= self.voice_score;

        self.levels.rotate_left(1);
        self.levels[3] = energy(&frame.map(|sample| self.band.filter(sample)));
        let (before, now) = (self.levels[0] + self.levels[1], self.levels[2] + self.levels[3]);
        let moving = before.max(now) > MOVEMENT * before.min(now);

        self.evidence = (self.evidence << 1 | u32::from(voiced && moving)) & RECENT;
        voiced && self.evidence.count_ones() >= EVIDENCE
    }
}

/// A gentle band-pass from 300 Hz to 2 kHz, so that rumble and hiss don't set the level.
#[derive(Default)]
struct SpeechBand {
    rumble: f32,
    output: f32,
}

impl SpeechBand {
    fn filter(&mut self, sample: f32) -> f32 {
        self.rumble += 0.11 * (sample - self.rumble);
        self.output += 0.54 * (sample - self.rumble - self.output);
        self.output
    }
}
