//! Lists and removes stored models.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::bundle::Bundle;
use super::checkpoint::{BUNDLES, DESCRIPTIONS, lock_model};
use super::source::CheckpointSource;
use super::{catalog, hub};
use crate::error::reject;
use crate::store::disk::{self, FolderLock};
use crate::store::{home, nearest};

/// A model that is in the catalog, stored on this machine, or both.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct ListedModel {
    /// What [`remove_model`] takes.
    pub name: String,
    pub source: String,
    /// The stored bundle's, or else the commit that the catalog pins.
    pub revision: Option<String>,
    pub family: String,
    /// Empty outside the catalog.
    pub description: String,
    /// Empty outside the catalog.
    pub licence: String,
    /// The exported variants; none until the model is first used.
    pub variants: Vec<String>,
    /// Disk space taken by its bundle and by voxlet's own download of it.
    pub bytes: u64,
}

/// The catalog, then every other stored model.
pub fn list_models() -> Result<Vec<ListedModel>> {
    Ok(list(&home()?))
}

/// Removes a model's stored bundle and voxlet's own download of it. Returns the bytes freed.
///
/// Nothing outside voxlet's home is touched, even when `name` is a path.
pub fn remove_model(name: &str) -> Result<u64> {
    remove(&home()?, name)
}

fn list(home: &Path) -> Vec<ListedModel> {
    let downloaded = |id: &str| hub::downloads(home, id).iter().map(|path| disk::size(path)).sum();
    let known = catalog::entries().iter().map(|entry| ListedModel {
        name: entry.name.to_owned(),
        source: entry.source.clone(),
        revision: entry.revision.clone(),
        family: entry.family.clone(),
        description: entry.description.clone(),
        licence: entry.licence.clone(),
        variants: Vec::new(),
        bytes: downloaded(&entry.source),
    });
    let mut models: Vec<_> = known.collect();
    for dir in stored(home, BUNDLES) {
        let bundle = Bundle::open(&dir).ok();
        let hub = hub_source(&dir);
        let name = match &hub {
            Some(source @ CheckpointSource::Hub { revision: Some(revision), .. }) => {
                format!("{}@{revision}", source.name())
            }
            _ => hub.as_ref().map_or(disk::file_name(&dir), CheckpointSource::name).to_owned(),
        };
        let at = models.iter().position(|model| model.name == name).unwrap_or_else(|| {
            let source = bundle.as_ref().map(Bundle::source).unwrap_or_default();
            models.push(ListedModel {
                name,
                source: source.to_owned(),
                family: bundle.as_ref().map_or("damaged", Bundle::family).to_owned(),
                bytes: if hub.is_some() { downloaded(source) } else { 0 },
                ..ListedModel::default()
            });
            models.len() - 1
        });
        models[at].revision = bundle.as_ref().and_then(Bundle::revision).map(Into::into);
        models[at].variants = bundle.iter().flat_map(Bundle::variants).map(Into::into).collect();
        models[at].bytes += disk::size(&dir);
    }
    models
}

fn remove(home: &Path, name: &str) -> Result<u64> {
    let listed = stored(home, BUNDLES).find(|dir| disk::file_name(dir) == name);
    // A checkpoint folder may have been deleted since its export.
    let source = CheckpointSource::parse(name)
        .or_else(|_| std::path::absolute(name).map(CheckpointSource::Local))?;
    let prefix = if listed.is_some() { name.to_owned() } else { source.key() };

    let mut freed = 0;
    for folder in [BUNDLES, DESCRIPTIONS] {
        for path in stored(home, folder).filter(|path| disk::file_name(path).starts_with(&prefix)) {
            let _no_export = lock_model(home, disk::file_name(&path))?;
            freed += disk::size(&path);
            FolderLock::acquire(&home.join(folder))?.remove(disk::file_name(&path))?;
        }
    }
    if let CheckpointSource::Hub { id, .. } = &source {
        freed += hub::remove(home, id)?;
    }
    if freed == 0 {
        let models = list(home);
        let names = models.iter().filter(|model| model.bytes > 0).map(|model| model.name.as_str());
        let likely = nearest(name, names);
        let hint = likely.first().map(|name| format!(" Did you mean {name}?")).unwrap_or_default();
        reject!(NotFound, "nothing is stored for {name}.{hint} See `voxlet models list`");
    }
    Ok(freed)
}

