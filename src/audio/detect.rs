//! What a speech detector does, and the gain that lets one hear quiet speech.

use anyhow::Result;

/// Speech is reported for frames of this many samples: 16 ms at 16 kHz.
pub const FRAME: usize = 256;
/// A detector is given audio in multiples of this many samples.
pub const DETECTOR_STEP: usize = 2 * FRAME;
/// It is given this many at a time, about half a second, and fewer only at a recording's end. Each
/// run of a network has a cost, and fixed blocks make the result the same however audio arrives.
pub const DETECTOR_BLOCK: usize = 16 * DETECTOR_STEP;

/// Finds the speech in one 16 kHz recording, as it streams.
pub trait SpeechDetector: Send {
    /// Whether each [`FRAME`] of the next block is speech.
    fn detect(&mut self, samples: &[f32]) -> Result<Vec<bool>>;

    /// Speech begins at most this many samples before it is detected.
    fn lag(&self) -> usize;

    /// Sets how sure it must be that speech has begun, from 0 to 1. It starts at 0.5.
    fn set_threshold(&mut self, _threshold: f32) {}
}

/// Quieter audio is raised to this peak, by at most `MAX_GAIN`.
const TARGET_PEAK: f32 = 0.2;
const MAX_GAIN: f32 = 1000.0;

/// Raises quiet audio for a detector's network, which would miss the speech in it.
pub struct AutoGain {
    peak: f32,
    decay: f32,
}

impl AutoGain {
    /// The remembered peak is multiplied by `decay` for each frame.
    pub fn new(decay: f32) -> Self {
        Self { peak: 0.0, decay }
    }

    /// Lets this many samples go by.
    pub fn fade(&mut self, samples: usize) {
        self.peak *= self.decay.powi((samples / FRAME) as i32);
    }

    /// The factor for the next whole frames.
    pub fn next(&mut self, samples: &[f32]) -> f32 {
        self.fade(samples.len());
        self.peak = samples.iter().fold(self.peak, |peak, sample| peak.max(sample.abs()));
        (TARGET_PEAK / self.peak).clamp(1.0, MAX_GAIN)
    }
}
