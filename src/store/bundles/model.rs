//! A model as the user names it, and the way from there to a bundle.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::bundle::{Bundle, MANIFEST, shell_quote};
use super::exporter::{self, Exporter};
use super::hub;
use super::source::CheckpointSource;
use crate::error::reject;
use crate::plan::{BundlePart, Footprint};
use crate::store::disk::FolderLock;
use crate::store::{checksums, disk, home};

/// The folders of voxlet's home that hold one entry for each stored model.
pub(super) const BUNDLES: &str = "bundles";
pub(super) const DESCRIPTIONS: &str = "descriptions";

/// A model that has been found, and whose footprint is known, but perhaps not downloaded or
/// exported.
#[derive(Clone, Debug)]
pub struct ResolvedModel {
    name: String,
    description: Description,
    origin: ModelOrigin,
}

#[derive(Clone, Debug)]
enum ModelOrigin {
    /// The user's own bundle folder, which voxlet only reads.
    Bundle(Bundle),
    Checkpoint(Checkpoint),
    /// What another version of voxlet stored, and why this one can't export the model again.
    Outdated {
        bundle: Bundle,
        cause: String,
    },
}

#[derive(Clone, Debug, Deserialize)]
struct Description {
    family: String,
    footprint: Footprint,
}

#[derive(Clone, Debug)]
struct Checkpoint {
    source: CheckpointSource,
    home: PathBuf,
    stored_name: String,
    offline: bool,
    licence_shown: Arc<Once>,
}

impl ResolvedModel {
    /// Finds a model by catalog name, Hugging Face id or path. Fetches config files at most.
    pub fn resolve(name: &str, offline: bool) -> Result<Self> {
        let source = CheckpointSource::parse(name)?;
        let name = source.name().to_owned();
        if let CheckpointSource::Local(dir) = &source
            && is_bundle(dir)
        {
            let bundle = Bundle::open(dir)?;
            let description = Description::with_fixed_variants(&bundle);
            return Ok(Self { name, description, origin: ModelOrigin::Bundle(bundle) });
        }
        let checkpoint = Checkpoint::new(source, home()?, offline);
        match checkpoint.describe() {
            Ok(description) => {
                Ok(Self { name, description, origin: ModelOrigin::Checkpoint(checkpoint) })
            }
            Err(cause) => Self::outdated(&checkpoint, cause),
        }
    }

    /// After an export has failed for `cause`, the same model as another version of voxlet stored
    /// it. If none did, the error is `cause`.
    pub fn fall_back(&self, cause: anyhow::Error) -> Result<Self> {
        match &self.origin {
            ModelOrigin::Checkpoint(checkpoint) => Self::outdated(checkpoint, cause),
            ModelOrigin::Bundle(_) | ModelOrigin::Outdated { .. } => Err(cause),
        }
    }

    fn outdated(checkpoint: &Checkpoint, cause: anyhow::Error) -> Result<Self> {
        let Some(bundle) = checkpoint.find_outdated() else { return Err(cause) };
        let (name, cause) = (checkpoint.source.name().to_owned(), format!("{cause:#}"));
        tracing::warn!(
            "using the bundle of {name} that another version of voxlet stored, which has only {}, \
             because exporting it again failed: {cause}",
            bundle.variants().join(", ")
        );
        let description = Description::with_fixed_variants(&bundle);
        Ok(Self { name, description, origin: ModelOrigin::Outdated { bundle, cause } })
    }

