//! `CrossAttention`: a decoder's attention to an encoder's frames. See `cuda/cross_attention.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::attention::{attend_launch, padded_width};
use super::operator::{Address, Addresses, F16, Node, Operator, Queue};
use super::programs::Program;

/// The positions that one block takes.
const BLOCK_QUERIES: usize = 8;

pub struct CrossAttention {
    pub batch: usize,
    pub length: usize,
    pub heads: usize,
    pub frames: usize,
    pub size: usize,
}

#[repr(C)]
struct Parameters {
    queries: Address,
    keys: Address,
    values: Address,
    out: Address,
    weights: Address,
    length: i32,
    heads: i32,
    frames: i32,
    size: i32,
}

impl Operator for CrossAttention {
    const NAME: &'static str = "CrossAttention";
    const INPUTS: &'static [(&'static str, TensorElementType)] =
        &[("queries", F16), ("keys", F16), ("values", F16)];
    /// The second output, which may be left out, is the attention weights.
    const OUTPUTS: usize = 2;

    fn new(node: &Node) -> Result<Self> {
        let ([batch, heads, frames, size], [_, length, _]) =
            (node.dims("keys")?, node.dims("queries")?);
        ensure!(frames > 0, "there are no frames");
        padded_width(size)?;
        node.require("queries", batch * length * heads * size)?;
        node.require("values", batch * heads * frames * size)?;
        Ok(Self { batch, length, heads, frames, size })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        let Self { batch, length, heads, frames, size } = *self;
        vec![vec![batch, length, heads * size], vec![batch, heads, length, frames]]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let parameters = Parameters {
            queries: at.input("queries"),
            keys: at.input("keys"),
            values: at.input("values"),
            out: at.output(0),
            weights: at.output(1),
            length: self.length as i32,
            heads: self.heads as i32,
            frames: self.frames as i32,
            size: self.size as i32,
        };
        let program = |width| Program::CrossAttention { width };
        let grid = [self.heads, self.batch, self.length.div_ceil(BLOCK_QUERIES)];
        let queries = [self.length.min(BLOCK_QUERIES), self.size];
        gpu.launch(attend_launch(program, grid, queries, gpu)?, &parameters)
    }
}
