//! Decides how a model runs before it is loaded.
//!
//! Everything here is a pure function of the settings, the machine and the model's footprint.
//! `policy`, `kernels` and `attention` make the choices that don't depend on memory, `placement`
//! gives each graph its provider, `memory` and `speed` estimate their cost, `fit` settles
//! quantization and slots against the budget, and `advice` plans again to find settings that would
//! work.

mod advice;
mod attention;
mod fit;
mod footprint;
mod gpu;
mod kernels;
mod memory;
mod placement;
mod policy;
mod report;
mod speed;
#[cfg(test)]
mod tests;
mod variant;

use std::collections::BTreeMap;

pub use advice::Suggestion;
use anyhow::{Context, Result};
pub use attention::{Kernel, KernelCase, KernelFault, decoder_kernel};
pub use footprint::{CacheShape, Footprint, GraphCost, Precision, Task};
pub use gpu::{Gpu, is_jetson};
pub use kernels::gets_own_gpu_kernels;
pub use placement::{DECODER, Placement, TENSORRT_FOR_DECODERS};
pub use policy::choose_provider;
use serde::Serialize;
pub use variant::{BundlePart, Form, Variant};

use crate::config::{Attention, Config, Dtype, Kernels, Provider, Quantize};

/// What the plan knows of the machine.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The GPU (the assumed one under `assume_gpu`), or why CUDA can't run, with the remedy.
    pub gpu: Result<Gpu, String>,
    /// Whether the ONNX Runtime library has flash attention kernels.
    pub runtime_has_flash: bool,
    /// Its major and minor version. It matters only with a GPU.
    pub runtime_release: (u32, u32),
    pub kernel_faults: Vec<KernelFault>,
    /// Why voxlet's own kernels can't run on the GPU. They are taken to run until they have been tried.
    pub own_kernels: Result<(), String>,
    /// The one that voxlet's own convolution has on the CPU, or why it can't run there.
    pub instruction_set: Result<&'static str, String>,
    pub host_free_bytes: Option<u64>,
    /// The planned bytes of the models that this process has loaded.
    pub loaded_bytes: BTreeMap<MemoryPool, u64>,
    /// TensorRT's major and minor version, or why it can't run, with the remedy.
    pub tensorrt: Result<(u32, u32), String>,
    /// Why the plugin provider can't run.
    pub plugin: Result<(), String>,
}

/// Memory that models share. An integrated GPU's is the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryPool {
    Host,
    Gpu(u32),
}

/// What a model is being loaded for.
#[derive(Clone, Debug)]
pub struct Workload {
    /// Empty for every task that the model has.
    pub tasks: Vec<Task>,
    /// Slots that the work could use. This shrinks to what fits, unlike [`Config::slots`].
    pub wanted_slots: usize,
}

/// How a model will run and the memory that it will take, with a reason for each choice.
///
/// It displays as the table of `voxlet plan` and serializes as `voxlet plan --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    pub(crate) provider: Provider,
    pub(crate) gpu_name: Option<String>,
    pub(crate) gpu_capability: Option<(u32, u32)>,
    pub(crate) dtype: Dtype,
    pub(crate) quantize: Quantize,
    pub(crate) kernels: Kernels,
    pub(crate) attention: Attention,
    /// The decoder's attention kernel. `attention` is the config value that it comes under.
    #[serde(skip)]
    pub(crate) kernel: Kernel,
    pub(crate) kv_capacity: usize,
    pub(crate) slots: usize,
    pub(crate) tasks: Vec<Task>,
    pub(crate) cuda_graphs: bool,
    /// Where each graph runs, by name, whether or not its task is loaded.
    pub(crate) placements: BTreeMap<String, Placement>,
    pub(crate) weight_bytes: u64,
    pub(crate) kv_bytes: u64,
    /// What the slots hold whatever their length, such as cross-attention keys.
    pub(crate) context_bytes: u64,
    pub(crate) working_bytes: u64,
    pub(crate) total_bytes: u64,
    /// What is left for this model; `None` with no limit set and the free memory unknown.
    pub(crate) budget_bytes: Option<u64>,
    #[serde(skip)]
    pub(crate) pool: MemoryPool,
    /// What all of the process's models in that pool may take together.
    #[serde(skip)]
    pub(crate) pool_bytes: Option<u64>,
    /// Weights that one decoder step reads.
    pub(crate) bytes_per_step: u64,
    pub(crate) fits: bool,
    /// The reason for each choice, by the name of the field that it explains.
    pub(crate) reasons: BTreeMap<&'static str, String>,
    /// Empty when the plan fits.
    pub(crate) suggestions: Vec<Suggestion>,
    #[serde(skip)]
    overflow_remedy: String,
}

impl Plan {
    /// Where the graphs run; never `Auto`.
    pub fn provider(&self) -> Provider {
        self.provider
    }

