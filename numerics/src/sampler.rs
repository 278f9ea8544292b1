//! Samples a token from logits.

use std::fmt;

use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// A logit this far below the best has under a billionth of its probability.
const NEGLIGIBLE: f32 = 21.0;
/// Independent accumulators, so that a scan of 50,000 logits compiles to vector instructions.
const LANES: usize = 16;

/// How a token is drawn.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: usize,
    /// The share of the probability that is kept.
    pub top_p: f32,
    /// 1 changes nothing.
    pub repetition_penalty: f32,
}

/// One request's sampler. The same seed and logits give the same tokens.
pub struct Sampler {
    /// They may change between draws.
    pub settings: Sampling,
    random: ChaCha8Rng,
}

impl Sampler {
    /// Starts the seed's stream of draws.
    pub fn new(settings: Sampling, seed: u64) -> Self {
        Self { settings, random: ChaCha8Rng::seed_from_u64(seed) }
    }

    /// Applies the repetition penalty to these rows, which must be distinct.
    pub fn penalize(&self, logits: &mut [f32], seen: impl IntoIterator<Item = usize>) {
        let penalty = self.settings.repetition_penalty;
        for row in seen {
            if let Some(logit) = logits.get_mut(row) {
                *logit = if *logit > 0.0 { *logit / penalty } else { *logit * penalty };
            }
        }
    }

    /// Temperature, then top-k, then top-p, as Transformers orders them. Ban a row with `-∞`.
    pub fn draw(&mut self, logits: &[f32]) -> usize {
        let Sampling { temperature, top_k, top_p, .. } = self.settings;
        let best = argmax(logits);
        if temperature == 0.0 || top_k == 1 {
            return best;
        }
        let floor = (logits[best] - NEGLIGIBLE * temperature).max(below_top(logits, top_k));
        let mut kept: Vec<(usize, f32)> = Vec::with_capacity(8 * top_k.min(logits.len()));
        for (first, block) in (0..).step_by(LANES).zip(logits.chunks(LANES)) {
            if reaches(block, floor) {
                kept.extend((first..).zip(block.iter().copied()).filter(|(_, it)| *it >= floor));
            }
        }
        let descending =
            |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        let limited = (1..kept.len()).contains(&top_k);
        if limited {
            kept.select_nth_unstable_by(top_k, descending);
            kept.truncate(top_k);
        }
        if limited || top_p < 1.0 {
            kept.sort_unstable_by(descending);
        }

        let mut total = 0.0;
        for (_, logit) in &mut kept {
            total += ((*logit - logits[best]) / temperature).exp();
            *logit = total;
        }
        let nucleus = kept.iter().map(|(_, sum)| *sum).find(|sum| *sum >= top_p * total);
        let target = self.random.random::<f32>() * nucleus.unwrap_or(total);
        kept.iter().find(|(_, sum)| *sum > target).map_or(best, |(row, _)| *row)
    }
}

/// A lower bound on the `count` largest values, which few others reach. It takes one pass: the
/// values are cut into `count` blocks, each of which holds a value that is at least as large.
fn below_top(values: &[f32], count: usize) -> f32 {
    match values.len().checked_div(count) {
        None | Some(0) => f32::NEG_INFINITY,
        Some(block) => values.chunks(block).take(count).map(maximum).fold(f32::INFINITY, f32::min),
    }
}

/// The first of the largest values.
pub fn argmax(values: &[f32]) -> usize {
    let largest = maximum(values);
    let blocks = values.as_chunks::<LANES>().0.iter();
    let start = LANES * blocks.take_while(|block| !reaches(*block, largest)).count();
    values.iter().skip(start).position(|value| *value == largest).map_or(0, |at| start + at)
}

/// `ln Σ exp(value)`, or `-∞` when every value is.
pub fn log_sum_exp(values: &[f32]) -> f32 {
    let largest = maximum(values);
    if largest == f32::NEG_INFINITY {
        return largest;
    }
    let (blocks, rest) = values.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    // A trained model gives most of its vocabulary no chance, and a banned row has none.
    for block in blocks.iter().filter(|block| reaches(*block, largest - NEGLIGIBLE)) {
        sums.iter_mut().zip(block).for_each(|(sum, value)| *sum += rough_exp(value - largest));
    }
    let rest = rest.iter().map(|value| rough_exp(value - largest));
    largest + sums.into_iter().chain(rest).sum::<f32>().ln()
}

/// Whether any value reaches the threshold. It has no early exit, so that it vectorises.
fn reaches(values: &[f32], least: f32) -> bool {
    values.iter().fold(false, |found, value| found | (*value >= least))
}

