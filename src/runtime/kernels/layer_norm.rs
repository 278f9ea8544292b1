//! `LayerNorm`: a layer norm, which may first add a branch to the residual stream. See
//! `cuda/layer_norm.cu`.

use anyhow::{Context, Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, Launch, Node, Operator, Queue};
use super::programs::Program;

const WARPS: usize = 4;
/// What a warp's registers hold.
const MAX_CHANNELS: usize = 2048;

pub struct LayerNorm {
    shape: Vec<usize>,
    pub channels: usize,
    pub epsilon: f32,
}

#[repr(C)]
struct Parameters {
    x: Address,
    gains: Address,
    bias: Address,
    residual: Address,
    x_bias: Address,
    y: Address,
    total: Address,
    rows: i32,
    channels: i32,
    epsilon: f32,
}

impl Operator for LayerNorm {
    const NAME: &'static str = "LayerNorm";
    const INPUTS: &'static [(&'static str, TensorElementType)] =
        &[("x", F16), ("gains", F16), ("bias", F16), ("residual", F16), ("x_bias", F16)];
    /// The norm, and the sum that it is of.
    const OUTPUTS: usize = 2;
    const ATTRIBUTES: &'static [&'static str] = &["epsilon"];

    fn new(node: &Node) -> Result<Self> {
        let shape = node.shape("x")?.to_vec();
        let channels = *shape.last().context("x is a scalar")?;
        let fits = (1..=MAX_CHANNELS).contains(&channels) && channels.is_multiple_of(8);
        ensure!(fits, "no kernel takes {channels} channels");
        node.require("gains", channels)?;
        node.require("bias", channels)?;
        node.allow("residual", shape.iter().product())?;
        node.allow("x_bias", channels)?;
        Ok(Self { shape, channels, epsilon: node.float("epsilon") })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![self.shape.clone(); 2]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let rows = self.shape.iter().product::<usize>() / self.channels;
        let parameters = Parameters {
            x: at.input("x"),
            gains: at.input("gains"),
            bias: at.input("bias"),
            residual: at.input("residual"),
            x_bias: at.input("x_bias"),
            y: at.output(0),
            total: at.output(1),
            rows: rows as i32,
            channels: self.channels as i32,
            epsilon: self.epsilon,
        };
        let grid = [rows.div_ceil(WARPS), 1, 1];
        gpu.launch(Launch::new(Program::LayerNorm, grid, WARPS), &parameters)
    }
}
