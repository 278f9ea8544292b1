//! A folder that runs anywhere: a bundle, with ONNX Runtime and this program inside it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::error::reject;
use crate::store::install::environment::Environment;
use crate::store::install::runtime::{self, RUNTIMES, RuntimeBuild};
use crate::store::{checksums, disk};

/// The licences of this program and of the crates in it, which go wherever it is copied.
const NOTICES: [(&str, &str); 2] = [
    ("voxlet-LICENSE", include_str!("../../../LICENSE")),
    ("voxlet-NOTICES", include_str!("../../../NOTICES")),
];

/// The folder of this program, if it was copied along with a runtime.
pub(crate) fn own_folder() -> Option<PathBuf> {
    let dir = std::env::current_exe().ok()?.parent()?.to_owned();
    dir.join(RUNTIMES).is_dir().then_some(dir)
}

/// Copies a runtime, installed first if need be, and this program into the bundle `out`. The
/// runtime brings its own `licences` folder.
pub fn add_runtime(out: &Path, build: RuntimeBuild, offline: bool) -> Result<()> {
    if Environment::current().is_some() {
        reject!(
            Unsupported,
            "--runtime copies this program, and the wheel's needs Python; run the plain binary, \
             which `cargo install` builds"
        );
    }
    let installed = runtime::own_runtime_folder(build, offline)?;
    let dir = out.join(RUNTIMES).join(disk::file_name(&installed));
    let is_whole = || {
        let verified =
            checksums::read(&dir, checksums::LIST).and_then(|it| checksums::verify(&dir, &it));
        if let (Err(damage), true) = (&verified, dir.is_dir()) {
            tracing::warn!("replacing the runtime: {damage:#}");
        }
        verified.is_ok()
    };
    disk::replace_unless(&dir, is_whole, |staged, _| {
        for file in disk::files(&installed) {
            copy(&file, &staged.join(file.strip_prefix(&installed)?))?;
        }
        checksums::seal(staged, checksums::LIST)
    })?;
    for (name, text) in NOTICES {
        let file = out.join(name);
        fs::write(&file, text).with_context(|| format!("can't write {}", file.display()))?;
    }
    // Replaced by a rename, since it may be the very program that is running.
    let staged = out.join(".voxlet.partial");
    copy(&std::env::current_exe()?, &staged)?;
    Ok(fs::rename(staged, out.join("voxlet"))?)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        fs::copy(from, to)?;
        File::open(to)?.sync_all()
    };
    copy().with_context(|| format!("can't copy {} to {}", from.display(), to.display()))
}
