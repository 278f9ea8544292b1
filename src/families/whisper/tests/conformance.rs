//! A small random checkpoint with 128 mel bands, against what Transformers computes for it.
//!
//! `tests/data/whisper_reference.py` writes the expected tensors.

use std::path::PathBuf;

use ndarray::{Array2, Array4, ArrayD, Axis};

use super::super::{FRAME_SAMPLES, Whisper};
use crate::audio::{Channels, Clip, LogMel};
use crate::config::{Attention, Config, Quantize};
use crate::load::Loader;
use crate::runtime::Call;
use crate::testing::{self, Tensors, Tolerance, assert_close, rounding_tolerance};

const EXPECTED: &[u8] = include_bytes!("../../../../tests/data/whisper-reference.safetensors");
const CONTEXT: [&str; 4] = ["context.key.0", "context.value.0", "context.key.1", "context.value.1"];

struct ReferenceCase {
    checkpoint: PathBuf,
    expected: Tensors,
    mel: Array2<f32>,
}

impl ReferenceCase {
    fn open() -> Self {
        let checkpoint = testing::random_of_size("whisper", "tiny-v3");
        let expected = Tensors(EXPECTED.to_vec());
        assert_eq!(
            i64::from(Tensors::open(checkpoint.join("model.safetensors")).crc32()),
            expected.integers("checkpoint_crc32")[0],
            "the random checkpoint has changed: run tests/data/whisper_reference.py"
        );
        let clip = Clip::decode(testing::sample().0, Channels::First, 30.0).unwrap();
        let mel = LogMel::new(128).compute(&clip.samples, Some(1500 * FRAME_SAMPLES));
        Self { checkpoint, expected, mel }
    }

    fn indices(&self, name: &str) -> Vec<usize> {
        self.expected.integers(name).iter().map(|&index| index as usize).collect()
    }

    /// The encoder's outputs and the logits after the prompt and each step, named and cut as the
    /// expected tensors are.
    fn outputs(&self, loader: &Loader) -> Vec<(&'static str, ArrayD<f32>)> {
        let mut model = Whisper::load(loader).unwrap();
        let call = Call::new().input("mel", &[1, 128, 3000], self.mel.as_slice().unwrap());
        let mut encoded = model.encoder.run(&call.fetch_all(&CONTEXT)).unwrap();
        let mut outputs = Vec::from_iter(CONTEXT.map(|name| {
            let mut context: Array4<f32> = encoded.floats(name).unwrap();
            // The CPU's graphs keep their keys transposed.
            if context.shape()[3] == 1500 {
                context.swap_axes(2, 3);
            }
            (name, context.select(Axis(2), &self.indices("encoder_frames")).into_dyn())
        }));

        let tokens = |name| Vec::from_iter(self.indices(name).into_iter().map(|id| id as u32));
        model.encode(0, &self.mel).unwrap();
        model.decoder.prefill(0, &model.embed(0, &tokens("prompt")).unwrap()).unwrap();
        let mut logits = vec![model.scorer.raw(model.decoder.states(&[0])).unwrap()];
        for token in tokens("steps") {
            model.decoder.step(&[0], &model.embed(0, &[token]).unwrap()).unwrap();
            logits.push(model.scorer.raw(model.decoder.states(&[0])).unwrap());
        }
        outputs.push(("logits", testing::stack(&logits)));
        outputs
    }
}

#[test]
fn features_match_transformers() {
    let case = ReferenceCase::open();
    let mel = case.mel.select(Axis(1), &case.indices("mel_frames"));
    assert_close("mel", &mel, &case.expected.floats("mel"), Tolerance::Absolute(1e-4));
}

#[test]
fn the_encoder_and_cached_steps_match_transformers() {
    let (case, base) =
        (ReferenceCase::open(), Config { quantize: Quantize::None, ..testing::config() });
    for attention in [base.attention, Attention::Math] {
        let loader = testing::loader(&case.checkpoint, &Config { attention, ..base.clone() });
        for (name, actual) in case.outputs(&loader) {
            assert_close(
                name,
                &actual,
                &case.expected.floats(name),
                rounding_tolerance(&loader.plan),
            );
        }
    }
}

#[test]
fn quantized_graphs_match_fp32_on_their_dequantized_weights() {
    let case = ReferenceCase::open();
    testing::for_each_quantized(&case.checkpoint, |quantized, reference| {
        let pairs = case.outputs(quantized).into_iter().zip(case.outputs(reference));
        for ((name, actual), (_, expected)) in pairs {
            assert_close(name, &actual, &expected, rounding_tolerance(&quantized.plan));
        }
    });
}
