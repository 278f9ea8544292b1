//! `GatedConv`: a Conformer's gate, depthwise convolution and SiLU. See `cuda/gated_conv.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, Launch, Node, Operator, Queue, WARP};
use super::programs::Program;

const WARPS: usize = 8;
const BLOCK_ROWS: usize = 32;
const THREAD_CHANNELS: usize = 2;
const MOST_TAPS: usize = 31;

pub struct GatedConv {
    pub windows: usize,
    pub rows: usize,
    pub channels: usize,
    pub kernel: usize,
}

#[repr(C)]
struct Parameters {
    x: Address,
    taps: Address,
    bias: Address,
    mask: Address,
    y: Address,
    rows: i32,
    channels: i32,
    kernel: i32,
}

impl Operator for GatedConv {
    const NAME: &'static str = "GatedConv";
    const INPUTS: &'static [(&'static str, TensorElementType)] =
        &[("x", F16), ("taps", F16), ("bias", F16), ("mask", F16)];

    fn new(node: &Node) -> Result<Self> {
        let ([windows, rows, width], [kernel, channels]) = (node.dims("x")?, node.dims("taps")?);
        ensure!(width == 2 * channels, "{width} values aren't {channels} channels and their gates");
        ensure!(channels.is_multiple_of(THREAD_CHANNELS), "no kernel takes {channels} channels");
        ensure!(kernel % 2 == 1 && kernel <= MOST_TAPS, "no kernel takes {kernel} taps");
        node.require("bias", channels)?;
        node.require("mask", windows * rows)?;
        Ok(Self { windows, rows, channels, kernel })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![vec![self.windows, self.rows, self.channels]]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let parameters = Parameters {
            x: at.input("x"),
            taps: at.input("taps"),
            bias: at.input("bias"),
            mask: at.input("mask"),
            y: at.output(0),
            rows: self.rows as i32,
            channels: self.channels as i32,
            kernel: self.kernel as i32,
        };
        let channel_blocks = self.channels.div_ceil(WARP * THREAD_CHANNELS);
        let grid = [self.rows.div_ceil(BLOCK_ROWS), channel_blocks, self.windows];
        gpu.launch(Launch::new(Program::GatedConv, grid, WARPS), &parameters)
    }
}
