//! `Subsample`: a convolution that halves an image's time and bands. See `cuda/subsample.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, Launch, Node, Operator, Queue, WARP};
use super::programs::Program;

const WARPS: usize = 8;
const THREAD_CHANNELS: usize = 8;

pub struct Subsample {
    /// Of x: windows, time, bands, and either 1 or `channels`.
    pub image: [usize; 4],
    pub channels: usize,
}

#[repr(C)]
struct Parameters {
    x: Address,
    taps: Address,
    mask: Address,
    bias: Address,
    y: Address,
    time: i32,
    bands: i32,
    channels: i32,
    has_one_input: i32,
}

impl Operator for Subsample {
    const NAME: &'static str = "Subsample";
    const INPUTS: &'static [(&'static str, TensorElementType)] =
        &[("x", F16), ("taps", F16), ("mask", F16), ("bias", F16)];

    fn new(node: &Node) -> Result<Self> {
        let (image @ [windows, time, bands, inputs], [_, channels]) =
            (node.dims("x")?, node.dims("taps")?);
        ensure!(time % 2 == 0 && bands % 2 == 0, "{time} rows of {bands} bands can't be halved");
        ensure!(
            channels.is_multiple_of(THREAD_CHANNELS) && [1, channels].contains(&inputs),
            "no kernel takes {inputs} channels to {channels}"
        );
        node.require("taps", 9 * channels)?;
        node.require("mask", windows * time)?;
        node.allow("bias", channels)?;
        Ok(Self { image, channels })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        let [windows, time, bands, _] = self.image;
        vec![vec![windows, time / 2, bands / 2, self.channels]]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let [windows, time, bands, inputs] = self.image;
        let parameters = Parameters {
            x: at.input("x"),
            taps: at.input("taps"),
            mask: at.input("mask"),
            bias: at.input("bias"),
            y: at.output(0),
            time: time as i32,
            bands: bands as i32,
            channels: self.channels as i32,
            has_one_input: (inputs == 1).into(),
        };
        let row_blocks = (bands / 2 * self.channels).div_ceil(WARPS * WARP * THREAD_CHANNELS);
        gpu.launch(
            Launch::new(Program::Subsample, [row_blocks, time / 2, windows], WARPS),
            &parameters,
        )
    }
}
