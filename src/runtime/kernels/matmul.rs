//! `MatMul`: a linear layer or a convolution, with the operations before and after it fused in. See
//! `cuda/matmul.cuh`.

use anyhow::{Context, Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, F32, I32, Launch, Node, Operator, Queue, U8};
use super::programs::Program;

/// Outputs in a tile and in a panel, and inputs in a step.
pub const TILE: usize = 16;
pub const PANEL: usize = 64;
pub const STEP: usize = 32;
/// The most rows whose norm is fused into `matvec`.
const FUSED_NORM_ROWS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i32)]
pub enum Activation {
    None,
    Gelu,
    Swiglu,
    Snake,
}

/// A packed weight matrix, and the names of its inputs.
#[derive(Clone, Copy)]
pub struct WeightMatrix {
    pub bits: usize,
    pub outputs: usize,
    pub codes: &'static str,
    pub scales: &'static str,
}

impl WeightMatrix {
    /// The inputs that share a scale.
    pub fn group(&self) -> usize {
        if self.bits == 8 { 4 * STEP } else { STEP }
    }

    /// How many bytes of codes, how many scales, and how many bytes of zero points it has.
    pub fn sizes(&self, inputs: usize) -> [usize; 3] {
        let outputs = self.outputs.next_multiple_of(PANEL);
        let scales = outputs * inputs.div_ceil(self.group());
        [outputs * inputs * self.bits / 8, scales, scales / 2]
    }
}

pub struct MatMul {
    /// One, or two whose outputs lie side by side.
    pub matrices: Vec<WeightMatrix>,
    /// The result's shape without its last axis.
    leading: Vec<usize>,
    pub rows: usize,
    /// x is so many signals, and a convolution's windows stay within one.
    pub signals: usize,
    /// The rows of x in each.
    signal_length: usize,
    pub channels: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub activation: Activation,
    pub epsilon: f32,
    pub residual_margin: usize,
    /// It has a norm that is a kernel of its own, whose result is the second output.
    pub norms_apart: bool,
    /// Each row rounds the same way however many there are, since only `gemm` runs.
    pub is_batch_invariant: bool,
}

#[repr(C)]
struct Parameters {
    x: Address,
    codes: Address,
    scales: Address,
    zeros: Address,
    bias: Address,
    gains: Address,
    gain_scale: Address,
    alpha: Address,
    residual: Address,
    lengths: Address,
    y: Address,
    rows: i32,
    inputs: i32,
    outputs: i32,
    y_stride: i32,
    x_stride: i32,
    gap: i32,
    run_steps: Divisor,
    signal_rows: i32,
    by_signal_rows: Divisor,
    x_between: i32,
    residual_between: i32,
    activation: Activation,
    epsilon: f32,
}

/// With it, a kernel divides any count below 2³¹ exactly, as `count * factor >> (31 + shift)`.
#[repr(C)]
struct Divisor {
    factor: u32,
    shift: u32,
}

impl Divisor {
    fn new(by: usize) -> Self {
        let by = by.max(1) as u64;
        let shift = by.next_power_of_two().ilog2();
        Self { factor: (1u64 << (31 + shift)).div_ceil(by) as u32, shift }
    }
}

#[repr(C)]
struct NormParameters {
    x: Address,
    gains: Address,
    gain_scale: Address,
    y: Address,
    rows: i32,
    inputs: i32,
    epsilon: f32,
}

