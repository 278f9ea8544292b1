//! A bundle: the folder of graphs, weights and tokenizer that the exporter writes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::finite::{self, WeightScan};
use crate::config::Dtype;
use crate::error::reject;
use crate::plan::{BundlePart, Footprint, Form, Variant};
use crate::store::checksums::Checksums;
use crate::store::{checksums, disk, verified};

pub(crate) const MANIFEST: &str = "manifest.json";
const FORMAT_VERSION: u64 = 1;
/// A manifest starts with these bytes, eight hex digits and a quote: the CRC-32 of all that follows.
const SEAL: &str = r#"{"crc32": ""#;
const REMEDY: &str = "copy or export the bundle again";

/// An exported model whose files are all present. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Bundle {
    dir: PathBuf,
    manifest: Arc<Manifest>,
}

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
struct Manifest {
    family: String,
    source: Provenance,
    footprint: Footprint,
    #[serde(default)]
    model: serde_json::Value,
    #[serde(default)]
    tables: BTreeMap<String, TableFile>,
    /// Variant, then graph, to file name.
    variants: BTreeMap<String, BTreeMap<String, String>>,
    /// By the file name of each graph in standard ops.
    #[serde(default)]
    standard: BTreeMap<String, StandardEntry>,
    files: Checksums,
}

#[derive(Debug, Deserialize)]
struct StandardEntry {
    weights: String,
    profile: BTreeMap<String, Vec<Dimension>>,
}

/// What an engine is built from.
pub struct StandardGraph {
    /// Stands for the graph's nodes and weights.
    pub fingerprint: String,
    /// The inputs whose shapes vary.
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
struct Provenance {
    name: String,
    revision: Option<String>,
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
                shell_quote(self.source()),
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

    /// Checks a bundle that any exporter may have written, once for each state of its files.
    pub(crate) fn verify_once(&self) -> Result<()> {
        self.verify_changed().map_err(needs_new_copy)?;
        // The manifest stands for all the files, since they have matched its checksums.
        verified::check_once("finite", &self.dir, [(MANIFEST, ())], |_, ()| self.ensure_finite())
    }

