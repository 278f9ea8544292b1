//! The input of Silero VAD's network: a spectrogram of four frames for each step.

use std::f64::consts::TAU;

use anyhow::Result;
use voxlet_numerics::{Complex32, Fft, fft};

use crate::audio::DETECTOR_STEP;

/// The network scores each step of 32 ms together with this many samples before it. Its last frame
/// reaches as far past the step's end, where the samples are reflected.
const CONTEXT: usize = 64;
const FRAME: usize = 256;
const HOP: usize = FRAME / 2;
const BINS: usize = FRAME / 2 + 1;
pub const FRAMES: usize = DETECTOR_STEP / HOP;
/// A frame's magnitudes between those of its neighbours, which are zero past a step's ends.
pub const WIDTH: usize = 3 * BINS;

pub struct Spectra {
    fft: Fft,
    scratch: Vec<Complex32>,
    /// A periodic Hann window.
    window: [f32; FRAME],
    context: [f32; CONTEXT],
}

impl Spectra {
    pub fn new() -> Self {
        let fft = fft(FRAME);
        let hann = |index| (0.5 - 0.5 * (TAU * index as f64 / FRAME as f64).cos()) as f32;
        let (scratch, window) = (fft.make_scratch_vec(), std::array::from_fn(hann));
        Self { fft, scratch, window, context: [0.0; CONTEXT] }
    }

    /// Appends `[FRAMES, WIDTH]` for the next step, which is first amplified and clipped.
    pub fn push(
        &mut self,
        step: &[f32; DETECTOR_STEP],
        gain: f32,
        to: &mut Vec<f32>,
    ) -> Result<()> {
        let mut signal = [0.0; CONTEXT + DETECTOR_STEP + CONTEXT];
        signal[..CONTEXT].copy_from_slice(&self.context);
        signal[CONTEXT..][..DETECTOR_STEP].copy_from_slice(step);
        let reflected = &mut signal[CONTEXT + DETECTOR_STEP..];
        reflected.copy_from_slice(&step[DETECTOR_STEP - CONTEXT - 1..][..CONTEXT]);
        reflected.reverse();
        signal.iter_mut().for_each(|x| *x = (*x * gain).clamp(-1.0, 1.0));
        self.context.copy_from_slice(&step[DETECTOR_STEP - CONTEXT..]);

        let mut magnitudes = [[0.0; BINS]; 1 + FRAMES + 1];
        let mut bins = [Complex32::ZERO; BINS];
        for (frame, magnitudes) in signal.windows(FRAME).step_by(HOP).zip(&mut magnitudes[1..]) {
            let mut frame: [f32; FRAME] = std::array::from_fn(|at| frame[at] * self.window[at]);
            self.fft.process_with_scratch(&mut frame, &mut bins, &mut self.scratch)?;
            magnitudes.iter_mut().zip(&bins).for_each(|(to, bin)| *to = bin.norm_sqr().sqrt());
        }
        magnitudes.windows(3).for_each(|three| to.extend_from_slice(three.as_flattened()));
        Ok(())
    }
}
