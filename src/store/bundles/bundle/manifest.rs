//! A bundle's `manifest.json`, as `export/voxlet_export/bundle.py` writes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::config::Dtype;
use crate::error::reject;
use crate::plan::Footprint;
use crate::store::checksums::Checksums;

pub const MANIFEST: &str = "manifest.json";
const FORMAT_VERSION: u64 = 1;
/// A manifest starts with these bytes, eight hex digits and a quote: the CRC-32 of all that follows.
const SEAL: &str = r#"{"crc32": ""#;
pub const REMEDY: &str = "copy or export the bundle again";

/// A raw row-major matrix that is read on the host, such as a token embedding.
#[derive(Clone, Debug, Deserialize)]
pub struct TableFile {
    #[serde(rename = "file")]
    pub path: PathBuf,
    pub dtype: Dtype,
    pub rows: usize,
    pub width: usize,
}

#[derive(Debug, Deserialize)]
pub struct Manifest {
    pub family: String,
    /// See [`graph_version`](crate::store::bundles::exporter::graph_version). Empty before 0.2.0.
    #[serde(default)]
    pub graph_version: String,
    pub source: Provenance,
    pub footprint: Footprint,
    #[serde(default)]
    pub model: serde_json::Value,
    #[serde(default)]
    pub tables: BTreeMap<String, TableFile>,
    /// Variant, then graph, to file name.
    pub variants: BTreeMap<String, BTreeMap<String, String>>,
    /// By the file name of each graph in standard ops.
    #[serde(default)]
    pub standard: BTreeMap<String, StandardEntry>,
    pub files: Checksums,
}

#[derive(Debug, Deserialize)]
pub struct StandardEntry {
    pub weights: String,
    pub profile: BTreeMap<String, Vec<Dimension>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub enum Dimension {
    Fixed(usize),
    /// The least, the usual and the largest size.
    Range([usize; 3]),
    /// The name of a range that follows from the plan.
    Planned(String),
}

#[derive(Debug, Deserialize)]
pub struct Provenance {
    pub name: String,
    /// A commit on Hugging Face, or a digest of a folder's names, sizes and times.
    pub revision: Option<String>,
}

impl Manifest {
    pub fn read(dir: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u64,
        }

        let path = dir.join(MANIFEST);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                reject!(NotFound, "{} is not a bundle: it has no {MANIFEST}", dir.display())
            }
            other => other.with_context(|| format!("can't read {}", path.display()))?,
        };
        // The version comes first, because a later format may change anything else.
        if let Ok(Versioned { format_version }) = serde_json::from_slice(&json)
            && format_version != FORMAT_VERSION
        {
            reject!(
                Unsupported,
                "the bundle {} has format {format_version} and this voxlet reads format \
                 {FORMAT_VERSION}; upgrade voxlet, or export the model again with this one",
                dir.display()
            );
        }
        let sealed = json.split_at_checked(seal_of(b"").len());
        if sealed.is_none_or(|(seal, rest)| seal != seal_of(rest).as_bytes()) {
            reject!(InvalidInput, "{} is damaged (wrong checksum); {REMEDY}", path.display());
        }
        match serde_json::from_slice(&json) {
            Ok(manifest) => Ok(manifest),
            Err(error) => {
                reject!(InvalidInput, "{} is damaged ({error}); {REMEDY}", path.display())
            }
        }
    }
}

pub fn seal_of(rest: &[u8]) -> String {
    format!("{SEAL}{:08x}\"", crc32fast::hash(rest))
}
