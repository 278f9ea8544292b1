//! Decoding one window, again at a higher temperature if the text loops or is improbable.
//!
//! The thresholds are those of the Whisper paper (section 4.5).

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use anyhow::Result;
use voxlet_numerics::sampler::{Sampler, Sampling};

use super::scores::{Needed, Scores};
use super::vocabulary::{FRAME_SAMPLES, Vocabulary};
use super::{repeats, rules};
use crate::options::Decoding;
use crate::text::compression_ratio;

const DEFAULTS: Sampling =
    Sampling { temperature: 0.0, top_k: 0, top_p: 1.0, repetition_penalty: 1.0 };
const RETRY_TEMPERATURES: [f32; 5] = [0.2, 0.4, 0.6, 0.8, 1.0];
/// Text that compresses better than this repeats itself.
const LOOP_RATIO: f32 = 2.4;
const LOW_MEAN_LOG_PROBABILITY: f32 = -1.0;
const SILENCE_PROBABILITY: f32 = 0.6;
/// The model was trained on at most this many tokens for a window.
const USUAL_LIMIT: usize = 224;

/// Why an attempt stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    /// The model drew its end token.
    EndToken,
    /// It reached the number of tokens that the model was trained to give for a window.
    TrainedLimit,
    /// It reached `max_new_tokens` or the cache's bound.
    MaxTokens,
}

pub enum AttemptOutcome {
    Retry,
    Silence,
    Keep(Decoded),
}

/// What one attempt gave for a window.
pub struct Decoded {
    /// Text and timestamps, without the end token.
    pub tokens: Vec<u32>,
    /// One for each of `tokens`, and one more if the end token was drawn.
    pub log_probabilities: Vec<f32>,
    pub ending: FinishReason,
    pub temperature: f32,
    pub compression_ratio: f32,
    pub no_speech_probability: f32,
    /// The index in `tokens` from which a phrase only repeats.
    pub loop_start: Option<usize>,
}

impl Decoded {
    /// As in the reference implementation, the end token counts even where a limit came first.
    pub fn mean_log_probability(&self) -> f32 {
        self.log_probabilities.iter().sum::<f32>() / (self.tokens.len() + 1) as f32
    }

    fn loops(&self) -> bool {
        self.compression_ratio > LOOP_RATIO || self.loop_start.is_some()
    }

    /// Attempts are ranked by whether they are free of loops, then by mean log probability.
    fn rank(&self) -> (bool, f32) {
        (!self.loops(), self.mean_log_probability())
    }
}

pub struct Attempt {
    sampler: Sampler,
    /// The token limit, and the ending to report if it is reached.
    limit: (usize, FinishReason),
    ignore_end: bool,
    speech_frames: usize,
    /// The fallback temperatures that are left. Empty when the caller chose a temperature.
    retries: &'static [f32],
    tokens: Vec<u32>,
    log_probabilities: Vec<f32>,
    best: Option<Decoded>,
}

impl Attempt {
    /// `room` is the positions that the cache has left, and `speech` the samples in which speech
    /// was detected.
    pub fn first(decoding: &Decoding, room: usize, speech: &[Range<usize>]) -> Self {
        let limit = match decoding.max_new_tokens {
            None if room >= USUAL_LIMIT - 3 => (USUAL_LIMIT.min(room), FinishReason::TrainedLimit),
            asked => (asked.unwrap_or(room).min(room), FinishReason::MaxTokens),
        };
        Self {
            // The fixed default seed gives a file the same transcript on every run.
            sampler: Sampler::new(decoding.sampling(DEFAULTS), decoding.seed.unwrap_or(0)),
            limit,
            ignore_end: decoding.ignore_end,
            speech_frames: speech.last().map_or(0, |last| last.end / FRAME_SAMPLES),
            retries: if decoding.temperature.is_some() { &[] } else { &RETRY_TEMPERATURES },
            tokens: Vec::new(),
            log_probabilities: Vec::new(),
            best: None,
        }
    }

    /// The token limit, and the ending to report if it is reached.
    pub fn limit(&self) -> (usize, FinishReason) {
        self.limit
    }

    /// The logits that it takes to find the `count` likeliest tokens, or to draw one.
    pub fn needed(&self, count: usize) -> Needed {
        let Sampling { temperature, repetition_penalty, .. } = self.sampler.settings;
        if temperature == 0.0 && repetition_penalty == 1.0 {
            Needed::Best(count)
        } else {
            Needed::All
        }
    }

    /// Bans the tokens that can't follow `drawn`, and penalises those that would repeat it.
    pub fn restrict(&self, vocabulary: &Vocabulary, drawn: &[u32], scores: &mut Scores) {
        let end = vocabulary.tokens.end;
        if self.sampler.settings.repetition_penalty != 1.0 {
            let seen: BTreeSet<u32> = drawn.iter().copied().filter(|id| *id < end).collect();
            self.sampler.penalize(&mut scores.logits, seen.into_iter().map(|id| id as usize));
        }
        if self.ignore_end || rules::expects_text(vocabulary, drawn, self.speech_frames) {
            scores.ban(end);
        }
        rules::apply(vocabulary, drawn, scores);
    }

    /// Takes the text that a beam search found, as if this attempt had drawn it.
    pub fn adopt(&mut self, tokens: Vec<u32>, log_probabilities: Vec<f32>) {
        (self.tokens, self.log_probabilities) = (tokens, log_probabilities);
    }

    /// Gives the token to feed back, or why there is none.
    pub fn draw(
        &mut self,
        vocabulary: &Vocabulary,
        mut scores: Scores,
    ) -> ControlFlow<FinishReason, u32> {
        self.restrict(vocabulary, &self.tokens, &mut scores);
        let index = self.sampler.draw(&scores.logits);
        let (token, log_probability) = scores.choose(index);
        self.log_probabilities.push(log_probability);
        if token == vocabulary.tokens.end {
            return Break(FinishReason::EndToken);
        }
        self.tokens.push(token);
        if self.tokens.len() < self.limit.0 { Continue(token) } else { Break(self.limit.1) }
    }

    /// Decides what becomes of an attempt that has ended. After `Retry` it starts afresh.
    pub fn judge(
        &mut self,
        vocabulary: &Vocabulary,
        ending: FinishReason,
        no_speech_probability: f32,
    ) -> Result<AttemptOutcome> {
        let tokens = std::mem::take(&mut self.tokens);
        let decoded = Decoded {
            compression_ratio: compression_ratio(&vocabulary.text(&tokens)?)?,
            loop_start: repeats::loop_start(&tokens, vocabulary.tokens.end),
            log_probabilities: std::mem::take(&mut self.log_probabilities),
            temperature: self.sampler.settings.temperature,
            tokens,
            ending,
            no_speech_probability,
        };
        let improbable = decoded.mean_log_probability() < LOW_MEAN_LOG_PROBABILITY;
        if improbable && no_speech_probability > SILENCE_PROBABILITY {
            return Ok(AttemptOutcome::Silence);
        }
        if !decoded.loops() && (!improbable || ending == FinishReason::MaxTokens) {
            return Ok(AttemptOutcome::Keep(decoded));
        }

        let best = self.best.take().filter(|best| best.rank() > decoded.rank()).unwrap_or(decoded);
        let Some((&temperature, later)) = self.retries.split_first() else {
            return Ok(AttemptOutcome::Keep(best));
        };
        (self.best, self.retries, self.sampler.settings.temperature) =
            (Some(best), later, temperature);
        Ok(AttemptOutcome::Retry)
    }
}
