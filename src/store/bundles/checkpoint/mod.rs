//! A checkpoint, and the bundle that voxlet's home holds for it.

#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::bundle::{Bundle, MANIFEST};
use super::exporter::{self, Exporter};
use super::hub;
use super::source::CheckpointSource;
use crate::error::{ErrorKind, reject};
use crate::plan::{BundlePart, Footprint};
use crate::store::disk::{self, FolderLock};
use crate::store::{checksums, shell_quote};

/// The folders of voxlet's home that hold one entry for each stored model.
pub const BUNDLES: &str = "bundles";
pub const DESCRIPTIONS: &str = "descriptions";

/// What is known of a model before it is exported.
#[derive(Clone, Debug, Deserialize)]
pub struct Description {
    pub family: String,
    pub footprint: Footprint,
    graph_version: String,
}

impl From<&Bundle> for Description {
    fn from(bundle: &Bundle) -> Self {
        Self {
            family: bundle.family().to_owned(),
            footprint: bundle.footprint().clone(),
            graph_version: bundle.graph_version().to_owned(),
        }
    }
}

impl Description {
    fn is_current(&self) -> bool {
        exporter::graph_version(&self.family) == Some(&self.graph_version)
    }
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    source: CheckpointSource,
    home: PathBuf,
    stored_name: String,
    offline: bool,
    licence_shown: Arc<Once>,
}

impl Checkpoint {
    pub fn new(source: CheckpointSource, home: PathBuf, offline: bool) -> Self {
        let stored_name = name_in_use(&source, &home);
        Self { source, home, stored_name, offline, licence_shown: Arc::new(Once::new()) }
    }

    fn stored(&self, folder: &str) -> PathBuf {
        self.home.join(folder).join(&self.stored_name)
    }

    fn stored_bundle(&self) -> Option<Bundle> {
        Bundle::open_unchecked(&self.stored(BUNDLES)).ok()
    }

    /// Whether it has this exporter's graphs, and the weights that the catalog pins.
    fn is_current(&self, bundle: &Bundle) -> bool {
        Description::from(bundle).is_current()
            && self.source.pin().is_none_or(|pin| bundle.revision() == Some(pin))
    }

    pub fn outdated_bundle(&self) -> Option<Bundle> {
        self.stored_bundle().filter(|bundle| !self.is_current(bundle))
    }

    /// Exports an outdated bundle again, with the variants that it has. A failure leaves it whole.
    pub fn renew(&self) -> Result<()> {
        self.store(&[]).map(drop)
    }

    pub fn describe(&self) -> Result<Description> {
        if let Some(bundle) = self.stored_bundle().filter(|bundle| self.is_current(bundle)) {
            return Ok((&bundle).into());
        }
        let cached = fs::read(self.stored(DESCRIPTIONS)).unwrap_or_default();
        if let Ok(description) = serde_json::from_slice::<Description>(&cached)
            && description.is_current()
        {
            return Ok(description);
        }
        let mut json = self.run_exporter(Exporter::describe);
        if let (CheckpointSource::Hub { id, .. }, None) =
            (&self.source, self.source.catalog_entry())
        {
            json = json
                .with_context(|| format!("{id} is not a folder, so it was taken as a model id"));
        }
        let json = json?;
        let description =
            serde_json::from_slice(&json).context("the exporter's description is malformed")?;
        if let Err(error) = self.remember(&json) {
            tracing::debug!("the description was not cached: {error:#}");
        }
        Ok(description)
    }

    fn remember(&self, description: &[u8]) -> Result<()> {
        FolderLock::acquire(&self.home.join(DESCRIPTIONS))?
            .write(&self.stored_name, description)?;
        self.remove_superseded(DESCRIPTIONS)
    }

    /// The stored bundle, once it is current, holds `variants` and has no file known to be damaged.
    pub fn store(&self, variants: &[BundlePart]) -> Result<Bundle> {
        if let Ok(Some(bundle)) = self.find_stored(variants) {
            return Ok(bundle);
        }
        // Locking fails if the home is read-only. That error is held back, so that any damage is
        // reported first.
        let exporting = lock_model(&self.home, &self.stored_name);
        let bundle = match self.find_stored(variants) {
            Ok(Some(bundle)) => return Ok(bundle),
            Ok(None) => {
                exporting.and_then(|_lock| self.export_to(&self.stored(BUNDLES), variants))?
            }
            Err(damage) => self.repair(&damage, exporting, variants)?,
        };
        if let Err(error) = self.remove_superseded(BUNDLES) {
            tracing::warn!("an outdated bundle remains: {error:#}");
        }
        Ok(bundle)
    }

    /// Also finds damage that left no trace in a file's times, as a failing disk's does.
    pub fn store_verified(&self, variants: &[BundlePart]) -> Result<Bundle> {
        let stored = self.store(variants)?;
        match stored.verify() {
            Ok(()) => Ok(stored),
            Err(damage) => {
                self.repair(&damage, lock_model(&self.home, &self.stored_name), variants)
            }
        }
    }

