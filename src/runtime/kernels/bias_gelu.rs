//! `BiasGelu`: a bias and a GELU in one pass. See `cuda/bias_gelu.cu`.

use anyhow::{Context, Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, Launch, Node, Operator, Queue, WARP};
use super::programs::Program;

const WARPS: usize = 4;
const THREAD_ROWS: usize = 4;
const THREAD_CHANNELS: usize = 8;

pub struct BiasGelu {
    shape: Vec<usize>,
    pub channels: usize,
}

#[repr(C)]
struct Parameters {
    x: Address,
    bias: Address,
    y: Address,
    rows: i32,
    channels: i32,
}

impl Operator for BiasGelu {
    const NAME: &'static str = "BiasGelu";
    const INPUTS: &'static [(&'static str, TensorElementType)] = &[("x", F16), ("bias", F16)];

    fn new(node: &Node) -> Result<Self> {
        let shape = node.shape("x")?.to_vec();
        let channels = *shape.last().context("x is a scalar")?;
        ensure!(
            channels > 0 && channels.is_multiple_of(THREAD_CHANNELS),
            "no kernel takes {channels} channels"
        );
        node.require("bias", channels)?;
        Ok(Self { shape, channels })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![self.shape.clone()]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let rows = self.shape.iter().product::<usize>() / self.channels;
        let parameters = Parameters {
            x: at.input("x"),
            bias: at.input("bias"),
            y: at.output(0),
            rows: rows as i32,
            channels: self.channels as i32,
        };
        let block_channels = WARPS * WARP * THREAD_CHANNELS;
        let grid = [rows.div_ceil(THREAD_ROWS), self.channels.div_ceil(block_channels), 1];
        gpu.launch(Launch::new(Program::BiasGelu, grid, WARPS), &parameters)
    }
}
