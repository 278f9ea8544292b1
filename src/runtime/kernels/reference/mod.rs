//! Each operator in plain fp32 arithmetic. It serves only to test the kernels and the graphs.

mod attention;
mod ragged;

use std::cell::OnceCell;

use anyhow::{Context, Result};
use half::f16;
use ndarray::{
    Array, Array1, Array2, Array3, Array4, ArrayView, ArrayView1, ArrayView2, ArrayView3, Axis,
    Dimension, IntoDimension, s,
};

use super::bias_gelu::BiasGelu;
use super::depthwise::Depthwise;
use super::gated_conv::GatedConv;
use super::layer_norm::LayerNorm;
use super::matmul::{Activation, MatMul, PANEL, STEP, TILE, WeightMatrix};
use super::silu::Silu;
use super::snake::Snake;
use super::subsample::Subsample;

/// What an output holds where a kernel may leave anything. It shows if a later layer reads it.
pub const FILLER: f32 = f32::NAN;

pub trait ReferenceOp {
    /// Each output's values, in row-major order.
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>>;
}

pub enum TensorData {
    Floats(Vec<f32>),
    Bytes(Vec<u8>),
    Integers(Vec<i32>),
}

pub struct Inputs<'a> {
    pub values: &'a [(&'static str, TensorData)],
    /// A node's weight matrix, which is the same in all its runs.
    pub unpacked: &'a OnceCell<Array2<f32>>,
}

impl Inputs<'_> {
    fn get(&self, input: &str) -> Option<&TensorData> {
        self.values.iter().find(|(name, _)| *name == input).map(|(_, values)| values)
    }

    fn floats(&self, input: &str) -> Option<&[f32]> {
        if let TensorData::Floats(values) = self.get(input)? { Some(values) } else { None }
    }

    fn bytes(&self, input: &str) -> &[u8] {
        if let Some(TensorData::Bytes(values)) = self.get(input) { values } else { &[] }
    }

    /// The rows that a signal has before its filler.
    fn length(&self, signal: usize, rows: usize) -> usize {
        let Some(TensorData::Integers(lengths)) = self.get("lengths") else { return rows };
        rows.min(lengths[signal].max(0) as usize)
    }

    fn vector(&self, input: &str) -> Option<ArrayView1<'_, f32>> {
        self.floats(input).map(ArrayView1::from)
    }

    fn array<S: IntoDimension>(&self, input: &str, shape: S) -> Result<ArrayView<'_, f32, S::Dim>> {
        let values = self.floats(input).with_context(|| format!("{input} is missing"))?;
        Ok(ArrayView::from_shape(shape.into_dimension(), values)?)
    }

    /// As so many signals, each `[rows, channels]`.
    fn signals(&self, input: &str, count: usize, channels: usize) -> Result<ArrayView3<'_, f32>> {
        let rows = self.floats(input).map_or(0, <[f32]>::len) / (count * channels).max(1);
        self.array(input, (count, rows, channels))
    }

    /// As a matrix with so many columns.
    fn rows(&self, input: &str, columns: usize) -> Result<ArrayView2<'_, f32>> {
        self.array(input, (self.floats(input).map_or(0, <[f32]>::len) / columns, columns))
    }
}

