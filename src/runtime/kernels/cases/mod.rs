//! Nodes with random inputs and their right answers, for testing the kernels.

mod ragged;

use std::cell::OnceCell;

use anyhow::Result;
use half::f16;
use ort::value::TensorElementType;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub use self::ragged::Input;
use super::attention::EncoderAttention;
use super::bias_gelu::BiasGelu;
use super::cached_attention::CachedAttention;
use super::cross_attention::CrossAttention;
use super::depthwise::Depthwise;
use super::gated_conv::GatedConv;
use super::layer_norm::LayerNorm;
use super::matmul::{Activation, MatMul, WeightMatrix};
use super::operator::{Node, Operator};
use super::reference::{Inputs, ReferenceOp, TensorData};
use super::silu::Silu;
use super::snake::Snake;
use super::subsample::Subsample;

/// One node, ready to be put in a graph.
pub struct Case {
    pub operator: &'static str,
    /// All of the operator's inputs, in order. `shapes` and `values` have only those that this case
    /// gives.
    pub slots: &'static [(&'static str, TensorElementType)],
    pub attributes: Vec<(&'static str, f64)>,
    pub shapes: Vec<(&'static str, Vec<usize>)>,
    pub values: Vec<(&'static str, TensorData)>,
    /// The values of each output.
    pub expected: Vec<Vec<f32>>,
}

/// The operations that are fused into a `MatMul`.
#[derive(Clone, Copy, Debug)]
pub enum Fusion {
    Nothing,
    Residual,
    Gelu,
    NormAndSwiglu,
    NormAndTail,
    /// A convolution of three rows, followed by a snake.
    Convolution {
        stride: usize,
        dilation: usize,
    },
}

/// A decoder's heads.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub count: usize,
    pub kv_count: usize,
    pub size: usize,
}

/// How a `CachedAttention` treats queries and keys, as each family's does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PositionEncoding {
    Plain,
    RotatedHalves,
    NormedAndRotatedPairs,
}

struct CaseBuilder {
    case: Case,
    random: ChaCha8Rng,
}

