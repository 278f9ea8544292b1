//! Features, encoder frames, logits, tokens and their times, against what Transformers computes.
//!
//! `tests/data/parakeet_reference.py` writes the expected tensors.

use std::path::PathBuf;

use ndarray::{Array2, ArrayD, Axis, s};

use super::super::Parakeet;
use super::super::encoder::frames_of;
use super::super::features::FeatureExtractor;
use super::super::transducer::StepInput;
use super::{decode, sample_samples};
use crate::config::{Attention, Config, Dtype, Quantize};
use crate::load::Loader;
use crate::testing::{self, Tensors, Tolerance, assert_close, rounding_tolerance};

const RANDOM: &[u8] = include_bytes!("../../../../tests/data/parakeet-reference.safetensors");
const PUBLISHED: &[u8] = include_bytes!("../../../../tests/data/parakeet-published.safetensors");

struct ParakeetCase {
    checkpoint: PathBuf,
    expected: Tensors,
    features: Array2<f32>,
}

impl ParakeetCase {
    fn new(checkpoint: PathBuf, expected: &[u8]) -> Self {
        let expected = Tensors(expected.to_vec());
        let samples = &sample_samples()[..expected.integers("samples")[0] as usize];
        Self { checkpoint, expected, features: FeatureExtractor::new(128).compute(samples) }
    }

    fn random() -> Self {
        let case = Self::new(testing::random("parakeet"), RANDOM);
        assert_eq!(
            i64::from(Tensors::open(case.checkpoint.join("model.safetensors")).crc32()),
            case.expected.integers("checkpoint_crc32")[0],
            "the random checkpoint has changed: run tests/data/parakeet_reference.py"
        );
        case
    }

    fn indices(&self, name: &str) -> Vec<usize> {
        self.expected.integers(name).iter().map(|&index| index as usize).collect()
    }

    /// The encoder's frames, and the logits along the expected path, named and cut as the expected
    /// tensors are. The window shares its run with a longer one if the plan has two slots.
    fn outputs(&self, loader: &Loader) -> [(&'static str, ArrayD<f32>); 2] {
        let mut model = Parakeet::load(loader).unwrap();
        let longer = FeatureExtractor::new(128).compute(&sample_samples().repeat(2));
        let windows = &[&longer, &self.features][2 - loader.plan.slots..];
        let (output, firsts) = model.encoder.encode(windows).unwrap();
        let (slot, count) = (windows.len() - 1, frames_of(&self.features));
        let row = |frame| output.read(firsts[slot] + frame..firsts[slot] + frame + 1).unwrap();
        let encoded = Vec::from_iter(self.indices("encoder_frames").into_iter().map(row));

        model.transducer.begin(slot, output, firsts[slot], count).unwrap();
        let (mut token, mut logits) = (model.config.blank, Vec::new());
        for (next, frame) in self.indices("tokens").into_iter().zip(self.indices("token_frames")) {
            let all = model.transducer.step(&[StepInput { slot, frame, token }]).unwrap();
            model.transducer.commit([(slot, 0)]).unwrap();
            logits.push(all.slice(s![0, -64..]).to_vec());
            token = next as u32;
        }
        [("encoded", testing::stack(&encoded)), ("logits", testing::stack(&logits))]
    }

    fn assert_outputs_match(&self, loader: &Loader) {
        for (name, actual) in self.outputs(loader) {
            let tolerance = rounding_tolerance(&loader.plan);
            assert_close(name, &actual, &self.expected.floats(name), tolerance);
        }
    }

    fn assert_tokens_and_times_match(&self, loader: &Loader) {
        let mut model = Parakeet::load(loader).unwrap();
        let tokens = decode(&mut model, std::slice::from_ref(&self.features)).remove(0);
        let field = |of: fn(&_) -> usize| Vec::from_iter(tokens.iter().map(of));
        assert_eq!(field(|token| token.id as usize), self.indices("tokens"));
        assert_eq!(field(|token| token.frame), self.indices("token_frames"));
        assert_eq!(field(|token| token.duration), self.indices("token_durations"));
    }
}

#[test]
fn features_match_transformers() {
    let case = ParakeetCase::random();
    let features = case.features.t().select(Axis(0), &case.indices("mel_frames"));
    let expected = case.expected.floats("features");
    assert_close("features", &features, &expected, Tolerance::Absolute(1e-3));
}

#[test]
fn the_encoder_and_the_steps_match_transformers_alone_and_in_a_padded_batch() {
    let (case, base) =
        (ParakeetCase::random(), Config { quantize: Quantize::None, ..testing::config() });
    for (attention, slots) in [(base.attention, 1), (base.attention, 2), (Attention::Math, 2)] {
        let config = Config { attention, slots: Some(slots), ..base.clone() };
        case.assert_outputs_match(&testing::loader(&case.checkpoint, &config));
    }
}

#[test]
fn the_graphs_of_a_gpu_match_transformers_in_a_padded_batch() {
    let case = ParakeetCase::random();
    for mut loader in [
        testing::gpu_graphs_on_cpu(&case.checkpoint, Dtype::Fp32, Quantize::None),
        testing::gpu_graphs_on_cpu(&case.checkpoint, Dtype::Fp16, Quantize::None),
        testing::own_graphs_on_cpu(&case.checkpoint, Quantize::None),
    ] {
        loader.plan.slots = 2;
        case.assert_outputs_match(&loader);
    }
}

#[test]
fn tokens_and_their_times_match_transformers() {
    let case = ParakeetCase::random();
    let (frames, durations) = (case.indices("token_frames"), case.indices("token_durations"));
    let has_blank = (1..frames.len()).any(|at| frames[at - 1] + durations[at - 1] < frames[at]);
    assert!(has_blank && durations.contains(&0), "the case misses a rule of the search");
    // In fp16, a near tie between random logits could fall either way.
    let config = Config { dtype: Dtype::Fp32, quantize: Quantize::None, ..testing::config() };
    let config = Config { kernels: Default::default(), attention: Attention::Auto, ..config };
    case.assert_tokens_and_times_match(&testing::loader(&case.checkpoint, &config));
}

#[test]
fn quantized_graphs_match_fp32_on_their_dequantized_weights() {
    let case = ParakeetCase::random();
    testing::for_each_quantized(&case.checkpoint, |quantized, reference| {
        let pairs = case.outputs(quantized).into_iter().zip(case.outputs(reference));
        for ((name, actual), (_, expected)) in pairs {
            assert_close(name, &actual, &expected, rounding_tolerance(&quantized.plan));
        }
    });
}

#[test]
#[ignore = "downloads 2.5 GB"]
fn the_published_weights_match_transformers() {
    let case = ParakeetCase::new("parakeet-tdt-0.6b-v3".into(), PUBLISHED);
    let loader = testing::loader(&case.checkpoint, &testing::config());
    case.assert_outputs_match(&loader);
    case.assert_tokens_and_times_match(&loader);
}
