//! Finds and plans the helpers of a recogniser.
//!
//! A helper is planned before the models that it serves, which share what it leaves. Silero VAD has
//! nothing to plan: it is one ready graph of a megabyte, which always runs on the CPU.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};

use crate::config::{Attention, Config, Kernels, Quantize};
use crate::error::reject;
use crate::plan::{self, Machine, MemoryPool, Plan, Task, Workload};
use crate::store::{DETECTOR, DIARIZER, ResolvedModel};

/// A helper's runs always have a full batch. On a GPU, that is the input of up to this many slots.
const HELPER_SLOTS: usize = 8;

/// Silero VAD's graph. It is `None` only for a bundle that voxlet merely reads, such as one that an
/// earlier release wrote, if no copy is stored and none can be had: that bundle must still open.
pub fn find_detector(model: &ResolvedModel, offline: bool) -> Result<Option<PathBuf>> {
    // A process tries and warns only once.
    static IS_UNAVAILABLE: AtomicBool = AtomicBool::new(false);
    let may_lack = model.folder().is_some_and(|bundle| !DETECTOR.is_stored(bundle));
    if may_lack && IS_UNAVAILABLE.load(Ordering::Relaxed) {
        return Ok(None);
    }
    match DETECTOR.find(model.folder(), offline) {
        Err(cause) if may_lack => {
            IS_UNAVAILABLE.store(true, Ordering::Relaxed);
            tracing::warn!(
                "Using a simpler speech detector, which can take music for speech: {cause:#}"
            );
            Ok(None)
        }
        found => Ok(Some(DETECTOR.graph_in(&found?))),
    }
}

/// The speaker models in the folder that the config names, or in one of these models' bundles, or
/// else the published ones.
pub fn find_diarizer(config: &Config, models: &[ResolvedModel]) -> Result<ResolvedModel> {
    let dir = match config.diarizer.as_deref().filter(|name| *name != Config::PUBLISHED_DIARIZER) {
        Some(dir) => DIARIZER.in_folder(Path::new(dir)).context("`diarizer`")?,
        None => DIARIZER.find(models.iter().filter_map(ResolvedModel::folder), config.offline)?,
    };
    let dir = dir.to_str().with_context(|| format!("{} is not UTF-8", dir.display()))?;
    let model = ResolvedModel::resolve(dir, config.offline)?;
    if !model.footprint().has_task(Task::Diarize) {
        reject!(
            InvalidInput,
            "`diarizer`: {dir} holds a {} model, and no speaker models",
            model.family()
        );
    }
    Ok(model)
}

/// The speaker models, if the config asks for them and one of these models has a use for them.
pub fn configured_diarizer(
    config: &Config,
    models: &[ResolvedModel],
) -> Result<Option<ResolvedModel>> {
    let is_of_use = models.iter().any(|model| model.footprint().transcribes());
    (config.diarizer.is_some() && is_of_use).then(|| find_diarizer(config, models)).transpose()
}

/// The config without what concerns only large models. A helper has no attention, and too few
/// weights to quantize.
pub fn helper_config(config: &Config) -> Config {
    let (quantize, kernels, attention) = (Quantize::None, Kernels::Stock, Attention::Auto);
    Config { quantize, kernels, attention, slots: Some(HELPER_SLOTS), ..config.clone() }
}

/// Plans a helper, and takes its memory from what `machine` has for later plans.
pub fn plan_helper(helper: &ResolvedModel, config: &Config, machine: &mut Machine) -> Result<Plan> {
    let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
    let plan = plan::plan(&helper_config(config), machine, helper.footprint(), &workload)?;
    let take = |free: &mut u64| *free = free.saturating_sub(plan.total_bytes);
    *machine.loaded_bytes.entry(plan.pool).or_default() += plan.total_bytes;
    machine
        .gpu
        .iter_mut()
        .filter(|_| plan.provider.is_gpu())
        .for_each(|it| take(&mut it.free_bytes));
    machine.host_free_bytes.iter_mut().filter(|_| plan.pool == MemoryPool::Host).for_each(take);
    Ok(plan)
}
