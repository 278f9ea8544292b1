//! `voxlet random`.

use std::path::PathBuf;

use anyhow::Result;

use super::terminal;
use crate::store;

#[derive(clap::Args)]
pub struct Args {
    /// whisper, parakeet, kokoro, gpa or fish; or a catalog name such as s2-pro, for its family
    family: String,
    /// tiny, or full for the published model's size; Whisper also has small, tiny-v3 and tiny-turbo
    #[arg(long, default_value = "tiny")]
    size: String,
    /// The same seed gives the same weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The checkpoint folder to write
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Never download anything
    #[arg(long)]
    offline: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let listed = store::list_models()?.into_iter().find(|model| model.name == self.family);
        let family = listed.map_or(self.family, |model| model.family);
        store::write_random_checkpoint(&family, &self.size, self.seed, &self.out, self.offline)?;
        terminal::print_line(self.out.display())
    }
}
