//! Works out how each launch of the published models sits on a T4, with no GPU. A larger card can't
//! show this, since its SMs have more shared memory and take more threads.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;

use super::attention::EncoderAttention;
use super::bias_gelu::BiasGelu;
use super::cached_attention::CachedAttention;
use super::conv_input::ConvInput;
use super::cross_attention::CrossAttention;
use super::depthwise::Depthwise;
use super::gated_conv::GatedConv;
use super::layer_norm::LayerNorm;
use super::lstm::Lstm;
use super::matmul::{MatMul, WeightMatrix};
use super::operator::{Address, Addresses, Launch, Node, Operator, Queue, WARP};
use super::programs::Program;
use super::silu::Silu;
use super::snake::Snake;
use super::subsample::Subsample;

/// A T4's SMs, and what each holds at a time. Each of an SM's four schedulers has its own registers.
const MULTIPROCESSORS: usize = 40;
const SHARED_BYTES: usize = 64 << 10;
const MOST_WARPS: usize = 32;
const MOST_BLOCKS: usize = 16;
const SCHEDULERS: usize = 4;
const SCHEDULER_REGISTERS: usize = 16 << 10;
/// A warp's registers and a block's shared bytes are both handed out in multiples of this.
const ALLOCATION_UNIT: usize = 256;

/// The outputs and inputs of each matmul of a decoder's layer.
const GPA: [[usize; 2]; 4] = [[1152, 896], [896, 896], [9728, 896], [896, 4864]];
const S2_PRO: [[usize; 2]; 4] = [[6144, 2560], [2560, 4096], [19456, 2560], [2560, 9728]];
const TURBO: [[usize; 2]; 4] = [[3840, 1280], [1280, 1280], [5120, 1280], [1280, 5120]];
/// The channels at each stage of a codec, and its rows for a token or a frame.
const GPA_CODEC: [[usize; 2]; 4] = [[768, 8], [384, 40], [192, 160], [96, 320]];
const S2_PRO_CODEC: [[usize; 2]; 4] = [[768, 32], [384, 256], [192, 1024], [96, 2048]];

/// What the compiler gave a kernel.
pub struct Resources {
    registers: usize,
    shared_bytes: usize,
}

impl Resources {
    pub fn in_log(log: &str) -> Self {
        let before = |unit| log.split_once(unit)?.0.rsplit(' ').next()?.parse().ok();
        let registers = before(" registers").expect("the log has the registers");
        Self { registers, shared_bytes: before(" bytes smem").unwrap_or(0) }
    }

    /// The blocks that an SM has registers and threads for, and those that it has shared memory for.
    fn blocks(&self, launch: &Launch) -> (usize, usize) {
        let warp_registers = (WARP * self.registers).next_multiple_of(ALLOCATION_UNIT);
        let warps = MOST_WARPS.min(SCHEDULERS * (SCHEDULER_REGISTERS / warp_registers));
        let bytes = (self.shared_bytes + launch.shared_bytes).next_multiple_of(ALLOCATION_UNIT);
        (MOST_BLOCKS.min(warps / launch.warps), SHARED_BYTES / bytes.max(1))
    }
}

pub fn assert_launches_fit(resources: &HashMap<Program, Resources>) {
    let recorder = Recorder::default();
    recorder.decoders();
    recorder.codecs();
    recorder.encoders();
    recorder.kokoro();
    for (node, launch) in recorder.nodes.take() {
        let (resident, with_shared_memory) = resources[&launch.program].blocks(&launch);
        let (blocks, warps) = (launch.grid.iter().product::<usize>(), resident * launch.warps);
        let found = format!("{node}: {launch:?}, {resident} blocks on an SM");
        assert!(with_shared_memory >= resident, "{found}, but memory for {with_shared_memory}");
        // With two warps, a scheduler has one to run while the other waits.
        assert!(warps >= 2 * SCHEDULERS, "{found}");
        if let Program::Gemm { .. } | Program::Matvec { .. } = launch.program {
            let used = blocks as f64 / blocks.next_multiple_of(MULTIPROCESSORS) as f64;
            assert!(used >= 0.6, "{found}: only {used:.2} of the SMs' time is used");
        }
    }
}

/// Stands in for a T4's stream.
#[derive(Default)]
struct Recorder {
    launches: RefCell<Vec<Launch>>,
    nodes: RefCell<Vec<(String, Launch)>>,
}

impl Queue for Recorder {
    fn multiprocessors(&self) -> usize {
        MULTIPROCESSORS
    }

    fn launch<P>(&self, launch: Launch, _: &P) -> Result<()> {
        self.launches.borrow_mut().push(launch);
        Ok(())
    }

    fn copy(&self, _: Address, _: Address, _: usize) -> Result<()> {
        Ok(())
    }
}

