//! Decoding that is put off, so that the parts of a recording can be decoded side by side.
//!
//! One core decodes MP3 or Opus more slowly than a GPU transcribes it. But a packet's length can be
//! read from its header, and a decoder soon forgets all but the latest packets. So those formats give
//! silent blocks that carry their packets, and a [`LateDecoder`] puts the samples in.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::{Block, contain};
use crate::audio::finite;

/// Takes a packet and its length in frames, and gives its interleaved samples.
pub type Decode = Box<dyn FnMut(&[u8], usize) -> Result<Vec<f32>> + Send>;

/// A run of packets that one decoder takes.
pub trait Track: Send + Sync {
    fn decoder(&self) -> Result<Decode>;

    /// The share of a pre-roll that this packet is. After a whole one, a decoder that started in
    /// the middle of the track has caught up with one that heard all of it.
    fn pre_roll_share(&self, packet: &[u8], frames: usize) -> f32;
}

/// A packet, and the place of its samples in a block.
#[derive(Clone)]
pub struct LatePacket {
    track: Arc<dyn Track>,
    data: Box<[u8]>,
    frames: usize,
    /// Those of its samples that are played.
    played: Range<usize>,
    /// The index of the first of them in the block.
    at: usize,
}

impl Block {
    /// Silence in place of a packet of this many frames.
    pub(super) fn late(
        track: Arc<dyn Track>,
        data: Box<[u8]>,
        frames: usize,
        channels: usize,
        rate: u32,
    ) -> Self {
        let packet = LatePacket { track, data, frames, played: 0..frames * channels, at: 0 };
        Self { late: vec![packet], ..Self::new(vec![0.0; frames * channels], channels, rate) }
    }
}

impl LatePacket {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.data.len()
    }

    /// Its block has been put after this many samples.
    pub fn shift(&mut self, samples: usize) {
        self.at += samples;
    }

    /// Its block has been trimmed to these samples.
    pub fn trim(&mut self, kept: &Range<usize>) {
        let (Range { start, end }, at) = (self.played.clone(), self.at);
        let own = |index: usize| (start + index.saturating_sub(at)).min(end);
        (self.played, self.at) = (own(kept.start)..own(kept.end), at.saturating_sub(kept.start));
    }
}

/// The last of these packets, enough for a pre-roll, with nothing to play.
pub fn pre_roll<'a>(packets: impl DoubleEndedIterator<Item = &'a LatePacket>) -> Vec<LatePacket> {
    let (mut last, mut share) = (Vec::new(), 0.0);
    for packet in packets.rev() {
        if share >= 1.0 {
            break;
        }
        share += packet.track.pre_roll_share(&packet.data, packet.frames);
        last.push(LatePacket { played: 0..0, at: 0, ..packet.clone() });
    }
    last.reverse();
    last
}

/// The packets that couldn't be decoded, and are silent.
#[derive(Default)]
pub struct Losses {
    pub count: u64,
    pub first_error: Option<anyhow::Error>,
}

impl Losses {
    pub fn note(&mut self, error: anyhow::Error) {
        self.add(Self { count: 1, first_error: Some(error) });
    }

    pub fn add(&mut self, later: Self) {
        self.count += later.count;
        self.first_error = self.first_error.take().or(later.first_error);
    }
}

/// Fills blocks that it is given in order. Those that carry no packet pass unchanged.
#[derive(Default)]
pub struct LateDecoder {
    /// The packets before its first block.
    earlier: Vec<LatePacket>,
    /// A file that was joined from several has a track for each.
    current: Option<(Arc<dyn Track>, Decode)>,
}

impl LateDecoder {
    /// For a new decoder, which will fill what follows this block and needn't wait until it is filled.
    pub fn start_after(&mut self, block: &Block) {
        self.earlier.extend_from_slice(&block.late);
    }

    pub fn fill(&mut self, block: &mut Block, losses: &mut Losses) -> Result<()> {
        let earlier = pre_roll(std::mem::take(&mut self.earlier).iter());
        for packet in earlier.into_iter().chain(block.late.drain(..)) {
            let decode = match &mut self.current {
                Some((track, decode)) if Arc::ptr_eq(track, &packet.track) => decode,
                ended => &mut ended.insert((Arc::clone(&packet.track), packet.track.decoder()?)).1,
            };
            let decoded = contain(|| Ok(decode(&packet.data, packet.frames)))?;
            match decoded.as_ref().map(|samples| samples.get(packet.played.clone())) {
                Ok(Some(played)) => {
                    let places = block.samples[packet.at..].iter_mut();
                    places.zip(played).for_each(|(place, sample)| *place = finite(*sample));
                }
                _ if packet.played.is_empty() => {}
                _ => losses.note(decoded.err().unwrap_or_else(|| anyhow!("a packet is too short"))),
            }
        }
        Ok(())
    }
}