/// `exp(x)` for `x <= 0`, within 1e-5, in arithmetic that vectorises: over a whole vocabulary,
/// libm's takes as long as a small decoder's step on a GPU.
fn rough_exp(x: f32) -> f32 {
    // Adding this rounds to a whole number, which then lies in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let x = if x > -80.0 { x } else { -80.0 };
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let rest = x - (shifted - ROUNDER) * std::f32::consts::LN_2;
    let series = [24.0, 6.0, 2.0, 1.0, 1.0].iter().fold(1.0 / 120.0, |sum, d| sum * rest + 1.0 / d);
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// The largest value, or `-∞` if there are none.
pub fn maximum(values: &[f32]) -> f32 {
    let larger = |a: f32, b: &f32| if *b > a { *b } else { a };
    let (blocks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [f32::NEG_INFINITY; LANES];
    for block in blocks {
        lanes.iter_mut().zip(block).for_each(|(lane, value)| *lane = larger(*lane, value));
    }
    lanes.iter().chain(rest).fold(f32::NEG_INFINITY, larger)
}

/// The indices of up to `count` of the largest values that are allowed, from the largest down.
pub fn largest(values: &[f32], count: usize, is_allowed: impl Fn(usize) -> bool) -> Vec<usize> {
    let (mut best, mut least) = (Vec::with_capacity(count + 1), f32::NEG_INFINITY);
    for (index, &value) in values.iter().enumerate() {
        if value >= least && is_allowed(index) {
            best.insert(best.partition_point(|&other| values[other] >= value), index);
            best.truncate(count);
            least = best.get(count.saturating_sub(1)).map_or(least, |&last| values[last]);
        }
    }
    best
}

/// A model's output holds NaN or infinity. The engine adds the remedy that fits the GPU.
#[derive(Debug)]
pub struct NonFinite;

impl fmt::Display for NonFinite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the model's output holds NaN or infinity")
    }
}

impl std::error::Error for NonFinite {}

/// Call it on raw logits, before any row is banned, and on rendered audio.
pub fn ensure_finite(values: &[f32]) -> Result<()> {
    let finite = values.iter().fold(true, |finite, value| finite & value.is_finite());
    if finite { Ok(()) } else { Err(NonFinite.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Sampling =
        Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };

    fn assert_frequencies(settings: Sampling, expected: [f32; 4]) {
        let logits = [0.2f32, 0.5, 0.0, 0.3].map(f32::ln);
        let mut sampler = Sampler::new(settings, 7);
        let mut shares = [0.0; 4];
        (0..10_000).for_each(|_| shares[sampler.draw(&logits)] += 1e-4);
        for (share, expected) in shares.iter().zip(expected) {
            let tolerance = if expected == 0.0 { 0.0 } else { 0.02 };
            assert!((share - expected).abs() <= tolerance, "{shares:?} under {settings:?}");
        }
    }

    #[test]
    fn draws_follow_the_settings() {
        assert_frequencies(PLAIN, [0.2, 0.5, 0.0, 0.3]);
        assert_frequencies(Sampling { temperature: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]);
        assert_frequencies(Sampling { temperature: 0.5, ..PLAIN }, [0.105, 0.658, 0.0, 0.237]);
        assert_frequencies(Sampling { top_k: 2, ..PLAIN }, [0.0, 0.625, 0.0, 0.375]);
        assert_frequencies(Sampling { top_p: 0.6, ..PLAIN }, [0.0, 0.625, 0.0, 0.375]);
    }

    #[test]
    fn the_penalty_lowers_positive_and_negative_logits() {
        let mut logits = [2.0, -2.0, 2.0];
        Sampler::new(Sampling { repetition_penalty: 2.0, ..PLAIN }, 0)
            .penalize(&mut logits, [0, 1]);
        assert_eq!(logits, [1.0, -4.0, 2.0]);
    }

    #[test]
    fn the_rough_exponential_is_close_over_its_whole_range() {
        for x in (0..8000).map(|step| step as f32 / -100.0) {
            assert!((rough_exp(x) / x.exp() - 1.0).abs() < 1e-5, "at {x}");
        }
    }

    #[test]
    fn sums_ignore_banned_rows() {
        assert_eq!(log_sum_exp(&[f32::NEG_INFINITY; 3]), f32::NEG_INFINITY);
        assert!((log_sum_exp(&[0.0, f32::NEG_INFINITY, 0.0]) - 2f32.ln()).abs() < 1e-6);
    }
}