impl ReferenceOp for MatMul {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let (signals, rows) =
            (inputs.signals("x", self.signals, self.channels)?, self.signal_rows());
        let mut x = Array3::zeros((self.signals, rows, self.inputs()));
        for (tap, mut columns) in x.axis_chunks_iter_mut(Axis(2), self.channels).enumerate() {
            let windows = signals.slice(s![.., tap * self.dilation..;self.stride, ..]);
            columns.assign(&windows.slice(s![.., ..rows, ..]));
        }
        let mut x = x.into_shape_with_order((self.rows, self.inputs()))?;
        if let (Some(gains), Some(scale)) = (inputs.vector("gains"), inputs.vector("gain_scale")) {
            for mut row in x.rows_mut() {
                let normed = rms_norm(row.view(), (&gains * &scale).view(), self.epsilon);
                row.assign(&normed);
            }
        }
        let weights = inputs.unpacked.get_or_init(|| {
            let (first, tail) = (self.matrices[0], self.matrices[self.matrices.len() - 1]);
            Array2::from_shape_fn((self.outputs(), self.inputs()), |(output, input)| {
                match output.checked_sub(first.outputs) {
                    None => weight(&first, inputs, self.inputs(), output, input),
                    Some(output) => weight(&tail, inputs, self.inputs(), output, input),
                }
            })
        });
        let mut y = x.dot(&weights.t());
        if let Some(bias) = inputs.vector("bias") {
            y += &bias;
        }
        if let Ok(residual) = inputs.signals("residual", self.signals, self.outputs()) {
            let inner =
                residual.slice(s![.., self.residual_margin..self.residual_margin + rows, ..]);
            y += &inner.to_shape(y.dim())?;
        }
        match self.activation {
            Activation::None => {}
            Activation::Gelu => y.mapv_inplace(gelu),
            Activation::Snake => y.zip_mut_with(&inputs.array("alpha", self.outputs())?, snake),
            Activation::Swiglu => {
                let gates = y.slice(s![.., ..;2]).mapv(silu);
                y = gates * y.slice(s![.., 1..;2]);
            }
        }
        for signal in 0..self.signals {
            let filler = signal * rows + inputs.length(signal, rows)..(signal + 1) * rows;
            y.slice_mut(s![filler, ..]).fill(FILLER);
        }
        Ok(if self.norms_apart { vec![flat(y), flat(x)] } else { vec![flat(y)] })
    }
}

/// One weight, from the layout that `cuda/matmul.cuh` draws. A row has `width` of them.
fn weight(
    matrix: &WeightMatrix,
    inputs: &Inputs,
    width: usize,
    output: usize,
    input: usize,
) -> f32 {
    let (panel, tile, quad, bottom) =
        (output / PANEL, output % PANEL / TILE, output % TILE / 2, output % 2);
    let step = panel * width / STEP + input / STEP;
    let (lane, pair, second) = (quad * 4 + input % STEP / 8, input % 8 / 2, input % 2);
    let codes = &inputs.bytes(matrix.codes)[(step * 4 + tile) * TILE * STEP * matrix.bits / 8..];
    if matrix.bits == 16 {
        let at = 2 * ((pair / 2 * 32 + lane) * 8 + pair % 2 * 4 + bottom * 2 + second);
        return f16::from_le_bytes([codes[at], codes[at + 1]]).into();
    }
    let group = panel * width.div_ceil(matrix.group()) + input / matrix.group();
    let place = (group * 8 + quad) * 4 + tile;
    let scale = inputs.floats(matrix.scales).map_or(0.0, |scales| scales[2 * place + bottom]);
    let nibble = |byte: u8| f32::from(byte >> (4 * bottom) & 15);
    scale
        * match matrix.bits {
            8 => f32::from(codes[lane * 16 + pair * 4 + bottom * 2 + second]) - 128.0,
            _ => {
                let code = codes[lane * 8 + pair / 2 * 4 + second * 2 + pair % 2];
                nibble(code) - nibble(inputs.bytes("zeros")[place])
            }
        }
}

impl ReferenceOp for BiasGelu {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let sums = &inputs.rows("x", self.channels)? + &inputs.rows("bias", self.channels)?;
        Ok(vec![flat(sums.mapv(gelu))])
    }
}

impl ReferenceOp for LayerNorm {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let mut total = inputs.rows("x", self.channels)?.to_owned();
        for term in ["x_bias", "residual"].iter().flat_map(|it| inputs.rows(it, self.channels)) {
            total += &term;
        }
        let (mut y, gains) = (total.clone(), inputs.array("gains", self.channels)?);
        for mut row in y.rows_mut() {
            let centred = &row - row.sum() / self.channels as f32;
            row.assign(&rms_norm(centred.view(), gains, self.epsilon));
        }
        Ok(vec![flat(y + inputs.rows("bias", self.channels)?), flat(total)])
    }
}

