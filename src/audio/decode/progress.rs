//! How much of a recording has been decoded, and what was wrong with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;

use super::declared::Declared;
use super::late::Losses;
use super::timeline::{PlayTime, Timeline};
use super::{BLOCK_FRAMES, Block, LIVE_BLOCK_FRAMES};
use crate::error::reject;

#[derive(Default)]
pub struct Progress {
    /// The audio so far, with the silence in its gaps.
    pub seconds: f64,
    /// Seconds of that silence which are still to be played before the next block.
    pub silence: f64,
    pub timeline: Timeline,
    /// The first fault in the file's structure that decoding could go past.
    pub fault: Option<String>,
    pub non_finite_samples: u64,
    pub is_live: bool,
    pub declared: Declared,
    /// The file's bytes, or those that a pipe has given so far.
    size: Arc<AtomicU64>,
    packets: u64,
    pub losses: Losses,
    /// The sample count, channels and rate of the last good packet.
    last_shape: Option<(usize, usize, u32)>,
}

impl Progress {
    pub fn expecting(declared: Declared, size: Arc<AtomicU64>) -> Self {
        Self { declared, size, ..Self::default() }
    }

    /// About how many frames the next block should hold.
    pub fn block_frames(&self) -> usize {
        if self.is_live { LIVE_BLOCK_FRAMES } else { BLOCK_FRAMES }
    }

    /// Counts a packet. One that failed becomes silence, so that later times stay right.
    pub fn conceal(&mut self, decoded: Result<Block>) -> Block {
        let block = decoded.unwrap_or_else(|error| {
            self.losses.note(error);
            let (length, channels, rate) = self.last_shape.unwrap_or((0, 1, 1));
            Block::new(vec![0.0; length], channels, rate)
        });
        self.packets += 1;
        self.seconds += block.seconds();
        self.last_shape = Some((block.samples.len(), block.channels, block.rate));
        block
    }

    /// Adds the silence that comes before a packet which is played at `time`.
    pub fn place(&mut self, time: PlayTime) {
        let silence = self.timeline.silence_before(time, self.seconds);
        self.seconds += silence;
        self.silence += silence;
    }

    pub fn damaged(&mut self) {
        let seconds = self.seconds;
        self.fault.get_or_insert_with(|| format!("the file is damaged at {seconds:.2} s"));
    }

    pub fn cut_short(&mut self) {
        self.fault = self.fault.take().or(Some(self.incomplete()));
    }

    fn incomplete(&self) -> String {
        format!("the file is incomplete: only {:.2} s of its audio could be read", self.seconds)
    }

    /// The warning for a recording that has ended, or an error if most of it was lost.
    pub fn verdict(&self) -> Result<Option<String>> {
        let (bad, all, non_finite) = (self.losses.count, self.packets, self.non_finite_samples);
        if let Some(cause) = self.losses.first_error.as_ref().filter(|_| 2 * bad > all) {
            reject!(InvalidInput, "the file is damaged: most of it can't be decoded ({cause})");
        }
        let is_short = self.declared.is_more_than(self.size.load(Ordering::Relaxed), self.seconds);
        let mut faults = Vec::from_iter(self.fault.clone().or(is_short.then(|| self.incomplete())));
        faults.extend(self.timeline.warnings());
        if bad > 0 {
            faults
                .push(format!("the file is damaged: {bad} of {all} packets were read as silence"));
        }
        if non_finite > 0 {
            faults
                .push(format!("{non_finite} samples are NaN or infinite and were read as silence"));
        }
        Ok((!faults.is_empty()).then(|| faults.join("; ")))
    }
}
