//! The graphs against their models' own PyTorch code, which wrote `speakers-reference.safetensors`.

use std::process::Command;

use ndarray::{ArrayD, Axis};

use super::listener::Listener;
use super::networks::Networks;
use crate::audio::{Channels, Clip, Fbank};
use crate::config::Dtype;
use crate::testing::{self, Tensors, Tolerance, assert_close};

fn networks() -> (Networks, Dtype) {
    let fetched = Command::new("python3").arg("tests/support/speaker_models.py").output().unwrap();
    assert!(fetched.status.success(), "{}", String::from_utf8_lossy(&fetched.stderr));
    let folder = String::from_utf8(fetched.stdout).unwrap().trim_end().to_owned();
    let loader = testing::loader(folder, &crate::load::helper_config(&testing::config()));
    (Networks::open(&loader).unwrap(), loader.plan.dtype)
}

fn sample() -> Vec<f32> {
    Clip::decode(testing::sample().0, Channels::First, 30.0).unwrap().samples
}

fn reference(name: &str) -> ArrayD<f32> {
    const FILE: &[u8] = include_bytes!("../../../tests/data/speakers-reference.safetensors");
    Tensors(FILE.to_vec()).floats(name)
}

#[test]
fn the_features_are_kaldis() {
    let features = Fbank::new(80).compute(&sample()[..Fbank::samples_in(150)]);
    let values = Vec::from_iter(features.t().iter().copied());
    // Both round in fp32, which moves the logarithm of a nearly empty band by up to 1e-4 of the range.
    assert_close("features", &values, &reference("features"), Tolerance::Relative(1e-3));
}

#[test]
fn both_graphs_agree_with_pytorch_wherever_the_input_is_in_its_batch() {
    let ((networks, dtype), sample) = (networks(), sample());
    let tolerance = || Tolerance::Relative(if dtype == Dtype::Fp32 { 1e-4 } else { 2e-2 });

    let windows = networks.segment(&[&sample[9_000..], &sample]).unwrap();
    assert_close("classes", windows[1].as_flattened(), &reference("classes"), tolerance());

    let pieces = [9_000, 0].map(|at| networks.features(&sample[at..][..networks.piece_samples()]));
    let embeddings = networks.embed(&pieces).unwrap().remove(1);
    let mut expected = reference("embeddings");
    for mut row in expected.lanes_mut(Axis(1)) {
        row /= row.dot(&row).sqrt();
    }
    assert_close("embeddings", embeddings.as_slice().unwrap(), &expected, tolerance());
}

#[test]
fn the_pieces_are_the_same_however_the_samples_arrive() {
    // Speech, a silence that spans a whole batch on the CPU, and speech up to the last sample.
    let (networks, sample) = (networks().0, sample());
    let samples = [&sample[..], &vec![0.0; 45 * 16_000], &sample[..40_000]].concat();
    let heard = |block| {
        let mut listener = Listener::new(networks.clone());
        samples.chunks(block).try_for_each(|block| listener.push(block)).unwrap();
        let pieces = listener.finish().unwrap().into_iter();
        Vec::from_iter(pieces.map(|piece| (piece.span, piece.embeddings)))
    };
    let pieces = heard(samples.len());
    assert!(pieces == heard(999));
    assert!(pieces[0].0.start < 8_000 && pieces.last().unwrap().0.end == samples.len() as u64);
    assert!(pieces.iter().all(|(span, _)| span.end < 5 * 16_000 || span.start > 49 * 16_000));
}
