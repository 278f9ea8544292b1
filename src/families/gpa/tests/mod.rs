//! Tests on the conformance kit: a small random checkpoint, with the outputs of the model's code.

mod conformance;
mod overflow;
mod requests;

use std::fs;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::audio::{Audio, Channels, Clip};
use crate::config::{Attention, Config, Dtype, Quantize};
use crate::options::{Decoding, SpeakOptions, TranscribeOptions};
use crate::plan::Plan;
use crate::store::Voice;
use crate::testing::{self, Tensors, Tolerance, assert_close};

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

    /// Compares with the kit's tensor of that name.
    #[track_caller]
    fn assert_matches<'a>(
        &self,
        name: &str,
        actual: impl IntoIterator<Item = &'a f32>,
        tolerance: Tolerance,
    ) {
        assert_close(name, actual, &self.tensors.floats(name), tolerance);
    }
}

/// The kit's own bound, for what is computed in fp32.
const FP32: Tolerance = Tolerance::Absolute(1e-3);

/// For the encoder, the decoder and the heads, unquantized.
fn tolerance(plan: &Plan) -> Tolerance {
    if plan.dtype() == Dtype::Fp32 { FP32 } else { testing::rounding_tolerance(plan) }
}

/// The detokenizer computes in fp16 under both 16-bit plans, and never in fewer bits.
fn audio_tolerance(plan: &Plan) -> Tolerance {
    if plan.dtype() == Dtype::Fp32 { FP32 } else { Tolerance::Relative(0.04) }
}

/// For the same audio, rendered in other blocks.
fn join_tolerance(plan: &Plan) -> Tolerance {
    if plan.dtype() == Dtype::Fp32 { Tolerance::Relative(1e-4) } else { audio_tolerance(plan) }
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

fn transcribing() -> TranscribeOptions {
    TranscribeOptions::new().detect_speech(false)
}
