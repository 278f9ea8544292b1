//! The logits of one position: all of them, or the few that greedy decoding or a beam needs.
//!
//! The timestamp rules treat all text tokens alike. So for greedy decoding, the head's graph reduces
//! their 50,000 logits to the best one and their log-sum-exp. Fetching and scanning every logit
//! would cost the host a quarter of a GPU's step for each row.
//!
//! In the names of the graph's inputs and outputs, which bundles fix, `word` means a text token.

use anyhow::{Context, Result};
use ndarray::{Array2, ArrayView1, s};
use voxlet_numerics::sampler::{ensure_finite, largest, log_sum_exp};

use super::vocabulary::WhisperConfig;
use crate::runtime::{Call, Head, Matrix, Selection};

pub const BANNED: f32 = f32::NEG_INFINITY;
/// Bans a text token inside the graph. It is finite, because an infinity would hide an overflow.
const SUPPRESSED: f32 = -1e30;

pub struct Scores {
    /// The logits of the text tokens, then of the end token, the control tokens and the timestamps.
    pub logits: Vec<f32>,
    end: u32,
    /// If present, these stand for all text tokens, and their logits are the first of `logits`.
    best_text: Option<BestTextTokens>,
}

/// The logits that a row of a step needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Needed {
    All,
    /// Of the text tokens, only this many of the best.
    Best(usize),
}

struct BestTextTokens {
    tokens: Vec<u32>,
    /// `ln Σ exp` of every text token's logit.
    log_total: f32,
}

impl Scores {
    pub fn of_every_token(config: &WhisperConfig, logits: Vec<f32>) -> Self {
        Self { logits, end: config.tokens.end, best_text: None }.without(&config.suppress)
    }

    /// How many of `logits` come before the end token's.
    pub fn text_logits(&self) -> usize {
        self.best_text.as_ref().map_or(self.end as usize, |best| best.tokens.len())
    }

    pub fn ban(&mut self, token: u32) {
        let index = match token.checked_sub(self.end) {
            Some(after_text) => self.text_logits() + after_text as usize,
            None if self.best_text.is_none() => token as usize,
            None => return,
        };
        self.logits.get_mut(index).into_iter().for_each(|logit| *logit = BANNED);
    }

    /// The token at an index of `logits`, and its log probability among those that aren't banned.
    pub fn choose(&self, index: usize) -> (u32, f32) {
        (self.token_at(index), self.logits[index] - self.log_total())
    }

    /// Up to `count` tokens that aren't banned, with their log probabilities, likeliest first.
    pub fn likeliest(&self, count: usize) -> Vec<(u32, f32)> {
        let log_total = self.log_total();
        let best = largest(&self.logits, count, |index| self.logits[index] != BANNED);
        best.into_iter().map(|at| (self.token_at(at), self.logits[at] - log_total)).collect()
    }

    fn token_at(&self, index: usize) -> u32 {
        match index.checked_sub(self.text_logits()) {
            Some(after_text) => self.end + after_text as u32,
            None => self.best_text.as_ref().map_or(index as u32, |best| best.tokens[index]),
        }
    }

    /// `ln Σ exp` over every token that isn't banned. The rules ban all text tokens or none.
    fn log_total(&self) -> f32 {
        match self.best_text.as_ref().filter(|_| self.logits[0] != BANNED) {
            Some(best) => {
                log_sum_exp(&[best.log_total, log_sum_exp(&self.logits[best.tokens.len()..])])
            }
            None => log_sum_exp(&self.logits),
        }
    }

    fn without(mut self, tokens: &[u32]) -> Self {
        tokens.iter().for_each(|&token| self.ban(token));
        self
    }
}

/// The head's graph, as `whisper.py` builds it.
pub struct Scorer {
    head: Head,
    /// Added to the logits: 0 for each text token that is allowed, and [`SUPPRESSED`] for the rest.
    text_bias: Matrix,
    /// Whether each text token is allowed.
    allowed: Vec<bool>,
    /// The end token's index in the output `tail`. `None` if the model has so many added tokens that
    /// the tail doesn't reach back to it.
    end_in_tail: Option<usize>,
}

impl Scorer {
    pub fn new(head: Head, config: &WhisperConfig, tokens: usize) -> Result<Self> {
        let (graph, end) = (head.graph(), config.tokens.end as usize);
        let mut bias = vec![SUPPRESSED; graph.input("word_bias")?.1.iter().product()];
        bias.get_mut(..end).context("the head has too few tokens")?.fill(0.0);
        for &token in config.suppress.iter().filter(|token| **token < config.tokens.end) {
            bias[token as usize] = SUPPRESSED;
        }
        let text_bias = Matrix::zeroed(graph.device(), 1, bias.len())?;
        text_bias.write(0, &bias)?;
        let allowed = bias[..end].iter().map(|bias| *bias == 0.0).collect();
        Ok(Self { head, text_bias, allowed, end_in_tail: (end + config.tail).checked_sub(tokens) })
    }

    /// One state's logits, with nothing banned.
    pub fn raw(&mut self, state: Selection) -> Result<Vec<f32>> {
        let call = Call::new().device_input("word_bias", self.text_bias.view(0, &[1])?);
        let logits: Array2<f32> = self.head.run(state, call.fetch("logits"))?.floats("logits")?;
        finite(logits.row(0))
    }

