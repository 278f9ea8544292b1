//! The test that an instruction set must pass before a model uses it: random layers, against their
//! definition in plain arithmetic.

use crate::layer::{Activation, Layer, Norm, Signal, Weights};
use crate::simd::{InstructionSet, LANES};
use crate::winograd::{LENGTHS, POWERS, QUAD};
use crate::{Threads, convolve};

/// The largest error that rounding the rows explains, as a share of a result's largest value.
pub const TOLERANCE: f32 = 0.002;

/// The largest error over layers that take every step and every width of the product.
pub fn error(set: InstructionSet) -> f32 {
    let cases =
        [0b0_0101, 0b0_1010, 0b1_0011].map(|options| Case::random([14, 19, 46, 5], options));
    let errors =
        cases.iter().map(|case| relative_error(&case.run(set, &OneThread), &case.expected()));
    errors.fold(0.0, f32::max)
}

/// Infinite for a NaN.
pub(crate) fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    let differences = actual.iter().zip(expected).map(|(a, b)| (a - b).abs());
    let worst =
        differences.map(|it| if it.is_nan() { f32::INFINITY } else { it }).fold(0.0, f32::max);
    worst / expected.iter().fold(f32::MIN_POSITIVE, |largest, it| largest.max(it.abs()))
}

pub(crate) struct OneThread;

#[allow(unsafe_code)]
// SAFETY: there is one thread.
unsafe impl Threads for OneThread {
    fn count(&self) -> usize {
        1
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }
}

/// A layer with its signal.
pub(crate) struct Case {
    pub x: Vec<f32>,
    pub codes: Vec<i16>,
    pub bias: Vec<f32>,
    inputs: usize,
    taps: usize,
    /// Its bits ask for a norm and a snake, a mask, residuals, upsampling, and
    /// Winograd's form.
    options: u8,
}

impl Case {
    pub fn random([time, inputs, width, taps]: [usize; 4], options: u8) -> Self {
        let width = if options & 8 == 0 { width } else { width.next_multiple_of(2) };
        let codes = noise(1, width.next_multiple_of(LANES) * inputs.next_multiple_of(LANES) * taps);
        let largest = (60_000.0 / (inputs as f32).sqrt()).min(16_000.0);
        Self {
            x: noise(2, time * inputs).into_iter().map(|x| 3.0 * x + 1.0).collect(),
            codes: codes.into_iter().map(|code| (code * largest) as i16).collect(),
            bias: noise(3, width),
            inputs,
            taps,
            options,
        }
    }

    pub fn with<T>(&self, then: impl FnOnce(&Layer, &Signal) -> T) -> T {
        let Self { inputs, taps, ref codes, ref bias, .. } = *self;
        let [is_normed, is_masked, has_residuals, upsamples] =
            [1, 2, 4, 8].map(|it| self.options & it != 0);
        let [gain, shift, alpha] = [4, 5, 6].map(|seed| noise(seed, inputs));
        let scales = Vec::from_iter(noise(7, bias.len()).iter().map(|it| (2.0 + it) / 65_536.0));
        let layer = Layer {
            weights: Weights { codes, scales: &scales, bias, inputs, taps, is_winograd: false },
            activation: if is_normed {
                Activation::Snake(&alpha)
            } else {
                Activation::LeakyRelu(0.1)
            },
            dilation: 2,
            padding: [taps - 1; 2],
            upsampling: if upsamples { 2 } else { 1 },
            crop: if upsamples { [3, 1] } else { [0, 0] },
            scale: 0.5,
        };
        let time = self.x.len() / inputs;
        let mask = Vec::from_iter((0..time).map(|row| row % 5 != 3));
        let residual = noise(8, layer.result_shape(time).iter().product());
        let signal = Signal {
            x: &self.x,
            mask: is_masked.then_some(&mask),
            norm: is_normed.then_some(Norm { gain: &gain, shift: &shift, epsilon: 1e-5 }),
            residuals: if has_residuals { &[&residual, &residual] } else { &[] },
        };
        then(&layer, &signal)
    }

