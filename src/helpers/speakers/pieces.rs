//! Cuts the tracks into *pieces*: spans in which the same tracks speak, as long as the embedder takes.

use std::ops::Range;

use ndarray::Array2;

use super::tracks::Active;

/// The last piece of a stretch takes in up to this many more samples, and saves a run: 0.25 s.
const SLACK: u64 = 4_000;

/// Spans count the recording's samples.
#[derive(Debug)]
pub struct Piece {
    pub active: Active,
    /// What it speaks for. No two pieces' spans overlap.
    pub span: Range<u64>,
    /// What the embedder hears. A short last piece reaches back into the one before.
    pub heard: Range<u64>,
    /// Unit vectors: one for all that is heard, and then one for each equal part of that. Parts are
    /// left out if it is less than the embedder takes, and all are if it is too short to tell by.
    pub embeddings: Array2<f32>,
}

impl Piece {
    pub fn is_one_voice(&self) -> bool {
        self.active.count_ones() == 1
    }
}

pub fn seconds(samples: &Range<u64>) -> f32 {
    samples.end.saturating_sub(samples.start) as f32 / super::RATE as f32
}

pub struct PieceCutter {
    /// The samples that the embedder takes.
    length: u64,
    /// The tracks that speak now, the sample since which they have, and the first that no piece has.
    active: Active,
    since: u64,
    next: u64,
}

impl PieceCutter {
    pub fn new(length: usize) -> Self {
        Self { length: length as u64, active: 0, since: 0, next: 0 }
    }

    /// No later piece hears a sample before this.
    pub fn earliest(&self) -> u64 {
        self.next.saturating_sub(self.length)
    }

    /// Takes the tracks that speak from sample `at` on, and gives the piece that this completes.
    /// Calls must be closer together than [`SLACK`].
    pub fn push(&mut self, at: u64, active: Active) -> Option<Piece> {
        let changes = active != self.active;
        let end = match changes || self.active == 0 {
            true => at,
            false if at >= self.next + self.length + SLACK => self.next + self.length,
            false => return None,
        };
        let start = self.next.min(end.saturating_sub(self.length)).max(self.since);
        let piece = Piece {
            active: self.active,
            span: self.next..end,
            heard: start..end.min(start + self.length),
            embeddings: Array2::default((0, 0)),
        };
        self.next = end;
        if changes {
            (self.active, self.since) = (active, at);
        }
        (piece.active != 0 && !piece.span.is_empty()).then_some(piece)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_the_speech_and_hear_only_their_own_stretch() {
        let active = |at| match at {
            1_000..61_000 => 0b01,
            61_000..66_000 => 0b11,
            70_000..96_000 => 0b10,
            _ => 0,
        };
        let mut cutter = PieceCutter::new(24_000);
        let pieces = (0..100_000).step_by(250).filter_map(|at| cutter.push(at, active(at)));
        assert_eq!(
            Vec::from_iter(pieces.map(|piece| (piece.active, piece.span, piece.heard))),
            [
                (0b01, 1_000..25_000, 1_000..25_000),
                (0b01, 25_000..49_000, 25_000..49_000),
                (0b01, 49_000..61_000, 37_000..61_000),
                (0b11, 61_000..66_000, 61_000..66_000),
                (0b10, 70_000..96_000, 70_000..94_000),
            ]
        );
    }
}
