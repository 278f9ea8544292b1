//! A model as the user names it, and the way from there to a bundle.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::bundle::{Bundle, MANIFEST};
use super::checkpoint::{Checkpoint, Description};
use super::source::CheckpointSource;
use crate::error::reject;
use crate::plan::{BundlePart, Footprint};
use crate::store::helpers::DETECTOR;
use crate::store::home;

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
    /// A bundle that voxlet only reads.
    Bundle(Bundle),
    Checkpoint(Checkpoint),
}

impl ResolvedModel {
    /// Finds a model that is about to run, by catalog name, Hugging Face id or path.
    ///
    /// A stored bundle that an upgrade has outdated is exported again, or else runs as it is.
    pub fn resolve(name: &str, offline: bool) -> Result<Self> {
        Self::find(name, offline, |checkpoint, outdated| {
            // A new bundle can't run without Silero, and the outdated one can.
            if outdated.footprint().transcribes() {
                DETECTOR.find(None, offline)?;
            }
            checkpoint.renew()
        })
    }

    /// Like [`Self::resolve`], but exports nothing, and fetches config files at most.
    pub fn look_up(name: &str, offline: bool) -> Result<Self> {
        Self::find(name, offline, |checkpoint, _| checkpoint.describe().map(drop))
    }

    /// An outdated bundle is used as it is if `update` fails.
    fn find(
        name: &str,
        offline: bool,
        update: impl Fn(&Checkpoint, &Bundle) -> Result<()>,
    ) -> Result<Self> {
        let source = CheckpointSource::parse(name)?;
        let name = source.name().to_owned();
        if let CheckpointSource::Local(dir) = &source
            && is_bundle(dir)
        {
            return Ok(Self::of_bundle(name, Bundle::open(dir)?));
        }
        let checkpoint = Checkpoint::new(source, home()?, offline);
        if let Some(bundle) = checkpoint.outdated_bundle()
            && let Err(cause) = update(&checkpoint, &bundle)
        {
            tracing::warn!(
                "using the bundle of {name} that another version of voxlet stored, which has only \
                 {}, because it can't be exported again: {cause:#}",
                bundle.variants().join(", ")
            );
            return Ok(Self::of_bundle(name, bundle));
        }
        let description = checkpoint.describe()?;
        Ok(Self { name, description, origin: ModelOrigin::Checkpoint(checkpoint) })
    }

    fn of_bundle(name: String, bundle: Bundle) -> Self {
        let mut description = Description::from(&bundle);
        let variants = bundle.variants().into_iter().map(String::from);
        description.footprint.only_variants = Some(variants.collect());
        Self { name, description, origin: ModelOrigin::Bundle(bundle) }
    }

    /// The catalog name, the Hugging Face id, or the name of the folder or Piper voice.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its folder, if it is a bundle that voxlet only reads.
    pub fn folder(&self) -> Option<&Path> {
        match &self.origin {
            ModelOrigin::Bundle(bundle) => Some(bundle.dir()),
            ModelOrigin::Checkpoint(_) => None,
        }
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
            ModelOrigin::Bundle(_) => self.export(None, variants),
        }
    }

    /// Makes `out`, or else the stored bundle, hold all of `variants`, and repairs its damaged
    /// files.
    pub fn export(&self, out: Option<&Path>, variants: &[BundlePart]) -> Result<Bundle> {
        match (&self.origin, out) {
            (ModelOrigin::Checkpoint(checkpoint), Some(out)) => checkpoint.export_to(out, variants),
            (ModelOrigin::Checkpoint(checkpoint), None) => checkpoint.store_verified(variants),
            (ModelOrigin::Bundle(bundle), Some(out))
                if !out.canonicalize().is_ok_and(|out| out == bundle.dir()) =>
            {
                reject!(
                    InvalidInput,
                    "{} is a bundle already; copy the folder, or export its checkpoint with -m {}",
                    bundle.dir().display(),
                    bundle.pinned_source()
                )
            }
            (ModelOrigin::Bundle(bundle), _) => {
                variants.iter().try_for_each(|variant| bundle.require(variant))?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::bundles::bundle::tests::{GPU_VARIANT, VARIANT, assert_fails, write_bundle};

    #[test]
    fn a_users_bundle_is_used_as_it_is() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("edge");
        write_bundle(&dir, |_| ());
        let model = ResolvedModel::resolve(dir.to_str().unwrap(), true).unwrap();
        assert_eq!((model.name(), model.family()), ("edge", "whisper"));
        assert_eq!(model.bundle(&[VARIANT.into()]).unwrap().dir(), dir.canonicalize().unwrap());
        assert_fails(model.bundle(&[GPU_VARIANT.into()]), "export -m openai/whisper-base@abc ");
        assert_fails(model.export(Some(root.path()), &[]), "is a bundle already");
    }
}
