//! Installs the Python packages that the exporter imports.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::python::{self, Python};
use crate::error::reject;
use crate::store::disk;

const REQUIREMENTS: &str = include_str!("../../../export/requirements.txt");

/// The system's interpreter, seeing no packages but those that voxlet installed for it.
pub fn interpreter(home: &Path, offline: bool) -> Result<Command> {
    let packages = |python: &Python| {
        let requirements = disk::fingerprint([REQUIREMENTS]);
        home.join("python").join(format!("{}-{}", python.abi, &requirements[..8]))
    };
    let python = Python::find(|python| packages(python).is_dir())
        .context("exporting a model needs Python, or VOXLET_PYTHON set to a ready interpreter")?;
    let dir = packages(&python);
    let needed = REQUIREMENTS.lines().filter_map(|line| line.split('#').next()).map(str::trim);
    let needed: Vec<_> = needed.filter(|line| !line.is_empty()).collect();
    if offline && !dir.is_dir() {
        reject!(
            NotFound,
            "the model isn't exported yet, and offline the exporter's Python packages can't be \
             installed. Run once without `offline: true`, load a bundle made by \
             `voxlet export --out`, or set VOXLET_PYTHON to an interpreter that has {}",
            needed.join(" ")
        );
    }
    disk::create_once(&dir, |staged, scratch| {
        tracing::info!(
            "installing the exporter's packages in {}: {}",
            dir.display(),
            needed.join(" ")
        );
        python.install(staged, scratch, &needed)
    })
    .context("installing the exporter's Python packages")?;

    let mut command = python::command(&python.executable);
    command.arg("-S").env("PYTHONPATH", &dir).env("VOXLET_OWN_PACKAGES", &dir);
    // Modules are compiled as they are first used, which takes seconds and is worth keeping.
    command.env_remove("PYTHONDONTWRITEBYTECODE");
    Ok(command)
}