impl CaseBuilder {
    fn new<O: Operator>(counts: &[(&'static str, usize)]) -> Self {
        let attributes = counts.iter().map(|&(name, count)| (name, count as f64)).collect();
        let (shapes, values, expected) = Default::default();
        let case =
            Case { operator: O::NAME, slots: O::INPUTS, attributes, shapes, values, expected };
        Self { case, random: ChaCha8Rng::seed_from_u64(0) }
    }

    fn add(&mut self, name: &'static str, shape: &[usize], values: TensorData) {
        self.case.shapes.push((name, shape.to_vec()));
        self.case.values.push((name, values));
    }

    /// Uniform between `low` and `high`, and exact in fp16.
    fn draw(&mut self, count: usize, low: f32, high: f32) -> Vec<f16> {
        (0..count)
            .map(|_| f16::from_f32(low + (high - low) * self.random.random::<f32>()))
            .collect()
    }

    fn floats(&mut self, name: &'static str, shape: &[usize], low: f32, high: f32) {
        let values = self.draw(shape.iter().product(), low, high);
        self.add(name, shape, TensorData::Floats(values.into_iter().map(f32::from).collect()));
    }

    fn bytes(&mut self, name: &'static str, count: usize) {
        let mut bytes = vec![0; count];
        self.random.fill(&mut bytes[..]);
        self.add(name, &[count], TensorData::Bytes(bytes));
    }

    /// `[windows, rows]`: `kept` for the rows that hold audio, and `hidden` for the padding. Each
    /// window is shorter than the one before it.
    fn mask(&mut self, name: &'static str, [windows, rows]: [usize; 2], kept: f32, hidden: f32) {
        let value =
            |at: usize| if at % rows < rows.div_ceil(1 + at / rows) { kept } else { hidden };
        self.add(
            name,
            &[windows, rows],
            TensorData::Floats((0..windows * rows).map(value).collect()),
        );
    }

    /// Weights that keep an output about as large as an input.
    fn matrix(&mut self, matrix: WeightMatrix, inputs: usize) {
        let ([codes, scales, zeros], largest) =
            (matrix.sizes(inputs), (3.0 / inputs as f32).sqrt());
        if matrix.bits == 16 {
            let weights = self.draw(codes / 2, -largest, largest);
            return self.add(
                matrix.codes,
                &[codes],
                TensorData::Bytes(bytemuck::cast_slice(&weights).to_vec()),
            );
        }
        let step = largest / (1 << (matrix.bits - 1)) as f32;
        self.bytes(matrix.codes, codes);
        self.floats(matrix.scales, &[scales], 0.5 * step, 1.5 * step);
        if matrix.bits == 4 {
            self.bytes("zeros", zeros);
        }
    }

    fn finish<O: Operator + ReferenceOp>(self) -> Result<Case> {
        let inputs = Inputs { values: &self.case.values, unpacked: &OnceCell::new() };
        let operator = self.case.operator::<O>()?;
        Ok(Case { expected: operator.reference(&inputs)?, ..self.case })
    }
}

impl Case {
    pub fn operator<O: Operator>(&self) -> Result<O> {
        O::new(&Node { attributes: &self.attributes, shapes: self.shapes.clone() })
    }

    /// An even number of rows is two signals.
    pub fn matmul(
        bits: usize,
        [rows, outputs, inputs]: [usize; 3],
        fusion: Fusion,
    ) -> Result<Self> {
        let signals = if rows.is_multiple_of(2) { 2 } else { 1 };
        let rows = rows / signals;
        let mut new = CaseBuilder::new::<MatMul>(&[("bits", bits), ("outputs", outputs)]);
        let (mut x, mut all_outputs, mut counts) = ([signals, rows, inputs], outputs, Vec::new());
        match fusion {
            Fusion::Nothing => {}
            Fusion::Residual => {
                counts.push(("residual_margin", 2));
                new.floats("residual", &[signals, rows + 4, outputs], -1.0, 1.0);
            }
            Fusion::Gelu => counts.push(("activation", Activation::Gelu as usize)),
            Fusion::NormAndSwiglu => counts.push(("activation", Activation::Swiglu as usize)),
            Fusion::NormAndTail => {
                let tail = WeightMatrix {
                    bits: 8,
                    outputs: 24,
                    codes: "tail_codes",
                    scales: "tail_scales",
                };
                counts.push(("tail_outputs", tail.outputs));
                all_outputs += tail.outputs;
                new.matrix(tail, inputs);
            }
            Fusion::Convolution { stride, dilation } => {
                let snake = ("activation", Activation::Snake as usize);
                counts.extend([("kernel", 3), ("stride", stride), ("dilation", dilation), snake]);
                x = [signals, (rows - 1) * stride + 2 * dilation + 1, inputs / 3];
                new.floats("alpha", &[outputs], 0.5, 2.0);
            }
        }
        if matches!(fusion, Fusion::NormAndSwiglu | Fusion::NormAndTail) {
            new.case.attributes.push(("epsilon", 0.125));
            new.floats("gains", &[inputs], 0.1, 1.0);
            new.floats("gain_scale", &[1], 2.0, 2.0);
        }
        if !matches!(fusion, Fusion::Nothing) {
            new.floats("bias", &[all_outputs], -1.0, 1.0);
        }
        new.case.attributes.extend(counts.into_iter().map(|(name, count)| (name, count as f64)));
        new.floats("x", &x, -2.0, 2.0);
        new.matrix(WeightMatrix { bits, outputs, codes: "codes", scales: "scales" }, inputs);
        new.finish::<MatMul>()
    }

    /// Appends `length` positions to each row, after the `pasts[row]` that the cache holds.
    pub fn cached_attention(
        heads: Heads,
        positions: PositionEncoding,
        pasts: &[usize],
        length: usize,
    ) -> Result<Self> {
        let Heads { count, kv_count, size } = heads;
        let adjacent = positions == PositionEncoding::NormedAndRotatedPairs;
        let counts = [("heads", count), ("kv_heads", kv_count), ("adjacent", adjacent.into())];
        let mut new = CaseBuilder::new::<CachedAttention>(&counts);
        let (batch, capacity) = (pasts.len(), pasts.iter().max().unwrap_or(&0) + length + 3);
        // With values this large a few keys take most of a softmax, so one wrong key shows.
        new.floats("joined", &[batch, length, (count + 2 * kv_count) * size], -3.0, 3.0);
        new.floats("keys", &[batch, kv_count, capacity, size], -3.0, 3.0);
        new.floats("values", &[batch, kv_count, capacity, size], -3.0, 3.0);
        let last = pasts.iter().map(|past| (past + length - 1) as i32).collect();
        new.add("last_positions", &[batch], TensorData::Integers(last));
        if positions != PositionEncoding::Plain {
            new.floats("cos", &[capacity, size / 2], -1.0, 1.0);
            new.floats("sin", &[capacity, size / 2], -1.0, 1.0);
        }
        if adjacent {
            new.case.attributes.push(("epsilon", 0.125));
            new.floats("query_gains", &[size], 1.0, 2.5);
            new.floats("key_gains", &[size], 1.0, 2.5);
        }
        new.finish::<CachedAttention>()
    }

    pub fn attention([batch, length, heads, size]: [usize; 4], joined: bool) -> Result<Self> {
        let mut new = CaseBuilder::new::<EncoderAttention>(&[("heads", heads)]);
        if joined {
            new.floats("queries", &[batch, length, 3 * heads * size], -3.0, 3.0);
            new.floats("bias", &[3 * heads * size], -1.0, 1.0);
        } else {
            for name in ["queries", "keys", "values"] {
                new.floats(name, &[batch, length, heads * size], -3.0, 3.0);
            }
        }
        new.finish::<EncoderAttention>()
    }

    pub fn relative_attention([batch, length, heads, size]: [usize; 4]) -> Result<Self> {
        let mut new = CaseBuilder::new::<EncoderAttention>(&[("heads", heads)]);
        new.floats("queries", &[batch, length, 3 * heads * size], -2.0, 2.0);
        new.floats("bias", &[3 * heads * size], -1.0, 1.0);
        new.floats("by_distance", &[batch, heads, length, 2 * length], -6.0, 6.0);
        new.mask("by_key", [batch, length], 0.0, -30_000.0);
        new.finish::<EncoderAttention>()
    }

    pub fn cross_attention(
        [batch, length, heads, size]: [usize; 4],
        frames: usize,
    ) -> Result<Self> {
        let mut new = CaseBuilder::new::<CrossAttention>(&[]);
        new.floats("queries", &[batch, length, heads * size], -2.0, 2.0);
        new.floats("keys", &[batch, heads, frames, size], -2.0, 2.0);
        new.floats("values", &[batch, heads, frames, size], -2.0, 2.0);
        new.finish::<CrossAttention>()
    }

    pub fn bias_gelu(rows: usize, channels: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<BiasGelu>(&[]);
        new.floats("x", &[1, rows, channels], -2.5, 1.5);
        new.floats("bias", &[channels], -1.0, 1.0);
        new.finish::<BiasGelu>()
    }

    /// The node gets the first `terms` of a residual and a bias to add.
    pub fn layer_norm(rows: usize, channels: usize, terms: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<LayerNorm>(&[]);
        new.case.attributes.push(("epsilon", 0.125));
        new.floats("gains", &[channels], 0.5, 2.0);
        new.floats("bias", &[channels], -1.0, 1.0);
        new.floats("x", &[1, rows, channels], -1.0, 3.0);
        let shapes = [("residual", &[1, rows, channels][..]), ("x_bias", &[channels])];
        shapes.iter().take(terms).for_each(|(name, shape)| new.floats(name, shape, -2.0, 2.0));
        new.finish::<LayerNorm>()
    }

    /// The node gets earlier rows to prepend if `past_rows` isn't 0, and otherwise a mask.
    pub fn snake(rows: usize, past_rows: usize, channels: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<Snake>(&[("mask_margin", 3)]);
        new.floats("x", &[2, rows, channels], -4.0, 4.0);
        new.floats("alpha", &[channels], 0.1, 3.0);
        match past_rows {
            0 => new.floats("mask", &[2, rows + 6, 1], 0.0, 1.0),
            _ => new.floats("past", &[2, past_rows, channels], -4.0, 4.0),
        }
        new.finish::<Snake>()
    }

    pub fn depthwise(rows: usize, channels: usize, kernel: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<Depthwise>(&[]);
        new.floats("x", &[2, rows + kernel - 1, channels], -1.0, 1.0);
        new.floats("taps", &[kernel, channels], -1.0, 1.0);
        new.floats("bias", &[channels], -1.0, 1.0);
        new.finish::<Depthwise>()
    }

    pub fn silu(rows: usize, channels: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<Silu>(&[]);
        new.floats("x", &[1, rows, channels], -4.0, 2.0);
        new.finish::<Silu>()
    }

    pub fn gated_conv([windows, rows, channels]: [usize; 3], kernel: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<GatedConv>(&[]);
        new.floats("x", &[windows, rows, 2 * channels], -3.0, 3.0);
        new.floats("taps", &[kernel, channels], -1.0, 1.0);
        new.floats("bias", &[channels], -1.0, 1.0);
        new.mask("mask", [windows, rows], 1.0, 0.0);
        new.finish::<GatedConv>()
    }

    /// An image of one channel gets a bias, as an encoder's first convolution does.
    pub fn subsample(image: [usize; 4], channels: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<Subsample>(&[]);
        new.floats("x", &image, -2.0, 2.0);
        new.floats("taps", &[9, channels], -1.0, 1.0);
        new.mask("mask", [image[0], image[1]], 1.0, 0.0);
        if image[3] == 1 {
            new.floats("bias", &[channels], -1.0, 1.0);
        }
        new.finish::<Subsample>()
    }
}
