//! Speech detection, frame by frame.
//!
//! Earshot's network is not enough by itself: it misses quiet speech, and calls a dial tone or
//! amplified room noise a voice. So quiet audio is raised before the network gets it, and a
//! voice only counts while the level moves as it does between syllables.

use super::energy;

/// 16 ms at 16 kHz.
pub const FRAME: usize = 256;

/// Speech begins at most this many samples before it is detected: 0.4 s.
pub const LAG: usize = 25 * FRAME;

/// Quieter audio is raised to this peak, by at most `MAX_GAIN`.
const TARGET_PEAK: f32 = 0.2;
const MAX_GAIN: f32 = 1000.0;
/// The factor that the remembered peak is multiplied by after each frame, so that it falls by 16 dB
/// in a second.
const PEAK_DECAY: f32 = 0.97;
/// The score above which a frame is voiced. Earshot's suggested 0.5 loses short words in noise.
const VOICE_SCORE: f32 = 0.4;
/// The level moves when it differs by this ratio (2 dB) from 32 ms before.
const MOVEMENT: f32 = 1.6;
/// Speech is detected once this many of the last `RECENT` frames are voiced and changing in level.
/// The onset of a tone has fewer such frames.
const EVIDENCE: u32 = 6;
const RECENT: u32 = (1 << 24) - 1;

pub struct SpeechDetector {
    network: Box<earshot::Detector>,
    peak: f32,
    band: SpeechBand,
    /// The energy in the speech band of the last four frames, oldest first.
    levels: [f32; 4],
    /// A bit for each recent frame that was voiced and moving.
    evidence: u32,
}

impl SpeechDetector {
    pub fn new() -> Self {
        let network = Box::default();
        Self { network, peak: 0.0, band: SpeechBand::default(), levels: [0.0; 4], evidence: 0 }
    }

    /// Whether the next frame is speech. The answer turns true some 0.1 to 0.3 s into a word.
    pub fn is_speech(&mut self, frame: &[f32; FRAME]) -> bool {
        self.peak = frame.iter().fold(self.peak * PEAK_DECAY, |peak, x| peak.max(x.abs()));
        let gain = (TARGET_PEAK / self.peak).clamp(1.0, MAX_GAIN);
        let raised = frame.map(|sample| (sample * gain * 32768.0) as i16);
        let voiced = self.network.predict_i16(&raised) >= VOICE_SCORE;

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
