//! What a model's name refers to, and the name under which its bundle is stored.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;

use super::bundle::MANIFEST;
use super::{catalog, exporter};
use crate::error::reject;
use crate::store::{disk, nearest};

/// The kinds of file that the exporter reads from a checkpoint.
const CHECKPOINT_FILES: [&str; 8] =
    ["safetensors", "pth", "bin", "onnx", "json", "yaml", "yml", "txt"];

/// Where a checkpoint comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckpointSource {
    /// `owner/repo`, or `owner/repo/path/voice.onnx`.
    Hub(String),
    /// The canonical path of a folder, or of a Piper voice.
    Local(PathBuf),
}

impl CheckpointSource {
    /// Works out what the user meant by `name`, without touching the network.
    pub fn parse(name: &str) -> Result<Self> {
        let path = Path::new(name);
        let known = catalog::find(name);
        if let Some(entry) = known.filter(|_| !name.contains('/') || !path.exists()) {
            if path.is_dir() {
                tracing::warn!("{name} names a catalog model; write ./{name} for the folder");
            }
            return Ok(Self::Hub(entry.source.clone()));
        }
        if path.is_dir() || (path.is_file() && name.ends_with(".onnx")) {
            // A voice's settings lie beside its name, even where that is a link.
            let path = std::path::absolute(path)?;
            return Ok(Self::Local(match (path.parent(), path.file_name()) {
                (Some(dir), Some(file)) if path.is_file() => dir.canonicalize()?.join(file),
                _ => path.canonicalize()?,
            }));
        }
        if path.exists() {
            reject!(InvalidInput, "{name} is not a model; give its folder, or a Piper .onnx file");
        }
        if is_hub_id(name) {
            return Ok(Self::Hub(name.to_owned()));
        }
        if name.contains(['/', '\\']) || name.ends_with(".onnx") {
            reject!(NotFound, "no model at {name}: there is no such file or folder");
        }
        let likely = nearest(name, catalog::entries().iter().map(|entry| entry.name));
        let hint = likely.first().map(|name| format!(" Did you mean {name}?")).unwrap_or_default();
        reject!(
            NotFound,
            "no model or folder is named {name:?}.{hint} `voxlet models list` shows the catalog"
        )
    }

    /// The source as the exporter takes it.
    pub fn argument(&self) -> &OsStr {
        match self {
            Self::Hub(id) => id.as_ref(),
            Self::Local(path) => path.as_ref(),
        }
    }

    pub fn catalog_entry(&self) -> Option<&'static catalog::CatalogEntry> {
        match self {
            Self::Hub(id) => catalog::find(id),
            Self::Local(_) => None,
        }
    }

    /// The catalog name, the Hugging Face id, or the name of the folder or voice.
    pub fn name(&self) -> &str {
        match self {
            Self::Hub(id) => self.catalog_entry().map_or(id, |entry| entry.name),
            Self::Local(path) => disk::file_name(path).trim_end_matches(".onnx"),
        }
    }

    /// What the stored names of all of this source's bundles start with.
    pub fn key(&self) -> String {
        let last = self.name().rsplit('/').next().unwrap_or_default().trim_end_matches(".onnx");
        let plain = |c: char| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' };
        let readable: String = last.trim_start_matches('.').chars().take(48).map(plain).collect();
        format!("{readable}-{}", &disk::fingerprint([self.argument().as_encoded_bytes()])[..8])
    }

    /// The name of its stored bundle, which changes with the exporter and with local files.
    pub fn stored_name(&self) -> String {
        self.stored_name_for(exporter::version())
    }

    /// The name that an exporter of this version would store it under.
    pub fn stored_name_for(&self, exporter_version: &str) -> String {
        let mut state = vec![exporter_version.to_owned()];
        match self {
            Self::Hub(_) => {}
            Self::Local(dir) if dir.is_dir() => stamp_folder(dir, 2, &mut state),
            Self::Local(voice) => {
                state.extend([stamp(voice), stamp(&voice.with_added_extension("json"))]);
            }
        }
        format!("{}{}", self.key(), &disk::fingerprint(state)[..8])
    }
}

/// Whether `name`, which is not a path that exists, reads as a Hugging Face id.
fn is_hub_id(name: &str) -> bool {
    let parts: Vec<_> = name.split('/').collect();
    let plain = |part: &&str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
    };
    let shaped = if name.ends_with(".onnx") { parts.len() > 2 } else { parts.len() == 2 };
    shaped && parts.iter().all(plain) && !Path::new(parts[0]).is_dir()
}

fn stamp_folder(dir: &Path, depth: usize, state: &mut Vec<String>) {
    for path in disk::entries(dir).filter(|path| !disk::file_name(path).starts_with('.')) {
        if !path.is_dir() {
            if CHECKPOINT_FILES.iter().any(|kind| path.extension() == Some(kind.as_ref())) {
                state.push(stamp(&path));
            }
        } else if depth > 0 && !path.join(MANIFEST).exists() {
            stamp_folder(&path, depth - 1, state);
        }
    }
}

fn stamp(file: &Path) -> String {
    let Ok(found) = file.metadata() else { return String::new() };
    let modified = found.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    format!("{} {} {}", file.display(), found.len(), modified.unwrap_or_default().as_nanos())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    #[test]
    fn names_ids_and_slips_are_told_apart() {
        let hub = |id: &str| CheckpointSource::Hub(id.to_owned());
        assert_eq!(CheckpointSource::parse("Whisper-Base").unwrap(), hub("openai/whisper-base"));
        assert_eq!(CheckpointSource::parse("openai/whisper-base").unwrap().name(), "whisper-base");
        assert_eq!(CheckpointSource::parse("a/b").unwrap(), hub("a/b"));
        assert_eq!(CheckpointSource::parse("a/b/c/d.onnx").unwrap(), hub("a/b/c/d.onnx"));
        assert_fails(CheckpointSource::parse("wisper-base"), "Did you mean whisper-base?");
        assert_fails(CheckpointSource::parse("large-v3"), "Did you mean whisper-large-v3?");
        assert_fails(CheckpointSource::parse(""), "no model or folder");
        assert_fails(CheckpointSource::parse("Cargo.toml"), "give its folder");
        for path in ["./a", "/no/such", "../a", "a/b/c", "a/b/", "v.onnx", "a/v.onnx", "src/a"] {
            assert_fails(CheckpointSource::parse(path), "no such file or folder");
        }
    }

    #[test]
    fn a_local_bundle_is_renamed_only_when_the_checkpoint_changes() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("codec")).unwrap();
        let weights = dir.path().join("codec/model.safetensors");
        fs::write(&weights, "one").unwrap();
        let source = CheckpointSource::parse(dir.path().to_str().unwrap()).unwrap();
        let before = source.stored_name();

        fs::write(dir.path().join("hello.wav"), "output").unwrap();
        assert_eq!(source.stored_name(), before);

        fs::File::options().write(true).open(weights).unwrap().set_modified(UNIX_EPOCH).unwrap();
        assert_ne!(source.stored_name(), before);
        assert!(before.starts_with(&source.key()));
    }
}
