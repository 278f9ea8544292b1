//! Samples one request's tokens: the repetition penalty, the stop tokens and the limits.

use anyhow::{Context, Result};
use voxlet_numerics::sampler::{Sampler, Sampling, ensure_finite, log_sum_exp};

use super::vocabulary::HeadVocabulary;
use crate::options::Decoding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// Its row in the output head.
    pub row: usize,
    pub id: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draw {
    More(Token),
    /// The limit is reached with this token.
    Last(Token),
    /// The model has ended its answer.
    Stop,
}

impl Draw {
    pub fn token(self) -> Option<Token> {
        match self {
            Self::More(token) | Self::Last(token) => Some(token),
            Self::Stop => None,
        }
    }
}

/// Samples a job's answers, one for each prompt. They share one random number generator.
pub struct Generation {
    sampler: Sampler,
    /// An answer can't stop with fewer tokens than this.
    min_tokens: usize,
    max_tokens: usize,
    /// For the repetition penalty: the head's rows for the tokens of the prompt and of the answer so
    /// far, sorted and distinct.
    seen: Vec<usize>,
    drawn: usize,
    limit: usize,
    /// The log probability of each draw, if they are kept.
    log_probabilities: Option<Vec<f32>>,
}

impl Generation {
    pub fn new(decoding: &Decoding, defaults: Sampling, default_limit: usize) -> Self {
        let seed = decoding.seed.unwrap_or_else(rand::random);
        Self {
            sampler: Sampler::new(decoding.sampling(defaults), seed),
            min_tokens: if decoding.ignore_end { usize::MAX } else { 0 },
            max_tokens: decoding.max_new_tokens.unwrap_or(default_limit),
            seen: Vec::new(),
            drawn: 0,
            limit: 0,
            log_probabilities: None,
        }
    }

    /// Bans the stop tokens for the first draw, so that the model can't skip a piece of text.
    pub fn never_empty(self) -> Self {
        Self { min_tokens: self.min_tokens.max(1), ..self }
    }

    /// Keeps what [`Self::mean_log_probability`] needs, which takes one more pass over the logits.
    pub fn scored(self) -> Self {
        Self { log_probabilities: Some(Vec::new()), ..self }
    }

    /// The mean over the draws so far, a stop included.
    pub fn mean_log_probability(&self) -> Option<f32> {
        self.log_probabilities.as_ref().map(|all| all.iter().sum::<f32>() / all.len() as f32)
    }

    pub fn temperature(&self) -> f32 {
        self.sampler.settings.temperature
    }

    /// Starts the answer to `prompt`, after which the cache has `room` more positions.
    pub fn begin(&mut self, rows: &HeadVocabulary, prompt: &[u32], room: usize) {
        self.seen.clear();
        prompt.iter().filter_map(|&id| rows.ids.index_of(id)).for_each(|row| self.see(row));
        (self.drawn, self.limit) = (0, self.max_tokens.min(room));
    }

    pub fn draw(&mut self, rows: &HeadVocabulary, logits: &mut [f32]) -> Result<Draw> {
        ensure_finite(logits)?;
        self.sampler.penalize(logits, self.seen.iter().copied());
        if self.drawn < self.min_tokens {
            for row in rows.stops.iter().filter_map(|&id| rows.ids.index_of(id)) {
                *logits.get_mut(row).context("the head has too few rows")? = f32::NEG_INFINITY;
            }
        }
        let row = self.sampler.draw(logits);
        if let Some(all) = &mut self.log_probabilities {
            all.push(logits[row] - log_sum_exp(logits));
        }
        let id = rows.ids.get(row).context("the head has too many rows")?;
        if rows.stops.contains(&id) {
            return Ok(Draw::Stop);
        }
        self.see(row);
        self.drawn += 1;
        let token = Token { row, id };
        Ok(if self.drawn < self.limit { Draw::More(token) } else { Draw::Last(token) })
    }

    fn see(&mut self, row: usize) {
        if let Err(index) = self.seen.binary_search(&row) {
            self.seen.insert(index, row);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GREEDY: Sampling =
        Sampling { temperature: 0.0, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };
    const TOKEN: Token = Token { row: 1, id: 11 };

    /// Two draws from a head of the ids 10, 11 and 3, where 3 stops and is the likeliest.
    fn draws(mut generation: Generation, prompt: &[u32], room: usize) -> [Draw; 2] {
        let rows = r#"{"ids": [{"start": 10, "end": 12}, {"start": 3, "end": 4}], "stops": [3]}"#;
        let rows = serde_json::from_str(rows).unwrap();
        generation.begin(&rows, prompt, room);
        [(); 2].map(|()| generation.draw(&rows, &mut [1.0, 3.0, 4.0]).unwrap())
    }

    #[test]
    fn stops_are_banned_only_when_asked() {
        let plain = || Generation::new(&Decoding::new(), GREEDY, 9);
        assert_eq!(draws(plain(), &[], 9)[0], Draw::Stop);
        assert_eq!(draws(plain().never_empty(), &[], 9), [Draw::More(TOKEN), Draw::Stop]);
        let endless = Generation::new(&Decoding { ignore_end: true, ..Decoding::new() }, GREEDY, 9);
        assert_eq!(draws(endless, &[], 2), [Draw::More(TOKEN), Draw::Last(TOKEN)]);
    }

    #[test]
    fn the_score_is_the_mean_over_the_tokens_and_the_stop() {
        let rows = r#"{"ids": [{"start": 0, "end": 2}], "stops": [1]}"#;
        let rows = serde_json::from_str(rows).unwrap();
        let mut generation = Generation::new(&Decoding::new(), GREEDY, 9).scored();
        generation.begin(&rows, &[], 9);
        for probabilities in [[0.9, 0.1], [0.4, 0.6]] {
            generation.draw(&rows, &mut probabilities.map(f32::ln)).unwrap();
        }
        let expected = (0.9f32 * 0.6).ln() / 2.0;
        assert!((generation.mean_log_probability().unwrap() - expected).abs() < 1e-4);
    }

    #[test]
    fn the_penalty_counts_each_token_of_the_prompt_and_the_answer_once() {
        let generation = Generation::new(&Decoding::new().repetition_penalty(2.0), GREEDY, 9);
        assert_eq!(draws(generation, &[3, 7, 3], 9), [Draw::More(TOKEN), Draw::Stop]);
    }
}
