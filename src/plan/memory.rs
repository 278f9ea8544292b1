//! Estimates the memory that a set of choices takes.
//!
//! The sizes of the weights and the KV cache are calculated exactly. Working memory is an estimate,
//! which aims to be within 15% of the driver's peak and to err high; every figure that it rests on
//! is a constant here.

use super::{CacheShape, Footprint, GraphCost, Precision, Task};
use crate::config::{Attention, Dtype, Quantize};

pub const MIB: u64 = 1 << 20;

/// An idle CUDA context, which is subtracted from an assumed GPU's memory. A real GPU's free memory
/// is measured with its context in place.
pub const IDLE_CONTEXT_BYTES: u64 = 300 * MIB;
/// Kernels and workspaces of ONNX Runtime and cuBLAS, once in a process.
const GPU_LIBRARY_BYTES: u64 = 96 * MIB;
/// Library handles, captured graphs and arena slack of each session on a GPU.
const GPU_SESSION_BYTES: u64 = 24 * MIB;
/// The same for a graph of voxlet's own kernels, which needs no workspace for cuBLAS.
const OWN_SESSION_BYTES: u64 = 8 * MIB;
/// The driver rounds each large array up to a multiple of 2 MiB.
const GPU_ROUNDING_BYTES: u64 = MIB;
/// ONNX Runtime's code and thread pools, once in a process.
const CPU_LIBRARY_BYTES: u64 = 64 * MIB;
/// The most rows and columns of a prompt's attention scores that the decoder holds at once.
const PREFILL_SCORES: (usize, usize) = (256, 1024);
/// The CUDA graphs of one more batch size, for each decoder layer.
const CAPTURE_BYTES: u64 = 2 * MIB;
const OWN_CAPTURE_BYTES: u64 = MIB / 2;
/// A byte for each weight, and a 16-bit scale for each block of 128.
const INT8_BYTES: f64 = 1.0 + 2.0 / 128.0;
/// Half a byte for each weight, and a 16-bit scale and 4-bit zero point for each block of 32.
const INT4_BYTES: f64 = 0.5 + 2.5 / 32.0;

/// A model with every choice made.
#[derive(Clone, Copy)]
pub struct MemoryLayout<'a> {
    pub footprint: &'a Footprint,
    pub tasks: &'a [Task],
    pub on_gpu: bool,
    /// The libraries' memory is counted for only one model on each device, and this is that model.
    pub loads_libraries: bool,
    pub dtype: Dtype,
    pub quantize: Quantize,
    /// voxlet's own kernels run on the GPU.
    pub own_kernels: bool,
    /// Its own convolution runs on the CPU.
    pub int16: bool,
    pub attention: Attention,
    pub unfused_decoder: bool,
    pub capacity: usize,
    pub slots: usize,
}

