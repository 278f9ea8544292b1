//! `Depthwise`: a convolution of each channel by itself. See `cuda/depthwise.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, Node, Operator, Queue, WARP};
use super::programs::Program;

const WARPS: usize = 8;
const THREAD_CHANNELS: usize = 2;

pub struct Depthwise {
    /// The rows of the output.
    pub rows: usize,
    pub channels: usize,
    pub kernel: usize,
}

#[repr(C)]
struct Parameters {
    x: Address,
    taps: Address,
    bias: Address,
    y: Address,
    rows: i32,
    channels: i32,
    kernel: i32,
}

impl Operator for Depthwise {
    const NAME: &'static str = "Depthwise";
    const INPUTS: &'static [(&'static str, TensorElementType)] =
        &[("x", F16), ("taps", F16), ("bias", F16)];

    fn new(node: &Node) -> Result<Self> {
        let ([_, time, _], [kernel, channels]) = (node.dims("x")?, node.dims("taps")?);
        ensure!(channels.is_multiple_of(THREAD_CHANNELS), "no kernel takes {channels} channels");
        ensure!((1..=time).contains(&kernel), "{time} rows are too few for {kernel} taps");
        node.require("x", time * channels)?;
        node.require("bias", channels)?;
        Ok(Self { rows: time + 1 - kernel, channels, kernel })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![vec![1, self.rows, self.channels]]
    }

    fn launch(&self, at: &Addresses, gpu: &Queue) -> Result<()> {
        let parameters = Parameters {
            x: at.input("x"),
            taps: at.input("taps"),
            bias: at.input("bias"),
            y: at.output(0),
            rows: self.rows as i32,
            channels: self.channels as i32,
            kernel: self.kernel as i32,
        };
        let threads = self.rows * self.channels / THREAD_CHANNELS;
        gpu.launch(Program::Depthwise, [threads.div_ceil(WARPS * WARP), 1, 1], WARPS, &parameters)
    }
}
