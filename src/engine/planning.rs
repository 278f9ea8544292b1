//! Several models in one process, under one plan.

use anyhow::{Context, Result};

use crate::config::Config;
use crate::load::{Host, Loader};
use crate::plan::{self, Footprint, Machine, Plan, Workload};
use crate::store::ResolvedModel;

/// Slots that a model asks for; the plan gives as many of them as fit.
const GPU_SPEAKER_SLOTS: usize = 32;
const GPU_RECOGNISER_SLOTS: usize = 16;
/// A CPU gains little from a larger batch.
const CPU_SPEAKER_SLOTS: usize = 4;
/// Enough for the usual five beams, with a greedy request beside them.
const CPU_RECOGNISER_SLOTS: usize = 6;
/// With no decoder a slot costs nothing, and only bounds the callers who take turns.
const SLOTS_WITHOUT_DECODER: usize = 8;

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