fn stored(home: &Path, folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    disk::entries(&home.join(folder)).filter(|path| !disk::file_name(path).starts_with('.'))
}

/// The Hugging Face id or commit that a stored bundle was asked for as. A bundle doesn't record the
/// name of a branch or a tag.
fn hub_source(dir: &Path) -> Option<CheckpointSource> {
    let bundle = Bundle::open(dir).ok().filter(|bundle| Path::new(bundle.source()).is_relative());
    let recorded = bundle.iter().flat_map(|bundle| {
        let at = |revision| CheckpointSource::Hub { id: bundle.source().to_owned(), revision };
        [at(None), at(bundle.revision().map(Into::into))]
    });
    let known = catalog::entries().iter().map(|entry| CheckpointSource::hub(&entry.source));
    known.chain(recorded).find(|source| disk::file_name(dir).starts_with(&source.key()))
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use super::*;
    use crate::store::bundles::bundle::tests::{VARIANT, assert_fails, write_bundle};

    fn store(home: &Path, source: &CheckpointSource) -> PathBuf {
        let dir = home.join(BUNDLES).join(source.stored_name());
        write_bundle(&dir, |m| {
            m["source"]["name"] = source.argument().to_str().unwrap().split('@').next().into();
        });
        dir
    }

    fn download(home: &Path, repository: &str, file: &str) -> PathBuf {
        let dir = home.join("hub").join(repository);
        let (blob, link) = (dir.join("blobs").join(file), dir.join("snapshots/abc").join(file));
        for path in [&blob, &link] {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
        }
        fs::write(&blob, [0; 5000]).unwrap();
        std::os::unix::fs::symlink(&blob, link).unwrap();
        blob
    }

    #[test]
    fn removal_frees_what_the_list_shows() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path();
        let bundle = store(home, &CheckpointSource::parse("whisper-base").unwrap());
        let blob = download(home, "models--openai--whisper-base", "model.safetensors");
        let models = list(home);
        assert_eq!(models.len(), catalog::entries().len());
        let base = models.iter().find(|model| model.name == "whisper-base").unwrap();
        assert_eq!(base.variants, [VARIANT.to_string()]);

        assert_fails(remove(home, "whisper-bas"), "Did you mean whisper-base?");
        assert_eq!(remove(home, "openai/whisper-base").unwrap(), base.bytes);
        assert!(!bundle.exists() && !blob.exists());
        assert_fails(remove(home, "whisper-base"), "nothing is stored");
    }

    #[test]
    fn each_revision_is_listed_and_removed_by_itself() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path();
        let dirs = ["a/b", "a/b@abc", "a/b@v1"]
            .map(|name| store(home, &CheckpointSource::parse(name).unwrap()));
        for name in ["a/b", "a/b@abc", disk::file_name(&dirs[2])] {
            assert!(list(home).iter().any(|model| model.name == name), "{name}");
        }
        remove(home, "a/b@v1").unwrap();
        assert_eq!(dirs.map(|dir| dir.exists()), [true, true, false]);
    }

    #[test]
    fn removing_one_voice_keeps_its_neighbour() {
        let home = tempfile::tempdir().unwrap();
        let blobs = ["a.onnx", "b.onnx"].map(|file| download(home.path(), "models--o--r", file));
        remove(home.path(), "o/r/a.onnx").unwrap();
        assert_eq!(blobs.map(|blob| blob.exists()), [false, true]);
    }

    #[test]
    fn a_users_folder_is_never_removed() {
        let (home, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (home, path) = (home.path(), folder.path().to_str().unwrap());
        write_bundle(folder.path(), |_| ());
        assert_fails(remove(home, path), "nothing is stored");

        for by_path in [true, false] {
            let bundle = store(home, &CheckpointSource::parse(path).unwrap());
            let listed = list(home).pop().unwrap().name;
            assert_eq!(listed, disk::file_name(&bundle));
            remove(home, if by_path { path } else { &listed }).unwrap();
            assert!(!bundle.exists());
        }
        Bundle::open(path).unwrap();
    }
}
