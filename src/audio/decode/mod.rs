//! From bytes in any format to blocks of samples.
//!
//! A damaged or truncated file is never shortened silently. Either decoding fails, or it goes
//! on with the audio that is left and ends with a warning.

mod codec;
mod container;
mod ffmpeg;
mod frames;
mod mp4;
mod ogg;
mod pcm;
mod progress;
mod source;
#[cfg(test)]
mod tests;
mod wav;

use std::io::{Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

use self::container::Container;
use self::ffmpeg::Ffmpeg;
use self::frames::Frames;
use self::pcm::Raw;
use self::progress::Progress;
use self::source::{ReadUpTo, Source};
use self::wav::{Wav, WavHeader};
use super::input::{Audio, Origin};
use super::{check_channels, check_rate};
use crate::error::reject;

/// About how many frames a block holds.
const BLOCK_FRAMES: usize = 4096;
/// Floating-point files may exceed 1, but their power must not overflow.
const MAX_LEVEL: f32 = 32_768.0;

/// A stretch of audio with its channels interleaved.
pub struct Block {
    pub samples: Vec<f32>,
    pub channels: usize,
    pub rate: u32,
}

impl Block {
    fn frames(&self) -> usize {
        self.samples.len() / self.channels.max(1)
    }

    pub fn seconds(&self) -> f64 {
        self.frames() as f64 / f64::from(self.rate)
    }

    /// Keeps the frames from `start` to `end`, as far as there are any.
    fn trim(&mut self, start: usize, end: usize) {
        self.samples.truncate(end.saturating_mul(self.channels));
        self.samples.drain(..start.saturating_mul(self.channels).min(self.samples.len()));
    }
}

/// A reader of one family of formats.
trait FormatDecoder: Send {
    /// The next block, which may be empty. Not called again once it has returned `None`.
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>>;

    /// The length in seconds that the file claims or suggests.
    fn duration_hint(&self) -> Option<f64>;
}

/// A recording as blocks that are within the limits, finite and not empty.
pub struct AudioDecoder {
    name: String,
    decoder: Box<dyn FormatDecoder>,
    /// The block after the last one returned; `None` at the end.
    ahead: Option<Block>,
    progress: Progress,
}

impl AudioDecoder {
    pub fn open(audio: Audio) -> Result<Self> {
        let name = audio.origin.to_string();
        let decoder = contain(|| open(audio))?;
        let mut this = Self { name, decoder, ahead: None, progress: Progress::default() };
        this.advance()?;
        Ok(this)
    }

    pub fn next(&mut self) -> Result<Option<Block>> {
        let Some(mut block) = self.ahead.take() else { return Ok(None) };
        self.advance()?;
        // Packets of a few milliseconds are too short to compare the phase of channels on.
        while block.frames() < BLOCK_FRAMES
            && let Some(more) = self
                .ahead
                .take_if(|more| (more.rate, more.channels) == (block.rate, block.channels))
        {
            block.samples.extend(more.samples);
            self.advance()?;
        }
        Ok(Some(block))
    }

    /// The rate of the next block, if there is one.
    pub fn next_rate(&self) -> Option<u32> {
        self.ahead.as_ref().map(|block| block.rate)
    }

    pub fn duration_hint(&self) -> Option<f64> {
        self.decoder.duration_hint().filter(|seconds| seconds.is_finite() && *seconds > 0.0)
    }

    fn advance(&mut self) -> Result<()> {
        while let Some(mut block) = contain(|| self.decoder.next(&mut self.progress))? {
            if block.samples.is_empty() {
                continue;
            }
            check_rate(block.rate)?;
            check_channels(block.channels)?;
            for sample in &mut block.samples {
                self.progress.non_finite_samples += u64::from(!sample.is_finite());
                *sample =
                    if sample.is_finite() { sample.clamp(-MAX_LEVEL, MAX_LEVEL) } else { 0.0 };
            }
            self.ahead = Some(block);
            return Ok(());
        }
        if let Some(warning) = self.progress.verdict()? {
            tracing::warn!("{}: {warning}", self.name);
        }
        Ok(())
    }
}

/// Turns a panic in a library's parser into an error.
fn contain<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| reject!(InvalidInput, "the file is damaged: its decoder gave up"))
}

fn open(audio: Audio) -> Result<Box<dyn FormatDecoder>> {
    let source = match audio.origin {
        Origin::File(path) => source::open(&path)?,
        Origin::Bytes(bytes) => source::new(Cursor::new(bytes)),
        Origin::Reader(reader) => source::pipe(reader),
        Origin::Samples { samples, rate } => return Raw::from_samples(samples, rate),
    };
    match audio.raw {
        Some(format) => Raw::open(source, format),
        None => recognise(source),
    }
}

/// Chooses the decoder by the first bytes.
fn recognise(mut source: Source) -> Result<Box<dyn FormatDecoder>> {
    if source.peek(1)?.is_empty() {
        reject!(InvalidInput, "the file is empty");
    }
    while frames::skip_tag(&mut source)? {}
    let mut head = source.peek(12)?;
    head.resize(12, 0);
    match (&head[..4], &head[4..8], &head[8..]) {
        (b"RIFF" | b"RIFX" | b"RF64" | b"BW64", _, b"WAVE") => {
            let header = WavHeader::read(&mut source)?;
            match header.tag {
                wav::GSM => Ffmpeg::open("GSM 06.10", "wav", header.to_bytes().chain(source)),
                wav::MP2 | wav::MP3 => Frames::open(source),
                _ => Wav::open(header, source),
            }
        }
        (b"#!AM", ..) => Ffmpeg::open("AMR", "amr", source),
        (b"fLaC", ..) => Container::open("FLAC", source),
        (b"OggS", ..) => ogg::open(source),
        (b"\x1a\x45\xdf\xa3", ..) => Container::open("WebM or Matroska", source),
        (b"FORM", _, b"AIFF" | b"AIFC") => Container::open("AIFF", source::seekable(source)?),
        (b"caff", ..) => Container::open("CAF", source::seekable(source)?),
        (_, b"ftyp", [b'3', b'g', ..]) => mp4::open("3GP", source),
        (_, b"ftyp" | b"moov" | b"mdat" | b"wide" | b"free", _) => {
            mp4::open("MP4 or QuickTime", source)
        }
        (b"RIFF", _, b"AVI ") => unsupported("AVI"),
        (b"\x30\x26\xb2\x75", ..) => unsupported("Windows Media"),
        (b"\0\0\x01\xba", ..) => unsupported("MPEG video"),
        (b"FLV\x01", ..) => unsupported("Flash video"),
        (b"riff", ..) => unsupported("Wave64"),
        (b".snd", ..) => unsupported("Sun AU"),
        (b"wvpk", ..) => unsupported("WavPack"),
        _ => Frames::open(source),
    }
}

fn unsupported<T>(format: &str) -> Result<T> {
    reject!(
        InvalidInput,
        "{format} can't be decoded: convert it first, as with `ffmpeg -i FILE audio.flac`"
    )
}

/// An unsigned integer of up to 8 bytes.
fn integer(bytes: &[u8], big_endian: bool) -> u64 {
    let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
    if big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
}
