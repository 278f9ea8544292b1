//! Downloads from Hugging Face: where they go, on what terms, and how to free them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::catalog;
use crate::store::{disk, path_variable};

/// voxlet's own download cache, unless the user has chosen one for Hugging Face's tools.
pub fn cache(home: &Path) -> Option<PathBuf> {
    let chosen = ["HF_HOME", "HF_HUB_CACHE"].into_iter().any(|name| path_variable(name).is_some());
    (!chosen).then(|| home.join("hub"))
}

/// Tells the user the terms of a model that is about to be downloaded.
pub fn show_licence(id: &str) {
    let page = format!("https://huggingface.co/{}", split(id).0);
    match catalog::find(id) {
        Some(catalog::CatalogEntry { name, licence, notice: Some(notice), .. }) => {
            tracing::warn!("{name} comes from {page}. Licence: {licence}. {notice}");
        }
        Some(catalog::CatalogEntry { name, licence, .. }) => {
            tracing::info!("{name} comes from {page}. Licence: {licence}");
        }
        None => tracing::info!("{id} is not in voxlet's catalog; see {page} for its licence"),
    }
}

/// What voxlet's own cache holds of `id`: a repository's folder, or one Piper voice's files.
pub fn downloads(home: &Path, id: &str) -> Vec<PathBuf> {
    let (repository, file) = split(id);
    let dir = home.join("hub").join(format!("models--{}", repository.replace('/', "--")));
    let Ok(dir) = dir.canonicalize() else { return Vec::new() };
    let Some(file) = file else { return vec![dir] };

    // Voices share a repository. A snapshot's files are links to blobs, which hold the bytes.
    let mut paths: Vec<_> = disk::entries(&dir.join("snapshots"))
        .flat_map(|snapshot| [snapshot.join(file), snapshot.join(format!("{file}.json"))])
        .filter_map(|link| Some([link.canonicalize().ok().filter(|b| b.starts_with(&dir))?, link]))
        .flatten()
        .collect();
    paths.sort();
    paths.dedup();
    paths
}

/// Removes voxlet's own download of `id`, and returns the bytes freed.
pub fn remove(home: &Path, id: &str) -> Result<u64> {
    let mut freed = 0;
    for path in downloads(home, id) {
        freed += disk::size(&path);
        disk::remove(&path).with_context(|| format!("can't remove {}", path.display()))?;
    }
    Ok(freed)
}

/// `owner/repo`, and the path inside it if `id` has one.
fn split(id: &str) -> (&str, Option<&str>) {
    match id.match_indices('/').nth(1) {
        Some((at, _)) => (&id[..at], Some(&id[at + 1..])),
        None => (id, None),
    }
}
