//! Signals with known properties, and a measure of likeness, for tests.

use std::f64::consts::TAU;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use realfft::RealFftPlanner;

use crate::energy;

/// White noise between -0.5 and 0.5.
pub fn noise(seed: u64, length: usize) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..length).map(|_| rng.random_range(-0.5..0.5)).collect()
}

/// A sine with a peak of 0.5.
pub fn tone(hz: f64, rate: u32, length: usize) -> Vec<f32> {
    (0..length).map(|i| (0.5 * (TAU * hz * i as f64 / f64::from(rate)).sin()) as f32).collect()
}

/// The best correlation of `signal`, delayed by up to `max_lag` samples, with `reference`.
pub fn correlation(reference: &[f32], signal: &[f32], max_lag: usize) -> f32 {
    let size = (reference.len().max(signal.len()) + max_lag).next_power_of_two();
    let mut planner = RealFftPlanner::new();
    let mut spectrum = |samples: &[f32]| {
        let fft = planner.plan_fft_forward(size);
        let (mut padded, mut spectrum) = (fft.make_input_vec(), fft.make_output_vec());
        padded[..samples.len()].copy_from_slice(samples);
        fft.process(&mut padded, &mut spectrum).unwrap();
        spectrum
    };
    let pairs = spectrum(signal).into_iter().zip(spectrum(reference));
    let mut product: Vec<_> = pairs.map(|(signal, reference)| signal * reference.conj()).collect();
    let mut by_lag = vec![0.0; size];
    planner.plan_fft_inverse(size).process(&mut product, &mut by_lag).unwrap();
    let best = by_lag[..=max_lag].iter().copied().fold(f32::MIN, f32::max);
    best / size as f32 / (energy(reference) * energy(signal)).sqrt()
}
