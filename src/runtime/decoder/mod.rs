//! An autoregressive decoder over the KV pool: embeddings in, hidden states out.
//!
//! One session serves prompts and steps of every batch size and bucket, so the device holds one
//! copy of its weights. Each slot's latest hidden state stays there too, for a head to read.
//! `export/voxlet_export/decoder.py` builds the graph.

mod cache;
mod contexts;
mod feeds;
pub mod head;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use ndarray::Array1;

use self::feeds::{Feeds, Positions};
use super::matrix::{Matrix, Selection};
use super::memory::Device;
use super::session::call::{Call, Outputs};
use super::session::graph::Graph;

/// A long prompt is prefilled in chunks of this many positions, which bounds the working memory.
const PREFILL_CHUNK: usize = 256;
/// Chunks shrink past this position, so that their attention scores take no more memory.
const FULL_CHUNKS_UNTIL: usize = 1024;

pub struct Decoder {
    graph: Graph,
    feeds: Feeds,
    /// For each slot, the hidden state of the position that it was fed last.
    states: Matrix,
}

/// A part of a prompt.
#[derive(Clone, Copy)]
pub enum Embeddings<'a> {
    Host(&'a [f32]),
    /// The first rows of another graph's output, and how many.
    Device(&'a Matrix, usize),
}

impl Embeddings<'_> {
    pub fn rows(&self, width: usize) -> usize {
        match *self {
            Self::Host(values) => values.len() / width,
            Self::Device(_, rows) => rows,
        }
    }

    fn copy(&self, rows: Range<usize>, to: &Matrix, at: usize) -> Result<()> {
        match *self {
            Self::Host(values) => {
                to.write(at, &values[rows.start * to.width()..rows.end * to.width()])
            }
            Self::Device(matrix, _) => to.copy(matrix, (at..).zip(rows)),
        }
    }
}

impl Decoder {
    /// Reserves a KV cache of `capacity` positions for each slot, and on a GPU warms the graph up.
    pub fn new(graph: Graph, slots: usize, capacity: usize) -> Result<Self> {
        let feeds = Feeds::new(&graph, slots, capacity, PREFILL_CHUNK.max(slots))?;
        let states = Matrix::zeroed(graph.device(), slots, feeds.hidden.width())?;
        let mut decoder = Self { graph, feeds, states };
        if let Device::Cuda(_) = decoder.graph.device() {
            decoder.warm_up().context("the decoder's warm-up failed")?;
        }
        Ok(decoder)
    }

    /// Fails unless a prompt that is fed in two pieces gives the same result as when fed at once.
    pub fn check_cache_updates(&mut self) -> Result<()> {
        let (width, slot) = (self.width(), self.feeds.cache.lengths().len() - 1);
        let varied: Vec<f32> = (0..4 * width).map(|at| (at as f32).powi(2).sin()).collect();
        let (past, last) = varied.split_at(3 * width);
        let mut last_hidden = |skipped, pieces: &[&[f32]]| {
            self.feeds.cache.set_length(slot, skipped);
            pieces.iter().try_for_each(|piece| self.prefill(slot, piece))?;
            self.release(slot)?;
            self.state(slot)
        };
        let (at_once, cached) = (last_hidden(0, &[&varied])?, last_hidden(0, &[past, last])?);
        // This is what a cache that is never written would give. Comparing with it needs no
        // tolerance for each precision.
        let stale = last_hidden(3, &[last])?;
        let distance = |other: &Array1<f32>| (other - &at_once).pow2().sum().sqrt();
        ensure!(
            4.0 * distance(&cached) < distance(&stale),
            "it doesn't update the KV cache in place"
        );
        Ok(())
    }

    pub fn width(&self) -> usize {
        self.states.width()
    }

    #[cfg(test)]
    pub fn captures(&self) -> bool {
        self.graph.captures()
    }

    /// Positions that one slot can hold.
    pub fn capacity(&self) -> usize {
        self.feeds.cache.capacity()
    }

    /// Positions that `slot` holds.
    pub fn length(&self, slot: usize) -> usize {
        self.feeds.cache.lengths()[slot]
    }

    /// Positions that all slots hold.
    pub fn total_length(&self) -> usize {
        self.feeds.cache.lengths().iter().sum()
    }

