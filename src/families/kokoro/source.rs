//! The harmonic source that excites the vocoder, as short-time spectra.
//!
//! It is made here and not in the graph for two reasons. Its phase is a running sum, which passes
//! fp16 in a few seconds. And its angles jump by 2π on a rounding error, so every device must be
//! given the same ones.

use std::array;
use std::f32::consts::{FRAC_PI_2, PI};
use std::f64::consts::TAU;

use serde::Deserialize;

use super::SAMPLE_RATE;

/// Samples for each value of the pitch.
const STEP: usize = 300;
const HARMONICS: usize = 9;
/// In Hz. Below it there is only noise.
const LOWEST_VOICED: f32 = 10.0;
const AMPLITUDE: f32 = 0.1;
/// The deviation of the noise in each harmonic.
const VOICED_NOISE: f32 = 0.003;
const UNVOICED_NOISE: f32 = AMPLITUDE / 3.0;

const WINDOW: usize = 20;
pub const HOP: usize = 5;
const BINS: usize = WINDOW / 2 + 1;
/// A spectrum's magnitudes, and then its angles.
pub const SPECTRUM: usize = 2 * BINS;
/// Harmonics and bins are padded to whole vectors.
const LANES: usize = 12;

/// The one linear layer that mixes the harmonics.
#[derive(Deserialize)]
pub struct Source {
    pub harmonics: [f32; HARMONICS],
    pub source_bias: f32,
}

impl Source {
    /// `pitch.len() * STEP / HOP + 1` spectra. `noise` is standard normal, or a multiple of that.
    pub fn spectra(&self, pitch: &[f32], noise: impl Iterator<Item = f32>) -> Vec<f32> {
        let mut samples = self.sines(pitch);
        // The makers draw noise for each harmonic. A weighted sum of those is one Gaussian.
        let gain = self.harmonics.iter().map(|weight| weight * weight).sum::<f32>().sqrt();
        // Drawn first, so that the loop below is vectorised.
        let noise = Vec::from_iter(noise.take(samples.len()));
        for ((step, noise), &hertz) in samples.chunks_mut(STEP).zip(noise.chunks(STEP)).zip(pitch) {
            let deviation = if hertz > LOWEST_VOICED { VOICED_NOISE } else { UNVOICED_NOISE };
            for (sample, noise) in step.iter_mut().zip(noise) {
                *sample = tanh(*sample + gain * deviation * noise + self.source_bias);
            }
        }
        transform(&samples)
    }

    /// The mixed harmonics. As in the makers' code, the phase at the middle of a step is the sum over
    /// all steps up to its end, and runs straight from there to the middle of the next.
    fn sines(&self, pitch: &[f32]) -> Vec<f32> {
        // Cycles a sample of each harmonic, from 0 to 1.
        let rates = |hertz: f32| -> [f64; HARMONICS] {
            let fundamental = f64::from(hertz) / f64::from(SAMPLE_RATE);
            array::from_fn(|at| (fundamental * (at + 1) as f64).rem_euclid(1.0))
        };
        let (mut samples, mut phases) = (vec![0.0; pitch.len() * STEP], [0.0; HARMONICS]);
        for (at, step) in samples.as_chunks_mut::<STEP>().0.iter_mut().enumerate() {
            let own = rates(pitch[at]);
            phases = array::from_fn(|k| (phases[k] + own[k] * STEP as f64).fract());
            if pitch[at] > LOWEST_VOICED {
                let (early, late) = step.split_at_mut(STEP / 2);
                // Before the first middle and after the last, the phase stands still.
                let before = if at > 0 { own } else { [0.0; HARMONICS] };
                let after = rates(pitch.get(at + 1).copied().unwrap_or(0.0));
                self.sweep(early.iter_mut().rev(), phases, before.map(|rate| -rate));
                self.sweep(late.iter_mut(), phases, after);
            }
        }
        samples
    }

    /// Fills the samples on one side of a step's middle, by turning a phasor for each harmonic.
    fn sweep<'a>(
        &self,
        samples: impl Iterator<Item = &'a mut f32>,
        phases: [f64; HARMONICS],
        rates: [f64; HARMONICS],
    ) {
        let [mut sin, mut cos, mut turn_sin, mut turn_cos] = [[0.0; LANES]; 4];
        for (k, weight) in self.harmonics.iter().enumerate() {
            // The middle lies between two samples.
            let (y, x) = ((TAU * (phases[k] + rates[k] / 2.0)) as f32).sin_cos();
            (sin[k], cos[k]) = (AMPLITUDE * weight * y, AMPLITUDE * weight * x);
            (turn_sin[k], turn_cos[k]) = ((TAU * rates[k]) as f32).sin_cos();
        }
        for sample in samples {
            *sample = sin[..HARMONICS].iter().sum();
            (sin, cos) = (
                array::from_fn(|k| sin[k] * turn_cos[k] + cos[k] * turn_sin[k]),
                array::from_fn(|k| cos[k] * turn_cos[k] - sin[k] * turn_sin[k]),
            );
        }
    }
}

