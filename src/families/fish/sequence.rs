//! One text being spoken, chunk after chunk.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};

use super::chunks;
use super::conversation::{Conversation, Exchange};
use super::frame::{FrameBatch, FrameSampler};
use super::vocabulary::{Column, Vocabulary};
use crate::error::reject;
use crate::families::{JobOutput, Progress, SpeakJob};
use crate::options::Decoding;

/// Fewer positions are quick to compute again, and more would slow other slots' steps.
const REUSED_VOICE_LENGTHS: RangeInclusive<usize> = 64..=1024;

pub struct FishSequence {
    /// What the slot's KV cache holds.
    pub cached: Vec<Column>,
    texts: VecDeque<String>,
    conversation: Conversation,
    chunk: Option<Chunk>,
    sampler: FrameSampler,
    decoding: Decoding,
    capacity: usize,
    frames_per_second: f64,
}

/// The chunk that is being spoken.
struct Chunk {
    exchange: Exchange,
    /// The slow draw of each frame so far.
    drawn: Vec<u32>,
    limit: usize,
}

impl FishSequence {
    pub fn new(
        SpeakJob { pieces, references, options }: SpeakJob,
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
        Ok(Self {
            cached: Vec::new(),
            texts,
            conversation: Conversation::new(vocabulary, &references, options.raw_text)?,
            chunk: None,
            sampler: FrameSampler::new(&options.decoding)?,
            decoding: options.decoding,
            capacity,
            frames_per_second,
        })
    }

    /// The start of the prompt that later requests in this voice can reuse, if that is worthwhile.
    pub fn voice(&self) -> &[Column] {
        let opening = self.conversation.opening();
        if REUSED_VOICE_LENGTHS.contains(&opening.len()) { opening } else { &[] }
    }

    pub fn is_speaking(&self) -> bool {
        self.chunk.is_some()
    }

    /// Starts the next chunk. Gives the cached positions that its prompt keeps, and the rest of it.
    pub fn open_chunk(&mut self, vocabulary: &Vocabulary) -> Result<(usize, &[Column])> {
        let text = self.texts.pop_front().context("there is nothing to speak")?;
        let enough = (chunks::max_seconds(&text) * self.frames_per_second) as usize;
        let asked = self.decoding.max_new_tokens.unwrap_or(enough);
        // A generous limit is no reason to forget the history.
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
        Ok((kept, &self.cached[kept..]))
    }

    /// Adds the row that draws the next frame.
    pub fn join(&mut self, batch: &mut FrameBatch) {
        // The model's sampler doesn't count a chunk's first frame among the recent ones.
        let earlier = self.chunk.as_ref().and_then(|chunk| chunk.drawn.get(1..));
        batch.push(earlier.unwrap_or_default(), &mut self.sampler);
    }

    /// Takes a frame's draws, and gives the slow model's next input if the chunk goes on.
    ///
    /// As in the model's own loop, the first frame never ends a chunk and the last is not spoken.
    pub fn take_frame(
        &mut self,
        draws: &[u32],
        vocabulary: &Vocabulary,
    ) -> Result<(Progress, Option<Column>)> {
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
            return Ok((Progress { outputs, finished: self.texts.is_empty() }, None));
        }
        let next = if drew_end { Column { token: ids.end, ..frame } } else { frame };
        self.cached.push(next.clone());
        self.chunk = Some(chunk);
        Ok((Progress { outputs, finished: false }, Some(next)))
    }
}
