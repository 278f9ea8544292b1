//! Projects the time of a decoder step, which is mostly the time to read its weights.

use super::Gpu;
use crate::config::{Kernels, Quantize};

/// The share of a GPU's peak bandwidth at which a step of one stream reads its weights.
///
/// These are S2-Pro's steps on eight SMs of a larger GPU, projected to a T4 as `docs/t4.md` shows.
pub fn attainable_share(gpu: &Gpu, kernels: Kernels, quantize: Quantize) -> f64 {
    match (kernels, quantize) {
        (_, Quantize::Auto | Quantize::None) => 0.70,
        (Kernels::Own, Quantize::Int8) => 0.65,
        (Kernels::Own, Quantize::Int4) => 0.55,
        // The stock quantized kernels are compute-bound, and newer GPUs have several times the
        // compute for the same bandwidth.
        _ if gpu.is_ampere_or_newer() => 0.70,
        (_, Quantize::Int8) => 0.35,
        (_, Quantize::Int4) => 0.35,
    }
}
