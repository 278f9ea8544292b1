//! The decoder over its KV pool, on tiny random checkpoints in each attention form.

use ndarray::{Array2, Array3, Axis, s};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::config::{Attention, Config, Dtype};
use crate::runtime::{Decoder, Embeddings, Matrix, Outputs};
use crate::testing::{self, relative_error};

/// Whisper has cross-attention; the others have grouped heads and rotary positions.
const FAMILIES: [&str; 3] = ["whisper", "gpa", "fish"];

/// Calls `check` with a decoder of three slots, and the error that its precision allows.
fn for_each_decoder(check: impl Fn(&mut Decoder, f32)) {
    let base = Config { slots: Some(3), max_seq_len: Some(300), ..testing::config() };
    for family in FAMILIES {
        for attention in [base.attention, Attention::Math] {
            let loader =
                testing::loader(testing::random(family), &Config { attention, ..base.clone() });
            println!("{family}, {}", loader.plan.variant());
            let tolerance = match loader.plan.dtype {
                Dtype::Fp32 => 1e-4,
                Dtype::Fp16 => 1e-2,
                _ => 6e-2,
            };
            let mut decoder = loader.decoder().unwrap();
            check(&mut decoder, tolerance);
            assert_eq!(decoder.captures(), loader.plan.cuda_graphs, "CUDA graphs were given up");
        }
    }
}

fn embeddings(decoder: &Decoder, length: usize, seed: u64) -> Array2<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    Array2::from_shape_simple_fn((length, decoder.width()), || random.random_range(-1.0..1.0))
}

fn rows(embeddings: &Array2<f32>, range: std::ops::Range<usize>) -> &[f32] {
    embeddings.slice(s![range, ..]).to_slice().unwrap()
}

/// The hidden states of a whole sequence, computed at once in an empty slot.
fn uncached(decoder: &mut Decoder, embeddings: &Array2<f32>) -> Array2<f32> {
    let mut hidden = Array2::zeros((0, decoder.width()));
    let prompt = [Embeddings::Host(embeddings.as_slice().unwrap())];
    let fed = decoder.feed(0, &prompt, |graph, call| {
        let piece: Array3<f32> =
            Outputs::with_device_results(graph.run(&call)?, &call)?.floats("hidden")?;
        Ok(hidden.append(Axis(0), piece.index_axis(Axis(0), 0))?)
    });
    fed.unwrap();
    decoder.release(0).unwrap();
    hidden
}

#[test]
fn cached_equals_uncached_through_every_bucket_up_to_the_bound() {
    for_each_decoder(|decoder, tolerance| {
        let input = embeddings(decoder, 300, 1);
        let expected = uncached(decoder, &input);
        decoder.prefill(0, rows(&input, 0..5)).unwrap();
        for at in 5..300 {
            decoder.step(&[0], rows(&input, at..at + 1)).unwrap();
            let error = relative_error(&decoder.state(0).unwrap(), expected.row(at));
            assert!(error < tolerance, "{error} at position {at}");
        }
        let beyond = decoder.step(&[0], rows(&input, 0..1)).unwrap_err();
        assert!(beyond.to_string().contains("full"), "{beyond}");
    });
}

#[test]
fn a_prompt_in_parts_equals_the_whole() {
    for_each_decoder(|decoder, tolerance| {
        let input = embeddings(decoder, 280, 1);
        let expected = uncached(decoder, &input);
        // The middle part straddles the pieces that the prompt is fed in.
        let middle = Matrix::zeroed(crate::runtime::Device::Cpu, 300, decoder.width()).unwrap();
        middle.write(0, rows(&input, 3..278)).unwrap();
        let [first, last] = [0..3, 278..280].map(|range| Embeddings::Host(rows(&input, range)));
        decoder.prefill_fetching(1, &[first, Embeddings::Device(&middle, 275), last], &[]).unwrap();
        assert!(relative_error(&decoder.state(1).unwrap(), expected.row(279)) < tolerance);
    });
}

#[test]
fn batched_equals_alone_while_requests_join_pause_and_leave() {
    for_each_decoder(|decoder, tolerance| {
        let inputs =
            [(40, 1), (280, 2), (60, 3)].map(|(length, seed)| embeddings(decoder, length, seed));
        let expected = inputs.each_ref().map(|input| uncached(decoder, input));
        let step = |decoder: &mut Decoder, slots: &[usize]| {
            for _ in 0..4 {
                let at: Vec<_> = slots.iter().map(|&slot| (slot, decoder.length(slot))).collect();
                let batch: Vec<_> =
                    at.iter().map(|&(slot, at)| rows(&inputs[slot], at..at + 1)).collect();
                decoder.step(slots, &batch.concat()).unwrap();
                // A slot that was left out of the step keeps its state.
                for slot in (0..3).filter(|&slot| decoder.length(slot) > 0) {
                    let latest = expected[slot].row(decoder.length(slot) - 1);
                    let error = relative_error(&decoder.state(slot).unwrap(), latest);
                    assert!(error < tolerance, "{error} in slot {slot} of {slots:?}");
                }
            }
        };
        decoder.prefill(0, rows(&inputs[0], 0..3)).unwrap();
        step(decoder, &[0]);
        // This prompt moves the running request to a larger bucket.
        decoder.prefill(1, rows(&inputs[1], 0..250)).unwrap();
        step(decoder, &[0, 1]);
        decoder.prefill(2, rows(&inputs[2], 0..1)).unwrap();
        step(decoder, &[0, 2]);
        step(decoder, &[0, 1, 2]);
        decoder.release(1).unwrap();
        step(decoder, &[2]);
        step(decoder, &[0, 2]);
    });
}

#[test]
fn a_reused_slot_leaks_nothing_not_even_a_nan() {
    for_each_decoder(|decoder, tolerance| {
        let input = embeddings(decoder, 8, 1);
        let expected = uncached(decoder, &input);
        decoder.prefill(0, &vec![f32::NAN; 200 * decoder.width()]).unwrap();
        decoder.release(0).unwrap();
        decoder.prefill(0, rows(&input, 0..7)).unwrap();
        decoder.step(&[0], rows(&input, 7..8)).unwrap();
        assert!(relative_error(&decoder.state(0).unwrap(), expected.row(7)) < tolerance);

        decoder.prefill(0, &vec![f32::NAN; 20 * decoder.width()]).unwrap();
        decoder.release_after(0, 7).unwrap();
        decoder.step(&[0], rows(&input, 7..8)).unwrap();
        let error = relative_error(&decoder.state(0).unwrap(), expected.row(7));
        assert!(error < tolerance, "after a kept prefix");
    });
}

#[test]
fn the_warm_up_notices_a_cache_that_is_not_updated_in_place() {
    for family in ["whisper", "gpa", "fish"] {
        let config = Config { standard_ops: true, slots: Some(2), ..testing::config() };
        let loader = testing::loader(testing::random(family), &config);
        let mut decoder = loader.decoder().unwrap();
        decoder.check_cache_updates().unwrap();
        // Each layer now writes to another's cache.
        let names = &mut decoder.feeds.cache_names;
        let outputs: Vec<_> = names.iter().map(|(_, output)| output.clone()).collect();
        let shifted = outputs.into_iter().cycle().skip(2);
        names.iter_mut().zip(shifted).for_each(|((_, output), other)| *output = other);
        let error = decoder.check_cache_updates().unwrap_err();
        assert!(error.to_string().contains("in place"), "{family}: {error:#}");
    }
}
