//! WebM and Matroska.
//!
//! The clusters are read here because Symphonia stops at the first damaged byte. Elements are taken
//! as one flat run, whatever their nesting, so reading can go on from any block.

mod ebml;
mod header;

use anyhow::Result;
use symphonia::core::io::ReadBytes;

use self::ebml::{
    BLOCK, BLOCK_GROUP, BlockHeader, CLUSTER, EBML, Element, SIMPLE_BLOCK, TIMESTAMP,
};
use self::header::SegmentHeader;
use super::{Block, FormatDecoder, PlayTime, Progress, ReadUpTo, Source, TrackChoice, integer};
use crate::error::reject;

/// No real block of audio has more bytes.
const MAX_AUDIO_BLOCK: u64 = 16 << 20;
/// After damage, reading goes on from a cluster, or from a block of at most this many bytes.
const MAX_RESUMING_BLOCK: u64 = 2048;
/// Enough bytes to recognise an element, and the block in it.
const LOOK_AHEAD: usize = ebml::MAX_HEADER + BlockHeader::MAX_SIZE;

pub struct Matroska {
    source: Source,
    header: SegmentHeader,
    choice: TrackChoice,
    /// The current cluster's timestamp in ticks, and the byte after its last if that is known.
    cluster_ticks: u64,
    cluster_end: Option<u64>,
    /// The timestamp, in seconds, of the start of the recording.
    origin: Option<f64>,
    /// What is left of the last block.
    frames: std::vec::IntoIter<Vec<u8>>,
}

/// How reading one element went.
enum Reading {
    Done,
    Damaged,
    CutOff,
    Ended,
}

impl Matroska {
    pub fn open(mut source: Source, choice: &mut TrackChoice) -> Result<Self> {
        let header = SegmentHeader::read(&mut source, choice)?;
        // A film starts with its first block, of whichever track.
        let origin = (!header.has_video).then_some(0.0);
        let (choice, frames) = (choice.clone(), Default::default());
        Ok(Self { source, header, choice, cluster_ticks: 0, cluster_end: None, origin, frames })
    }

    /// Sets the timestamp, in seconds, of the start of the recording.
    pub fn start_at(&mut self, origin: f64) {
        self.origin = Some(origin);
    }

    fn read_element(&mut self, progress: &mut Progress) -> Result<Reading> {
        let (position, ahead) = (self.source.pos(), self.source.peek(LOOK_AHEAD)?);
        let element = Element::parse(&ahead);
        if element.is_some_and(|element| element.id == EBML) {
            // Another file was joined to this one.
            self.header = SegmentHeader::read(&mut self.source, &mut self.choice)?;
            (self.origin, self.cluster_end) = (Some(-progress.seconds), None);
            return Ok(Reading::Done);
        }
        let is_inside = |end: Option<u64>| end.is_some_and(|end| position < end);
        if ahead.is_empty() && (is_inside(self.header.end) || is_inside(self.cluster_end)) {
            return Ok(Reading::CutOff);
        } else if ahead.is_empty() || self.header.end == Some(position) && element.is_none() {
            return Ok(Reading::Ended);
        }
        let Some(element) = element else {
            let is_cut = ahead.len() < ebml::MAX_HEADER;
            return Ok(if is_cut { Reading::CutOff } else { Reading::Damaged });
        };
        let body = &ahead[element.header_size..];
        // The bytes to pass over: all of an element, or only the header of one that holds others.
        let mut size = element.header_size as u64;
        match (element.id, element.size) {
            (CLUSTER, length) => self.cluster_end = length.map(|length| position + size + length),
            (BLOCK_GROUP, _) => {}
            (TIMESTAMP, Some(length @ ..=8)) => {
                self.cluster_ticks = integer(&body[..body.len().min(length as usize)], true);
                size += length;
            }
            (SIMPLE_BLOCK | BLOCK, Some(length)) => {
                return match self.block_in(element, &ahead) {
                    Some(block) => self.read_block(&block, size, length, progress),
                    None if ahead.len() < LOOK_AHEAD => Ok(Reading::CutOff),
                    None => Ok(Reading::Damaged),
                };
            }
            (_, Some(length)) if element.is_skippable() => size += length,
            // What follows the segment and is no part of one is taken for a tag.
            _ if self.header.end == Some(position) => return Ok(Reading::Ended),
            _ => return Ok(Reading::Damaged),
        }
        Ok(if self.source.skip(size)? < size { Reading::CutOff } else { Reading::Done })
    }

