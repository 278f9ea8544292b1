//! `voxlet models`.

use anyhow::Result;

use super::terminal;
use crate::config::ByteSize;
use crate::store::{self, ListedModel};

#[derive(clap::Subcommand)]
pub enum ModelsCommand {
    /// List the catalog and what is stored
    List {
        /// Print one line of JSON for each model
        #[arg(long)]
        json: bool,
    },
    /// Free a model's stored bundle and download
    Remove { name: String },
}

impl ModelsCommand {
    pub fn run(self) -> Result<()> {
        match self {
            Self::List { json: true } => store::list_models()?
                .iter()
                .try_for_each(|model| terminal::print_line(serde_json::to_string(model)?)),
            Self::List { json: false } => print_table(&store::list_models()?),
            Self::Remove { name } => {
                tracing::info!("Freed {}", ByteSize(store::remove_model(&name)?));
                Ok(())
            }
        }
    }
}

fn print_table(models: &[ListedModel]) -> Result<()> {
    let width = models.iter().map(|model| model.name.chars().count()).max().unwrap_or(0);
    let row = |name: &str, stored: &str, about: &str| {
        terminal::print_line(format_args!("{name:<width$}  {stored:>10}  {about}"))
    };
    row("NAME", "STORED", "ABOUT")?;
    models.iter().try_for_each(|model| {
        let stored = if model.bytes > 0 { ByteSize(model.bytes).to_string() } else { "-".into() };
        let about = match model.licence.as_str() {
            "" => format!("{}, from {}", model.family, model.source),
            licence => format!("{} ({licence})", model.description),
        };
        row(&model.name, &stored, &about)
    })
}
