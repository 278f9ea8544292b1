//! Cuts a recording's blocks into batches, at places that depend only on the recording.

use std::collections::VecDeque;

use anyhow::Result;

use crate::audio::{Block, LateDecoder, Losses, Mixer, Playback};

/// A batch ends at either limit. It takes a few milliseconds in each stage: long enough that waking
/// a thread and a decoder's pre-roll cost little, and short enough that other recordings get a turn.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_SECONDS: f64 = 10.0;

/// The next samples of one channel.
pub struct ChannelBlock {
    pub channel: usize,
    /// `None` at the channel's end.
    pub samples: Option<Vec<f32>>,
    /// The seconds that the file claims.
    pub duration_hint: Option<f64>,
}

/// Blocks on their way through the stages.
#[derive(Default)]
pub struct Batch {
    blocks: Vec<Block>,
    pub is_last: bool,
    duration_hint: Option<f64>,
}

pub struct BatchReader {
    pub playback: Playback,
    /// What the current batch has held so far.
    bytes: usize,
    seconds: f64,
    /// For the current batch, and for the next.
    decoder: LateDecoder,
    following: LateDecoder,
}

impl BatchReader {
    pub fn new(playback: Playback) -> Self {
        let (decoder, following) = Default::default();
        Self { playback, bytes: 0, seconds: 0.0, decoder, following }
    }

    /// The next batch, and the decoder that is to fill it.
    pub fn read(&mut self) -> Result<(Batch, LateDecoder)> {
        let mut batch = Batch::default();
        while !batch.is_last && !self.is_full() {
            self.read_into(&mut batch)?;
        }
        Ok((batch, self.end_batch()))
    }

    /// One block, filled just as it would be in its batch.
    pub fn read_block(&mut self, losses: &mut Losses) -> Result<Batch> {
        if self.is_full() {
            self.end_batch();
        }
        let mut batch = Batch::default();
        self.read_into(&mut batch)?;
        batch.fill(&mut self.decoder, losses).map(|()| batch)
    }

    fn read_into(&mut self, batch: &mut Batch) -> Result<()> {
        match self.playback.next_unfilled()? {
            Some(block) => {
                self.bytes += block.bytes();
                self.seconds += block.seconds();
                self.following.start_after(&block);
                batch.blocks.push(block);
            }
            None => batch.is_last = true,
        }
        batch.duration_hint = self.playback.duration_hint();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES || self.seconds >= BATCH_SECONDS
    }

    /// Gives that batch's decoder.
    fn end_batch(&mut self) -> LateDecoder {
        (self.bytes, self.seconds) = (0, 0.0);
        std::mem::replace(&mut self.decoder, std::mem::take(&mut self.following))
    }
}

impl Batch {
    pub fn fill(&mut self, decoder: &mut LateDecoder, losses: &mut Losses) -> Result<()> {
        self.blocks.iter_mut().try_for_each(|block| decoder.fill(block, losses))
    }

    /// Its channels' blocks, in step. The last batch's are followed by each channel's end.
    pub fn mix(self, mixer: &mut Mixer) -> Result<VecDeque<ChannelBlock>> {
        let Self { blocks, is_last, duration_hint } = self;
        let of = |channel, samples| ChannelBlock { channel, samples, duration_hint };
        let mut mixed = VecDeque::new();
        for block in blocks.into_iter().map(Some).chain(is_last.then_some(None)) {
            let signals = mixer.push(block.as_ref())?.into_iter().enumerate();
            mixed.extend(signals.map(|(channel, samples)| of(channel, Some(samples))));
        }
        if is_last {
            mixed.extend((0..mixer.signals()).map(|channel| of(channel, None)));
        }
        Ok(mixed)
    }
}
