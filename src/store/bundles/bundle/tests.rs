use std::fs;

use serde_json::{Value, json};

use super::manifest::seal_of;
use super::*;
use crate::config::Quantize;
use crate::store::bundles::exporter;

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
        "graph_version": exporter::graph_version("whisper"),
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
    let stray = open(|m| m["variants"][VARIANT.to_string()]["decoder"] = json!("../x")).unwrap();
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