    /// The catalog name, the Hugging Face id, or the name of the folder or Piper voice.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn family(&self) -> &str {
        &self.description.family
    }

    pub fn footprint(&self) -> &Footprint {
        &self.description.footprint
    }

    /// A bundle that has `variants`, downloaded and exported first if need be.
    pub fn bundle(&self, variants: &[BundlePart]) -> Result<Bundle> {
        match &self.origin {
            ModelOrigin::Checkpoint(checkpoint) => checkpoint.store(variants),
            ModelOrigin::Bundle(_) | ModelOrigin::Outdated { .. } => self.export(None, variants),
        }
    }

    /// Makes `out`, or else the stored bundle, hold all of `variants`, and repairs its damaged
    /// files.
    pub fn export(&self, out: Option<&Path>, variants: &[BundlePart]) -> Result<Bundle> {
        match (&self.origin, out) {
            (ModelOrigin::Checkpoint(checkpoint), Some(out)) => checkpoint.export(out, variants),
            (ModelOrigin::Checkpoint(checkpoint), None) => {
                checkpoint.verify_and_repair(checkpoint.store(variants)?, variants)
            }
            (ModelOrigin::Bundle(bundle), Some(out))
                if !out.canonicalize().is_ok_and(|out| out == bundle.dir()) =>
            {
                reject!(
                    InvalidInput,
                    "{} is a bundle already; copy the folder, or export its checkpoint with -m {}",
                    bundle.dir().display(),
                    bundle.source()
                )
            }
            (ModelOrigin::Bundle(bundle), _) => {
                variants.iter().try_for_each(|variant| bundle.require(variant))?;
                bundle.verify_once()?;
                Ok(bundle.clone())
            }
            (ModelOrigin::Outdated { cause, .. }, Some(_)) => reject!(NotFound, "{cause}"),
            (ModelOrigin::Outdated { bundle, cause }, None) => {
                if let Some(lacking) = variants.iter().find(|variant| !bundle.has(variant)) {
                    reject!(NotFound, "{} can't be exported as {lacking}: {cause}", self.name);
                }
                bundle.verify_once()?;
                Ok(bundle.clone())
            }
        }
    }
}

/// A checkpoint may come with some other tool's `manifest.json`.
fn is_bundle(dir: &Path) -> bool {
    fs::read(dir.join(MANIFEST)).is_ok_and(|json| {
        String::from_utf8_lossy(&json).contains("\"format_version\"")
            || !dir.join("config.json").exists()
    })
}

impl From<&Bundle> for Description {
    fn from(bundle: &Bundle) -> Self {
        Self { family: bundle.family().to_owned(), footprint: bundle.footprint().clone() }
    }
}

impl Description {
    /// Of a bundle to which no variant can be added.
    fn with_fixed_variants(bundle: &Bundle) -> Self {
        let mut description = Self::from(bundle);
        let variants = bundle.variants().into_iter().map(String::from);
        description.footprint.only_variants = Some(variants.collect());
        description
    }
}

impl Checkpoint {
    fn new(source: CheckpointSource, home: PathBuf, offline: bool) -> Self {
        let stored_name = source.stored_name();
        Self { source, home, stored_name, offline, licence_shown: Arc::new(Once::new()) }
    }

    fn stored(&self, folder: &str) -> PathBuf {
        self.home.join(folder).join(&self.stored_name)
    }