/// PyTorch's `stft`: Hann windows, centred by reflecting both ends. An FFT is slower at this size.
fn transform(samples: &[f32]) -> Vec<f32> {
    let basis: [[[f32; LANES]; 2]; WINDOW] = array::from_fn(|at| {
        let angle = TAU * at as f64 / WINDOW as f64;
        let wave = |part: fn(f64) -> f64| {
            // The first and last bins must be exactly real, for their angles to be 0 or +π.
            let exact = |value: f64| if value.abs() < 1e-9 { 0.0 } else { value };
            let window = (1.0 - angle.cos()) / 2.0;
            array::from_fn(|bin| (window * exact(part(-angle * bin as f64))) as f32)
        };
        [wave(f64::cos), wave(f64::sin)]
    });
    let start = samples.iter().skip(1).take(WINDOW / 2).rev();
    let end = samples.iter().rev().skip(1).take(WINDOW / 2);
    let padded = Vec::from_iter(start.chain(samples).chain(end).copied());

    let mut spectra = Vec::with_capacity((samples.len() / HOP + 1) * SPECTRUM);
    for window in padded.windows(WINDOW).step_by(HOP) {
        let [mut x, mut y] = [[0.0; LANES]; 2];
        for (sample, [cos, sin]) in window.iter().zip(&basis) {
            x = array::from_fn(|bin| x[bin] + sample * cos[bin]);
            y = array::from_fn(|bin| y[bin] + sample * sin[bin]);
        }
        let magnitudes: [f32; LANES] =
            array::from_fn(|bin| (x[bin] * x[bin] + y[bin] * y[bin]).sqrt());
        let angles: [f32; LANES] = array::from_fn(|bin| angle(x[bin], y[bin]));
        spectra.extend_from_slice(&magnitudes[..BINS]);
        spectra.extend_from_slice(&angles[..BINS]);
    }
    spectra
}

/// `x.tanh()` in a form that is vectorised: Lambert's continued fraction, cut after seven terms.
/// A GPU waits for the source, and libm's would take most of its time.
fn tanh(x: f32) -> f32 {
    // Here the fraction reaches 1.
    let x = x.clamp(-4.97, 4.97);
    let polynomial = |terms: [f32; 4]| terms.iter().fold(0.0, |sum, term| sum * (x * x) + term);
    x * polynomial([1.0, 378.0, 17_325.0, 135_135.0])
        / polynomial([28.0, 3150.0, 62_370.0, 135_135.0])
}

/// `y.atan2(x)` in a form that is vectorised, and +π for any zero `y` with a negative `x`.
#[inline(always)]
fn angle(x: f32, y: f32) -> f32 {
    // Abramowitz and Stegun, 4.4.49: the arctangent from 0 to 1, within 2e-8.
    const SERIES: [f32; 9] = [
        0.002_866_226,
        -0.016_165_737,
        0.042_909_615,
        -0.075_289_64,
        0.106_562_64,
        -0.142_089,
        0.199_935_51,
        -0.333_331_45,
        1.0,
    ];
    let is_steep = y.abs() > x.abs();
    let (rise, run) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    let slope = rise / (run + f32::MIN_POSITIVE);
    let angle = slope * SERIES.iter().fold(0.0, |sum, term| sum * (slope * slope) + term);
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    let angle = if x < 0.0 { PI - angle } else { angle };
    if y < 0.0 { -angle } else { angle }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, ArrayView1, Axis};
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::testing::{Tensors, Tolerance, assert_close};

    const HUBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/kokoro-source.safetensors");

    /// Real and imaginary parts, since the angle of a faint bin is rounding error.
    fn cartesian(spectra: &[f32]) -> Array2<f32> {
        Array2::from_shape_fn((spectra.len() / SPECTRUM, SPECTRUM), |(row, at)| {
            let bin = &spectra[row * SPECTRUM + at / 2..];
            bin[0] * if at % 2 == 0 { bin[BINS].cos() } else { bin[BINS].sin() }
        })
    }

    #[test]
    fn without_noise_the_spectra_are_those_of_the_hubs_graph() {
        let hubs = Tensors::open(HUBS);
        let values = |name| Vec::from_iter(hubs.floats(name));
        let harmonics = values("harmonics").try_into().unwrap();
        let source = Source { harmonics, source_bias: values("bias")[0] };
        let found = source.spectra(&values("pitch"), std::iter::repeat(0.0));
        let expected = cartesian(&values("spectra"));
        assert_close("the source", &cartesian(&found), &expected, Tolerance::Relative(1e-3));
    }

    #[test]
    fn the_noise_is_that_of_nine_harmonics() {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let source = Source { harmonics: [0.2; HARMONICS], source_bias: 0.0 };
        for (pitch, deviation) in [(0.0, 0.1 / 3.0), (100.0, 0.003)] {
            let signs = std::iter::repeat_with(|| if rng.random() { 1.0 } else { -1.0 });
            let noisy = cartesian(&source.spectra(&[pitch; 20], signs));
            let noise = noisy - cartesian(&source.spectra(&[pitch; 20], std::iter::repeat(0.0)));
            let power = |row: ArrayView1<f32>| row.dot(&row) / BINS as f32;
            // The squares of the window add up to 7.5.
            let found = (noise.map_axis(Axis(1), power).mean().unwrap() / 7.5).sqrt();
            assert!((found / (3.0 * 0.2 * deviation) - 1.0).abs() < 0.05, "{found}");
        }
    }

    #[test]
    fn the_fraction_is_the_hyperbolic_tangent() {
        for x in (-900..900).map(|at| at as f32 / 100.0) {
            assert!((tanh(x) - x.tanh()).abs() < if x.abs() < 2.0 { 1e-6 } else { 2e-4 }, "{x}");
        }
    }

    #[test]
    fn angles_are_the_arctangents() {
        for at in -999..1000 {
            let (y, x) = (at as f32 * PI / 1000.0).sin_cos();
            assert!((angle(3e-5 * x, 3e-5 * y) - y.atan2(x)).abs() < 1e-6, "{at}");
        }
        assert_eq!([angle(-1.0, -0.0), angle(0.0, 0.0)], [PI, 0.0]);
    }
}