impl Operator for MatMul {
    const NAME: &'static str = "MatMul";
    const INPUTS: &'static [(&'static str, TensorElementType)] = &[
        ("x", F16),
        ("codes", U8),
        ("scales", F16),
        ("zeros", U8),
        ("bias", F16),
        ("gains", F16),
        ("gain_scale", F32),
        ("alpha", F32),
        ("residual", F16),
        ("tail_codes", U8),
        ("tail_scales", F16),
        ("lengths", I32),
    ];
    /// A node with a norm has a second output, which is scratch space for the normalized rows.
    const OUTPUTS: usize = 2;
    const ATTRIBUTES: &'static [&'static str] = &[
        "bits",
        "outputs",
        "tail_outputs",
        "activation",
        "epsilon",
        "kernel",
        "stride",
        "dilation",
        "residual_margin",
        "batch_invariant",
    ];

    fn new(node: &Node) -> Result<Self> {
        let (&channels, leading) = node.shape("x")?.split_last().context("x is a scalar")?;
        let [kernel, stride, dilation] =
            ["kernel", "stride", "dilation"].map(|it| node.count(it).max(1));
        let (signal_length, mut leading) = (leading.last().copied().unwrap_or(1), leading.to_vec());
        if (kernel, stride) != (1, 1) {
            let ([_, time, _], reach) = (node.dims("x")?, (kernel - 1) * dilation);
            ensure!(time > reach, "x has signals of only {time} rows");
            leading[1] = (time - reach).div_ceil(stride);
        }
        let (bits, outputs) = (node.count("bits"), node.count("outputs"));
        let mut matrices = vec![WeightMatrix { bits, outputs, codes: "codes", scales: "scales" }];
        if let outputs @ 1.. = node.count("tail_outputs") {
            matrices.push(WeightMatrix {
                bits: 8,
                outputs,
                codes: "tail_codes",
                scales: "tail_scales",
            });
        }
        let activations =
            [Activation::None, Activation::Gelu, Activation::Swiglu, Activation::Snake];
        let (rows, is_batch_invariant) =
            (leading.iter().product(), node.count("batch_invariant") > 0);
        let matmul = Self {
            matrices,
            rows,
            signals: leading.iter().rev().skip(1).product(),
            signal_length,
            norms_apart: node.has("gains") && (rows > FUSED_NORM_ROWS || is_batch_invariant),
            is_batch_invariant,
            leading,
            channels,
            kernel,
            stride,
            dilation,
            activation: *activations.get(node.count("activation")).context("unknown activation")?,
            epsilon: node.float("epsilon"),
            residual_margin: node.count("residual_margin"),
        };
        matmul.check(node).map(|()| matmul)
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        let normed_rows = if self.norms_apart { self.rows } else { 0 };
        vec![[&self.leading[..], &[self.width()]].concat(), vec![normed_rows, self.channels]]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let (x, gains) = match self.norms_apart {
            true => (self.launch_norm(at, gpu)?, Address::default()),
            false => (at.input("x"), at.input("gains")),
        };
        let mut first = 0;
        for matrix in &self.matrices {
            let parameters = Parameters {
                x,
                codes: at.input(matrix.codes),
                scales: at.input(matrix.scales),
                zeros: at.input("zeros"),
                bias: at.input("bias").skip(first),
                gains,
                gain_scale: at.input("gain_scale"),
                alpha: at.input("alpha"),
                residual: at.input("residual").skip(self.residual_margin * self.width()),
                lengths: at.input("lengths"),
                y: at.output(0).skip(first),
                rows: self.rows as i32,
                inputs: self.inputs() as i32,
                outputs: matrix.outputs as i32,
                y_stride: self.width() as i32,
                x_stride: (self.stride * self.channels) as i32,
                gap: ((self.dilation - 1) * self.channels) as i32,
                run_steps: Divisor::new(self.channels / STEP),
                signal_rows: self.signal_rows() as i32,
                by_signal_rows: Divisor::new(self.signal_rows()),
                x_between: (self.signal_length * self.channels) as i32
                    - (self.signal_rows() * self.stride * self.channels) as i32,
                residual_between: (2 * self.residual_margin * self.width()) as i32,
                activation: self.activation,
                epsilon: self.epsilon,
            };
            gpu.launch(self.tiling(matrix, gpu.multiprocessors()), &parameters)?;
            first += matrix.outputs;
        }
        Ok(())
    }
}

impl MatMul {
    pub fn inputs(&self) -> usize {
        self.kernel * self.channels
    }