    fn describe(&self) -> Result<Description> {
        if let Ok(bundle) = Bundle::open_unchecked(&self.stored(BUNDLES)) {
            return Ok((&bundle).into());
        }
        let cached = fs::read(self.stored(DESCRIPTIONS)).unwrap_or_default();
        if let Ok(description) = serde_json::from_slice(&cached) {
            return Ok(description);
        }
        let mut json = self.exporter()?.describe(self.source.argument());
        if let (CheckpointSource::Hub(id), None) = (&self.source, self.source.catalog_entry()) {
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

    /// The stored bundle, once it holds `variants` and no file of it is known to be damaged.
    fn store(&self, variants: &[BundlePart]) -> Result<Bundle> {
        if let Ok(Some(bundle)) = self.find_stored(variants) {
            return Ok(bundle);
        }
        // Locking fails if the home is read-only. That error is held back, so that any damage is
        // reported first.
        let exporting = lock_model(&self.home, &self.stored_name);
        let bundle = match self.find_stored(variants) {
            Ok(Some(bundle)) => return Ok(bundle),
            Ok(None) => exporting.and_then(|_lock| self.export(&self.stored(BUNDLES), variants))?,
            Err(damage) => self.repair(&damage, exporting, variants)?,
        };
        if let Err(error) = self.remove_superseded(BUNDLES) {
            tracing::warn!("an outdated bundle remains: {error:#}");
        }
        Ok(bundle)
    }

    /// `None` if it is absent or lacks one of `variants`, and an error if it is damaged.
    ///
    /// Its name says that this exporter wrote it, so its weights are known to be finite.
    fn find_stored(&self, variants: &[BundlePart]) -> Result<Option<Bundle>> {
        let dir = self.stored(BUNDLES);
        if !dir.exists() {
            return Ok(None);
        }
        let Ok(bundle) = Bundle::open_unchecked(&dir) else {
            reject!(InvalidInput, "{} is damaged or missing", dir.join(MANIFEST).display());
        };
        bundle.verify_changed()?;
        Ok(variants.iter().all(|each| bundle.has(each)).then_some(bundle))
    }

    /// The bundle that another version of the exporter stored for this checkpoint.
    ///
    /// A local checkpoint may have changed since, so its bundle must have the name that one of the
    /// home's exporters would give it now.
    fn find_outdated(&self) -> Option<Bundle> {
        let is_same_checkpoint = |name: &str| match self.source {
            CheckpointSource::Hub(_) => name.starts_with(&self.source.key()),
            CheckpointSource::Local(_) => exporter::unpacked_versions(&self.home)
                .any(|version| self.source.stored_name_for(&version) == name),
        };
        disk::entries(&self.home.join(BUNDLES))
            .filter(|dir| *dir != self.stored(BUNDLES) && is_same_checkpoint(disk::file_name(dir)))
            .find_map(|dir| Bundle::open_unchecked(&dir).ok())
    }

    /// Has the exporter write the damaged files again, or all of them if that is the manifest.
    fn repair(
        &self,
        damage: &anyhow::Error,
        exporting: Result<fs::File>,
        variants: &[BundlePart],
    ) -> Result<Bundle> {
        let (dir, name) = (self.stored(BUNDLES), self.source.name());
        let repaired = exporting.and_then(|_lock| {
            tracing::warn!("repairing the stored bundle of {name}: {damage:#}");
            if Bundle::open_unchecked(&dir).is_err() {
                FolderLock::acquire(&self.home.join(BUNDLES))?.remove(&self.stored_name)?;
            }
            self.export(&dir, variants)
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

    /// Also finds damage that left no trace in a file's times, as a failing disk's does.
    fn verify_and_repair(&self, stored: Bundle, variants: &[BundlePart]) -> Result<Bundle> {
        match stored.verify() {
            Ok(()) => Ok(stored),
            Err(damage) => {
                self.repair(&damage, lock_model(&self.home, &self.stored_name), variants)
            }
        }
    }

    fn export(&self, out: &Path, variants: &[BundlePart]) -> Result<Bundle> {
        let exporter = self.exporter()?;
        let variants: Vec<_> = variants.iter().map(BundlePart::to_string).collect();
        tracing::info!("exporting {} as {}", self.source.name(), variants.join(", "));
        exporter.export(self.source.argument(), out, &variants)?;
        Bundle::open(out)
    }

    /// Removes what was stored for earlier states of this checkpoint or of the exporter.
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

    /// The exporter, once the user has been told the terms of what it may download.
    fn exporter(&self) -> Result<Exporter> {
        if let (CheckpointSource::Hub(id), false) = (&self.source, self.offline) {
            self.licence_shown.call_once(|| hub::show_licence(id));
        }
        Exporter::set_up(&self.home, self.offline)
    }
}

/// Keeps other processes from exporting or removing any stored bundle of the same source.
pub(super) fn lock_model(home: &Path, stored_name: &str) -> Result<fs::File> {
    let key = stored_name.get(..stored_name.len().saturating_sub(8)).unwrap_or(stored_name);
    disk::lock(&home.join(BUNDLES).join(format!(".{key}.lock")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::bundles::bundle::tests::{GPU_VARIANT, VARIANT, assert_fails, write_bundle};

    fn whisper_base(home: &Path) -> Checkpoint {
        Checkpoint::new(CheckpointSource::parse("whisper-base").unwrap(), home.to_owned(), true)
    }

    #[test]
    fn a_stored_bundle_needs_no_exporter() {
        let home = tempfile::tempdir().unwrap();
        let checkpoint = whisper_base(home.path());
        write_bundle(&checkpoint.stored(BUNDLES), |_| ());
        assert_eq!(checkpoint.describe().unwrap().family, "whisper");
        assert_eq!(checkpoint.store(&[VARIANT.into()]).unwrap().variants(), [VARIANT.to_string()]);
        assert_eq!(disk::entries(home.path()).collect::<Vec<_>>(), [home.path().join(BUNDLES)]);
    }

    #[test]
    fn only_the_same_source_is_superseded() {
        let home = tempfile::tempdir().unwrap();
        let checkpoint = whisper_base(home.path());
        let other = CheckpointSource::Hub("someone/whisper-base".into()).stored_name();
        let names = [checkpoint.stored_name.clone(), other, checkpoint.source.key() + "00000000"];
        let dirs = names.map(|name| home.path().join(BUNDLES).join(name));
        dirs.iter().for_each(|dir| write_bundle(dir, |_| ()));
        checkpoint.remove_superseded(BUNDLES).unwrap();
        assert_eq!(dirs.map(|dir| dir.exists()), [true, true, false]);
    }

    #[test]
    fn another_versions_bundle_stands_in_with_its_variants_fixed() {
        let home = tempfile::tempdir().unwrap();
        let checkpoint = whisper_base(home.path());
        let outdated = || ResolvedModel::outdated(&checkpoint, anyhow::anyhow!("no Python"));
        let other = CheckpointSource::Hub("someone/whisper-base".into()).stored_name_for("old");
        write_bundle(&home.path().join(BUNDLES).join(other), |_| ());
        assert_fails(outdated(), "no Python");

        let dir = home.path().join(BUNDLES).join(checkpoint.source.stored_name_for("old"));
        write_bundle(&dir, |_| ());
        let model = outdated().unwrap();
        assert_eq!(model.footprint().only_variants, Some(vec![VARIANT.to_string()]));
        assert_eq!(model.bundle(&[VARIANT.into()]).unwrap().dir(), dir);
        assert_fails(model.bundle(&[GPU_VARIANT.into()]), "as gpu-fp16-none-math: no Python");
        assert_fails(model.export(Some(home.path()), &[]), "no Python");
        fs::write(dir.join("tokens.table"), [1; 11]).unwrap();
        assert_fails(model.bundle(&[VARIANT.into()]), "tokens.table");
    }

    #[test]
    fn no_bundle_stands_in_for_a_local_checkpoint_that_has_changed() {
        let (home, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let source = CheckpointSource::Local(folder.path().to_owned());
        fs::create_dir_all(home.path().join("exporter/old")).unwrap();
        write_bundle(&home.path().join(BUNDLES).join(source.stored_name_for("old")), |_| ());
        let found = || Checkpoint::new(source.clone(), home.path().into(), true).find_outdated();
        assert!(found().is_some());
        fs::write(folder.path().join("model.safetensors"), "retrained").unwrap();
        assert!(found().is_none());
    }

    #[test]
    fn a_users_bundle_is_used_as_it_is() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("edge");
        write_bundle(&dir, |_| ());
        let model = ResolvedModel::resolve(dir.to_str().unwrap(), true).unwrap();
        assert_eq!((model.name(), model.family()), ("edge", "whisper"));
        assert_eq!(model.bundle(&[VARIANT.into()]).unwrap().dir(), dir.canonicalize().unwrap());
        assert_fails(model.bundle(&[GPU_VARIANT.into()]), "voxlet export -m openai/whisper-base");
        assert_fails(model.export(Some(root.path()), &[]), "is a bundle already");
    }
}
