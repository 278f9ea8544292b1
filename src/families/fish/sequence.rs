//! The state of one job: a text that is spoken chunk after chunk.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};

use super::chunks;
use super::conversation::{Conversation, Exchange};
use super::frame::{FrameBatch, FrameSampler};
use super::vocabulary::{Column, Vocabulary};
use crate::error::reject;
use crate::families::{Carryover, JobOutput, Next, SpeakJob, StepResult};
use crate::options::Decoding;

/// A slot keeps a voice's KV if the voice's length in positions is in this range. A shorter one is
/// quick to prefill again. A longer one would hold the cache in a large bucket, which slows the
/// other slots' steps.
const REUSED_VOICE_LENGTHS: RangeInclusive<usize> = 64..=1024;

pub struct FishSequence {
    /// What the slot's KV cache holds, or will hold once the open chunk's prompt is prefilled.
    pub cached: Vec<Column>,
    texts: VecDeque<String>,
    conversation: Conversation,
    chunk: Option<Chunk>,
    sampler: FrameSampler,
    decoding: Decoding,
    capacity: usize,
    frames_per_second: f64,
    carryover: Carryover,
}

/// The chunk that is being spoken.
struct Chunk {
    exchange: Exchange,
    /// The slow model's token for each frame so far.
    drawn: Vec<u32>,
    /// The most frames that it may have.
    limit: usize,
}

impl FishSequence {
    pub fn new(
        SpeakJob { pieces, references, options, carryover }: SpeakJob,
        vocabulary: &Vocabulary,
        capacity: usize,
        frames_per_second: f64,
    ) -> Result<Self> {
        let pieces = pieces.into_iter().map(|piece| piece.text);
        let texts = if options.raw_text {
            let max_bytes = options.chunk_length.unwrap_or(chunks::DEFAULT_LENGTH);
            pieces.flat_map(|text| chunks::split(&text, max_bytes)).collect()
        } else {
            pieces.collect()
        };
        let (conversation, sampler) = match carryover.take() {
            Some(earlier) => earlier,
            None => (
                Conversation::new(vocabulary, &references, options.raw_text)?,
                FrameSampler::new(&options.decoding)?,
            ),
        };
        Ok(Self {
            cached: Vec::new(),
            texts,
            conversation,
            chunk: None,
            sampler,
            decoding: options.decoding,
            capacity,
            frames_per_second,
            carryover,
        })
    }

    /// Leaves what the text's next job needs to go on in the same voices.
    pub fn suspend(mut self) {
        self.conversation.keep_only_voices();
        self.carryover.put((self.conversation, self.sampler));
    }

    /// A hash that is equal for jobs with the same [`Self::voice`]. It is computed without
    /// tokenizing.
    pub fn voice_key(job: &SpeakJob) -> Option<u64> {
        let (mut hasher, mut frames) = (DefaultHasher::new(), 0);
        for reference in &job.references {
            (&reference.codes.values, &reference.text).hash(&mut hasher);
            frames += reference.codes.values.len() / reference.codes.rows;
        }
        (1..*REUSED_VOICE_LENGTHS.end()).contains(&frames).then(|| hasher.finish())
    }

    /// The start of the prompt that later requests in this voice can reuse, if that is worthwhile.
    pub fn voice(&self) -> &[Column] {
        let opening = self.conversation.opening();
        if REUSED_VOICE_LENGTHS.contains(&opening.len()) { opening } else { &[] }
    }

    pub fn has_open_chunk(&self) -> bool {
        self.chunk.is_some()
    }

    /// Starts the next chunk, and makes `cached` its prompt. Gives how many positions of that are
    /// in the KV cache already.
    pub fn open_chunk(&mut self, vocabulary: &Vocabulary) -> Result<usize> {
        let text = self.texts.pop_front().context("there is nothing to speak")?;
        let enough = (chunks::max_seconds(&text) * self.frames_per_second) as usize;
        let asked = self.decoding.max_new_tokens.unwrap_or(enough);
        // Reserve only what the text can need, so that a high `max_new_tokens` trims no history.
        let wanted = if self.decoding.ignore_end { asked } else { asked.min(enough) };
        let exchange = self.conversation.ask(vocabulary, &text)?;
        let prompt = self.conversation.prompt(&exchange, wanted, self.capacity);

        let room = self.capacity.saturating_sub(prompt.len());
        if room < wanted.min(self.frames_per_second as usize) {
            reject!(
                InvalidInput,
                "the voice and the text take {} positions of {}, which leaves no room for speech: \
                 raise `max_seq_len`, or shorten the reference or the text",
                prompt.len(),
                self.capacity
            );
        }
        let same = prompt.iter().zip(&self.cached).take_while(|(new, old)| new == old).count();
        // The last position is always computed, for its hidden state.
        let kept = same.min(prompt.len() - 1);
        self.cached = prompt;
        self.chunk = Some(Chunk { exchange, drawn: Vec::new(), limit: asked.min(room) });
        Ok(kept)
    }

    /// Adds this job's row to the batch that draws the next frames.
    pub fn join(&mut self, batch: &mut FrameBatch) {
        // The reference implementation leaves a chunk's first frame out of its check for repeats.
        let earlier = self.chunk.as_ref().and_then(|chunk| chunk.drawn.get(1..));
        batch.push(earlier.unwrap_or_default(), &mut self.sampler);
    }

    /// Takes a frame's draws, and gives the slow model's next input if the chunk goes on.
    ///
    /// As in the reference implementation, the first frame never ends a chunk, and the last frame is
    /// not rendered.
    pub fn take_frame(
        &mut self,
        draws: &[u32],
        vocabulary: &Vocabulary,
    ) -> Result<(StepResult, Option<Column>)> {
        let mut chunk = self.chunk.take().context("no chunk is being spoken")?;
        let ids = vocabulary.ids;
        let mut codes = draws.to_vec();
        let drew_end = draws[0] >= ids.codes;
        if drew_end {
            codes[0] = ids.end_code;
        }
        let frame = ids.speech(codes);
        let ended = drew_end && !chunk.drawn.is_empty();
        chunk.drawn.push(draws[0]);
        let is_last = ended || chunk.drawn.len() >= chunk.limit;

        let mut outputs = Vec::new();
        if !is_last || self.decoding.ignore_end {
            outputs.push(JobOutput::Codes(frame.codes.iter().map(|&code| code as i32).collect()));
            chunk.exchange.push(frame.clone());
        }
        if is_last {
            outputs.push(JobOutput::PieceEnd { cut_short: !ended });
            self.conversation.record(vocabulary, chunk.exchange)?;
            let next = if self.texts.is_empty() { Next::Done } else { Next::Prefill };
            return Ok((StepResult { outputs, next }, None));
        }
        let input = if drew_end { Column { token: ids.end, ..frame } } else { frame };
        self.cached.push(input.clone());
        self.chunk = Some(chunk);
        Ok((StepResult { outputs, next: Next::Step }, Some(input)))
    }
}
