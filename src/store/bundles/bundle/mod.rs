//! A bundle: the folder of graphs, weights and tokenizer that the exporter writes.

mod manifest;
#[cfg(test)]
pub(in crate::store) mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

pub use self::manifest::{Dimension, MANIFEST, TableFile};
use self::manifest::{Manifest, Provenance, REMEDY, StandardEntry};
use crate::config::Dtype;
use crate::error::reject;
use crate::plan::{BundlePart, Footprint, Form, Variant};
use crate::store::{checksums, disk, shell_quote};

/// An exported model whose files are all present. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Bundle {
    dir: PathBuf,
    manifest: Arc<Manifest>,
}

/// What an engine is built from.
pub struct StandardGraph {
    /// Stands for the graph's nodes and weights.
    pub fingerprint: String,
    /// The inputs whose shapes vary.
    pub profile: BTreeMap<String, Vec<Dimension>>,
}

impl Bundle {
    /// Reads the manifest, and checks that each file that it lists is there at its full size.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let bundle = Self::open_unchecked(dir.as_ref())?;
        for (name, expected) in &bundle.manifest.files {
            checksums::verify_size(&bundle.dir.join(name), expected).map_err(needs_new_copy)?;
        }
        Ok(bundle)
    }

    /// Reads only the manifest.
    pub(super) fn open_unchecked(dir: &Path) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        let manifest = Arc::new(Manifest::read(&dir)?);
        let lies_outside = |name: &&String| disk::file_name(Path::new(name)) != *name;
        if let Some(name) = manifest.files.keys().find(|name| name.is_empty() || lies_outside(name))
        {
            let dir = dir.display();
            reject!(InvalidInput, "the bundle {dir} lists {name:?}, which lies outside it");
        }
        Ok(Self { dir, manifest })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn family(&self) -> &str {
        &self.manifest.family
    }

    pub fn footprint(&self) -> &Footprint {
        &self.manifest.footprint
    }

    /// The checkpoint that the bundle was exported from.
    pub fn source(&self) -> &str {
        &self.manifest.source.name
    }

    /// Which state of that checkpoint: for one from Hugging Face, its commit.
    pub fn revision(&self) -> Option<&str> {
        self.manifest.source.revision.as_deref()
    }

    /// The checkpoint as `-m` takes it, at the revision that the bundle holds.
    pub(super) fn pinned_source(&self) -> String {
        match self.revision().filter(|_| Path::new(self.source()).is_relative()) {
            Some(commit) => format!("{}@{commit}", self.source()),
            None => self.source().to_owned(),
        }
    }

    pub(super) fn graph_version(&self) -> &str {
        &self.manifest.graph_version
    }

    /// The same for all bundles of one checkpoint, whatever their variants.
    pub fn identity(&self) -> String {
        let Provenance { name, revision } = &self.manifest.source;
        disk::fingerprint([name, revision.as_deref().unwrap_or_default()])
    }

    /// The family's own dimensions and token ids.
    pub fn model_config<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.manifest.model).with_context(|| {
            let (dir, family) = (self.dir.display(), self.family());
            format!("the manifest in {dir} doesn't describe a {family} model")
        })
    }

    /// The path of a file that the manifest lists.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        if !self.manifest.files.contains_key(name) {
            reject!(InvalidInput, "the bundle {} has no {name}; {REMEDY}", self.dir.display());
        }
        Ok(self.dir.join(name))
    }

    pub fn variants(&self) -> Vec<&str> {
        self.manifest.variants.keys().map(String::as_str).collect()
    }

    pub fn has(&self, part: &BundlePart) -> bool {
        let names = self.footprint().graphs.iter().map(|graph| &graph.name);
        let mut names = names.filter(|name| part.graph.as_ref().is_none_or(|only| *name == only));
        self.manifest
            .variants
            .get(&part.variant.to_string())
            .is_some_and(|it| names.all(|name| it.contains_key(name)))
    }

    pub fn standard(&self, variant: Variant, name: &str) -> Result<StandardGraph> {
        let path = self.graph(variant, name)?;
        let file = disk::file_name(&path);
        let Some(StandardEntry { weights, profile }) = self.manifest.standard.get(file) else {
            reject!(InvalidInput, "the manifest has no profile for {}; {REMEDY}", path.display());
        };
        let sums = [file, weights].map(|name| format!("{:?}", self.manifest.files.get(name)));
        let fingerprint = disk::fingerprint(sums.into_iter().chain([self.identity()]));
        Ok(StandardGraph { fingerprint, profile: profile.clone() })
    }

    /// The ONNX file of one graph in one variant.
    pub fn graph(&self, variant: Variant, name: &str) -> Result<PathBuf> {
        self.require(&BundlePart::graph(variant, name))?;
        let Some(file) =
            self.manifest.variants.get(&variant.to_string()).and_then(|it| it.get(name))
        else {
            let dir = self.dir.display();
            reject!(InvalidInput, "the bundle {dir} has no {name} graph for {variant}; {REMEDY}");
        };
        self.file(file)
    }

    /// Unless [`Self::has`], an error that gives the command to add what is `wanted`.
    pub(super) fn require(&self, wanted: &BundlePart) -> Result<()> {
        if !self.has(wanted) {
            let dir = self.dir.to_string_lossy();
            let hint = match wanted.variant.on_gpu {
                true => "\nOn a machine without the GPU, name it too, as in `--assume-gpu t4`.",
                false => "",
            };
            reject!(
                NotFound,
                "the bundle {dir} has no {wanted} variant, only {}. To add it, run:\n  \
                 voxlet export -m {} --out {} {}{hint}",
                self.variants().join(", "),
                shell_quote(&self.pinned_source()),
                shell_quote(&dir),
                export_flags(wanted.variant),
            );
        }
        Ok(())
    }

    pub fn table(&self, name: &str) -> Result<TableFile> {
        let Some(table) = self.manifest.tables.get(name) else {
            reject!(
                InvalidInput,
                "the bundle {} has no {name} table; {REMEDY}",
                self.dir.display()
            );
        };
        let file = table.path.to_string_lossy();
        let path = self.file(&file)?;
        let TableFile { dtype, rows, width, .. } = *table;
        let value_bytes = if dtype == Dtype::Fp32 { 4 } else { 2 };
        let bytes = (rows as u64).saturating_mul(width as u64).saturating_mul(value_bytes);
        if bytes != self.manifest.files[file.as_ref()].bytes {
            reject!(
                InvalidInput,
                "{} doesn't hold {rows} x {width} values; {REMEDY}",
                path.display()
            );
        }
        Ok(TableFile { path, dtype, rows, width })
    }

    /// Reads every file and compares it with its checksum.
    pub fn verify(&self) -> Result<()> {
        checksums::verify(&self.dir, &self.manifest.files).map_err(needs_new_copy)
    }

    /// The first damaged file among those that are new or have changed. The error names no remedy.
    pub(super) fn verify_changed(&self) -> Result<()> {
        checksums::verify_once(&self.dir, &self.manifest.files)
    }

    /// Like [`Self::verify`], once for each state of its files.
    pub(super) fn verify_once(&self) -> Result<()> {
        self.verify_changed().map_err(needs_new_copy)
    }
}

fn needs_new_copy(damage: anyhow::Error) -> anyhow::Error {
    checksums::with_remedy(&damage, REMEDY)
}

/// The options that make the plan choose `variant`.
fn export_flags(Variant { on_gpu, dtype, quantize, form }: Variant) -> String {
    let provider = if on_gpu { "cuda" } else { "cpu" };
    let form = match form {
        Form::Own => " --kernels own",
        Form::Fused if on_gpu => " --kernels stock",
        Form::Fused => "",
        Form::Math => " --attention math",
        Form::Standard => " --standard-ops",
    };
    format!("--provider {provider} --dtype {dtype} --quantize {quantize}{form}")
}
