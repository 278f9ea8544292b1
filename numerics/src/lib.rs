//! The loops over samples, spectra and logits that run on the host beside a model's graphs.
//!
//! This is a crate of its own so that voxlet's debug builds optimise it fully. Generic code is
//! compiled in the crate that calls it, so FFTs are planned only here.

pub mod align;
mod fbank;
mod mel;
mod resample;
pub mod sampler;
pub mod signals;

use std::sync::Arc;

pub use realfft::num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};

pub use self::fbank::Fbank;
pub use self::mel::{LogMel, Mel, MelSpec};
pub use self::resample::Resampler;

/// The Fourier transform of real frames of one length.
pub type Fft = Arc<dyn RealToComplex<f32>>;

/// Plans the transform of frames of `length` samples.
#[inline(never)]
pub fn fft(length: usize) -> Fft {
    RealFftPlanner::new().plan_fft_forward(length)
}

/// The sum of the squared samples.
pub fn energy(samples: &[f32]) -> f32 {
    samples.iter().map(|sample| sample * sample).sum()
}
