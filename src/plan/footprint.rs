//! What a model costs, as the exporter states it from a checkpoint's config files.
//!
//! Sizes count values, not bytes, because the plan has yet to choose their precision.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::variant::Variant;
use crate::config::{Dtype, Quantize, parse};
use crate::error::reject;

/// Something that a model can be asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Task {
    /// Turn speech into text.
    Transcribe,
    /// Turn text into speech.
    Speak,
    /// Tell speakers apart, which the speaker models do for a recogniser.
    Diarize,
}

impl FromStr for Task {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        match parse::keyword(text).as_str() {
            "transcribe" => Ok(Self::Transcribe),
            "speak" => Ok(Self::Speak),
            _ => {
                reject!(InvalidInput, "{}", parse::unknown("task", text, &["transcribe", "speak"]))
            }
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Transcribe => "transcribe",
            Self::Speak => "speak",
            Self::Diarize => "diarize",
        })
    }
}

/// Everything that the plan needs to know about a model.
#[derive(Clone, Debug, Deserialize)]
pub struct Footprint {
    /// The precision that the model was trained in.
    pub trained_dtype: Dtype,
    /// The graphs come ready-made in fp32, so no other precision exists, and no matrix is quantized.
    #[serde(default)]
    pub prebuilt: bool,
    /// Absent for a model with no transformer decoder.
    pub cache: Option<CacheShape>,
    pub graphs: Vec<GraphCost>,
    /// The tasks that the model has, each with the decoder steps in one second of audio.
    pub steps_per_second: std::collections::BTreeMap<Task, f64>,
    /// The names of a bundle's variants, if no others can be exported.
    #[serde(skip)]
    pub only_variants: Option<Vec<String>>,
}

impl Footprint {
    pub fn has_task(&self, task: Task) -> bool {
        self.steps_per_second.contains_key(&task)
    }

    pub fn transcribes(&self) -> bool {
        self.has_task(Task::Transcribe)
    }

    pub fn speaks(&self) -> bool {
        self.has_task(Task::Speak)
    }

    /// Whether the model's graphs can be had in this variant.
    pub fn offers(&self, variant: Variant) -> bool {
        self.only_variants.as_ref().is_none_or(|names| names.contains(&variant.to_string()))
    }

    /// Whether voxlet's own convolution for the CPU serves any of its graphs.
    pub fn takes_int16(&self) -> bool {
        self.graphs.iter().any(|graph| graph.int16_values > 0)
    }

    /// What the stock kernels run in place of voxlet's own with this quantization.
    pub fn stock_quantization(&self, own: Quantize) -> Quantize {
        if self.prebuilt { Quantize::None } else { own }
    }

    /// Whether the model decodes in steps, with a KV cache or with some other state.
    pub fn takes_steps(&self) -> bool {
        self.cache.is_some() || self.graphs.iter().any(|graph| graph.reads_per_step > 0.0)
    }

    /// Decoder steps in a second of speech; `None` unless the model speaks through a decoder.
    pub fn speech_token_rate(&self) -> Option<f64> {
        self.cache.as_ref().and(self.steps_per_second.get(&Task::Speak).copied())
    }

    /// A placeholder decoder with no weights, trained in bf16. Its plan shows what a machine would
    /// choose when no model is named.
    pub fn of_any_decoder() -> Self {
        let cache = CacheShape {
            layers: 1,
            heads: 1,
            kv_heads: 1,
            head_dim: 64,
            needed_len: 1,
            min_len: 1,
            max_len: usize::MAX,
            context_values: 0,
        };
        Self {
            trained_dtype: Dtype::Bf16,
            prebuilt: false,
            cache: Some(cache),
            graphs: Vec::new(),
            steps_per_second: [(Task::Speak, 1.0)].into(),
            only_variants: None,
        }
    }
}

/// The decoder's KV cache: two tensors `[slots, kv_heads, capacity, head_dim]` in each layer.
#[derive(Clone, Debug, Deserialize)]
pub struct CacheShape {
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// Positions that the family's longest ordinary request needs.
    pub needed_len: usize,
    /// Positions below which the family can't run at all.
    pub min_len: usize,
    /// Positions that the model can address.
    pub max_len: usize,
    /// Values that a slot holds whatever its length, such as cross-attention keys.
    #[serde(default)]
    pub context_values: u64,
}

impl CacheShape {
    /// Whether voxlet's own attention takes these heads. The exporter's `takes_heads` agrees.
    pub fn suits_own_kernels(&self) -> bool {
        let group = self.heads / self.kv_heads.max(1);
        self.head_dim.is_multiple_of(8) && self.head_dim <= 128 && group <= 8
    }
}

/// The weights and working memory of one graph.
#[derive(Clone, Debug, Deserialize)]
pub struct GraphCost {
    pub name: String,
    /// The graph is loaded when any of these is.
    pub tasks: Vec<Task>,
    pub precision: Precision,
    /// Weights that can be quantized to 8 or 4 bits.
    pub matrix_values: u64,
    /// Weights that can be quantized to 8 bits, but not to 4.
    pub sensitive_values: u64,
    /// Weights that never take fewer than 16 bits.
    pub dense_values: u64,
    /// The part of those that voxlet's own convolution for the CPU holds in 16-bit integers.
    #[serde(default)]
    pub int16_values: u64,
    /// Weight arrays of more than a mebibyte at 16 bits, which the driver rounds up.
    #[serde(default)]
    pub large_arrays: u64,
    /// The largest weight that can be quantized.
    #[serde(default)]
    pub largest_matrix_values: u64,
    /// It is given one row for each slot, and never a prompt.
    #[serde(default)]
    pub row_per_slot: bool,
    /// Activations alive at once in the graph's largest run.
    pub working_values: u64,
    /// How often one decoder step reads these weights; 0 for an encoder or a codec.
    pub reads_per_step: f64,
    /// Further activations when attention is in the math form, which stores every score.
    #[serde(default)]
    pub score_values: u64,
    /// It runs on the CPU unless it is placed elsewhere.
    #[serde(default)]
    pub on_host: bool,
    /// Despite `on_host`, it runs on a GPU that has room for it.
    #[serde(default)]
    pub gpu_if_room: bool,
    /// It writes into the decoder's memory, so both must be on one device.
    #[serde(default)]
    pub feeds_decoder: bool,
    /// Its matmuls have a thousand rows or so, and stay with cuBLAS under voxlet's own kernels.
    #[serde(default)]
    pub many_rows: bool,
    /// The part of `working_values` that is convolutions' im2col buffers and padded copies, which
    /// voxlet's own kernels don't need.
    #[serde(default)]
    pub window_values: u64,
    /// On a GPU, one run takes the input of up to this many slots, and `working_values` is for
    /// each. On the CPU it may take several too, but no more rows in all than one slot can have. A
    /// graph without `many_rows` takes several only on voxlet's own kernels.
    #[serde(default)]
    pub max_batch: usize,
    /// The fp32 values that each slot keeps on this graph's device, other than a KV cache.
    #[serde(default)]
    pub slot_values: u64,
}

impl GraphCost {
    /// How many of a plan's `slots` can share one run.
    pub fn batch(&self, slots: usize) -> usize {
        self.max_batch.min(slots).max(1)
    }
}

/// How a graph's precision follows the plan's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The plan's precision, bf16 included.
    Planned,
    /// The plan's, but fp16 in place of bf16, which convolutions lack.
    Half,
    /// Always fp32.
    Full,
}
