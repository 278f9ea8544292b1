//! What the decoders give.

use super::late::LatePacket;

/// A stretch of audio with its channels interleaved.
pub struct Block {
    pub samples: Vec<f32>,
    pub channels: usize,
    pub rate: u32,
    /// Packets whose samples are silent until a [`super::LateDecoder`] has filled the block.
    pub(super) late: Vec<LatePacket>,
}

impl Block {
    pub fn new(samples: Vec<f32>, channels: usize, rate: u32) -> Self {
        Self { samples, channels, rate, late: Vec::new() }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.samples[..]) + self.late.iter().map(LatePacket::bytes).sum::<usize>()
    }

    pub(super) fn append(&mut self, mut more: Self) {
        more.late.iter_mut().for_each(|packet| packet.shift(self.samples.len()));
        self.late.append(&mut more.late);
        self.samples.append(&mut more.samples);
    }

    pub(super) fn frames(&self) -> usize {
        self.samples.len() / self.channels.max(1)
    }

    pub fn seconds(&self) -> f64 {
        self.frames() as f64 / f64::from(self.rate)
    }

    /// The samples of one channel. It is silent in a part of the recording that has fewer.
    pub fn channel(&self, index: usize) -> Vec<f32> {
        // A width that is known here lets the copy be vectorised.
        match self.channels {
            count if index >= count => vec![0.0; self.frames()],
            2 => self.samples.as_chunks::<2>().0.iter().map(|frame| frame[index]).collect(),
            count => self.samples.chunks_exact(count).map(|frame| frame[index]).collect(),
        }
    }

    /// Keeps the frames from `start` to `end`, as far as there are any.
    pub(super) fn trim(&mut self, start: usize, end: usize) {
        self.samples.truncate(end.saturating_mul(self.channels));
        let kept = start.saturating_mul(self.channels).min(self.samples.len())..self.samples.len();
        self.samples.drain(..kept.start);
        self.late.iter_mut().for_each(|packet| packet.trim(&kept));
    }
}
