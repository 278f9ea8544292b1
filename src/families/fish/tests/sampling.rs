//! The draws that the frame graph makes from the host's noise.

use std::collections::HashMap;

use voxlet_numerics::sampler::NonFinite;

use super::*;
use crate::runtime::Matrix;

const DRAWS: usize = 400;

/// The first frame of the kit's `plain` case, whose slow logits the kit's sampler cases use.
struct FirstFrame {
    frames: FrameGraph,
    state: Matrix,
    ids: TokenIds,
}

impl FirstFrame {
    fn of(kit: &Kit) -> Self {
        // At lower precision a token on the edge of `top_p` could fall on its other side.
        let (dtype, quantize, attention) = (Dtype::Fp32, Quantize::None, Default::default());
        let mut loader = kit.loader(&Config { dtype, quantize, attention, ..testing::config() });
        loader.plan.slots = DRAWS;
        let hidden = kit.tensors.floats("plain.slow_hidden");
        let first = Vec::from_iter(hidden.outer_iter().next().unwrap().iter().copied());
        let state = Matrix::zeroed(loader.device(), 1, first.len()).unwrap();
        state.write(0, &first).unwrap();
        Self {
            frames: FrameGraph::load(&loader).unwrap(),
            state,
            ids: loader.bundle.model_config::<FishConfig>().unwrap().vocabulary,
        }
    }

    /// The share of 400 slow draws that each token takes.
    fn shares(&mut self, decoding: Decoding, earlier: &[u32]) -> HashMap<u32, f32> {
        let mut sampler = FrameSampler::new(&decoding.seed(1)).unwrap();
        let mut batch = self.frames.batch();
        (0..DRAWS).for_each(|_| batch.push(earlier, &mut sampler));
        let mut shares = HashMap::new();
        for frame in self.frames.draw(self.state.select(&[0; DRAWS]), batch).unwrap() {
            let TokenIds { first_semantic, codes, end, .. } = self.ids;
            let draw = frame.unwrap()[0];
            let token = if draw == codes { end } else { first_semantic + draw };
            *shares.entry(token).or_default() += 1.0 / DRAWS as f32;
        }
        shares
    }
}

fn expected_shares(case: &Value) -> HashMap<u32, f32> {
    let probabilities = Vec::<f32>::deserialize(&case["probs"]).unwrap();
    Vec::<u32>::deserialize(&case["ids"]).unwrap().into_iter().zip(probabilities).collect()
}

fn settings(case: &Value) -> Decoding {
    let number = |key: &str| case[key].as_f64().unwrap() as f32;
    let decoding = Decoding::new().temperature(number("temperature")).top_p(number("top_p"));
    decoding.top_k(number("top_k") as usize)
}

#[track_caller]
fn assert_shares(actual: &HashMap<u32, f32>, expected: &HashMap<u32, f32>) {
    assert!(actual.keys().all(|token| expected.contains_key(token)), "{actual:?}");
    for (token, share) in expected {
        // Four standard deviations of 400 draws.
        let slack = (share * (1.0 - share)).sqrt() / 5.0 + 1e-4;
        let found = actual.get(token).unwrap_or(&0.0);
        assert!((found - share).abs() <= slack, "token {token}: {found}, not {share}");
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn draws_have_the_kits_distributions() {
    let kit = Kit::open();
    let mut first = FirstFrame::of(&kit);
    for case in kit.json["sampler"].as_array().unwrap() {
        assert_shares(&first.shares(settings(case), &[]), &expected_shares(case));
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn a_recent_token_is_drawn_again_more_freely() {
    let kit = Kit::open();
    let mut first = FirstFrame::of(&kit);
    // The first case has the second draw's settings, and the last allows one token.
    let (free, narrow) = (&kit.json["sampler"][0], &kit.json["sampler"][4]);
    let best = narrow["ids"][0].as_u64().unwrap() as u32 - first.ids.first_semantic;
    let mut earlier = vec![best, 0, 1, 2, 3, 4, 5, 6, 7, 8];
    assert_shares(&first.shares(settings(narrow), &earlier), &expected_shares(free));
    assert_shares(
        &first.shares(Decoding::new().temperature(0.0), &earlier),
        &expected_shares(narrow),
    );
    earlier.push(9);
    assert_shares(&first.shares(settings(narrow), &earlier), &expected_shares(narrow));
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn the_end_can_be_banned() {
    let kit = Kit::open();
    let mut first = FirstFrame::of(&kit);
    assert!(kit.json["sampler"][0]["ids"].as_array().unwrap().contains(&first.ids.end.into()));
    let shares = first.shares(Decoding { ignore_end: true, ..Decoding::new() }, &[]);
    assert!(!shares.contains_key(&first.ids.end));
}

#[test]
fn an_overflow_fails_only_its_own_row() {
    let config = Config { slots: Some(3), ..testing::config() };
    let loader = testing::loader(testing::random(FAMILY), &config);
    let (mut model, mut sampler) =
        (Fish::load(&loader).unwrap(), FrameSampler::new(&Decoding::new()).unwrap());
    let states = Matrix::zeroed(loader.device(), 3, model.decoder.width()).unwrap();
    let mut batch = model.frames.batch();
    for (row, value) in [f32::NAN, 0.5, f32::INFINITY].into_iter().enumerate() {
        states.write(row, &vec![value; states.width()]).unwrap();
        batch.push(&[], &mut sampler);
    }
    let frames = model.frames.draw(states.select(&[0, 1, 2]), batch).unwrap();
    let failed = frames.iter().map(|frame| frame.as_ref().is_err_and(|e| e.is::<NonFinite>()));
    assert_eq!(failed.collect::<Vec<_>>(), [true, false, true]);
}