    /// The precision; never `Auto`.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The weights' quantization; never `Auto`.
    pub fn quantize(&self) -> Quantize {
        self.quantize
    }

    pub(crate) fn transcribes(&self) -> bool {
        self.tasks.contains(&Task::Transcribe)
    }

    pub(crate) fn speaks(&self) -> bool {
        self.tasks.contains(&Task::Speak)
    }

    /// Whose kernels run; never `Auto`.
    pub fn kernels(&self) -> Kernels {
        self.kernels
    }

    /// The stock attention kernel, for graphs in neither standard ops nor voxlet's; never `Auto`.
    pub fn attention(&self) -> Attention {
        self.attention
    }

    /// KV positions in each slot; 0 for a model with no cache.
    pub fn kv_capacity(&self) -> usize {
        self.kv_capacity
    }

    /// How many requests decode at once.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The predicted peak memory on the device, not counting an idle CUDA context.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// Whether the total is within the memory budget.
    pub fn fits(&self) -> bool {
        self.fits
    }

    /// The variant of the bundle that its graphs are read from, unless placed otherwise.
    pub(crate) fn variant(&self) -> Variant {
        let (dtype, quantize) = (self.dtype, self.quantize);
        Variant {
            on_gpu: self.provider.is_gpu(),
            dtype,
            quantize,
            form: self.kernel.form(self.kernels),
        }
    }

    /// What a bundle must hold: one whole variant, or else each graph in its own.
    pub(crate) fn bundle_parts(&self) -> Vec<BundlePart> {
        let own = self.variant();
        if self.placements.values().all(|placement| placement.variant == own) {
            return vec![own.into()];
        }
        self.placements.iter().map(|(graph, it)| BundlePart::graph(it.variant, graph)).collect()
    }

    /// The variants that its graphs would use after a fallback. They add no weights to a bundle.
    pub(crate) fn fallback_parts(&self) -> Vec<BundlePart> {
        let part = |(graph, it): (&String, &Placement)| {
            Some(BundlePart::graph(it.fallback_variant?, graph))
        };
        self.placements.iter().filter_map(part).collect()
    }

    /// The plan with its graphs where they ended up as they loaded.
    pub(crate) fn with_placements(
        &self,
        placements: BTreeMap<String, Placement>,
        footprint: &Footprint,
    ) -> Self {
        let mut plan = Self { placements, ..self.clone() };
        let mut loaded = self.graphs(footprint).filter_map(|graph| plan.placements.get(graph));
        if self.provider.is_compiler()
            && plan.placements.values().any(|placement| placement.fell_back.is_some())
            && loaded.all(|placement| placement.provider != self.provider)
        {
            plan.provider = self.provider.fallback();
            let reason = format!("fell back from {}, which runs no graph", self.provider);
            plan.reasons.insert("provider", reason);
        }
        plan
    }

    /// The names of the graphs that its tasks need.
    pub(crate) fn graphs<'a>(&'a self, footprint: &'a Footprint) -> impl Iterator<Item = &'a str> {
        let needed = |graph: &&GraphCost| graph.tasks.iter().any(|task| self.tasks.contains(task));
        footprint.graphs.iter().filter(needed).map(|graph| graph.name.as_str())
    }

    pub(crate) fn placement(&self, graph: &str) -> Result<&Placement> {
        self.placements.get(graph).with_context(|| format!("the model has no graph {graph}"))
    }

    /// What to try on this machine when the logits are NaN or infinite.
    pub(crate) fn overflow_remedy(&self) -> String {
        self.overflow_remedy.clone()
    }
}

/// Plans one model.
///
/// Settings that can't work are an error. A plan that only lacks memory is returned, so that it
/// can be shown: call [`Plan::require_fit`] before loading.
pub fn plan(
    config: &Config,
    machine: &Machine,
    footprint: &Footprint,
    workload: &Workload,
) -> Result<Plan> {
    Ok(plan_together(config, machine, &[(footprint, workload.clone())])?.remove(0))
}

/// Plans models that are loaded side by side and share each device's budget.
pub fn plan_together(
    config: &Config,
    machine: &Machine,
    models: &[(&Footprint, Workload)],
) -> Result<Vec<Plan>> {
    plan_with_on_demand(config, machine, models, models.len())
}

/// Plans models of which the first `resident` stay loaded, while the rest load on demand.
pub fn plan_with_on_demand(
    config: &Config,
    machine: &Machine,
    models: &[(&Footprint, Workload)],
    resident: usize,
) -> Result<Vec<Plan>> {
    let mut plans = fit::fit(config, machine, models, resident)?;
    let adviser = advice::Adviser { config, machine, models, resident };
    let suggestions = adviser.suggestions(&plans);
    for plan in &mut plans {
        plan.overflow_remedy = adviser.overflow_remedy(plan);
        if !plan.fits {
            plan.suggestions.clone_from(&suggestions);
        }
    }
    Ok(plans)
}
