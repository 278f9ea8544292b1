//! `ConvInput`: a norm over time, an activation, and the zeros that a convolution needs around each
//! of several signals. See `cuda/signal.cuh`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, F32, I32, Launch, Node, Operator, Queue};
use super::programs::Program;

/// As in the kernels.
const WARPS: usize = 8;
const BLOCK_CHANNELS: usize = 64;
const MOST_PARTS: usize = 32;
const LEAST_PART: usize = 256;

pub struct ConvInput {
    pub signals: usize,
    pub rows: usize,
    pub channels: usize,
    /// The rows of zeros at each end.
    pub padding: usize,
    /// The result's channels.
    pub width: usize,
    /// Of the leaky ReLU, unless the node has a snake's `alpha`. 1 changes nothing.
    pub slope: f32,
    pub epsilon: f32,
    pub has_norm: bool,
}

#[repr(C)]
struct Parameters {
    x: Address,
    lengths: Address,
    gain: Address,
    shift: Address,
    alpha: Address,
    sums: Address,
    y: Address,
    rows: i32,
    channels: i32,
    padded_rows: i32,
    width: i32,
    padding: i32,
    parts: i32,
    slope: f32,
    epsilon: f32,
}

impl Operator for ConvInput {
    const NAME: &'static str = "ConvInput";
    const INPUTS: &'static [(&'static str, TensorElementType)] =
        &[("x", F16), ("lengths", I32), ("gain", F16), ("shift", F16), ("alpha", F32)];
    /// A node with a norm has a second output, which is scratch space for its sums.
    const OUTPUTS: usize = 2;
    const ATTRIBUTES: &'static [&'static str] = &["padding", "width", "slope", "epsilon"];

    fn new(node: &Node) -> Result<Self> {
        let [signals, rows, channels] = node.dims("x")?;
        let (padding, width) = (node.count("padding"), node.count("width").max(channels));
        ensure!(channels > 0 && width.is_multiple_of(8), "no kernel gives {width} channels");
        node.allow("lengths", signals)?;
        node.allow("alpha", channels)?;
        let has_norm = node.has("gain");
        if has_norm {
            node.require("gain", signals * channels)?;
            node.require("shift", signals * channels)?;
        }
        let (slope, epsilon) = (node.float("slope"), node.float("epsilon"));
        Ok(Self { signals, rows, channels, padding, width, slope, epsilon, has_norm })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        // Two fp32 sums take the room of four fp16 values.
        let sums = vec![self.signals, parts(self.rows), self.width, 4];
        vec![vec![self.signals, self.padded_rows(), self.width], sums]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let parameters = Parameters {
            x: at.input("x"),
            lengths: at.input("lengths"),
            gain: at.input("gain"),
            shift: at.input("shift"),
            alpha: at.input("alpha"),
            sums: at.output(1),
            y: at.output(0),
            rows: self.rows as i32,
            channels: self.channels as i32,
            padded_rows: self.padded_rows() as i32,
            width: self.width as i32,
            padding: self.padding as i32,
            parts: parts(self.rows) as i32,
            slope: self.slope,
            epsilon: self.epsilon,
        };
        let launch = |program, rows: usize| {
            let grid = [parts(rows), self.width.div_ceil(BLOCK_CHANNELS), self.signals];
            gpu.launch(Launch::new(program, grid, WARPS), &parameters)
        };
        if self.has_norm {
            ensure!(at.outputs.len() == Self::OUTPUTS, "a norm needs the second output");
            launch(Program::ChannelSums, self.rows)?;
        }
        launch(Program::ConvInput, self.padded_rows())
    }
}

/// The most parts that the kernels cut a signal of up to so many rows into.
fn parts(rows: usize) -> usize {
    rows.div_ceil(LEAST_PART).min(MOST_PARTS)
}

impl ConvInput {
    pub fn padded_rows(&self) -> usize {
        self.rows + 2 * self.padding
    }
}
