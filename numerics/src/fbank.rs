//! Kaldi's log-mel filterbank features of 16 kHz audio, without dither.

use std::f32::consts::LN_10;
use std::f64::consts::TAU;

use ndarray::Array2;

use super::mel::{Filter, FilterBank, log10};

const FRAME: usize = 400;
const HOP: usize = 160;
const N_FFT: usize = 512;
const PREEMPHASIS: f32 = 0.97;
const LOW_HZ: f64 = 20.0;
const HIGH_HZ: f64 = 8000.0;

/// Takes frames of 25 ms, 10 ms apart.
pub struct Fbank {
    bands: usize,
    /// Povey's: a symmetric Hann window to the power 0.85.
    window: [f32; FRAME],
    bank: FilterBank,
}

impl Fbank {
    /// The bands span 20 Hz to 8 kHz.
    pub fn new(bands: usize) -> Self {
        let hann = |index: usize| 0.5 - 0.5 * (TAU * index as f64 / (FRAME - 1) as f64).cos();
        let window = std::array::from_fn(|index| hann(index).powf(0.85) as f32);
        // The triangles are of height 1, and are straight and evenly spaced in mels.
        let mel = |hz: f64| (hz / 700.0).ln_1p();
        let step = (mel(HIGH_HZ) - mel(LOW_HZ)) / (bands + 1) as f64;
        let filter = |band: usize| {
            let peak = mel(LOW_HZ) + step * (band + 1) as f64;
            let hz = |bin: usize| bin as f64 * 2.0 * HIGH_HZ / N_FFT as f64;
            let height = |bin: &usize| (1.0 - (mel(hz(*bin)) - peak).abs() / step) as f32;
            let bins = Vec::from_iter((0..N_FFT / 2).filter(|bin| height(bin) > 0.0));
            let first_bin = bins.first().copied().unwrap_or(0);
            Filter { first_bin, weights: bins.iter().map(height).collect() }
        };
        Self { bands, window, bank: FilterBank::new(N_FFT, (0..bands).map(filter).collect(), true) }
    }

    /// The samples that give this many frames.
    pub fn samples_in(frames: usize) -> usize {
        frames * HOP + FRAME - HOP
    }

    /// Returns `[bands, frames]`, of the frames that lie wholly in `samples`.
    pub fn compute(&self, samples: &[f32]) -> Array2<f32> {
        let mut features =
            Array2::zeros((self.bands, samples.len().saturating_sub(FRAME - HOP) / HOP));
        self.bank.fill(features.view_mut(), |index, frame| {
            let samples = &samples[index * HOP..][..FRAME];
            let offset = (1.0 - PREEMPHASIS) * samples.iter().sum::<f32>() / FRAME as f32;
            // The window is zero at the first sample, which has none before it.
            frame.fill(0.0);
            let pairs = samples[1..].iter().zip(samples).zip(&self.window[1..]);
            for (to, ((sample, previous), weight)) in frame[1..].iter_mut().zip(pairs) {
                *to = (sample - PREEMPHASIS * previous - offset) * weight;
            }
        });
        features.mapv_into(|power| LN_10 * log10(power.max(f32::EPSILON)))
    }
}
