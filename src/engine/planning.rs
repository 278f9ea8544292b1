//! The work that a model is planned for, alone or with others under one budget.

use anyhow::{Context, Result};

use crate::config::Config;
use crate::load::{Host, Loader};
use crate::plan::{self, Footprint, Machine, Plan, Task, Workload};
use crate::store::ResolvedModel;

/// Slots that a model asks for; the plan gives as many of them as fit.
const GPU_SPEAKER_SLOTS: usize = 32;
const GPU_RECOGNISER_SLOTS: usize = 16;
/// With no KV cache a slot costs a megabyte, and more of them fill the encoder's passes and share
/// its steps. A server doesn't take them, since a short clip would wait behind that many windows.
const GPU_TRANSDUCER_SLOTS: usize = 64;
/// A CPU gains little from a larger batch.
const CPU_SPEAKER_SLOTS: usize = 4;
/// Enough for the usual five beams, with a greedy request beside them.
const CPU_RECOGNISER_SLOTS: usize = 6;
/// With no decoder a slot costs nothing, and only bounds the callers who take turns.
const SLOTS_WITHOUT_DECODER: usize = 8;
/// A library's model leaves memory for the rest of its program, and a speaker's slots are large.
const LIBRARY_SPEAKER_SLOTS: usize = 4;

/// What a model is loaded for: [`Engine::load_with`](crate::Engine::load_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    task: Option<Task>,
    batched: bool,
}

impl LoadOptions {
    /// All of the model's tasks, for one request at a time.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads only the graphs that one task needs.
    pub fn task(self, task: Task) -> Self {
        Self { task: Some(task), ..self }
    }

    /// Takes as many slots as a batch gains from and memory holds, unless [`Config::slots`] is set.
    pub fn batched(self, batched: bool) -> Self {
        Self { batched, ..self }
    }

    pub(super) fn workload(&self, footprint: &Footprint, has_gpu: bool) -> Workload {
        let batch = match has_gpu && !footprint.speaks() {
            true => gpu_windows(footprint),
            false => wanted_slots(footprint, Some(LIBRARY_SPEAKER_SLOTS), has_gpu),
        };
        let wanted_slots = if self.batched { batch } else { 1 };
        Workload { tasks: Vec::from_iter(self.task), wanted_slots }
    }
}

impl Plan {
    /// How [`Engine::load_with`](crate::Engine::load_with) would run a model, whether or not it
    /// [fits](Self::fits). No weights are fetched or loaded, and no runtime is installed.
    pub fn for_model(model: &str, config: &Config, options: &LoadOptions) -> crate::Result<Self> {
        let model = ResolvedModel::look_up(model, config.offline)?;
        let footprint = model.footprint();
        let machine = Host::for_planning(config, &[footprint])?.machine;
        let workload = options.workload(footprint, machine.gpu.is_ok());
        Ok(plan::plan(config, &machine, footprint, &workload)?)
    }
}

/// A loader for each of `models`, with its bundle exported, as [`plan_together`] plans them.
pub fn loaders(
    models: &[ResolvedModel],
    resident: usize,
    config: &Config,
    host: &Host,
) -> Result<Vec<Loader>> {
    let footprints = Vec::from_iter(models.iter().map(ResolvedModel::footprint));
    let plans = plan_together(&footprints, resident, config, &host.machine)?;

    let failed = |model: &ResolvedModel| format!("can't load {}", model.name());
    // Every plan must fit before any model is downloaded, so that no download is wasted.
    for (model, plan) in models.iter().zip(&plans) {
        plan.require_fit().with_context(|| failed(model))?;
    }
    let loader = |(model, plan)| host.loader(model, plan, config).with_context(|| failed(model));
    models.iter().zip(plans).map(loader).collect()
}

/// Plans models for all their tasks and for many callers, within one memory budget. The first
/// `resident` stay loaded, and the rest load on demand.
pub fn plan_together(
    footprints: &[&Footprint],
    resident: usize,
    config: &Config,
    machine: &Machine,
) -> Result<Vec<Plan>> {
    let workload = |&footprint| {
        let wanted_slots = wanted_slots(footprint, config.server.max_streams, machine.gpu.is_ok());
        (footprint, Workload { tasks: Vec::new(), wanted_slots })
    };
    let models = Vec::from_iter(footprints.iter().map(workload));
    plan::plan_with_on_demand(config, machine, &models, resident)
}

/// How many windows of recordings a GPU gains from decoding at once.
pub fn gpu_windows(footprint: &Footprint) -> usize {
    if footprint.cache.is_some() { GPU_RECOGNISER_SLOTS } else { GPU_TRANSDUCER_SLOTS }
}

fn wanted_slots(footprint: &Footprint, streams: Option<usize>, has_gpu: bool) -> usize {
    let speaks = footprint.speaks();
    match streams {
        Some(streams) if speaks => streams,
        _ if !footprint.takes_steps() => SLOTS_WITHOUT_DECODER,
        _ if !has_gpu && speaks => CPU_SPEAKER_SLOTS,
        _ if !has_gpu => CPU_RECOGNISER_SLOTS,
        _ if speaks => GPU_SPEAKER_SLOTS,
        _ => GPU_RECOGNISER_SLOTS,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batched_recogniser_with_no_cache_asks_a_gpu_for_more_slots() {
        let steps_per_second = [(Task::Transcribe, 1.0)].into();
        let decoder = Footprint { steps_per_second, ..Footprint::of_any_decoder() };
        let transducer = Footprint { cache: None, ..decoder.clone() };
        let slots = |options: LoadOptions| {
            [&decoder, &transducer].map(|model| options.workload(model, true).wanted_slots)
        };
        assert_eq!(slots(LoadOptions::new().batched(true)), [16, 64]);
        assert_eq!(slots(LoadOptions::new()), [1, 1]);
    }
}