    pub fn outputs(&self) -> usize {
        self.matrices.iter().map(|matrix| matrix.outputs).sum()
    }

    /// Only `gemm` skips a dilation's gaps, and sums in one order whatever the sizes.
    pub fn needs_gemm(&self) -> bool {
        self.dilation > 1 || self.is_batch_invariant
    }

    /// The values in a row of the result.
    pub fn width(&self) -> usize {
        self.outputs() / if self.activation == Activation::Swiglu { 2 } else { 1 }
    }

    /// The rows of the result that each signal gives.
    pub fn signal_rows(&self) -> usize {
        self.leading.last().copied().unwrap_or(1)
    }

    /// Gives the address of the normed rows.
    fn launch_norm(&self, at: &Addresses, gpu: &impl Queue) -> Result<Address> {
        ensure!(at.outputs.len() == Self::OUTPUTS, "a norm needs the second output");
        let parameters = NormParameters {
            x: at.input("x"),
            gains: at.input("gains"),
            gain_scale: at.input("gain_scale"),
            y: at.output(1),
            rows: self.rows as i32,
            inputs: self.channels as i32,
            epsilon: self.epsilon,
        };
        gpu.launch(Launch::new(Program::RmsNorm, [self.rows.div_ceil(4), 1, 1], 4), &parameters)?;
        Ok(parameters.y)
    }

    fn check(&self, node: &Node) -> Result<()> {
        let (inputs, outputs, first) = (self.inputs(), self.outputs(), self.matrices[0]);
        let run = if self.dilation > 1 { STEP } else { 8 };
        ensure!(
            inputs > 0 && inputs.is_multiple_of(STEP) && self.channels.is_multiple_of(run),
            "a row of {} x {} values isn't made of whole steps",
            self.kernel,
            self.channels
        );
        for matrix in &self.matrices {
            let [codes, scales, zeros] = matrix.sizes(inputs);
            ensure!([16, 8, 4].contains(&matrix.bits), "weights can't have {} bits", matrix.bits);
            node.require(matrix.codes, codes)?;
            if matrix.bits < 16 {
                node.require(matrix.scales, scales)?;
            }
            if matrix.bits == 4 {
                node.require("zeros", zeros)?;
            }
        }
        node.allow("bias", outputs)?;
        node.allow("lengths", self.signals)?;
        if node.has("gains") {
            ensure!(
                [self.kernel, self.stride, self.dilation] == [1; 3],
                "a convolution can't have a norm"
            );
            node.require("gains", inputs)?;
            node.require("gain_scale", 1)?;
        }
        if self.activation == Activation::Snake {
            node.require("alpha", outputs)?;
        }
        node.allow("residual", (self.rows + 2 * self.residual_margin * self.signals) * outputs)?;

        let (has_tail, has_residual) = (self.matrices.len() > 1, node.has("residual"));
        let is_activated = self.activation != Activation::None;
        let clashes = has_residual && (is_activated || has_tail || node.has("gains"));
        ensure!(!(clashes || has_tail && is_activated), "these parts can't be fused together");
        let is_gated = self.activation == Activation::Swiglu;
        let needs_pairs = has_tail || has_residual || is_gated || self.needs_gemm();
        ensure!(self.dilation == 1 || !has_tail, "a dilated convolution can't have a tail");
        ensure!(!needs_pairs || first.outputs.is_multiple_of(2), "the outputs must be even");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn a_divisor_is_exact_beside_every_multiple() {
        for by in [1, 2, 3, 7, 24, 641, 30_774, 1 << 20, (1 << 30) + 1] {
            let Divisor { factor, shift } = Divisor::new(by as usize);
            let multiples = [1, 2, 1000, i32::MAX as u64 / by].map(|times| times * by);
            let counts = multiples.into_iter().flat_map(|it| [it - 1, it]);
            for count in counts.filter(|&count| count < 1 << 31) {
                assert_eq!((count * u64::from(factor)) >> (31 + shift), count / by, "{count}/{by}");
            }
        }
    }
}
