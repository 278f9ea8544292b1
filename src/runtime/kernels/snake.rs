//! `Snake`: a codec's activation, with what a convolution needs around it. See
//! `cuda/snake_signal.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, F32, Launch, Node, Operator, Queue, WARP};
use super::programs::Program;

const WARPS: usize = 8;
const THREAD_CHANNELS: usize = 8;

pub struct Snake {
    pub signals: usize,
    pub rows: usize,
    pub past_rows: usize,
    pub channels: usize,
    /// The rows that the mask has beyond each end of x.
    pub mask_margin: usize,
}

#[repr(C)]
struct Parameters {
    x: Address,
    alpha: Address,
    past: Address,
    mask: Address,
    y: Address,
    rows: i32,
    past_rows: i32,
    mask_rows: i32,
    channels: i32,
}

impl Operator for Snake {
    const NAME: &'static str = "Snake";
    const INPUTS: &'static [(&'static str, TensorElementType)] =
        &[("x", F16), ("alpha", F32), ("past", F16), ("mask", F16)];
    const ATTRIBUTES: &'static [&'static str] = &["mask_margin"];

    fn new(node: &Node) -> Result<Self> {
        let ([signals, rows, channels], mask_margin) = (node.dims("x")?, node.count("mask_margin"));
        ensure!(channels.is_multiple_of(THREAD_CHANNELS), "no kernel takes {channels} channels");
        let past_rows = if node.has("past") { node.dims::<3>("past")?[1] } else { 0 };
        node.require("alpha", channels)?;
        node.allow("past", signals * past_rows * channels)?;
        node.allow("mask", signals * (rows + 2 * mask_margin))?;
        Ok(Self { signals, rows, past_rows, channels, mask_margin })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![vec![self.signals, self.past_rows + self.rows, self.channels]]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let parameters = Parameters {
            x: at.input("x"),
            alpha: at.input("alpha"),
            past: at.input("past"),
            mask: at.input("mask").skip(self.mask_margin),
            y: at.output(0),
            rows: self.rows as i32,
            past_rows: self.past_rows as i32,
            mask_rows: (self.rows + 2 * self.mask_margin) as i32,
            channels: self.channels as i32,
        };
        let threads = (self.past_rows + self.rows) * self.channels / THREAD_CHANNELS;
        gpu.launch(
            Launch::new(Program::Snake, [threads.div_ceil(WARPS * WARP), self.signals, 1], WARPS),
            &parameters,
        )
    }
}
