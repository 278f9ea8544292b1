//! Helpers for the crate's own tests.

mod compare;
mod quantized;
mod tensors;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use ndarray::ArrayD;

pub use self::compare::{Tolerance, assert_close, relative_error};
pub use self::quantized::{
    for_each_quantized, gpu_graphs_on_cpu, own_graphs_on_cpu, reference, rounding_tolerance,
};
pub use self::tensors::{Tensors, checkpoint_with_file, checkpoint_with_weights};
use crate::audio::Audio;
use crate::config::{Config, Provider, Quantize};
use crate::engine::Engine;
use crate::load::{Host, Loader};
use crate::plan::{self, Plan, Workload};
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
    cpu_config().with_env().unwrap()
}

/// The same with the default quantization, which is faster, for a test that is not about precision.
pub fn quick_config() -> Config {
    Config { quantize: Quantize::Auto, ..cpu_config() }.with_env().unwrap()
}

/// The CPU in fp32, whatever the variables say.
pub fn cpu_config() -> Config {
    crate::runtime::set_process_environment();
    Config { provider: vec![Provider::Cpu], quantize: Quantize::None, ..Config::default() }
}

/// The tests' config, and the CPU's default, under which codecs run in 16-bit integers.
pub fn codec_configs() -> [Config; 2] {
    [config(), Config { quantize: Quantize::Auto, ..cpu_config() }]
}

/// Exports a model if need be, for all its tasks.
pub fn loader(model: impl AsRef<Path>, config: &Config) -> Loader {
    loader_with(model, config, |_| ())
}

fn loader_with(model: impl AsRef<Path>, config: &Config, edit: impl Fn(&mut Plan)) -> Loader {
    let model = ResolvedModel::resolve(model.as_ref().to_str().unwrap(), config.offline).unwrap();
    let host = Host::for_running(config, &[model.footprint()]).unwrap();
    // A test of voxlet's own kernels must not pass on the stock ones in their place.
    assert_eq!(host.machine.own_kernels, Ok(()));
    let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
    let mut plan = plan::plan(config, &host.machine, model.footprint(), &workload).unwrap();
    edit(&mut plan);
    // A test may run a graph on a whole clip or a large batch, as no request does.
    host.loader(&model, plan, config).unwrap().without_shape_limits()
}

pub fn engine(model: impl AsRef<Path>, config: &Config) -> Engine {
    Engine::load(model.as_ref().to_str().unwrap(), config).unwrap()
}

/// A tiny checkpoint with random weights, written once for each state of the exporter's code.
pub fn random(family: &str) -> PathBuf {
    random_of_size(family, "tiny")
}

pub fn random_of_size(family: &str, size: &str) -> PathBuf {
    static WRITING: Mutex<()> = Mutex::new(());
    let _alone = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    let name = format!("random-{family}-{size}-{}", store::exporter_fingerprint());
    let dir = store::home().unwrap().join("test-checkpoints").join(name);
    if !dir.exists() {
        let written = store::write_random_checkpoint(family, size, 0, &dir, false);
        // Another test process may have written it first. The folder appears whole or not at all.
        assert!(dir.exists(), "{written:?}");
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

/// Rows of one length as a matrix.
pub fn stack(rows: &[Vec<f32>]) -> ArrayD<f32> {
    ArrayD::from_shape_vec(vec![rows.len(), rows[0].len()], rows.concat()).unwrap()
}
