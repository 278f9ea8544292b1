//! `voxlet plan`.

use std::fmt;

use anyhow::{Result, bail};
use serde::Serialize;

use super::settings::{ModelArgs, named_models};
use super::terminal;
use crate::engine;
use crate::load::{self, Host};
use crate::plan::{self, Plan, Task, Workload};
use crate::store::ResolvedModel;

#[derive(clap::Args)]
pub struct Args {
    /// Plan for transcribe or speak alone [default: all that the model does]
    #[arg(long)]
    task: Option<Task>,
    /// Print one line of JSON for each model
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Serialize)]
struct PlanReport<'a> {
    model: &'a str,
    #[serde(flatten)]
    plan: &'a Plan,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.model.config()?;
        let (mut models, resident) = named_models(&config, ResolvedModel::look_up)?;
        let footprints: Vec<_> = models.iter().map(ResolvedModel::footprint).collect();
        let mut machine = Host::for_planning(&config, &footprints)?.machine;
        let diarizer = load::configured_diarizer(&config, &models)?;
        let plan_helper = |helper| load::plan_helper(helper, &config, &mut machine);
        let diarizer_plan = diarizer.as_ref().map(plan_helper).transpose()?;
        let mut plans = if config.model.is_none() && config.server.entries().next().is_some() {
            if self.task.is_some() {
                bail!("a server's models are planned for all their tasks; --task needs --model");
            }
            engine::plan_together(&footprints, resident, &config, &machine)?
        } else {
            let workload = Workload { tasks: Vec::from_iter(self.task), wanted_slots: 1 };
            vec![plan::plan(&config, &machine, footprints[0], &workload)?]
        };
        models.extend(diarizer);
        plans.extend(diarizer_plan);

        for (index, (model, plan)) in models.iter().zip(&plans).enumerate() {
            if index > 0 && !self.json {
                terminal::print_line("")?;
            }
            terminal::print_report(&PlanReport { model: model.name(), plan }, self.json)?;
        }
        match models.iter().zip(&plans).find(|(_, plan)| !plan.fits()) {
            Some((_, plan)) if self.json => plan.require_fit(),
            Some((model, _)) => bail!("{} doesn't fit the memory budget", model.name()),
            None => Ok(()),
        }
    }
}

impl fmt::Display for PlanReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<14} {}\n{}", "model", self.model, self.plan)
    }
}
