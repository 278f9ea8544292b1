//! The model was trained in bf16, so it may hold values that fp16 can't multiply.
//!
//! These tests can catch an overflow only on a GPU in fp16, since the CPU's kernels compute in
//! fp32.

use std::path::{Path, PathBuf};

use super::{Kit, attention_forms, exactly, transcribing};
use crate::testing;

/// The kit's checkpoint, with each value replaced by `edit(tensor's name, value)`.
fn edited(kit: &Kit, name: &str, edit: impl Fn(&str, f64) -> f64) -> PathBuf {
    testing::checkpoint_with_weights(&kit.checkpoint, &format!("gpa-{name}"), |tensor, values| {
        values.mapv_inplace(|value| edit(tensor, value));
    })
}

/// The engine fails a request whose logits or samples are not finite.
fn assert_finite(kit: &Kit, checkpoint: &Path) {
    for config in attention_forms() {
        let engine = testing::engine(checkpoint, &config);
        engine.transcribe(kit.audio("input.wav"), &transcribing().decoding(exactly(8))).unwrap();
        let speech = engine.speak("Hello.", &kit.speaking().decoding(exactly(8))).unwrap();
        assert_eq!(speech.flat_map(Result::unwrap).count(), 8 * 320);
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn attention_scores_may_pass_fp16() {
    let kit = Kit::open();
    // In the decoder a position's score with itself is near 64 x 256², and still 8 x 256² once
    // scaled. The encoder's keys have no bias, so its weights are raised to the same effect.
    let checkpoint = edited(&kit, "large-scores", |name, value| {
        let makes_scores = name.contains(".q_proj.") || name.contains(".k_proj.");
        match (makes_scores, name.starts_with("audio_encoder.")) {
            (true, true) => value * 256.0,
            (true, false) if name.ends_with("bias") => 256.0,
            _ => value,
        }
    });
    assert_finite(&kit, &checkpoint);
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn the_squares_of_the_residual_stream_may_pass_fp16() {
    let kit = Kit::open();
    let checkpoint = edited(&kit, "large-residuals", |name, value| {
        let feeds_stream = name.contains(".down_proj.") || name.contains(".fc2.");
        if feeds_stream { value * 1024.0 } else { value }
    });
    assert_finite(&kit, &checkpoint);
}
