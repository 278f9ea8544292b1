//! What voxlet keeps on disk: runtimes, the exporter, downloads, bundles and voices.

mod bundles;
mod checksums;
mod disk;
mod helpers;
mod install;
mod verified;
mod voices;

use std::env;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};
pub use bundles::bundle::{Bundle, Dimension, StandardGraph};
pub use bundles::edge::add_runtime;
#[cfg(test)]
pub use bundles::exporter::fingerprint as exporter_fingerprint;
pub use bundles::exporter::write_random_checkpoint;
pub use bundles::inventory::{ListedModel, list_models, remove_model};
pub use bundles::model::ResolvedModel;
pub use helpers::{DETECTOR, DIARIZER};
pub use install::engines::EngineCache;
pub use install::environment::use_python;
pub use install::runtime::{RuntimeBuild, installed_runtime, jetson_runtime, runtime_library};
pub use install::tensorrt::{tensorrt_install_command, tensorrt_libraries};
#[cfg(feature = "server")]
pub use voices::names as voice_names;
pub use voices::{Codes, Reference, Voice, Voices};

/// The folder that holds all that voxlet stores. It may not exist yet.
pub fn home() -> Result<PathBuf> {
    let data = || {
        let xdg = path_variable("XDG_DATA_HOME").filter(|dir| dir.is_absolute());
        xdg.or_else(|| Some(env::home_dir()?.join(".local/share")))
    };
    let home = path_variable("VOXLET_HOME")
        .or_else(|| Some(data()?.join("voxlet")))
        .context("this user has no home folder; set VOXLET_HOME to a folder for voxlet's files")?;
    Ok(path::absolute(home)?)
}

/// Where libraries are looked for: beside a program that was copied with them, then in the home.
fn homes() -> impl Iterator<Item = PathBuf> {
    bundles::edge::own_folder().into_iter().chain(home().ok())
}

/// An environment variable that names a path. An empty one counts as unset.
fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The candidates that `name` may be a misspelling of, the likeliest first.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let name = name.to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let is_part = name.len() >= 3 && candidate.contains(&name);
        strsim::normalized_damerau_levenshtein(&name, &candidate) + f64::from(is_part)
    };
    let mut scored: Vec<_> = candidates.into_iter().map(|each| (likeness(each), each)).collect();
    scored.retain(|(likeness, _)| *likeness >= 0.5);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, candidate)| candidate).collect()
}

/// `text` as it must be typed to reach a command as one argument.
fn shell_quote(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+@:".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