    /// Positions that `slot` can still take.
    pub fn room(&self, slot: usize) -> usize {
        self.capacity() - self.length(slot)
    }

    /// Makes an encoder's `call` write the slot's `context.*` tensors.
    pub fn writing_context<'a>(&'a mut self, slot: usize, call: Call<'a>) -> Result<Call<'a>> {
        self.feeds.contexts.writing(slot, call)
    }

    /// Makes the empty slot `to` a second beam of `from`, with the same context and positions.
    pub fn fork(&mut self, from: usize, to: usize) -> Result<()> {
        self.feeds.contexts.share(from, to)?;
        self.branch(from, to, self.length(from))
    }

    /// Makes `to` hold what `from` holds. They differ only in `from`'s last `differing` positions.
    pub fn branch(&mut self, from: usize, to: usize, differing: usize) -> Result<()> {
        let length = self.length(from);
        self.feeds.cache.copy(from, to, length.saturating_sub(differing)..length)
    }

    /// Gives the empty slot `to` the first `length` positions of `from`, as many as it has.
    pub fn copy_prefix(&mut self, from: usize, to: usize, length: usize) -> Result<()> {
        self.feeds.cache.copy(from, to, 0..length.min(self.length(from)))
    }

    /// The hidden states that these slots' next tokens are drawn from.
    pub fn states<'a>(&'a self, slots: &'a [usize]) -> Selection<'a> {
        self.states.select(slots)
    }

    /// A copy of one slot's, on the host.
    pub fn state(&self, slot: usize) -> Result<Array1<f32>> {
        self.states.read(slot..slot + 1).map(Array1::from)
    }

    /// The most positions that one run of the graph appends to `slot`.
    pub fn prefill_chunk(&self, slot: usize) -> usize {
        chunk_length(self.length(slot)).min(self.longest_piece())
    }

    /// Appends `embeddings [length, width]` to a slot.
    pub fn prefill(&mut self, slot: usize, embeddings: &[f32]) -> Result<()> {
        self.prefill_fetching(slot, &[Embeddings::Host(embeddings)], &[]).map(drop)
    }

    /// Appends the parts of a prompt, and gives the named outputs of each piece that it is fed in.
    pub fn prefill_fetching(
        &mut self,
        slot: usize,
        prompt: &[Embeddings],
        names: &[&str],
    ) -> Result<Vec<Outputs>> {
        let mut outputs = Vec::new();
        self.feed(slot, prompt, |graph, call| {
            outputs.push(graph.run(&call.fetch_all(names))?);
            Ok(())
        })?;
        Ok(outputs)
    }

    /// Has `run` make the call for each piece of a prompt.
    pub(super) fn feed(
        &mut self,
        slot: usize,
        prompt: &[Embeddings],
        mut run: impl FnMut(&mut Graph, Call) -> Result<()>,
    ) -> Result<()> {
        let total: usize = prompt.iter().map(|part| part.rows(self.width())).sum();
        self.feeds.cache.make_room(self.length(slot) + total)?;
        let mut fed = 0;
        while fed < total {
            let start = self.length(slot);
            let length = self.prefill_chunk(slot).min(total - fed);
            self.stage(prompt, fed..fed + length)?;
            let positions = Positions::new(&[start], length, start + length);
            let routes = self.feeds.contexts.routes(&(slot..slot + 1), &[slot], length, false);
            run(&mut self.graph, self.feeds.call(slot..slot + 1, &positions, &routes)?)?;
            self.states.copy(&self.feeds.hidden, [(slot, length - 1)])?;
            self.feeds.cache.set_length(slot, start + length);
            fed += length;
        }
        Ok(())
    }

    /// Makes a piece of a prompt the graph's input.
    fn stage(&self, prompt: &[Embeddings], piece: Range<usize>) -> Result<()> {
        let mut first = 0;
        for part in prompt {
            let end = first + part.rows(self.width());
            let (from, to) = (piece.start.max(first), piece.end.min(end));
            if from < to {
                part.copy(from - first..to - first, &self.feeds.embeddings, from - piece.start)?;
            }
            first = end;
        }
        Ok(())
    }