impl Recorder {
    fn node<O: Operator>(
        &self,
        counts: &[(&'static str, usize)],
        shapes: &[(&'static str, &[usize])],
    ) {
        let attributes = Vec::from_iter(counts.iter().map(|&(name, count)| (name, count as f64)));
        let inputs = shapes.iter().map(|&(name, _)| (name, Address(1))).collect();
        let at = Addresses { inputs, outputs: vec![Address(1); O::OUTPUTS] };
        let name = format!("{} {counts:?} {:?}", O::NAME, shapes[0]);
        let shapes = shapes.iter().map(|&(name, shape)| (name, shape.to_vec())).collect();
        O::new(&Node { attributes: &attributes, shapes }).unwrap().launch(&at, self).unwrap();
        let launches = self.launches.take().into_iter();
        self.nodes.borrow_mut().extend(launches.map(|launch| (name.clone(), launch)));
    }

    /// A convolution if it has more than one tap, and otherwise a linear layer after a norm.
    fn matmul(&self, bits: usize, [rows, outputs, channels]: [usize; 3], kernel: usize) {
        let matrix = WeightMatrix { bits, outputs, codes: "codes", scales: "scales" };
        let [codes, scales, zeros] = matrix.sizes(kernel * channels).map(|count| [count]);
        let dilation = if kernel > 1 { 3 } else { 1 };
        let (x, gains) = ([1, rows + (kernel - 1) * dilation, channels], [channels]);
        let mut shapes: Vec<(_, &[usize])> =
            vec![("x", &x), ("codes", &codes), ("scales", &scales), ("zeros", &zeros)];
        if kernel == 1 {
            shapes.extend([("gains", &gains[..]), ("gain_scale", &[1])]);
        }
        let counts =
            [("bits", bits), ("outputs", outputs), ("kernel", kernel), ("dilation", dilation)];
        self.node::<MatMul>(&counts, &shapes);
    }

    fn decoders(&self) {
        let heads = [(GPA, [14, 2, 64]), (S2_PRO, [32, 8, 128]), (TURBO, [20, 20, 64])];
        // Steps of several streams, and then prompts.
        let runs = [[1, 1], [8, 1], [16, 1], [32, 1], [64, 1], [1, 40], [1, 150], [1, 256]];
        for ((layers, [heads, kv_heads, size]), [batch, length]) in
            heads.into_iter().flat_map(|model| runs.map(|run| (model, run)))
        {
            for (bits, [outputs, inputs]) in
                layers.into_iter().flat_map(|it| [16, 8, 4].map(|bits| (bits, it)))
            {
                self.matmul(bits, [batch * length, outputs, inputs], 1);
            }
            self.node::<CachedAttention>(
                &[("heads", heads), ("kv_heads", kv_heads), ("capacity", 448)],
                &[("joined", &[batch, length, (heads + 2 * kv_heads) * size])],
            );
            let frames: &[usize] = &[batch, 20, 1500, 64];
            let queries = [batch, length, 1280];
            self.node::<CrossAttention>(
                &[],
                &[("queries", &queries), ("keys", frames), ("values", frames)],
            );
        }
    }

    fn codecs(&self) {
        // Each codec's shortest block and its longest, with the rows that later layers use up.
        let blocks =
            [(GPA_CODEC, 8, 54), (GPA_CODEC, 96, 54), (S2_PRO_CODEC, 4, 0), (S2_PRO_CODEC, 16, 0)];
        for (stages, length, margins) in blocks {
            for [channels, rate] in stages {
                let size @ [rows, ..] = [length * rate + margins, channels, channels];
                self.matmul(16, size, 7);
                self.matmul(16, size, 1);
                self.node::<Snake>(&[], &[("x", &[1, rows, channels]), ("alpha", &[channels])]);
            }
        }
        // GPA's ConvNeXt blocks, for one short window and for four long ones.
        for rows in [120, 4 * 200] {
            let x = [1, rows, 384];
            self.node::<Depthwise>(&[], &[("x", &x), ("taps", &[7, 384]), ("bias", &[384])]);
            self.matmul(16, [rows, 2048, 384], 1);
            self.matmul(16, [rows, 384, 2048], 1);
        }
    }

    /// One sentence of 2 s, and eight of 7 s.
    fn kokoro(&self) {
        for [signals, frames] in [[1, 80], [8, 280]] {
            let gates: &[usize] = &[signals, frames, 2048];
            let (x, row) = ([signals, frames / 2, 768], [768]);
            self.node::<LayerNorm>(&[], &[("x", &x), ("gains", &row), ("bias", &row)]);
            self.node::<Lstm>(&[], &[("gates", gates), ("codes", &[2 * 2048 * 256])]);
            for [channels, rate, kernel] in [[1024, 1, 3], [256, 20, 7], [128, 120, 11]] {
                let (x, style) = ([signals, frames * rate, channels], [signals, channels]);
                self.node::<ConvInput>(&[], &[("x", &x), ("gain", &style), ("shift", &style)]);
                self.matmul(16, [signals * frames * rate, channels, channels], kernel);
            }
        }
    }

    /// A window of Whisper large-v3-turbo, and one of Parakeet.
    fn encoders(&self) {
        self.node::<EncoderAttention>(&[("heads", 20)], &[("queries", &[1, 1500, 3 * 1280])]);
        self.node::<BiasGelu>(&[], &[("x", &[1, 1500, 5120]), ("bias", &[5120])]);
        self.node::<Subsample>(
            &[],
            &[("x", &[1, 3000, 128, 1]), ("taps", &[9, 256]), ("mask", &[1, 3000])],
        );
        self.node::<EncoderAttention>(
            &[("heads", 8)],
            &[
                ("queries", &[1, 375, 3 * 1024]),
                ("by_distance", &[1, 8, 375, 750]),
                ("by_key", &[1, 375]),
            ],
        );
        self.node::<GatedConv>(
            &[],
            &[("x", &[1, 375, 2048]), ("taps", &[9, 1024]), ("bias", &[1024]), ("mask", &[375])],
        );
        self.node::<Silu>(&[], &[("x", &[1, 375, 4096])]);
    }
}

#[test]
fn arrays_sized_for_the_most_warps_would_leave_an_sm_one_small_block() {
    let log =
        "ptxas info    : Used 128 registers, used 1 barriers, 35840 bytes smem, 464 bytes cmem";
    let launch = Launch::new(Program::DecodeAttention { width: 128 }, [8, 16, 1], 4);
    assert_eq!(Resources::in_log(log).blocks(&launch), (4, 1));
}