    /// `None` if it is absent, outdated or lacks one of `variants`, and an error if it is damaged.
    fn find_stored(&self, variants: &[BundlePart]) -> Result<Option<Bundle>> {
        let dir = self.stored(BUNDLES);
        if !dir.exists() {
            return Ok(None);
        }
        let Some(bundle) = self.stored_bundle() else {
            reject!(InvalidInput, "{} is damaged or missing", dir.join(MANIFEST).display());
        };
        if !self.is_current(&bundle) {
            return Ok(None);
        }
        bundle.verify_changed()?;
        Ok(variants.iter().all(|each| bundle.has(each)).then_some(bundle))
    }

    /// Has the exporter write the damaged files again, or all of them if that is the manifest.
    fn repair(
        &self,
        damage: &anyhow::Error,
        exporting: Result<fs::File>,
        variants: &[BundlePart],
    ) -> Result<Bundle> {
        let repaired = exporting.and_then(|_lock| {
            tracing::warn!("repairing the stored bundle of {}: {damage:#}", self.source.name());
            if self.stored_bundle().is_none() {
                FolderLock::acquire(&self.home.join(BUNDLES))?.remove(&self.stored_name)?;
            }
            self.export_to(&self.stored(BUNDLES), variants)
        });
        repaired.map_err(|cause| {
            let model = shell_quote(&self.source.argument().to_string_lossy());
            let remedy = format!(
                "exporting it again failed: {cause:#}.\nWhere the checkpoint can be read and \
                 voxlet's home can be written, run:\n  voxlet export -m {model}"
            );
            checksums::with_remedy(damage, remedy)
        })
    }

    pub fn export_to(&self, out: &Path, variants: &[BundlePart]) -> Result<Bundle> {
        let variants: Vec<_> = variants.iter().map(BundlePart::to_string).collect();
        let what = if variants.is_empty() {
            "again".into()
        } else {
            format!("as {}", variants.join(", "))
        };
        self.run_exporter(|exporter, checkpoint| {
            tracing::info!("exporting {} {what}", self.source.name());
            exporter.export(checkpoint, out, &variants, out == self.stored(BUNDLES))
        })?;
        Bundle::open(out)
    }

    /// Removes what was stored for earlier states of this checkpoint.
    fn remove_superseded(&self, folder: &str) -> Result<()> {
        let (dir, key) = (self.home.join(folder), self.source.key());
        let lock = FolderLock::acquire(&dir)?;
        for path in disk::entries(&dir) {
            let name = disk::file_name(&path);
            if name.starts_with(&key) && name != self.stored_name {
                lock.remove(name)?;
            }
        }
        Ok(())
    }

    /// Runs the exporter, once the user has been told the terms of what it may download.
    fn run_exporter<T>(&self, run: impl FnOnce(Exporter, &OsStr) -> Result<T>) -> Result<T> {
        if let (CheckpointSource::Hub { id, .. }, false) = (&self.source, self.offline) {
            self.licence_shown.call_once(|| hub::show_licence(id));
        }
        let hint = self.source.catalog_entry().and_then(|entry| entry.if_missing.as_ref());
        match (run(Exporter::set_up(&self.home, self.offline)?, &self.pinned()), hint) {
            (Err(error), Some(hint)) if ErrorKind::of(&error) == ErrorKind::NotFound => {
                reject!(NotFound, "{error:#}.\n{hint}")
            }
            (outcome, _) => outcome,
        }
    }

    /// The source at the catalog's commit, or else at the stored bundle's, since a branch moves on.
    fn pinned(&self) -> OsString {
        let stored = self.stored_bundle();
        match (&self.source, self.source.pin().or_else(|| stored.as_ref()?.revision())) {
            (CheckpointSource::Hub { id, .. }, Some(commit)) => format!("{id}@{commit}").into(),
            _ => self.source.argument(),
        }
    }
}

/// The name of the bundle that any release stored for `source`, or else the name for a new one.
///
/// A local checkpoint may have changed since, so its bundle must have a name that it could get now.
fn name_in_use(source: &CheckpointSource, home: &Path) -> String {
    let (own, key) = (source.stored_name(), source.key());
    if home.join(BUNDLES).join(&own).exists() {
        return own;
    }
    let is_same_checkpoint = |name: &String| match source {
        CheckpointSource::Hub { .. } => true,
        CheckpointSource::Local(_) => {
            exporter::unpacked_fingerprints(home).any(|salt| source.salted_name(&salt) == *name)
        }
    };
    let names = disk::entries(&home.join(BUNDLES)).map(|dir| disk::file_name(&dir).to_owned());
    names.filter(|name| name.starts_with(&key)).find(is_same_checkpoint).unwrap_or(own)
}

/// Keeps other processes from exporting or removing any stored bundle of the same source.
pub fn lock_model(home: &Path, stored_name: &str) -> Result<fs::File> {
    let key = stored_name.get(..stored_name.len().saturating_sub(8)).unwrap_or(stored_name);
    disk::lock(&home.join(BUNDLES).join(format!(".{key}.lock")))
}
