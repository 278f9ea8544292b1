//! Runs both graphs over a recording as it streams by, and keeps only its pieces.

use anyhow::Result;

use super::networks::Networks;
use super::pieces::{Piece, PieceCutter, seconds};
use super::tracks::{Active, Tracks};

/// A piece that hears fewer seconds than this gets no embedding, and goes with its track.
const SHORTEST_PIECE: f32 = 0.2;

/// Batches are cut by count, so the pieces don't depend on how the samples arrive.
pub struct Listener {
    networks: Networks,
    /// The recording from sample `offset` on.
    samples: Vec<f32>,
    offset: u64,
    /// The frames that are settled. The next window starts with the frame after them.
    frames: usize,
    tracks: Tracks,
    cutter: PieceCutter,
    pieces: Vec<Piece>,
    /// Each piece that waits for its embeddings: its index, and its features.
    waiting: Vec<(usize, Vec<f32>)>,
}

impl Listener {
    pub fn new(networks: Networks) -> Self {
        let cutter = PieceCutter::new(networks.piece_samples());
        let (samples, tracks, pieces, waiting) = Default::default();
        Self { networks, samples, offset: 0, frames: 0, tracks, cutter, pieces, waiting }
    }

    pub fn push(&mut self, samples: &[f32]) -> Result<()> {
        self.samples.extend(samples);
        let batch = self.networks.windows_at_once();
        while self.window_end(batch - 1) <= self.samples.len() {
            self.segment(batch)?;
        }
        Ok(())
    }

    /// All the pieces, in order.
    pub fn finish(mut self) -> Result<Vec<Piece>> {
        // Windows go on until one reaches the end. A recording shorter than one still gets one.
        let (sizes, end) = (self.networks.sizes, self.samples.len());
        let is_covered = self.frames > 0 && self.window_end(0) - sizes.hop_samples() >= end;
        if !is_covered {
            self.segment(1 + (0..).take_while(|window| self.window_end(*window) < end).count())?;
        }
        let rest = self.tracks.finish();
        self.settle(&rest)?;
        self.cut(self.end(), 0)?;
        self.embed()?;
        Ok(self.pieces)
    }

    fn end(&self) -> u64 {
        self.offset + self.samples.len() as u64
    }

    /// The index in `samples` at which this one of the coming windows starts.
    fn window_start(&self, window: usize) -> usize {
        let sizes = self.networks.sizes;
        (self.frames as u64 * sizes.frame_step as u64 - self.offset) as usize
            + window * sizes.hop_samples()
    }

    fn window_end(&self, window: usize) -> usize {
        self.window_start(window) + self.networks.sizes.window_samples
    }

    fn segment(&mut self, count: usize) -> Result<()> {
        let within = |index: usize| index.min(self.samples.len());
        let window = |it| &self.samples[within(self.window_start(it))..within(self.window_end(it))];
        for frames in self.networks.segment(&Vec::from_iter((0..count).map(window)))? {
            let settled = self.tracks.push(&frames);
            self.settle(&settled)?;
        }
        let spent = self.cutter.earliest().saturating_sub(self.offset);
        self.samples.drain(..spent as usize);
        self.offset += spent;
        Ok(())
    }

    fn settle(&mut self, frames: &[Active]) -> Result<()> {
        for &active in frames {
            let start = self.networks.sizes.frame_start(self.frames);
            self.frames += 1;
            if start < self.end() {
                self.cut(start, active)?;
            }
        }
        Ok(())
    }

    fn cut(&mut self, at: u64, active: Active) -> Result<()> {
        let Some(piece) = self.cutter.push(at, active) else { return Ok(()) };
        if seconds(&piece.heard) >= SHORTEST_PIECE {
            let [start, end] = [piece.heard.start, piece.heard.end].map(|it| it - self.offset);
            let features = self.networks.features(&self.samples[start as usize..end as usize]);
            self.waiting.push((self.pieces.len(), features));
        }
        self.pieces.push(piece);
        if self.waiting.len() == self.networks.pieces_at_once() { self.embed() } else { Ok(()) }
    }

    fn embed(&mut self) -> Result<()> {
        let (indices, features): (Vec<_>, Vec<_>) = self.waiting.drain(..).unzip();
        for (index, mut embeddings) in indices.into_iter().zip(self.networks.embed(&features)?) {
            let piece = &mut self.pieces[index];
            // A short piece was repeated to fill the input, so the parts of that are not its own.
            if piece.heard.end - piece.heard.start < self.networks.piece_samples() as u64 {
                embeddings = embeddings.select(ndarray::Axis(0), &[0]);
            }
            piece.embeddings = embeddings;
        }
        Ok(())
    }
}
