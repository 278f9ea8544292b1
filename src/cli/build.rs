//! `voxlet build`.

use anyhow::{Context, Result, bail};

use super::settings::{ModelArgs, named_models};
use super::terminal;
use crate::config::Provider;
use crate::engine::{self, Engine};
use crate::load::{self, Host};
use crate::store::ResolvedModel;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    /// Loads the models as a server would, since an engine is built for a number of slots.
    pub fn run(self) -> Result<()> {
        let config = self.model.config()?;
        if !config.mentions(Provider::TensorRt) {
            bail!("only TensorRT has engines to build; add --provider tensorrt");
        }
        let (models, resident) = named_models(&config, ResolvedModel::resolve)?;
        let footprints = Vec::from_iter(models.iter().map(ResolvedModel::footprint));
        let mut host = Host::for_running(&config, &footprints)?;
        let diarizer = load::configured_diarizer(&config, &models)?;
        let _loaded =
            diarizer.map(|it| engine::load_diarizer(&it, &config, &mut host)).transpose()?;
        for (model, loader) in
            models.iter().zip(engine::loaders(&models, resident, &config, &host)?)
        {
            let engine = Engine::with_loader(model, loader)
                .with_context(|| format!("can't load {}", model.name()))?;
            let (name, plan) = (engine.name(), engine.plan());
            for (graph, placement) in &plan.placements {
                terminal::print_line(format_args!("{name} {graph}: {}", placement.provider))?;
            }
        }
        Ok(())
    }
}