    /// The header of the block in the `element` that starts `bytes`, if it is of a known track.
    fn block_in(&self, element: Element, bytes: &[u8]) -> Option<BlockHeader> {
        let block = BlockHeader::parse(&bytes[element.header_size..])?;
        self.header.track_numbers.contains(&block.track).then_some(block)
    }

    /// Reads a block of `length` bytes, which follows its element's header of `header_size`.
    fn read_block(
        &mut self,
        block: &BlockHeader,
        header_size: u64,
        length: u64,
        progress: &mut Progress,
    ) -> Result<Reading> {
        let (position, is_audio) = (self.source.pos(), block.track == self.header.track);
        let block_end = position + header_size + length;
        let overruns = self.cluster_end.is_some_and(|end| position < end && end < block_end);
        if overruns || is_audio && length > MAX_AUDIO_BLOCK {
            return Ok(Reading::Damaged);
        }
        let time = (self.cluster_ticks as f64 + f64::from(block.offset)) * self.header.tick;
        let origin = *self.origin.get_or_insert(time);
        self.source.skip(header_size)?;
        if !is_audio {
            let is_whole = self.source.skip(length)? == length;
            return Ok(if is_whole { Reading::Done } else { Reading::CutOff });
        }
        let body = self.source.read_up_to(length as usize)?;
        if (body.len() as u64) < length {
            return Ok(Reading::CutOff);
        }
        match block.frames(&body) {
            Some(frames) => self.frames = frames.into_iter(),
            None => progress.damaged(),
        }
        // A live recording's duration is at best a guess.
        let declared = self.header.seconds.filter(|_| self.header.end.is_some());
        let is_past_end = declared.is_some_and(|seconds| time - origin.max(0.0) > seconds + 1.0);
        progress.place(PlayTime { seconds: time - self.header.codec_delay - origin, is_past_end });
        Ok(Reading::Done)
    }

    /// Passes over damage, to the next place that reading can go on from or to the end.
    fn resume(&mut self) -> Result<()> {
        let [cluster_start, ..] = CLUSTER.to_be_bytes();
        self.source.skip(1)?;
        while let [first] = self.source.peek(1)?[..] {
            let may_start = first == cluster_start || u32::from(first) == SIMPLE_BLOCK;
            if may_start && self.can_resume()? {
                break;
            }
            self.source.read_byte()?;
        }
        // Damage may have hidden the start of a cluster. Its blocks then get the timestamp of an
        // earlier one, which is never too late, until the next cluster corrects the time.
        self.cluster_end = None;
        Ok(())
    }

    /// Whether a cluster comes next, or a block that a cluster or another block follows.
    fn can_resume(&mut self) -> Result<bool> {
        let ahead = self.source.peek(LOOK_AHEAD)?;
        let Some(first) = self.cluster_or_block(&ahead) else { return Ok(false) };
        match (first.id, first.size) {
            (CLUSTER, _) => Ok(true),
            (_, Some(length @ ..=MAX_RESUMING_BLOCK)) => {
                let size = first.header_size + length as usize;
                let ahead = self.source.peek(size + LOOK_AHEAD)?;
                Ok(ahead.get(size..).and_then(|next| self.cluster_or_block(next)).is_some())
            }
            _ => Ok(false),
        }
    }

    fn cluster_or_block(&self, bytes: &[u8]) -> Option<Element> {
        Element::parse(bytes).filter(|&element| match element.id {
            SIMPLE_BLOCK => self.block_in(element, bytes).is_some(),
            id => id == CLUSTER,
        })
    }
}

impl FormatDecoder for Matroska {
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>> {
        loop {
            if let Some(frame) = self.frames.next() {
                return Ok(Some(progress.conceal(self.header.decoder.decode_bytes(frame, 0))));
            }
            match self.read_element(progress)? {
                Reading::Done => {}
                Reading::Damaged => {
                    progress.damaged();
                    self.resume()?;
                }
                _ if progress.seconds == 0.0 => reject!(
                    InvalidInput,
                    "the WebM or Matroska file is incomplete: it ends before its audio"
                ),
                Reading::CutOff => {
                    progress.cut_short();
                    return Ok(None);
                }
                Reading::Ended => return Ok(None),
            }
        }
    }

    fn duration_hint(&self) -> Option<f64> {
        // Some writers give the length, and others the last timestamp.
        let (seconds, origin) = (self.header.seconds?, self.origin.unwrap_or(0.0));
        Some(if origin < seconds { seconds - origin } else { seconds })
    }
}
