//! `voxlet build`.

use anyhow::{Result, bail};

use super::settings::{ModelArgs, named_models};
use super::terminal;
use crate::config::Provider;
use crate::engine::Engine;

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
        let models = named_models(&config)?;
        for engine in Engine::load_together(&models, config.server.max_streams, &config)? {
            let (name, plan) = (engine.name(), engine.plan());
            for (graph, placement) in &plan.placements {
                terminal::print_line(format_args!("{name} {graph}: {}", placement.provider))?;
            }
        }
        Ok(())
    }
}
