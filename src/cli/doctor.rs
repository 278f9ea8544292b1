//! `voxlet doctor`.

use anyhow::Result;

use super::settings::ModelArgs;
use super::{DEFAULT_RECOGNISER, terminal};
use crate::doctor::DoctorReport;

#[derive(clap::Args)]
pub struct Args {
    /// Run the model: find where its nodes run, compare it with fp32, and measure speed and memory
    #[arg(long)]
    check: bool,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let config = self.model.config()?;
        let model = config.model.as_deref().unwrap_or(DEFAULT_RECOGNISER);
        let report = DoctorReport::new(&config, self.check.then_some(model))?;
        terminal::print_report(&report, self.json)?;
        report.into_result()
    }
}