    /// Appends one row of `embeddings` to each of `slots`.
    ///
    /// A slot that isn't listed may still be in the batch, since a batch is a contiguous range of
    /// slots. It then has its next position written but not counted, so every slot in use must have
    /// room for one more.
    pub fn step(&mut self, slots: &[usize], embeddings: &[f32]) -> Result<()> {
        let width = self.width();
        let Some(rows) = self.batch_of(slots) else { return Ok(()) };
        ensure!(slots.iter().all(|&slot| self.room(slot) > 0), "a slot's cache is full");
        self.feeds.cache.make_room(0)?;

        let mut batch = vec![0.0; rows.len() * width];
        for (slot, embedding) in slots.iter().zip(embeddings.chunks_exact(width)) {
            batch[(slot - rows.start) * width..][..width].copy_from_slice(embedding);
        }
        self.feeds.embeddings.write(0, &batch)?;
        let bucket = self.feeds.cache.bucket();
        let starts: Vec<_> = rows.clone().map(|slot| self.length(slot).min(bucket - 1)).collect();
        // A CUDA graph fixes the total length at capture, so the bucket's size is passed in place
        // of the longest row's length.
        let positions = Positions::new(&starts, 1, bucket);
        let is_spare = self.graph.even_batches && !slots.contains(&(rows.end - 1));
        let routes = self.feeds.contexts.routes(&rows, slots, 1, is_spare);
        self.graph.replay(&self.feeds.call(rows.clone(), &positions, &routes)?)?;

        for &slot in slots {
            self.feeds.cache.set_length(slot, self.length(slot) + 1);
        }
        self.states.copy(&self.feeds.hidden, slots.iter().map(|&slot| (slot, slot - rows.start)))
    }

    /// Forgets all but a slot's first `length` positions.
    pub fn rewind(&mut self, slot: usize, length: usize) {
        self.feeds.cache.set_length(slot, length.min(self.length(slot)));
    }

    /// Empties a slot for its next request.
    pub fn release(&mut self, slot: usize) -> Result<()> {
        self.feeds.contexts.release(slot);
        self.release_after(slot, 0)
    }

    /// Like [`Self::release`], but keeps the first `length` positions.
    pub fn release_after(&mut self, slot: usize, length: usize) -> Result<()> {
        self.feeds.cache.clear_after(slot, length.min(self.length(slot)))
    }

    /// The most positions that the graph takes at once.
    fn longest_piece(&self) -> usize {
        self.graph.profile.as_ref().and_then(|it| it.largest("embeddings", 1)).unwrap_or(usize::MAX)
    }

    /// The contiguous range of slots that a step computes.
    fn batch_of(&self, slots: &[usize]) -> Option<Range<usize>> {
        let (first, last) = (*slots.iter().min()?, *slots.iter().max()?);
        let first = if self.graph.captures() { 0 } else { first };
        let slot_count = self.feeds.cache.lengths().len();
        let rows = self.graph.batch_for(last + 1 - first).min(slot_count);
        let end = (first + rows).min(slot_count);
        Some(end - rows..end)
    }

    /// Sizes the arena, then captures a step and checks its replay.
    ///
    /// The arena never returns or joins blocks, so it stays level only if the largest come first.
    fn warm_up(&mut self) -> Result<()> {
        let (width, capacity, slots) =
            (self.width(), self.capacity(), self.feeds.cache.lengths().len());
        let varied: Vec<f32> =
            (0..PREFILL_CHUNK * width).map(|at| (at as f32).sin() / 8.0).collect();
        self.feeds.cache.make_room(capacity)?;
        let last = Positions::new(&vec![capacity - 1; slots], 1, capacity);
        let routes = self.feeds.contexts.routes(&(0..slots), &Vec::from_iter(0..slots), 1, false);
        self.graph.run(&self.feeds.call(0..slots, &last, &routes)?)?;

        let (end, length) = (FULL_CHUNKS_UNTIL.min(capacity), PREFILL_CHUNK.min(capacity));
        self.feeds.cache.set_length(0, end - length);
        self.prefill(0, &varied[..length * width])?;
        self.rewind(0, 0);
        for embedding in varied.chunks(width).take(capacity.min(2)) {
            self.step(&[0], embedding)?;
        }
        self.release(0)
    }
}

/// The most positions to feed at once after `start`.
fn chunk_length(start: usize) -> usize {
    (PREFILL_CHUNK * FULL_CHUNKS_UNTIL / (start + PREFILL_CHUNK)).clamp(1, PREFILL_CHUNK)
}
