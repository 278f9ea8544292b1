//! What a model's name refers to, and the name under which its bundle is stored.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;

use super::bundle::MANIFEST;
use super::catalog;
use crate::error::reject;
use crate::store::{disk, nearest};

/// The kinds of file that the exporter reads from a checkpoint.
const CHECKPOINT_FILES: [&str; 9] =
    ["safetensors", "pth", "pt", "bin", "onnx", "json", "yaml", "yml", "txt"];

/// Where a checkpoint comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckpointSource {
    Hub {
        /// `owner/repo`, or `owner/repo/path/voice.onnx`.
        id: String,
        /// The branch, tag or commit that the user named, unless it is the catalog's.
        revision: Option<String>,
    },
    /// The canonical path of a folder, or of a Piper voice.
    Local(PathBuf),
}

impl CheckpointSource {
    pub fn hub(id: &str) -> Self {
        Self::Hub { id: id.to_owned(), revision: None }
    }

    /// Works out what the user meant by `NAME[@REVISION]`, without touching the network.
    pub fn parse(name: &str) -> Result<Self> {
        let Some((model, revision)) = name.rsplit_once('@').filter(|_| !Path::new(name).exists())
        else {
            return Self::parse_name(name);
        };
        let source = match Self::parse_name(model) {
            Ok(source) => source,
            // A path may have an `@` of its own.
            Err(_) if model.contains('/') => return Self::parse_name(name),
            Err(unknown) => return Err(unknown),
        };
        let Self::Hub { id, .. } = &source else {
            reject!(InvalidInput, "{model} is on disk, and only a Hugging Face id takes @REVISION");
        };
        if !revision.split('/').all(is_plain) {
            reject!(InvalidInput, "{name} should have a branch, a tag or a commit after its @");
        }
        let revision = (source.pin() != Some(revision)).then(|| revision.to_owned());
        Ok(Self::Hub { id: id.clone(), revision })
    }

    fn parse_name(name: &str) -> Result<Self> {
        let path = Path::new(name);
        let known = catalog::find(name);
        if let Some(entry) = known.filter(|_| !name.contains('/') || !path.exists()) {
            if path.is_dir() {
                tracing::warn!("{name} names a catalog model; write ./{name} for the folder");
            }
            return Ok(Self::hub(&entry.source));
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
            return Ok(Self::hub(name));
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

    /// The source as the user could have named it, and as the exporter takes it.
    pub fn argument(&self) -> OsString {
        match self {
            Self::Hub { id, revision: Some(revision) } => format!("{id}@{revision}").into(),
            Self::Hub { id, revision: None } => id.into(),
            Self::Local(path) => path.into(),
        }
    }

    /// The catalog's commit, unless the user named another revision.
    pub fn pin(&self) -> Option<&'static str> {
        match self {
            Self::Hub { revision: None, .. } => self.catalog_entry()?.revision.as_deref(),
            _ => None,
        }
    }

    pub fn catalog_entry(&self) -> Option<&'static catalog::CatalogEntry> {
        match self {
            Self::Hub { id, .. } => catalog::find(id),
            Self::Local(_) => None,
        }
    }

    /// The catalog name, the Hugging Face id, or the name of the folder or voice.
    pub fn name(&self) -> &str {
        match self {
            Self::Hub { id, .. } => self.catalog_entry().map_or(id, |entry| entry.name),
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

    /// The name of its stored bundle, which changes with a local checkpoint's files.
    pub fn stored_name(&self) -> String {
        self.salted_name("")
    }

    /// Before 0.2.0, the name also stood for the exporter, whose fingerprint was the `salt`.
    pub fn salted_name(&self, salt: &str) -> String {
        let mut state = vec![salt.to_owned()];
        match self {
            Self::Hub { .. } => {}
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
    let shaped = if name.ends_with(".onnx") { parts.len() > 2 } else { parts.len() == 2 };
    shaped && parts.iter().copied().all(is_plain) && !Path::new(parts[0]).is_dir()
}

fn is_plain(part: &str) -> bool {
    part.starts_with(char::is_alphanumeric)
        && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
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
        let hub = CheckpointSource::hub;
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
    fn a_revision_follows_an_at_sign() {
        let parse = |name: &str| CheckpointSource::parse(name).unwrap();
        let (base, tagged) = (parse("whisper-base"), parse("whisper-base@refs/pr/2"));
        assert_eq!(tagged.argument(), "openai/whisper-base@refs/pr/2");
        assert_eq!((tagged.name(), tagged.pin()), ("whisper-base", None));
        assert!(tagged.key() != base.key() && tagged.key() != parse("whisper-base@v1").key());
        assert_eq!(parse(&format!("whisper-base@{}", base.pin().unwrap())), base);
        assert_eq!(parse("a/b/c.onnx@v1.0").argument(), "a/b/c.onnx@v1.0");

        for name in ["a/b@", "a/b@../c", "whisper-base@-x", "a/b@c d"] {
            assert_fails(CheckpointSource::parse(name), "a branch, a tag or a commit");
        }
        assert_fails(CheckpointSource::parse("wisper-base@v1"), "Did you mean whisper-base?");
        assert_fails(CheckpointSource::parse("src@v1"), "src is on disk");
        assert_fails(CheckpointSource::parse("/no/a@b/model"), "no model at /no/a@b/model");
        let folder = tempfile::Builder::new().suffix("@2").tempdir().unwrap();
        assert!(matches!(parse(folder.path().to_str().unwrap()), CheckpointSource::Local(_)));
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
