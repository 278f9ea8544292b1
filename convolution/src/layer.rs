//! What a convolution is given.

use std::ops::Range;

use crate::simd::LANES;
use crate::winograd::{POINTS, QUAD};

/// Beyond this many channels, rounding could carry a row past its bound.
const MAX_INPUTS: usize = 1 << 16;
/// Far more than any model's, and small enough for every thread to hold that many rows.
const MAX_REACH: usize = 1 << 12;

/// A matrix for each tap of a kernel, in 16 bits. The exporter's `integer_conv.py` writes them.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    /// `[outputs / 16, taps, inputs / 2, 16, 2]`, with both counts padded to a multiple of 16.
    ///
    /// One output's codes for one tap have a Euclidean norm below 2^16. A rounded row's is below
    /// 2^15, so by the Cauchy-Schwarz inequality no sum of their products leaves 32 bits.
    pub codes: &'a [i16],
    /// What each output's codes are multiplied by.
    pub scales: &'a [f32],
    /// A value for each output.
    pub bias: &'a [f32],
    /// The channels of the signal.
    pub inputs: usize,
    /// The rows that an output reads.
    pub taps: usize,
    /// The codes are in Winograd's form, with `7 * ceil(taps / 4)` matrices in place of the taps.
    pub is_winograd: bool,
}

impl Weights<'_> {
    pub(crate) fn tiles(&self) -> usize {
        self.scales.len().div_ceil(LANES)
    }

    pub(crate) fn matrices(&self) -> usize {
        if self.is_winograd { POINTS * self.taps.div_ceil(QUAD) } else { self.taps }
    }

    pub(crate) fn groups(&self) -> usize {
        self.inputs.div_ceil(LANES)
    }
}

/// What each value goes through before the convolution.
#[derive(Clone, Copy)]
pub enum Activation<'a> {
    /// With a slope from 0, which is a ReLU, to 1, which changes nothing.
    LeakyRelu(f32),
    /// `x + sin²(alpha x) / alpha`, with a value of alpha for each channel.
    Snake(&'a [f32]),
}

/// `(convolution(activation(norm(x))) + bias + residuals) * scale`.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    /// The convolution's.
    pub weights: Weights<'a>,
    /// It follows the norm.
    pub activation: Activation<'a>,
    /// The rows from one tap to the next.
    pub dilation: usize,
    /// Rows of zeros before and after the activation's result.
    pub padding: [usize; 2],
    /// Each row of the product is cut into this many rows of the result.
    pub upsampling: usize,
    /// Rows that are left out at the start and the end of the result.
    pub crop: [usize; 2],
    /// It multiplies the sum.
    pub scale: f32,
}

/// Normalises each channel over time, and then scales and shifts it.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    /// A factor for each channel.
    pub gain: &'a [f32],
    /// A term for each channel.
    pub shift: &'a [f32],
    /// It is added to the variance.
    pub epsilon: f32,
}

/// One signal, and what else changes with it.
#[derive(Clone, Copy)]
pub struct Signal<'a> {
    /// `[time, inputs]`.
    pub x: &'a [f32],
    /// A row that is false here is never read. It counts as padding, for the norm too.
    pub mask: Option<&'a [bool]>,
    /// The layer's first step.
    pub norm: Option<Norm<'a>>,
    /// Each has the result's shape.
    pub residuals: &'a [&'a [f32]],
}

impl Signal<'_> {
    /// `None` if it is masked, or past the end.
    #[inline(always)]
    pub(crate) fn row(&self, time: usize, channels: usize) -> Option<&[f32]> {
        let is_read = self.mask.is_none_or(|mask| mask.get(time) == Some(&true));
        self.x.get(time * channels..(time + 1) * channels).filter(|_| is_read)
    }
}

impl Layer<'_> {
    /// The rows and the channels of the result for a signal of `time` rows.
    pub fn result_shape(&self, time: usize) -> [usize; 2] {
        let rows = (time + self.padding[0] + self.padding[1]).saturating_sub(self.reach());
        let channels = self.weights.scales.len() / self.upsampling.max(1);
        [(rows * self.upsampling).saturating_sub(self.crop[0] + self.crop[1]), channels]
    }

    /// The rows from the first tap to the last.
    pub(crate) fn reach(&self) -> usize {
        self.weights.taps.saturating_sub(1) * self.dilation
    }

    /// The quads that cover so many rows.
    pub(crate) fn quads(&self, rows: usize) -> usize {
        rows.div_ceil(QUAD * self.dilation) * self.dilation
    }

    /// The values of the product that come before the result's first.
    pub(crate) fn skipped(&self) -> usize {
        self.crop[0] * self.weights.scales.len() / self.upsampling
    }

    /// The rows of the product that hold a result of so many values.
    pub(crate) fn product_rows(&self, values: usize) -> Range<usize> {
        let width = self.weights.scales.len();
        self.skipped() / width..(self.skipped() + values).div_ceil(width)
    }

    pub(crate) fn check(&self, signal: &Signal, result_values: usize) -> Result<(), String> {
        let Weights { codes, scales, bias, inputs, taps, is_winograd } = self.weights;
        if [inputs, taps, scales.len(), self.upsampling, self.dilation].contains(&0) {
            return Err("a size is 0".into());
        } else if is_winograd && (self.upsampling, self.crop) != (1, [0, 0]) {
            return Err("an upsampler has no Winograd form".into());
        } else if inputs > MAX_INPUTS || self.reach() > MAX_REACH {
            return Err(format!("{inputs} channels over {} rows are too many", self.reach() + 1));
        }
        let time = signal.x.len() / inputs;
        let [rows, outputs] = self.result_shape(time);
        let padded_matrix = self.weights.tiles() * self.weights.groups() * LANES * LANES;
        let mut sizes = vec![
            ("the signal", signal.x.len(), time * inputs),
            ("the codes", codes.len(), self.weights.matrices() * padded_matrix),
            ("the scales", scales.len(), outputs * self.upsampling),
            ("the bias", bias.len(), scales.len()),
            ("the result", result_values, rows * outputs),
        ];
        sizes.extend(signal.residuals.iter().map(|it| ("a residual", it.len(), rows * outputs)));
        sizes.extend(signal.mask.map(|mask| ("the mask", mask.len(), time)));
        if let Some(Norm { gain, shift, .. }) = signal.norm {
            sizes.extend([("the gain", gain.len(), inputs), ("the shift", shift.len(), inputs)]);
        }
        match self.activation {
            Activation::Snake(alpha) => sizes.push(("alpha", alpha.len(), inputs)),
            Activation::LeakyRelu(0.0..=1.0) => {}
            Activation::LeakyRelu(slope) => return Err(format!("the slope {slope} is not 0 to 1")),
        }
        match sizes.into_iter().find(|(_, found, expected)| found != expected) {
            Some((name, found, expected)) => Err(format!("{name}: {found} values, not {expected}")),
            None => Ok(()),
        }
    }
}
