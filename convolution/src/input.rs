//! Takes a signal's rows through the norm and the activation.

use std::f32::consts::PI;

use crate::layer::{Activation, Layer, Signal};
use crate::simd::{InstructionSet, LANES, Line, Simd};
use crate::{Threads, norm, padded};

/// `sin²(πu) / u²` in powers of `u²`, the highest first. Within ±0.5 it errs by two millionths.
const SQUARED_SINE: [f32; 5] = [10.952124, -29.642504, 42.686214, -32.46839, 9.869597];
/// The models' own code adds it to alpha before dividing.
const LEAST_ALPHA: f32 = 1e-9;

/// What is done to each of [`LANES`] channels. Channels past the last are all zeros.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Channels {
    mean: [f32; LANES],
    gain: [f32; LANES],
    shift: [f32; LANES],
    /// `alpha / π`.
    frequency: [f32; LANES],
    /// `1 / alpha`.
    amplitude: [f32; LANES],
}

/// All that comes before the convolution.
pub struct Prologue<'a> {
    layer: &'a Layer<'a>,
    signal: &'a Signal<'a>,
    groups: Vec<Channels>,
}

impl<'a> Prologue<'a> {
    pub fn new(
        set: InstructionSet,
        layer: &'a Layer<'a>,
        signal: &'a Signal<'a>,
        threads: &dyn Threads,
    ) -> Self {
        let mut groups = vec![Channels::default(); layer.weights.groups()];
        if let Some(norm) = signal.norm {
            let moments = norm::moments(set, signal, layer.weights.inputs, threads);
            for (channel, (mean, variance)) in moments.into_iter().enumerate() {
                let (group, lane) = (&mut groups[channel / LANES], channel % LANES);
                group.mean[lane] = mean;
                group.gain[lane] = norm.gain[channel] / (variance + norm.epsilon).sqrt();
                group.shift[lane] = norm.shift[channel];
            }
        }
        if let Activation::Snake(alphas) = layer.activation {
            for (channel, alpha) in alphas.iter().enumerate() {
                let (group, lane) = (&mut groups[channel / LANES], channel % LANES);
                group.frequency[lane] = alpha / PI;
                group.amplitude[lane] = 1.0 / (alpha + LEAST_ALPHA);
            }
        }
        Self { layer, signal, groups }
    }

    /// Fills `results [_, groups]` with the padded signal's rows from `first` on.
    #[inline(always)]
    pub fn activate<S: Simd>(&self, simd: S, first: usize, results: &mut [Line]) {
        // Decided here, so that the loops have no branch.
        match (self.signal.norm.is_some(), self.layer.activation) {
            (true, Activation::Snake(_)) => self.rows::<S, true, true>(simd, first, results, 0.0),
            (false, Activation::Snake(_)) => self.rows::<S, false, true>(simd, first, results, 0.0),
            (true, Activation::LeakyRelu(it)) => {
                self.rows::<S, true, false>(simd, first, results, it)
            }
            (false, Activation::LeakyRelu(it)) => {
                self.rows::<S, false, false>(simd, first, results, it)
            }
        }
    }

    #[inline(always)]
    fn rows<S: Simd, const NORM: bool, const SNAKE: bool>(
        &self,
        simd: S,
        first: usize,
        results: &mut [Line],
        slope: f32,
    ) {
        let (signal, groups) = (*self.signal, &self.groups[..]);
        let (inputs, padding) = (self.layer.weights.inputs, self.layer.padding[0]);
        for (row, results) in (first..).zip(results.chunks_mut(groups.len())) {
            let time = row.checked_sub(padding);
            if let Some(row) = time.and_then(|time| signal.row(time, inputs)) {
                let (whole, rest) = row.as_chunks();
                for ((values, channels), result) in whole.iter().zip(groups).zip(&mut *results) {
                    result.0 = simd.to_array(channels.apply::<S, NORM, SNAKE>(simd, values, slope));
                }
                if let Some(channels) = groups.get(whole.len()) {
                    let last = channels.apply::<S, NORM, SNAKE>(simd, &padded(rest), slope);
                    results[whole.len()].0 = simd.to_array(last);
                }
            } else {
                results.fill(Line::default());
            }
        }
    }
}

impl Channels {
    #[inline(always)]
    fn apply<S: Simd, const NORM: bool, const SNAKE: bool>(
        &self,
        simd: S,
        values: &[f32; LANES],
        slope: f32,
    ) -> S::Floats {
        let mut x = simd.load(values);
        if NORM {
            let centred = simd.sub(x, simd.load(&self.mean));
            x = simd.mul_add(centred, simd.load(&self.gain), simd.load(&self.shift));
        }
        if !SNAKE {
            return simd.max(x, simd.mul(x, simd.splat(slope)));
        }
        let periods = simd.mul(x, simd.load(&self.frequency));
        let phase = simd.sub(periods, simd.round(periods));
        let square = simd.mul(phase, phase);
        let mut series = simd.splat(SQUARED_SINE[0]);
        for &coefficient in &SQUARED_SINE[1..] {
            series = simd.mul_add(series, square, simd.splat(coefficient));
        }
        simd.mul_add(series, simd.mul(square, simd.load(&self.amplitude)), x)
    }
}
