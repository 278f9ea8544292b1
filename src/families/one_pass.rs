//! What the engine asks of a family whose voices speak a sentence in one pass.
//!
//! The request's thread has a [`Pronouncer`] turn each sentence into [`Utterance`]s. They wait in one
//! queue with those of other requests, and the model's thread runs them through the
//! [`OnePassModel`].

use std::f32::consts::TAU;

use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The input of one pass: a sentence, or a part of a long one.
#[derive(Clone)]
pub struct Utterance {
    /// The model's ids of the phonemes or letters, with any pads.
    pub ids: Vec<i64>,
    pub speaker: Speaker,
    /// Divides every duration.
    pub speed: f32,
    /// Multiplies the model's usual noise.
    pub temperature: f32,
    /// Of the noise.
    pub seed: u64,
}

impl Utterance {
    /// Standard normal values from its seed, by the Box-Muller transform.
    pub fn noise(&self) -> impl Iterator<Item = f32> + use<> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        std::iter::repeat_with(move || {
            let radius = (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt();
            radius * (TAU * rng.random::<f32>()).cos()
        })
    }
}

#[derive(Clone)]
pub enum Speaker {
    Id(i64),
    Embedding(Vec<f32>),
}

/// What a pass made of an [`Utterance`].
pub struct Spoken {
    pub samples: Vec<f32>,
    /// How long each id lasts, in any unit: together they span `samples`. Empty if the model
    /// doesn't tell.
    pub durations: Vec<f32>,
}

/// For each id or symbol, the byte of the sentence at which its word starts. Pads between words,
/// spaces and punctuation have `None`.
pub type WordStarts = Vec<Option<usize>>;

/// The part of the family that lives on the model's thread.
pub trait OnePassModel {
    /// The most utterances in one pass. There are never more than the plan has slots.
    fn max_batch(&self) -> usize {
        1
    }

    /// Whether `next` is worth padding to the length of `batch`, and fits in memory beside it.
    fn can_join(&self, _batch: &[Utterance], _next: &Utterance) -> bool {
        true
    }

    /// Gives a result for each utterance, which must not depend on the others.
    fn run(&mut self, batch: &[Utterance]) -> Result<Vec<Spoken>>;
}

/// Prepares one request's sentences, on its own thread.
pub trait Pronouncer: Send {
    /// The sentence's utterances; none if it is skipped. Their [`WordStarts`] may be empty unless the
    /// request has captions.
    fn pronounce(&mut self, sentence: &str, seed: u64) -> Result<Vec<(Utterance, WordStarts)>>;
}
