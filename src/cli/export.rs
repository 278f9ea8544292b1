//! `voxlet export`.

use std::path::PathBuf;

use anyhow::Result;

use super::settings::ModelArgs;
use super::{DEFAULT_RECOGNISER, terminal};
use crate::config::{Config, Kernels, Provider};
use crate::load::{self, Host};
use crate::plan::{self, BundlePart, Footprint, Machine, Plan, TENSORRT_FOR_DECODERS, Workload};
use crate::store::{self, DETECTOR, DIARIZER, ResolvedModel, RuntimeBuild};

const NO_GPU: &str =
    "this machine has no GPU to export for (name the target's, as in `--assume-gpu t4`)";

#[derive(clap::Args)]
pub struct Args {
    /// The bundle to write or extend, for the planned GPU and for the CPU [default: voxlet's store]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Put this build of ONNX Runtime and voxlet itself in DIR, for a machine that has neither
    #[arg(long, value_name = "BUILD", requires = "out")]
    runtime: Option<RuntimeBuild>,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (name, config) = self.model.resolve(DEFAULT_RECOGNISER)?;
        let model = match self.out {
            Some(_) => ResolvedModel::look_up(&name, config.offline)?,
            None => ResolvedModel::resolve(&name, config.offline)?,
        };
        let bundle = model.export(self.out.as_deref(), &self.parts(&model, &config)?)?;
        tracing::info!("The bundle holds {}", bundle.variants().join(", "));
        if model.footprint().transcribes() {
            self.export_helpers(&model, &config)?;
        }
        if let Some(build) = self.runtime {
            store::add_runtime(bundle.dir(), build, config.offline)?;
        }
        terminal::print_line(bundle.dir().display())
    }

    /// Puts a recogniser's helpers in the bundle that `--out` names, or else only in the home.
    fn export_helpers(&self, model: &ResolvedModel, config: &Config) -> Result<()> {
        match &self.out {
            Some(out) if DETECTOR.is_whole_in(out) => {}
            Some(out) => DETECTOR.copy(&DETECTOR.find(None, config.offline)?, out)?,
            None => drop(load::find_detector(model, config.offline)?),
        }
        if let Some(diarizer) = load::configured_diarizer(config, std::slice::from_ref(model))? {
            let out = self.out.as_deref().map(|out| DIARIZER.place_in(out));
            diarizer
                .export(out.as_deref(), &self.parts(&diarizer, &load::helper_config(config))?)?;
        }
        Ok(())
    }

    /// What the bundle must hold for the plans that it is meant for.
    fn parts(&self, model: &ResolvedModel, config: &Config) -> Result<Vec<BundlePart>> {
        let mut machine = Host::for_planning(config, &[model.footprint()])?.machine;
        if self.out.is_some() {
            // The machine that runs the bundle may have what this one lacks.
            (machine.tensorrt, machine.plugin) = (Ok(TENSORRT_FOR_DECODERS), Ok(()));
            (machine.own_kernels, machine.instruction_set) = (Ok(()), Ok("avx2"));
        }
        let plans_for = |config: &Config| plans_for(config, &machine, model.footprint());
        let lacks_gpu = machine.gpu.is_err() && config.provider.iter().any(|it| it.is_gpu());
        let mut plans = plans_for(config)
            .map_err(|error| if lacks_gpu { error.context(NO_GPU) } else { error })?;
        plans.iter().try_for_each(Plan::require_fit)?;
        if self.out.is_some() && plans.iter().any(|plan| plan.provider.is_gpu()) {
            // Add the graphs for CUDA and TensorRT, which share the planned weights. A provider
            // that the settings rule out is skipped.
            for provider in [Provider::Cuda, Provider::TensorRt] {
                let other = Config { provider: vec![provider], ..config.clone() };
                plans.extend(plans_for(&other).unwrap_or_default());
            }
            // Where voxlet's own kernels can't run, the stock ones take over at the same precision.
            let is_own = |plan: &&Plan| plan.kernels == Kernels::Own && plan.provider.is_gpu();
            for own in plans.clone().iter().filter(is_own) {
                let (kernels, dtype, quantize) = (Kernels::Stock, own.dtype, own.quantize);
                let provider = vec![Provider::Cuda];
                let stock = Config { provider, kernels, dtype, quantize, ..config.clone() };
                plans.extend(plans_for(&stock).unwrap_or_default());
            }
            let defaults = Config { provider: vec![Provider::Cpu], ..Config::default() };
            plans.extend(plans_for(&defaults)?);
            plans.extend(plans_for(&Config { quantize: config.quantize, ..defaults })?);
        }
        // So they do on a processor without AVX2.
        let is_own = |plan: &&Plan| plan.kernels == Kernels::Own && !plan.provider.is_gpu();
        for own in plans.clone().iter().filter(is_own).filter(|_| self.out.is_some()) {
            let (provider, kernels) = (vec![Provider::Cpu], Kernels::Stock);
            let quantize = model.footprint().stock_quantization(own.quantize);
            let stock = Config { provider, kernels, quantize, ..Config::default() };
            plans.extend(plans_for(&stock).unwrap_or_default());
        }
        let wanted = plans.iter().flat_map(|plan| [plan.bundle_parts(), plan.fallback_parts()]);
        let mut parts = Vec::from_iter(wanted.flatten());
        parts.sort_by_cached_key(ToString::to_string);
        parts.dedup();
        Ok(parts)
    }
}

/// A plan for each task alone and for all together, since `quantize: auto` depends on the task.
fn plans_for(config: &Config, machine: &Machine, footprint: &Footprint) -> Result<Vec<Plan>> {
    let alone = footprint.steps_per_second.keys().map(|&task| vec![task]);
    let plan = |tasks| plan::plan(config, machine, footprint, &Workload { tasks, wanted_slots: 1 });
    alone.chain([Vec::new()]).map(plan).collect()
}
