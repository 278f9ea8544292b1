//! voxlet's own CUDA kernels, as ONNX Runtime operators in the domain `voxlet`.
//!
//! The kernels are in `cuda/`, and use only what sm_75 has. `programs` compiles them with `nvrtc`
//! and caches the result. Each operator has a file that checks its inputs' shapes and launches its
//! kernels, as `operator` asks, and `domain` registers it. `reference` computes the same in plain
//! Rust, which `check` and the tests compare the kernels with on the nodes of `cases`.
//! `export/voxlet_export/own_ops.py` writes a model's nodes.

mod attention;
mod bias_gelu;
mod cached_attention;
mod cases;
mod check;
mod conv_input;
mod cross_attention;
mod depthwise;
mod domain;
mod gated_conv;
mod layer_norm;
mod lstm;
mod matmul;
mod nvrtc;
#[cfg(test)]
mod occupancy;
mod operator;
mod programs;
mod reference;
mod silu;
mod snake;
mod subsample;
#[cfg(test)]
mod tests;
mod tiling;

use anyhow::Result;
use ort::operator::OperatorDomain;
use voxlet_convolution::InstructionSet;

pub use self::check::TOLERANCE;
use self::operator::Launcher;
pub use self::programs::OwnKernels;

/// Where a session's nodes of voxlet's domain run.
#[derive(Clone, Copy)]
pub enum Operators {
    Gpu(&'static OwnKernels),
    /// The CPU's one operator.
    Convolution(InstructionSet),
    /// In plain Rust, so that a test can run the graphs without a GPU.
    #[cfg(test)]
    Cpu,
}

impl Operators {
    /// Call it inside `Device::enter`, on the thread that will run the session.
    pub(super) fn domain(self) -> Result<OperatorDomain> {
        match self {
            Self::Gpu(kernels) => domain::on_gpu(Launcher::new(kernels)?),
            Self::Convolution(set) => super::convolution::domain(domain::DOMAIN, set),
            #[cfg(test)]
            Self::Cpu => domain::on_cpu(),
        }
    }
}
