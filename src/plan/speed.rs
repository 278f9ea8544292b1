//! Projects the time of a decoder step, which is mostly the time to read its weights.

use super::Gpu;
use crate::config::{Kernels, Quantize};

/// Narrower weights cost accuracy, so they must cut a step to this share of its time or less.
pub const WORTHWHILE_TIME: f64 = 0.85;

/// The share of a GPU's peak bandwidth at which a step of one stream reads its weights.
///
/// These are S2-Pro's steps on eight SMs of a larger GPU, projected to a T4 as `docs/t4.md` shows.
pub fn attainable_share(gpu: &Gpu, kernels: Kernels, quantize: Quantize) -> f64 {
    match (kernels, quantize) {
        (Kernels::Own, Quantize::Auto | Quantize::None) => 0.75,
        (Kernels::Own, Quantize::Int8) => 0.65,
        (Kernels::Own, Quantize::Int4) => 0.54,
        // The stock quantized kernels are bound by instructions. GPUs from Ampere on run several
        // times as many for the same bandwidth.
        (_, Quantize::Int8) if !gpu.is_ampere_or_newer() => 0.34,
        (_, Quantize::Int4) if !gpu.is_ampere_or_newer() => 0.32,
        _ => 0.70,
    }
}
