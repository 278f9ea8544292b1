//! A GPU as the plan sees it, and the GPUs that can be assumed by name.

use anyhow::{Context, Result};

use super::memory::{IDLE_CONTEXT_BYTES, MIB};
use crate::config::{ByteSize, parse};
use crate::error::reject;

/// An NVIDIA GPU, probed or assumed.
#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    pub name: String,
    /// CUDA compute capability, as (major, minor).
    pub capability: (u32, u32),
    pub total_bytes: u64,
    /// What is free once a CUDA context exists.
    pub free_bytes: u64,
    /// Peak memory bandwidth in bytes per second.
    pub bandwidth: Option<f64>,
    /// The GPU shares the host's memory, as a Jetson's does.
    pub integrated: bool,
}

/// Short name, full name, capability, MiB as the driver reports them, GB/s.
type KnownGpu = (&'static str, &'static str, (u32, u32), u64, f64);

const KNOWN_GPUS: &[KnownGpu] = &[
    ("p4", "Tesla P4", (6, 1), 7_680, 192.0),
    ("p100", "Tesla P100", (6, 0), 16_384, 732.0),
    ("v100", "Tesla V100", (7, 0), 16_384, 900.0),
    ("t4", "Tesla T4", (7, 5), 15_360, 320.0),
    ("a10", "A10", (8, 6), 23_028, 600.0),
    ("a10g", "A10G", (8, 6), 23_028, 600.0),
    ("a100", "A100 40GB", (8, 0), 40_960, 1_555.0),
    ("a100-80gb", "A100 80GB", (8, 0), 81_920, 1_935.0),
    ("l4", "L4", (8, 9), 23_034, 300.0),
    ("l40s", "L40S", (8, 9), 46_068, 864.0),
    ("orin", "Jetson Orin Nano", (8, 7), 7_620, 68.0),
    ("agx-orin", "Jetson AGX Orin", (8, 7), 30_696, 204.8),
    ("h100", "H100", (9, 0), 81_559, 3_350.0),
    ("h200", "H200", (9, 0), 143_771, 4_800.0),
    ("rtx2060", "GeForce RTX 2060", (7, 5), 6_144, 336.0),
    ("rtx3060", "GeForce RTX 3060", (8, 6), 12_288, 360.0),
    ("rtx3090", "GeForce RTX 3090", (8, 6), 24_576, 936.0),
    ("rtx4060", "GeForce RTX 4060", (8, 9), 8_188, 272.0),
    ("rtx4090", "GeForce RTX 4090", (8, 9), 24_564, 1_008.0),
    ("rtx5090", "GeForce RTX 5090", (12, 0), 32_607, 1_792.0),
];

impl Gpu {
    /// An idle GPU, by name (`t4`, `Tesla T4`) or as `CAPABILITY:MEMORY` (`7.5:16GiB`).
    pub fn assumed(description: &str) -> Result<Self> {
        if let Some((capability, memory)) = description.split_once(':') {
            let Some((major, minor)) = parse_capability(capability.trim()) else {
                reject!(InvalidInput, "`{capability}` is not a compute capability, such as 7.5");
            };
            let size: ByteSize = memory.parse().context("the assumed GPU's memory")?;
            return Ok(Self::idle(&format!("sm_{major}{minor} GPU"), (major, minor), size.0, None));
        }
        let wanted = model_name(description);
        let is_wanted = |known: &&KnownGpu| [known.0, known.1].map(model_name).contains(&wanted);
        let Some(&(_, name, capability, mib, gb_per_second)) = KNOWN_GPUS.iter().find(is_wanted)
        else {
            let names: Vec<_> = KNOWN_GPUS.iter().map(|known| known.0).collect();
            reject!(
                InvalidInput,
                "{}; describe any other GPU as CAPABILITY:MEMORY, such as 7.5:16GiB",
                parse::unknown("GPU", description, &names)
            );
        };
        Ok(Self::idle(name, capability, mib * MIB, Some(gb_per_second * 1e9)))
    }

    fn idle(name: &str, capability: (u32, u32), total_bytes: u64, bandwidth: Option<f64>) -> Self {
        Self {
            name: name.to_owned(),
            capability,
            total_bytes,
            free_bytes: total_bytes.saturating_sub(IDLE_CONTEXT_BYTES),
            bandwidth,
            integrated: name.starts_with("Jetson"),
        }
    }

    /// This real GPU, behaving as `assumed` within the memory that it has.
    pub fn imitating(&self, assumed: Self) -> Result<Self> {
        if assumed.capability > self.capability {
            reject!(
                Unsupported,
                "the {} can't behave as the newer {}; drop `assume_gpu`, or use it only to plan \
                 and export",
                self.label(),
                assumed.label()
            );
        }
        Ok(Self {
            name: format!("{} imitated by {}", assumed.name, self.name),
            total_bytes: assumed.total_bytes.min(self.total_bytes),
            free_bytes: assumed.free_bytes.min(self.free_bytes),
            integrated: self.integrated,
            ..assumed
        })
    }

    /// Ampere (8.0) brought bf16 and the instructions that flash attention needs.
    pub(super) fn is_ampere_or_newer(&self) -> bool {
        self.capability >= (8, 0)
    }

    /// GPUs before 5.3 have no fp16 arithmetic, and 6.1 runs it at 1/64 of fp32's rate.
    pub(super) fn has_fast_fp16(&self) -> bool {
        self.capability >= (5, 3) && self.capability != (6, 1)
    }

    /// For messages: `Tesla T4 (compute capability 7.5)`.
    pub(super) fn label(&self) -> String {
        let (major, minor) = self.capability;
        format!("{} (compute capability {major}.{minor})", self.name)
    }
}

/// Whether a GPU is a Jetson's, for whose capabilities no published ONNX Runtime has kernels.
pub fn is_jetson(integrated: bool, capability: (u32, u32)) -> bool {
    integrated && matches!(capability, (6 | 7, 2) | (8, 7) | (11, 0))
}

fn parse_capability(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// A GPU's name without brands, case or punctuation.
fn model_name(name: &str) -> String {
    parse::keyword(name)
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !["nvidia", "tesla", "geforce", "jetson"].contains(word))
        .collect()
}