impl ReferenceOp for Snake {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let mut y = inputs.signals("x", self.signals, self.channels)?.to_owned();
        y.zip_mut_with(&inputs.array("alpha", self.channels)?, snake);
        if let Ok(mask) = inputs.signals("mask", self.signals, 1) {
            y *= &mask.slice(s![.., self.mask_margin..self.mask_margin + self.rows, ..]);
        }
        if let Ok(past) = inputs.signals("past", self.signals, self.channels) {
            y = ndarray::concatenate(Axis(1), &[past, y.view()])?;
        }
        Ok(vec![flat(y)])
    }
}

impl ReferenceOp for Depthwise {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let Self { signals, rows, channels, .. } = *self;
        let (x, taps) = (inputs.signals("x", signals, channels)?, inputs.rows("taps", channels)?);
        let mut y = Array3::zeros((signals, rows, channels)) + inputs.rows("bias", channels)?;
        for (first, tap) in taps.outer_iter().enumerate() {
            y += &(&x.slice(s![.., first..first + rows, ..]) * &tap);
        }
        Ok(vec![flat(y)])
    }
}

impl ReferenceOp for Silu {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        Ok(vec![flat(inputs.rows("x", 1)?.mapv(silu))])
    }
}

impl ReferenceOp for GatedConv {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let Self { windows, rows, channels, kernel } = *self;
        let x = inputs.array("x", (windows, rows, 2, channels))?;
        let gated = x.index_axis(Axis(2), 1).mapv(sigmoid) * x.index_axis(Axis(2), 0);
        let mut padded = Array3::zeros((windows, rows + kernel - 1, channels));
        let masked = gated * inputs.array("mask", (windows, rows, 1))?;
        padded.slice_mut(s![.., kernel / 2..kernel / 2 + rows, ..]).assign(&masked);
        let mut y = Array3::zeros(masked.dim()) + inputs.array("bias", channels)?;
        for (first, tap) in inputs.rows("taps", channels)?.outer_iter().enumerate() {
            y += &(&padded.slice(s![.., first..first + rows, ..]) * &tap);
        }
        Ok(vec![flat(y.mapv(silu))])
    }
}

impl ReferenceOp for Subsample {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let [windows, time, bands, input_channels] = self.image;
        let masked =
            &inputs.array("x", self.image)? * &inputs.array("mask", (windows, time, 1, 1))?;
        let mut padded = Array4::zeros((windows, time + 1, bands + 1, input_channels));
        padded.slice_mut(s![.., 1.., 1.., ..]).assign(&masked);
        let mut y = Array4::zeros((windows, time / 2, bands / 2, self.channels));
        for (index, tap) in inputs.rows("taps", self.channels)?.outer_iter().enumerate() {
            let (i, j) = (index / 3, index % 3);
            y += &(&padded.slice(s![.., i..i + time - 1;2, j..j + bands - 1;2, ..]) * &tap);
        }
        if let Some(bias) = inputs.vector("bias") {
            y = (y + bias).mapv(|sum| sum.max(0.0));
        }
        Ok(vec![flat(y)])
    }
}

fn rms_norm(x: ArrayView1<f32>, gains: ArrayView1<f32>, epsilon: f32) -> Array1<f32> {
    &x * &gains / (x.dot(&x) / x.len() as f32 + epsilon).sqrt()
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + libm::erff(x * std::f32::consts::FRAC_1_SQRT_2))
}

fn snake(x: &mut f32, alpha: &f32) {
    *x += (alpha * *x).sin().powi(2) / (alpha + 1e-9);
}

fn flat<D: Dimension>(array: Array<f32, D>) -> Vec<f32> {
    array.into_iter().collect()
}