impl MemoryLayout<'_> {
    pub fn total_bytes(&self) -> u64 {
        sum([self.weight_bytes(), self.kv_bytes(), self.context_bytes(), self.working_bytes()])
    }

    pub fn weight_bytes(&self) -> u64 {
        sum(self.graphs().map(|graph| self.weights_of(graph).ceil() as u64))
    }

    pub fn kv_bytes(&self) -> u64 {
        self.footprint.cache.as_ref().map_or(0, |kv| {
            let shape = [kv.layers, 2, self.slots, kv.kv_heads, self.capacity, kv.head_dim];
            tensor_bytes(&shape, width(self.dtype))
        })
    }

    pub fn context_bytes(&self) -> u64 {
        let values = self.footprint.cache.as_ref().map_or(0, |kv| kv.context_values);
        let in_fp32 = sum(self.graphs().map(|graph| graph.slot_values));
        let parts = [(values, self.dtype), (in_fp32, Dtype::Fp32)];
        sum(parts.map(|(values, dtype)| values.saturating_mul(self.slots as u64 * width(dtype))))
    }

    pub fn working_bytes(&self) -> u64 {
        // Each session has its own arena, so their peaks add up.
        let sessions = sum(self.graphs().map(|graph| self.session_bytes(graph)));
        let scratch = self
            .footprint
            .cache
            .as_ref()
            .map_or(0, |kv| sum([self.scratch_bytes(kv), self.capture_bytes(kv)]));
        let libraries = if self.on_gpu { GPU_LIBRARY_BYTES } else { CPU_LIBRARY_BYTES };
        sum([sessions, scratch, if self.loads_libraries { libraries } else { 0 }])
    }

    /// Weights read by a decoder step, and steps in a second of audio, for the heaviest task.
    pub fn traffic(&self) -> (f64, f64) {
        let of_task = |task: &Task| {
            let graphs = self.graphs().filter(|graph| graph.tasks.contains(task));
            let bytes: f64 = graphs.map(|one| self.weights_of(one) * one.reads_per_step).sum();
            (bytes, self.footprint.steps_per_second[task])
        };
        let tasks = self.tasks.iter().map(of_task);
        tasks.max_by(|a, b| (a.0 * a.1).total_cmp(&(b.0 * b.1))).unwrap_or_default()
    }

    fn graphs(&self) -> impl Iterator<Item = &GraphCost> {
        let is_loaded = |graph: &&GraphCost| graph.tasks.iter().any(|t| self.tasks.contains(t));
        let is_here = |graph: &&GraphCost| !(self.on_gpu && graph.on_host);
        self.footprint.graphs.iter().filter(is_loaded).filter(is_here)
    }

    fn width_of(&self, graph: &GraphCost) -> u64 {
        match graph.precision {
            Precision::Planned | Precision::Half => width(self.dtype),
            Precision::Full => width(Dtype::Fp32),
        }
    }

    fn weights_of(&self, graph: &GraphCost) -> f64 {
        let dense = self.width_of(graph) as f64;
        let (matrix, sensitive) = match self.quantize {
            Quantize::Auto | Quantize::None => (dense, dense),
            Quantize::Int8 => (INT8_BYTES, INT8_BYTES),
            Quantize::Int4 => (INT4_BYTES, INT8_BYTES),
        };
        let int16 = if self.int16 { graph.int16_values } else { 0 };
        graph.matrix_values as f64 * matrix
            + graph.sensitive_values as f64 * sensitive
            + graph.dense_values.saturating_sub(int16) as f64 * dense
            + int16 as f64 * 2.0
    }

    fn session_bytes(&self, graph: &GraphCost) -> u64 {
        let rounding = graph.large_arrays.saturating_mul(GPU_ROUNDING_BYTES);
        let is_fused = self.own_kernels || self.int16 && graph.int16_values > 0;
        let spared = if is_fused { graph.window_values } else { 0 };
        let takes_batches = self.on_gpu && (self.own_kernels || graph.many_rows);
        let batch = if takes_batches { graph.batch(self.slots) as u64 } else { 1 };
        let working = graph.working_values.saturating_sub(spared);
        if self.own_kernels && !graph.many_rows {
            // About half of int4's scales are large arrays too.
            let of_scales = if self.quantize == Quantize::Int4 { rounding / 2 } else { 0 };
            let arena = working.saturating_mul(batch * self.width_of(graph));
            return sum([arena, OWN_SESSION_BYTES, rounding, of_scales]);
        }
        // A stock quantized matmul over several rows may dequantize its whole matrix first.
        let one_row = graph.row_per_slot && self.slots == 1;
        let expands = self.on_gpu && self.quantize != Quantize::None && !one_row;
        let expanded = if expands { graph.largest_matrix_values } else { 0 };
        let scores = if self.attention == Attention::Math { graph.score_values } else { 0 };
        let activations = sum([working, scores]).saturating_mul(batch);
        let arena = sum([activations, expanded]).saturating_mul(self.width_of(graph));
        sum([arena, if self.on_gpu { sum([GPU_SESSION_BYTES, rounding]) } else { 0 }])
    }

    /// The memory of the CUDA graphs for batches of 1, 2, 4, 8, 16, 24, ... The first is already
    /// counted in the session's own bytes.
    fn capture_bytes(&self, kv: &CacheShape) -> u64 {
        let doublings = self.slots.min(8).next_power_of_two().ilog2() as usize;
        let more_sizes = doublings + self.slots.saturating_sub(8).div_ceil(8);
        let each = if self.own_kernels { OWN_CAPTURE_BYTES } else { CAPTURE_BYTES };
        if self.on_gpu { tensor_bytes(&[more_sizes, kv.layers], each) } else { 0 }
    }

    /// The decoder's scratch. The stock kernels need it for one layer's attention at a time.
    fn scratch_bytes(&self, kv: &CacheShape) -> u64 {
        if self.own_kernels && kv.suits_own_kernels() {
            // A prompt's normed rows, for two norms in each layer. No node reads these outputs, so
            // ONNX Runtime keeps them all until the run ends.
            let rows = PREFILL_SCORES.0.min(self.capacity);
            tensor_bytes(&[2, kv.layers, rows, kv.heads, kv.head_dim], width(self.dtype))
        } else if !self.on_gpu || self.attention == Attention::Math || self.unfused_decoder {
            // Scores and their softmax, in fp32.
            let (rows, columns) = PREFILL_SCORES;
            let prompt = rows.min(self.capacity) * columns.min(self.capacity);
            let scores = prompt.max(self.slots.saturating_mul(self.capacity));
            tensor_bytes(&[2, kv.heads, scores], width(Dtype::Fp32))
        } else if self.attention == Attention::Efficient && kv.kv_heads < kv.heads {
            // Keys and values, repeated for every query head.
            tensor_bytes(&[2, self.slots, kv.heads, self.capacity, kv.head_dim], width(self.dtype))
        } else {
            0
        }
    }
}

/// Bytes in one value.
fn width(dtype: Dtype) -> u64 {
    match dtype {
        Dtype::Auto | Dtype::Fp32 => 4,
        Dtype::Fp16 | Dtype::Bf16 => 2,
    }
}

fn tensor_bytes(shape: &[usize], width: u64) -> u64 {
    shape.iter().fold(width, |bytes, &size| bytes.saturating_mul(size as u64))
}

/// Saturates, because sizes come from a checkpoint's config and can be absurd.
pub fn sum(bytes: impl IntoIterator<Item = u64>) -> u64 {
    bytes.into_iter().fold(0, u64::saturating_add)
}