    /// Each state's scores.
    pub fn score(
        &mut self,
        config: &WhisperConfig,
        states: Selection,
        needed: &[Needed],
    ) -> Result<Vec<Result<Scores>>> {
        let call = Call::new().device_input("word_bias", self.text_bias.view(0, &[1])?);
        let call = call.fetch_all(&["best_word", "best_logit", "word_mass", "tail"]);
        let wants_all =
            needed.iter().any(|it| *it != Needed::Best(1)) || self.end_in_tail.is_none();
        let mut outputs =
            self.head.run(states, if wants_all { call.fetch("logits") } else { call })?;
        let all: Option<Array2<f32>> = wants_all.then(|| outputs.floats("logits")).transpose()?;
        let best_tokens: Array2<i64> = outputs.integers("best_word")?;
        let best_logits: Array2<f32> = outputs.floats("best_logit")?;
        let masses: Array2<f32> = outputs.floats("word_mass")?;
        let tails: Array2<f32> = outputs.floats("tail")?;

        let of_row = |(row, needed): (usize, &Needed)| {
            let every_logit = || finite(all.as_ref().context("no logits were fetched")?.row(row));
            let (Some(end_at), &Needed::Best(count)) = (self.end_in_tail, needed) else {
                return Ok(Scores::of_every_token(config, every_logit()?));
            };
            let (token, logit) = (best_tokens[[row, 0]] as u32, best_logits[[row, 0]]);
            let log_total = logit + masses[[row, 0]].ln();
            ensure_finite(&[log_total])?;
            let (tokens, mut logits) = if count == 1 {
                (vec![token], vec![logit])
            } else {
                let logits = every_logit()?;
                let best = largest(&logits[..self.allowed.len()], count, |at| self.allowed[at]);
                best.into_iter().map(|at| (at as u32, logits[at])).unzip()
            };
            logits.extend(finite(tails.slice(s![row, end_at..]))?);
            let best_text = Some(BestTextTokens { tokens, log_total });
            Ok(Scores { logits, end: config.tokens.end, best_text }.without(&config.suppress))
        };
        Ok(needed.iter().enumerate().map(of_row).collect())
    }
}

fn finite(logits: ArrayView1<f32>) -> Result<Vec<f32>> {
    let logits = logits.to_vec();
    ensure_finite(&logits).map(|()| logits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::families::whisper::rules;
    use crate::testing;
    use voxlet_numerics::sampler::argmax;

    #[test]
    fn the_best_text_tokens_alone_give_the_same_choice_and_probability_as_all_logits() {
        let config = Config { slots: Some(2), ..testing::config() };
        let loader = testing::loader(testing::random("whisper"), &config);
        let mut model_config: WhisperConfig = loader.bundle.model_config().unwrap();
        let table = loader.bundle.table("tokens").unwrap();
        let (end, opening) =
            (model_config.tokens.end, model_config.tokens.first_timestamp() as u32);
        model_config.suppress = (0..end).step_by(2).chain([opening + 1400]).collect();
        let head = loader.head("head").unwrap();
        let mut scorer = Scorer::new(head, &model_config, table.rows).unwrap();

        let (tokens, state) = (
            loader.table("tokens").unwrap(),
            Matrix::zeroed(loader.device(), 1, table.width).unwrap(),
        );
        let mut kinds = std::collections::BTreeSet::new();
        // The head's rows are the embeddings, so each state favours one token.
        for favoured in [7, 8, end - 1, end, opening + 20, opening + 1400] {
            let embedding = tokens.gather(&[favoured]).unwrap();
            let scale = 12.0 / embedding.iter().map(|value| value * value).sum::<f32>();
            state.write(0, &Vec::from_iter(embedding.iter().map(|value| value * scale))).unwrap();
            for drawn in [&[][..], &[opening], &[opening, 3], &[opening, 3, opening + 9]] {
                let both = scorer
                    .score(&model_config, state.select(&[0, 0]), &[Needed::Best(1), Needed::All])
                    .unwrap();
                let choose = |scores: Result<Scores>| {
                    let mut scores = scores.unwrap();
                    rules::apply(&model_config, drawn, &mut scores);
                    let index = argmax(&scores.logits);
                    scores.choose(index)
                };
                let [brief, full] = both.into_iter().map(choose).collect::<Vec<_>>()[..] else {
                    panic!("not two rows")
                };
                assert!(brief.0 == full.0 && (brief.1 - full.1).abs() < 1e-3, "{brief:?} {full:?}");
                assert!(!model_config.suppress.contains(&brief.0));

                let both = [Needed::Best(4), Needed::All];
                let both = scorer.score(&model_config, state.select(&[0, 0]), &both).unwrap();
                let mut lists = both.into_iter().map(|scores| {
                    let mut scores = scores.unwrap();
                    rules::apply(&model_config, drawn, &mut scores);
                    scores.likeliest(4)
                });
                let (few, all) = (lists.next().unwrap(), lists.next().unwrap());
                assert!(few.len() == 4 && few[0].0 == full.0, "{few:?}");
                let agree =
                    |(a, b): (&(u32, f32), &(u32, f32))| a.0 == b.0 && (a.1 - b.1).abs() < 1e-3;
                assert!(few.iter().zip(&all).all(agree), "{few:?} {all:?}");
                kinds.insert(brief.0.cmp(&end));
            }
        }
        assert_eq!(kinds.len(), 3, "text, the end and a timestamp were each chosen");

        // With more tokens after the text tokens than the tail holds, greedy decoding gets them all.
        model_config.tail = table.rows - end as usize - 1;
        let mut scorer = Scorer::new(scorer.head, &model_config, table.rows).unwrap();
        let scores = scorer
            .score(&model_config, state.select(&[0]), &[Needed::Best(1)])
            .unwrap()
            .remove(0)
            .unwrap();
        assert_eq!(scores.logits.len(), table.rows);
    }
}
