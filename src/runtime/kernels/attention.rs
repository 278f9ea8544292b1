//! `Attention`: an encoder's, where every position attends to all. See `cuda/flash_attention.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, I32, Launch, Node, Operator, Queue};
use super::programs::Program;

/// The width of the kernels that take heads of this size.
pub fn padded_width(size: usize) -> Result<usize> {
    ensure!((8..=128).contains(&size) && size.is_multiple_of(8), "no kernel takes heads of {size}");
    Ok(size.next_multiple_of(64))
}

/// For a kernel of `cuda/attend.cuh`, whose blocks take up to so many queries.
pub fn attend_launch(
    program: fn(usize) -> Program,
    grid: [usize; 3],
    [queries, size]: [usize; 2],
    gpu: &impl Queue,
) -> Result<Launch> {
    // Small blocks pack better once there are more than the GPU runs at a time.
    let warps = if grid.iter().product::<usize>() > 2 * gpu.multiprocessors() { 4 } else { 8 };
    let width = padded_width(size)?;
    // The kernel's `warp_mixed`.
    let shared_bytes = warps * queries * (width / 2 + 1) * size_of::<[f32; 2]>();
    Ok(Launch { program: program(width), grid, warps, shared_bytes })
}

/// The parameters of `flash_attention`.
#[derive(Default)]
#[repr(C)]
pub struct FlashParameters {
    pub queries: Address,
    pub keys: Address,
    pub values: Address,
    pub out: Address,
    pub query_bias: Address,
    pub value_bias: Address,
    pub by_distance: Address,
    pub by_key: Address,
    pub last_positions: Address,
    pub lengths: Address,
    pub last: i32,
    pub causal: i32,
    pub length: i32,
    pub heads: i32,
    pub group: i32,
    pub size: i32,
    pub query_stride: i32,
    pub positions: i32,
    pub kv_row_stride: i32,
    pub kv_head_stride: i32,
    pub kv_position_stride: i32,
}

impl FlashParameters {
    pub fn launch(&self, batch: usize, gpu: &impl Queue) -> Result<()> {
        let width = padded_width(self.size as usize)?;
        let block_queries = if width == 64 { 128 } else { 64 };
        let grid = [(self.length as usize).div_ceil(block_queries), self.heads as usize, batch];
        let relative = self.by_distance != Address::default();
        gpu.launch(Launch::new(Program::FlashAttention { width, relative }, grid, 4), self)
    }
}

pub struct EncoderAttention {
    pub batch: usize,
    pub length: usize,
    pub heads: usize,
    pub size: usize,
    /// Packed QKV: each row of `queries` is followed by the keys and the values, and so is `bias`.
    pub joined: bool,
}

impl Operator for EncoderAttention {
    const NAME: &'static str = "Attention";
    const INPUTS: &'static [(&'static str, TensorElementType)] = &[
        ("queries", F16),
        ("keys", F16),
        ("values", F16),
        ("bias", F16),
        ("by_distance", F16),
        ("by_key", F16),
        ("lengths", I32),
    ];
    const ATTRIBUTES: &'static [&'static str] = &["heads"];

    fn new(node: &Node) -> Result<Self> {
        let ([batch, length, width], heads) = (node.dims("queries")?, node.count("heads"));
        let joined = !node.has("keys");
        let parts = if joined { 3 * heads } else { heads };
        ensure!(heads > 0 && width.is_multiple_of(parts), "{width} values aren't {parts} heads");
        padded_width(width / parts)?;
        if !joined {
            node.require("keys", batch * length * width)?;
            node.require("values", batch * length * width)?;
        }
        node.allow("bias", 3 * heads * width / parts)?;
        node.allow("lengths", batch)?;
        if node.has("by_distance") || node.has("by_key") {
            node.require("by_distance", batch * heads * length * 2 * length)?;
            node.require("by_key", batch * length)?;
        }
        Ok(Self { batch, length, heads, size: width / parts, joined })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![vec![self.batch, self.length, self.heads * self.size]]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let (queries, width) = (at.input("queries"), self.heads * self.size);
        let (keys, values, stride) = match self.joined {
            true => (queries.skip(width), queries.skip(2 * width), 3 * width),
            false => (at.input("keys"), at.input("values"), width),
        };
        let flash = FlashParameters {
            queries,
            keys,
            values,
            out: at.output(0),
            query_bias: at.input("bias"),
            value_bias: at.input("bias").skip(2 * width),
            by_distance: at.input("by_distance"),
            by_key: at.input("by_key"),
            lengths: at.input("lengths"),
            length: self.length as i32,
            heads: self.heads as i32,
            group: 1,
            size: self.size as i32,
            query_stride: stride as i32,
            kv_row_stride: (self.length * stride) as i32,
            kv_head_stride: self.size as i32,
            kv_position_stride: stride as i32,
            ..FlashParameters::default()
        };
        flash.launch(self.batch, gpu)
    }
}
