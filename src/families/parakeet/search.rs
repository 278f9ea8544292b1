//! The transducer's walk through one window. Each step gives a token or a blank, and says how many
//! frames to advance by.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, ensure};
use voxlet_numerics::sampler::{Sampler, Sampling, argmax, ensure_finite, log_sum_exp};

use super::config::ParakeetConfig;
use super::keywords::KeywordTree;
use super::letters::{Letters, Script};
use crate::options::Decoding;

const GREEDY: Sampling =
    Sampling { temperature: 0.0, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };

/// A token, and the encoder frames in which it was spoken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimedToken {
    pub id: u32,
    pub frame: usize,
    pub duration: usize,
    pub log_probability: f32,
}

/// What sways the choice among tokens.
pub enum Steering {
    None,
    Within(Script),
    Towards(Rc<KeywordTree>),
}

pub struct Search {
    /// The frame that the next step reads.
    pub frame: usize,
    pub tokens: Vec<TimedToken>,
    frames: usize,
    steering: Steering,
    sampler: Sampler,
    max_tokens: usize,
    /// For a benchmark: exactly `max_tokens` are spread evenly over the frames.
    is_forced: bool,
}

impl Search {
    pub fn new(frames: usize, decoding: &Decoding, steering: Steering) -> Self {
        Self {
            frame: 0,
            tokens: Vec::new(),
            frames,
            steering,
            sampler: Sampler::new(decoding.sampling(GREEDY), decoding.seed.unwrap_or_default()),
            max_tokens: decoding.max_new_tokens.unwrap_or(usize::MAX),
            is_forced: decoding.ignore_end && decoding.max_new_tokens.is_some(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.frame >= self.frames || self.tokens.len() >= self.max_tokens
    }

    /// Whether it finished at the token limit, with frames left.
    pub fn is_cut_short(&self) -> bool {
        self.frame < self.frames
    }

    pub fn temperature(&self) -> f32 {
        self.sampler.settings.temperature
    }

    /// Takes one step's logits, and says whether they gave a token and so moved the predictor.
    pub fn advance(
        &mut self,
        config: &ParakeetConfig,
        letters: &Letters,
        logits: &[f32],
    ) -> Result<bool> {
        let (blank, frame) = (config.blank as usize, self.frame);
        let expected = blank + 1 + config.durations.len();
        ensure!(logits.len() == expected, "a step gave {} logits, not {expected}", logits.len());
        ensure_finite(logits)?;
        let (symbols, durations) = logits.split_at(blank + 1);
        let mut duration = config.durations[argmax(durations)];
        let sigma = self
            .tokens
            .last()
            .and_then(|last| letters.faint_sigma(last.id, last.log_probability.exp(), symbols));
        if self.is_forced {
            duration = (self.tokens.len() + 1) * self.frames / self.max_tokens - frame;
        } else if sigma.is_some_and(|id| id != argmax(symbols)) {
            // What the model preferred comes next, from the same frame.
            duration = 0;
        } else if argmax(symbols) == blank {
            self.frame += duration.max(1);
            return Ok(false);
        }

        let id = sigma.unwrap_or_else(|| self.choose(letters, &symbols[..blank]));
        let log_probability = symbols[id] - log_sum_exp(symbols);
        self.tokens.push(TimedToken { id: id as u32, frame, duration, log_probability });
        let on_this_frame = self.tokens.iter().rev().take_while(|it| it.frame == frame).count();
        let is_stuck = on_this_frame >= config.max_tokens_per_frame && !self.is_forced;
        self.frame += duration.max(is_stuck.into());
        Ok(true)
    }

    /// Picks the token, once the plain logits have said that there is one. So no setting can add a
    /// token to a pause, or drop one.
    fn choose(&mut self, letters: &Letters, logits: &[f32]) -> usize {
        let mut logits = logits.to_vec();
        let history = Vec::from_iter(self.tokens.iter().map(|token| token.id));
        if self.sampler.settings.repetition_penalty != 1.0 {
            let seen = BTreeSet::from_iter(history.iter().map(|&id| id as usize));
            self.sampler.penalize(&mut logits, seen);
        }
        match &self.steering {
            Steering::None => {}
            Steering::Within(script) => letters.restrict(*script, &mut logits),
            Steering::Towards(keywords) => keywords.boost(&history, &mut logits),
        }
        self.sampler.draw(&logits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLANK: usize = 3;

    /// Each step is the best symbol and the best duration. Gives each token with its frame.
    fn walk(mut search: Search, steps: &[(usize, usize)]) -> (Vec<(u32, usize)>, Search) {
        let config = ParakeetConfig {
            mel_bands: 8,
            window_frames: 16,
            max_frames: 16,
            reach: 0,
            blank: BLANK as u32,
            durations: vec![0, 1, 2, 4],
            max_tokens_per_frame: 3,
            languages: Vec::new(),
        };
        for &(symbol, duration) in steps {
            assert!(!search.is_finished());
            let mut logits = [0.0; 8];
            (logits[symbol], logits[BLANK + 1 + duration]) = (1.0, 9.0);
            search.advance(&config, &Letters::default(), &logits).unwrap();
        }
        assert!(search.is_finished());
        (search.tokens.iter().map(|token| (token.id, token.frame)).collect(), search)
    }

    #[test]
    fn a_token_may_stay_on_its_frame_and_a_blank_may_not() {
        let steps = [(BLANK, 0), (1, 0), (2, 2), (BLANK, 3), (0, 1)];
        let (tokens, search) = walk(Search::new(8, &Decoding::new(), Steering::None), &steps);
        assert_eq!((tokens, search.is_cut_short()), (vec![(1, 1), (2, 1), (0, 7)], false));
        // The durations' logits take no part in a token's probability.
        let probability = search.tokens[0].log_probability.exp();
        assert!((probability - 1f32.exp() / (3.0 + 1f32.exp())).abs() < 1e-4);
    }

    #[test]
    fn a_keyword_changes_a_token_but_not_a_blank() {
        let keywords = Steering::Towards(Rc::new(KeywordTree::of_tokens(&[vec![2]], 1)));
        let (tokens, _) = walk(Search::new(2, &Decoding::new(), keywords), &[(BLANK, 1), (0, 1)]);
        assert_eq!(tokens, [(2, 1)]);
    }

    #[test]
    fn a_frame_gives_only_so_many_tokens() {
        let (tokens, _) = walk(Search::new(2, &Decoding::new(), Steering::None), &[(1, 0); 6]);
        assert_eq!(tokens, [[(1, 0); 3], [(1, 1); 3]].concat());
    }

    #[test]
    fn the_token_limit_cuts_the_text_short_unless_a_benchmark_spreads_it_out() {
        let limited = Decoding::new().max_new_tokens(3);
        assert!(walk(Search::new(9, &limited, Steering::None), &[(1, 1); 3]).1.is_cut_short());
        let forced = Search::new(9, &Decoding { ignore_end: true, ..limited }, Steering::None);
        let (tokens, search) = walk(forced, &[(BLANK, 3); 3]);
        assert_eq!((tokens, search.is_cut_short()), (vec![(0, 0), (0, 3), (0, 6)], false));
    }
}
