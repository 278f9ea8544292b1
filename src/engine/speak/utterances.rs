//! Speech from a model that takes a sentence in one pass.
//!
//! Only a batch's worth of utterances is queued beyond the one that the reader waits for. So a long
//! text starts as soon as a short one, and a reader who stops holds little audio.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Result, bail};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::source::{Block, Source};
use crate::engine::inner::EngineInner;
use crate::engine::scheduler::jobs::JobHandle;
use crate::families::{Job, JobOutput, Pronouncer, Spoken, Utterance, UtteranceJob, WordStarts};
use crate::options::{Cancel, SpeakOptions};
use crate::text::Piece;

/// A skipped sentence leaves a gap of about a fifth of a second, so that even a text of nothing else
/// gives valid audio.
const SKIPPED_SAMPLES: usize = 4096;

pub struct Utterances {
    /// In the order that they are heard, and so is a failure to pronounce one.
    queued: VecDeque<Result<Queued>>,
    /// The rest of the sentence that is being queued, and then the sentences after it.
    pronounced: VecDeque<(Utterance, WordStarts)>,
    sentences: VecDeque<Piece>,
    pronouncer: Box<dyn Pronouncer>,
    /// Gives each sentence the seed of its noise.
    seeds: ChaCha8Rng,
    has_been_heard: bool,
    cancel: Cancel,
}

struct Queued {
    /// `None` for a sentence that is skipped.
    pass: Option<(JobHandle, WordStarts)>,
    ends_piece: bool,
}

impl Utterances {
    /// For a text whose first pieces, `spoken` of them, are already behind it.
    pub fn new(pronouncer: Box<dyn Pronouncer>, options: &SpeakOptions, spoken: usize) -> Self {
        let mut seeds = ChaCha8Rng::seed_from_u64(options.decoding.seed.unwrap_or_default());
        // A seed takes two of the generator's words.
        seeds.set_word_pos(2 * spoken as u128);
        Self {
            queued: VecDeque::new(),
            pronounced: VecDeque::new(),
            sentences: VecDeque::new(),
            pronouncer,
            seeds,
            has_been_heard: spoken > 0,
            cancel: options.cancel.clone(),
        }
    }

    /// Nothing is queued behind a text's first utterance, since pronouncing more would delay it.
    fn fill_queue(&mut self, model: &EngineInner) {
        let most = if self.has_been_heard { 1 + model.worker.max_batch } else { 1 };
        while self.queued.len() < most
            && let Some(next) = self.queue_next(model).transpose()
        {
            self.queued.push_back(next);
        }
    }

    fn queue_next(&mut self, model: &EngineInner) -> Result<Option<Queued>> {
        if self.pronounced.is_empty() {
            let Some(sentence) = self.sentences.pop_front() else { return Ok(None) };
            self.pronounced =
                self.pronouncer.pronounce(&sentence.text, self.seeds.random())?.into();
        }
        let rank = u32::from(self.has_been_heard) + self.queued.len() as u32;
        let pass = self.pronounced.pop_front().map(|(utterance, words)| {
            let job = UtteranceJob { utterance, rank, cancel: self.cancel.clone() };
            model.worker.submit(Job::Utterance(job)).map(|job| (job, words))
        });
        Ok(Some(Queued { pass: pass.transpose()?, ends_piece: self.pronounced.is_empty() }))
    }
}

impl Source for Utterances {
    fn start(&mut self, _: &EngineInner, pieces: Vec<Piece>) -> Result<()> {
        self.sentences = pieces.into();
        Ok(())
    }

    fn next(&mut self, model: &EngineInner) -> Result<Option<Block>> {
        self.fill_queue(model);
        let Some(Queued { pass, ends_piece }) = self.queued.pop_front().transpose()? else {
            return Ok(None);
        };
        self.has_been_heard = true;
        let (words, samples) = match pass {
            None => (Vec::new(), vec![0.0; SKIPPED_SAMPLES]),
            Some((job, starts)) => match job.wait()? {
                Some(JobOutput::Spoken(spoken)) => (timed(&starts, &spoken), spoken.samples),
                _ => bail!("the model gave no speech"),
            },
        };
        Ok(Some(Block { samples, words, ends_piece, cut_short: false }))
    }
}

/// The word and the samples of each id that has a word.
fn timed(starts: &[Option<usize>], spoken: &Spoken) -> Vec<(usize, Range<usize>)> {
    let samples_per_unit = spoken.samples.len() as f32 / spoken.durations.iter().sum::<f32>();
    let mut elapsed = 0.0;
    let with_samples = |(start, duration): (&Option<usize>, &f32)| {
        let first = elapsed as usize;
        elapsed += duration * samples_per_unit;
        Some(((*start)?, first..elapsed as usize))
    };
    starts.iter().zip(&spoken.durations).filter_map(with_samples).collect()
}
