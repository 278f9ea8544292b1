//! Runs the Python exporter that is embedded in the binary.

mod package;
mod process;

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

#[cfg(test)]
pub use self::package::fingerprint;
pub use self::package::{graph_version, unpacked_fingerprints};
use self::process::run;
use super::hub;
use crate::store::home;
use crate::store::install::{exporter_packages, python};

/// Writes a seeded random checkpoint of `family` into `out`.
pub fn write_random_checkpoint(
    family: &str,
    size: &str,
    seed: u64,
    out: &Path,
    offline: bool,
) -> Result<()> {
    let mut command = Exporter::set_up(&home()?, offline)?.command;
    command.args(["random", family]).args([option("size", size), option("out", out)]);
    run(command.arg(option("seed", seed.to_string()))).map(drop)
}

/// The exporter, ready for one run.
pub struct Exporter {
    command: Command,
    cache: Option<PathBuf>,
    offline: bool,
}

impl Exporter {
    /// Unpacks the exporter and installs its dependencies, unless that has been done.
    pub fn set_up(home: &Path, offline: bool) -> Result<Self> {
        let mut command = match python::ready_interpreter() {
            Some(interpreter) => python::command(&interpreter),
            None => exporter_packages::interpreter(home, offline)?,
        };
        command.arg(package::launcher(home).context("unpacking the exporter")?);
        if io::stderr().is_terminal() {
            command.env("VOXLET_RELAYED_TO_TERMINAL", "1");
        }
        Ok(Self { command, cache: hub::cache(home), offline })
    }

    /// The family and footprint of a checkpoint, as JSON.
    pub fn describe(self, checkpoint: &OsStr) -> Result<Vec<u8>> {
        run(&mut self.reading("describe", checkpoint))
    }

    /// Creates the bundle `out`, or adds variants to it. Only one that is to `follow` the
    /// checkpoint may be replaced by another revision.
    pub fn export(
        self,
        checkpoint: &OsStr,
        out: &Path,
        variants: &[String],
        follow: bool,
    ) -> Result<()> {
        let mut command = self.reading("export", checkpoint);
        command.arg(option("out", out)).args(follow.then_some("--follow"));
        run(command.args(variants.iter().map(|variant| option("variant", variant)))).map(drop)
    }

    fn reading(mut self, action: &str, checkpoint: &OsStr) -> Command {
        self.command.arg(action).arg(checkpoint).args(self.offline.then_some("--offline"));
        if let Some(cache) = self.cache {
            self.command.arg(option("cache", &cache)).env("HF_XET_CACHE", cache.join("xet"));
            // Each download stays in its repository's folder, so that removing it frees the space.
            self.command.env("HF_HUB_DISABLE_SHARED_BLOBS", "1");
        }
        self.command
    }
}

/// `--name=value`, which stays one argument even if the value starts with a dash.
fn option(name: &str, value: impl Into<OsString>) -> OsString {
    let mut option = OsString::from(format!("--{name}="));
    option.push(value.into());
    option
}
