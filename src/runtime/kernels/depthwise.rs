//! `Depthwise`: a convolution of each channel by itself. See `cuda/depthwise.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, Launch, Node, Operator, Queue, WARP};
use super::programs::Program;

const WARPS: usize = 8;
const THREAD_CHANNELS: usize = 2;

pub struct Depthwise {
    pub signals: usize,
    /// The rows of each signal of the output.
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
        let ([signals, time, _], [kernel, channels]) = (node.dims("x")?, node.dims("taps")?);
        ensure!(channels.is_multiple_of(THREAD_CHANNELS), "no kernel takes {channels} channels");
        ensure!((1..=time).contains(&kernel), "{time} rows are too few for {kernel} taps");
        node.require("x", signals * time * channels)?;
        node.require("bias", channels)?;
        Ok(Self { signals, rows: time + 1 - kernel, channels, kernel })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![vec![self.signals, self.rows, self.channels]]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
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
        gpu.launch(
            Launch::new(
                Program::Depthwise,
                [threads.div_ceil(WARPS * WARP), self.signals, 1],
                WARPS,
            ),
            &parameters,
        )
    }
}
