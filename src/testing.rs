//! Helpers for the crate's own tests.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ndarray::ArrayD;
use serde::Deserialize;

use crate::audio::Audio;
use crate::config::{Config, Provider, Quantize};
use crate::engine::Engine;
use crate::load::{Host, Loader};
use crate::plan::{self, Workload};
use crate::sample;
use crate::store::{self, ResolvedModel};

/// A path inside the test data folder (`VOXLET_TEST_DATA`, by default `../shared`).
///
/// Mark a test that calls this with `#[cfg_attr(no_test_data, ignore = "needs the test data")]`.
/// `build.rs` sets that cfg when the folder is absent, except in CI, where the test fails here.
pub fn shared(relative: &str) -> PathBuf {
    let root = std::env::var_os("VOXLET_TEST_DATA")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared"), PathBuf::from);
    assert!(root.is_dir(), "no test data at {}; set VOXLET_TEST_DATA", root.display());
    root.join(relative)
}

/// The CPU in fp32, unless `VOXLET_*` variables say otherwise: the GPU checks are these same tests.
pub fn config() -> Config {
    crate::runtime::set_process_environment();
    let mut config =
        Config { provider: vec![Provider::Cpu], quantize: Quantize::None, ..Config::default() };
    config.apply_env().unwrap();
    config
}

/// Exports a model if need be, for all its tasks.
pub fn loader(model: impl AsRef<Path>, config: &Config) -> Loader {
    let model = ResolvedModel::resolve(model.as_ref().to_str().unwrap(), config.offline).unwrap();
    let host = Host::for_running(config, &[model.footprint()]).unwrap();
    let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
    let plan = plan::plan(config, &host.machine, model.footprint(), &workload).unwrap();
    // A test may run a graph on a whole clip or a large batch, as no request does.
    host.loader(&model, plan, config).unwrap().without_shape_limits()
}

pub fn engine(model: impl AsRef<Path>, config: &Config) -> Engine {
    Engine::load(model.as_ref().to_str().unwrap(), config).unwrap()
}

/// A tiny checkpoint with random weights, written once for each version of the exporter.
pub fn random(family: &str) -> PathBuf {
    static WRITING: Mutex<()> = Mutex::new(());
    let _alone = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    let name = format!("random-{family}-{}", store::exporter_version());
    let dir = store::home().unwrap().join("test-checkpoints").join(name);
    if !dir.exists() {
        store::write_random_checkpoint(family, "tiny", 0, &dir, false).unwrap();
    }
    dir
}

/// The recording that comes with the project, and what it says.
pub fn sample() -> (Audio, &'static str) {
    (Audio::bytes(sample::RECORDING), sample::TEXT)
}

/// Word edits for each word of `reference`, ignoring case and punctuation.
pub fn word_error_rate(reference: &str, hypothesis: &str) -> f64 {
    let words = |text: &str| -> Vec<String> {
        let text = text.to_lowercase().replace(['\'', '’'], "");
        text.split(|c: char| !c.is_alphanumeric())
            .filter(|w| !w.is_empty())
            .map(Into::into)
            .collect()
    };
    let reference = words(reference);
    strsim::generic_levenshtein(&reference, &words(hypothesis)) as f64 / reference.len() as f64
}

/// The largest difference, as a share of the largest expected magnitude; infinite for a NaN.
pub fn relative_error<'a>(
    actual: impl IntoIterator<Item = &'a f32>,
    expected: impl IntoIterator<Item = &'a f32>,
) -> f32 {
    let (actual, expected) = (Vec::from_iter(actual), Vec::from_iter(expected));
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    let scale = expected.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    let errors = actual.iter().zip(&expected).map(|(a, b)| (*a - *b).abs() / scale);
    errors.map(|error| if error.is_nan() { f32::INFINITY } else { error }).fold(0.0, f32::max)
}

/// A safetensors file.
pub struct Tensors {
    header: serde_json::Value,
    data: Vec<u8>,
}

impl Tensors {
    pub fn open(path: impl AsRef<Path>) -> Self {
        let bytes = std::fs::read(path).unwrap();
        let (length, rest) = bytes.split_first_chunk().unwrap();
        let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
        Self { header: serde_json::from_slice(header).unwrap(), data: data.to_vec() }
    }

    pub fn floats(&self, name: &str) -> ArrayD<f32> {
        self.read(name).mapv(|value| value as f32)
    }

    pub fn integers(&self, name: &str) -> ArrayD<i64> {
        self.read(name).mapv(|value| value as i64)
    }

    fn read(&self, name: &str) -> ArrayD<f64> {
        fn widen<T: bytemuck::Pod>(bytes: &[u8], to: impl Fn(T) -> f64) -> Vec<f64> {
            bytes.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).map(to).collect()
        }
        let entry = self.header.get(name).unwrap_or_else(|| panic!("no tensor {name}"));
        let numbers = |key| Vec::<usize>::deserialize(&entry[key]).unwrap();
        let bytes = &self.data[numbers("data_offsets")[0]..numbers("data_offsets")[1]];
        let values = match entry["dtype"].as_str().unwrap() {
            "F64" => widen::<f64>(bytes, f64::from),
            "F32" => widen::<f32>(bytes, f64::from),
            "F16" => widen::<half::f16>(bytes, f64::from),
            "BF16" => widen::<half::bf16>(bytes, f64::from),
            "I64" => widen::<i64>(bytes, |value| value as f64),
            "I32" => widen::<i32>(bytes, f64::from),
            "I16" => widen::<i16>(bytes, f64::from),
            "U8" | "BOOL" => widen::<u8>(bytes, f64::from),
            other => panic!("tensor {name} holds {other}"),
        };
        ArrayD::from_shape_vec(numbers("shape"), values).unwrap()
    }
}