    fn ensure_finite(&self) -> Result<()> {
        let refuse = |what: String| {
            reject!(
                InvalidInput,
                "{what} of the bundle {} holds NaN or infinity, so its checkpoint's weights may be \
                 damaged; download or copy {} again, and export it to a new folder",
                self.dir.display(),
                self.source()
            )
        };
        for name in self.manifest.tables.keys() {
            let TableFile { path, dtype, .. } = self.table(name)?;
            if !finite::file_is_finite(&path, 0, path.metadata()?.len(), dtype)? {
                return refuse(format!("the {name} table"));
            }
        }
        let graphs = self.manifest.variants.values().flat_map(BTreeMap::values);
        let (mut scan, prebuilt) = (WeightScan::default(), self.footprint().prebuilt);
        for graph in BTreeSet::from_iter(graphs) {
            if let Some(tensor) = scan.first_non_finite(&self.file(graph)?, prebuilt)? {
                return refuse(format!("tensor {tensor}"));
            }
        }
        Ok(())
    }
}

fn needs_new_copy(damage: anyhow::Error) -> anyhow::Error {
    checksums::with_remedy(&damage, REMEDY)
}

impl Manifest {
    fn read(dir: &Path) -> Result<Self> {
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

fn seal_of(rest: &[u8]) -> String {
    format!("{SEAL}{:08x}\"", crc32fast::hash(rest))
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

/// `text` as it must be typed to reach a command as one argument.
pub(crate) fn shell_quote(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+@:".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::Quantize;

    pub const VARIANT: Variant =
        Variant { on_gpu: false, dtype: Dtype::Fp32, quantize: Quantize::Int8, form: Form::Fused };
    pub const GPU_VARIANT: Variant =
        Variant { on_gpu: true, dtype: Dtype::Fp16, quantize: Quantize::None, form: Form::Math };

    /// Writes a small bundle, after `edit` has changed the manifest.
    pub fn write_bundle(dir: &Path, edit: impl FnOnce(&mut Value)) {
        fs::create_dir_all(dir).unwrap();
        // An ONNX model with a version and a producer, and no graph.
        fs::write(dir.join("decoder.onnx"), "\x08\x0a\x12\x05tests").unwrap();
        fs::write(dir.join("tokens.table"), [0; 12]).unwrap();
        let mut manifest = json!({
            "format_version": 1,
            "family": "whisper",
            "source": {"name": "openai/whisper-base", "revision": "abc"},
            "footprint": {"trained_dtype": "fp16", "graphs": [], "steps_per_second": {}},
            "model": {"mels": 80},
            "tables": {"tokens": {"file": "tokens.table", "dtype": "fp16", "rows": 3, "width": 2}},
            "variants": {"cpu-fp32-int8-fused": {"decoder": "decoder.onnx"}},
            "files": {
                "decoder.onnx": {"bytes": 9, "crc32": 0xb8df_bd69_u32},
                "tokens.table": {"bytes": 12, "crc32": 0x7bd5_c66f_u32},
            },
        });
        edit(&mut manifest);
        let rest = manifest.to_string().replacen('{', ",", 1);
        fs::write(dir.join(MANIFEST), seal_of(rest.as_bytes()) + &rest).unwrap();
    }

    fn open(edit: impl FnOnce(&mut Value)) -> Result<Bundle> {
        let dir = tempfile::tempdir().unwrap();
        write_bundle(dir.path(), edit);
        Bundle::open(dir.path())
    }

    #[track_caller]
    pub fn assert_fails<T>(result: Result<T, impl std::fmt::Display>, expected: &str) {
        let message = format!("{:#}", result.err().expect("an error"));
        assert!(message.contains(expected), "{message}");
    }

    #[test]
    fn finds_graphs_tables_and_the_model_config() {
        let bundle = open(|_| ()).unwrap();
        assert_eq!(bundle.graph(VARIANT, "decoder").unwrap(), bundle.dir().join("decoder.onnx"));
        let table = bundle.table("tokens").unwrap();
        assert_eq!((table.dtype, table.rows, table.width), (Dtype::Fp16, 3, 2));
        assert_eq!(bundle.model_config::<BTreeMap<String, u32>>().unwrap()["mels"], 80);
        assert_fails(bundle.graph(VARIANT, "encoder"), "no encoder graph");
    }

    #[test]
    fn identity_follows_the_checkpoint_and_not_the_variants() {
        let identity = open(|_| ()).unwrap().identity();
        assert_eq!(open(|m| m["variants"] = json!({})).unwrap().identity(), identity);
        assert_ne!(open(|m| m["source"]["revision"] = json!("d")).unwrap().identity(), identity);
    }

    #[test]
    fn bad_manifests_are_refused_with_the_cause() {
        assert_fails(open(|m| *m = json!({"format_version": 2})), "has format 2");
        assert_fails(open(|m| m["files"]["decoder.onnx"]["bytes"] = json!(20)), "onnx has 9 bytes");
        let listing = |name| open(|m| m["files"][name] = json!({"bytes": 0, "crc32": 0}));
        assert_fails(listing("weights.bin"), "weights.bin is missing");
        for name in ["../x", "/x", "..", "a/b", ""] {
            assert_fails(listing(name), "lies outside");
        }
        let stray =
            open(|m| m["variants"][VARIANT.to_string()]["decoder"] = json!("../x")).unwrap();
        assert_fails(stray.graph(VARIANT, "decoder"), "has no ../x");
        let tall = open(|m| m["tables"]["tokens"]["rows"] = json!(4)).unwrap();
        assert_fails(tall.table("tokens"), "4 x 2");
    }

    #[test]
    fn no_bit_of_the_manifest_flips_unnoticed() {
        let dir = tempfile::tempdir().unwrap();
        write_bundle(dir.path(), |_| ());
        let path = dir.path().join(MANIFEST);
        let whole = fs::read(&path).unwrap();
        for bit in 0..8 * whole.len() {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            fs::write(&path, damaged).unwrap();
            assert!(Bundle::open(dir.path()).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn verify_names_a_changed_file() {
        let dir = tempfile::tempdir().unwrap();
        write_bundle(dir.path(), |_| ());
        let bundle = Bundle::open(dir.path()).unwrap();
        bundle.verify().unwrap();
        fs::write(dir.path().join("decoder.onnx"), "123456780").unwrap();
        assert_fails(bundle.verify(), "decoder.onnx is damaged");
    }

    #[test]
    fn a_missing_variant_gives_the_export_command() {
        let bundle = open(|m| m["source"]["name"] = json!("/my models/w")).unwrap();
        let command = format!(
            "only {VARIANT}. To add it, run:\n  voxlet export -m '/my models/w' --out {} \
             --provider cuda --dtype fp16 --quantize none --attention math\n\
             On a machine without the GPU, name it too, as in `--assume-gpu t4`.",
            bundle.dir().display()
        );
        assert_fails(bundle.graph(GPU_VARIANT, "decoder"), &command);
    }
}
