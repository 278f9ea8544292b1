//! Tests on the conformance kit: a small random checkpoint, with the outputs of the model's code.

mod conformance;
mod overflow;
mod requests;

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::audio::{Audio, Channels, Clip};
use crate::config::{Attention, Config, Dtype, Quantize};
use crate::options::{Decoding, SpeakOptions, TranscribeOptions};
use crate::plan::Plan;
use crate::store::{self, Voice};
use crate::testing::{self, Tensors};

struct Kit {
    dir: PathBuf,
    checkpoint: PathBuf,
    expected: Value,
    tensors: Tensors,
}

impl Kit {
    fn open() -> Self {
        let dir = testing::shared("conformance/gpa-v1.5");
        Self {
            checkpoint: dir.join("checkpoint"),
            expected: serde_json::from_slice(&fs::read(dir.join("expected.json")).unwrap())
                .unwrap(),
            tensors: Tensors::open(dir.join("expected.safetensors")),
            dir,
        }
    }

    /// The value at a path such as `tts/en/text`.
    fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        let found = self.expected.pointer(&format!("/{path}"));
        T::deserialize(found.unwrap_or_else(|| panic!("the kit has no {path}"))).unwrap()
    }

    fn audio(&self, file: &str) -> Audio {
        Audio::file(self.dir.join(file))
    }

    fn samples(&self, file: &str) -> Vec<f32> {
        Clip::decode(self.audio(file), Channels::First, 60.0).unwrap().samples
    }

    /// The options under which the kit's speech was made.
    fn speaking(&self) -> SpeakOptions {
        let voice = Voice::from_file(self.dir.join("reference.wav")).unwrap();
        SpeakOptions::new().voice(voice).raw_text(true).decoding(greedy())
    }

    /// Within the kit's tolerance in fp32, and otherwise within the precision's.
    #[track_caller]
    fn assert_matches<'a>(
        &self,
        plan: &Plan,
        name: &str,
        actual: impl IntoIterator<Item = &'a f32>,
    ) {
        let expected = self.tensors.floats(name);
        let largest = expected.fold(0f32, |largest, value| largest.max(value.abs()));
        let tolerance = tolerance(plan).unwrap_or(1e-3 / largest);
        let error =
            testing::relative_error(&Vec::from_iter(actual.into_iter().copied()), &expected);
        eprintln!("{name}: relative error {error:.1e} in {}", plan.variant());
        assert!(error <= tolerance, "{name} is off by {error}, more than {tolerance}");
    }

    /// A copy of the checkpoint with one file replaced. It is kept, so that it is exported once.
    fn checkpoint_with(&self, name: &str, file: &str, content: &[u8]) -> PathBuf {
        let copy = store::home().unwrap().join("test-checkpoints").join(format!("gpa-{name}"));
        for folder in ["", "spark_tokenizer_model"].map(Path::new) {
            fs::create_dir_all(copy.join(folder)).unwrap();
            for entry in fs::read_dir(self.checkpoint.join(folder)).unwrap() {
                let path = folder.join(entry.unwrap().file_name());
                let Ok(original) = fs::read(self.checkpoint.join(&path)) else { continue };
                let wanted = if path == Path::new(file) { content } else { &original };
                if !fs::read(copy.join(&path)).is_ok_and(|found| found == wanted) {
                    fs::write(copy.join(&path), wanted).unwrap();
                }
            }
        }
        copy
    }
}

/// The error allowed, as a share of the largest value, where the plan has less precision than fp32.
fn tolerance(plan: &Plan) -> Option<f32> {
    match (plan.quantize(), plan.dtype()) {
        (Quantize::Int4, _) => Some(0.6),
        (Quantize::Int8, _) | (_, Dtype::Bf16) => Some(0.15),
        (_, Dtype::Fp16) => Some(0.04),
        _ => None,
    }
}

/// Whether rounding stays well inside the kit's margins, so that greedy tokens are the kit's.
fn has_exact_ids(plan: &Plan) -> bool {
    plan.quantize() == Quantize::None && plan.dtype() != Dtype::Bf16
}

/// The tests' config, and the same with attention in the math form.
fn attention_forms() -> [Config; 2] {
    [testing::config(), Config { attention: Attention::Math, ..testing::config() }]
}

fn greedy() -> Decoding {
    Decoding::new().temperature(0.0)
}

fn exactly(tokens: usize) -> Decoding {
    Decoding { ignore_end: true, ..Decoding::new().max_new_tokens(tokens) }
}

fn listening() -> TranscribeOptions {
    TranscribeOptions::new().detect_speech(false)
}