    /// A value that is never written stays NaN, as all do if the layer is refused.
    pub fn run(&self, set: InstructionSet, threads: &dyn Threads) -> Vec<f32> {
        self.with(|layer, signal| {
            let time = signal.x.len() / self.inputs;
            let mut y = vec![f32::NAN; layer.result_shape(time).iter().product()];
            let (mut layer, mixed) = (*layer, self.mixed_codes());
            if self.options & 16 != 0 {
                layer.weights = Weights { codes: &mixed, is_winograd: true, ..layer.weights };
            }
            _ = convolve(set, &layer, signal, &mut y, threads);
            y
        })
    }

    /// The codes in Winograd's form, as the exporter mixes them.
    fn mixed_codes(&self) -> Vec<i16> {
        let (matrix, mut mixed) = (self.inputs.next_multiple_of(LANES) * LANES, Vec::new());
        for tile in self.codes.chunks(self.taps * matrix) {
            for (point, length) in LENGTHS.into_iter().enumerate() {
                for taps in tile.chunks(QUAD * matrix) {
                    mixed.extend((0..matrix).map(|at| {
                        let terms = taps.chunks(matrix).zip(POWERS);
                        let sum: f32 = terms.map(|(tap, it)| f32::from(tap[at]) * it[point]).sum();
                        (sum / length).round() as i16
                    }));
                }
            }
        }
        mixed
    }

    pub fn expected(&self) -> Vec<f32> {
        self.with(defined)
    }
}

/// Values from -1 to 1, by a linear congruential generator.
fn noise(seed: u64, count: usize) -> Vec<f32> {
    let next = |state: &u64| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1));
    let states = std::iter::successors(Some(seed), next).skip(2).take(count);
    states.map(|state| (state >> 32) as i32 as f32 / i32::MAX as f32).collect()
}

/// The result in double precision, with the same weights and no rounding of the signal.
fn defined(layer: &Layer, signal: &Signal) -> Vec<f32> {
    let Weights { codes, scales, bias, inputs, taps, .. } = layer.weights;
    let (width, rows) = (scales.len(), activated(layer, signal));
    let value = |index: usize| {
        let (row, output) = ((index + layer.skipped()) / width, (index + layer.skipped()) % width);
        let mut sum = 0.0;
        for tap in 0..taps {
            let time = (row + tap * layer.dilation).checked_sub(layer.padding[0]);
            let matrix = (output / LANES * taps + tap) * inputs.next_multiple_of(LANES) * LANES;
            for (input, x) in time.and_then(|time| rows.get(time)).into_iter().flatten().enumerate()
            {
                let code = codes[matrix + (input / 2 * LANES + output % LANES) * 2 + input % 2];
                sum += x * f64::from(code);
            }
        }
        let residuals: f32 = signal.residuals.iter().map(|residual| residual[index]).sum();
        (sum as f32 * scales[output] + bias[output] + residuals) * layer.scale
    };
    (0..layer.result_shape(rows.len()).iter().product()).map(value).collect()
}

/// A masked row is empty.
fn activated(layer: &Layer, signal: &Signal) -> Vec<Vec<f64>> {
    let inputs = layer.weights.inputs;
    let row =
        |time| signal.row(time, inputs).unwrap_or_default().iter().map(|&x| x.into()).collect();
    let mut rows: Vec<Vec<f64>> = (0..signal.x.len() / inputs).map(row).collect();
    for channel in 0..inputs {
        let mut values = Vec::from_iter(rows.iter_mut().filter_map(|row| row.get_mut(channel)));
        let count = values.len() as f64;
        let mean = values.iter().map(|x| **x).sum::<f64>() / count;
        let variance = values.iter().map(|x| (**x - mean).powi(2)).sum::<f64>() / count;
        for x in &mut values {
            let mut y = **x;
            if let Some(norm) = signal.norm {
                y = (y - mean) / (variance + f64::from(norm.epsilon)).sqrt();
                y = y * f64::from(norm.gain[channel]) + f64::from(norm.shift[channel]);
            }
            **x = match layer.activation {
                Activation::LeakyRelu(slope) if y < 0.0 => y * f64::from(slope),
                Activation::LeakyRelu(_) => y,
                Activation::Snake(alpha) => {
                    let alpha = f64::from(alpha[channel]);
                    y + (alpha * y).sin().powi(2) / (alpha + 1e-9)
                }
            };
        }
    }
    rows
}
