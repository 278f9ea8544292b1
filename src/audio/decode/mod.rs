//! From bytes in any format to blocks of samples.
//!
//! A damaged or truncated file is never shortened silently. Either decoding fails, or it goes
//! on with the audio that is left and ends with a warning.

mod block;
mod codec;
mod container;
mod declared;
mod ffmpeg;
mod format;
mod frames;
mod late;
mod matroska;
mod mp4;
mod ogg;
mod open_ended;
mod opus;
mod pcm;
mod progress;
mod pushed;
mod rewind;
mod source;
#[cfg(test)]
mod tests;
mod timeline;
mod tracks;
mod wav;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::Result;
use symphonia::core::io::ReadBytes;

pub use self::block::Block;
use self::container::Container;
use self::declared::Declared;
use self::ffmpeg::Ffmpeg;
use self::format::FileFormat;
use self::frames::Frames;
pub use self::late::{LateDecoder, Losses};
use self::matroska::Matroska;
use self::open_ended::OpenEnded;
use self::pcm::Raw;
use self::progress::Progress;
pub use self::pushed::PushedPcm;
use self::rewind::Rewindable;
use self::source::{ReadUpTo, Source};
use self::timeline::PlayTime;
use self::tracks::TrackChoice;
use self::wav::{Wav, WavHeader};
use super::input::{Audio, Origin};
use super::{check_channels, check_rate, finite};
use crate::error::{ErrorKind, reject};
use crate::warning::{WarningKind, Warnings};

/// About how many frames a block holds.
const BLOCK_FRAMES: usize = 4096;
/// The same for audio that is transcribed live. A block is given only once the next has arrived.
const LIVE_BLOCK_FRAMES: usize = 256;

/// A reader of one family of formats.
trait FormatDecoder: Send {
    /// The next block, which may be empty. Not called again once it has returned `None`.
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>>;

    /// The length in seconds that the file claims or suggests.
    fn duration_hint(&self) -> Option<f64>;
}

/// A recording as blocks that are within the limits, finite and not empty.
pub struct AudioDecoder {
    warnings: Warnings,
    decoder: Box<dyn FormatDecoder>,
    /// The block after the last one returned; `None` at the end.
    ahead: Option<Block>,
    late: LateDecoder,
    progress: Progress,
}

impl AudioDecoder {
    pub fn open(audio: Audio) -> Result<Self> {
        Self::open_with(audio, "ffmpeg")
    }

    /// `ffmpeg` is the program that gets what the built-in decoders refuse.
    fn open_with(audio: Audio, ffmpeg: &str) -> Result<Self> {
        let (warnings, mut track) = (audio.warnings, TrackChoice::new(audio.track)?);
        let mut bytes = match audio.origin {
            Origin::File(path) => Rewindable::open(&path)?,
            Origin::Bytes(bytes) => Rewindable::Bytes(bytes),
            Origin::Reader(reader) => Rewindable::pipe(reader),
            Origin::Samples { samples, channels, rate } => {
                track.check(1)?;
                return Self::start(
                    &warnings,
                    Raw::from_samples(samples, channels, rate)?,
                    Progress::default(),
                );
            }
        };
        let mut source = bytes.source()?;
        if let Some(format) = audio.raw {
            track.check(1)?;
            bytes.release();
            return Self::start(&warnings, Raw::open(source, format)?, Progress::default());
        }
        let format = FileFormat::of(&mut source)?;
        if let Some(open_ended) = OpenEnded::of(&mut source)? {
            bytes = open_ended.closed(bytes)?;
            source = bytes.source()?;
        } else if format.seeks() && matches!(bytes, Rewindable::Pipe(_)) {
            bytes = Rewindable::File(bytes.into_file()?);
            source = bytes.source()?;
        }
        let (size, mut declared) = (bytes.size()?, Declared::default());
        let built_in = contain(|| open_built_in(format, source, &mut track, &mut declared));
        let progress = || Progress::expecting(declared, size.clone());
        let refusal = match built_in.and_then(|it| Self::start(&warnings, it, progress())) {
            Ok(this) => {
                bytes.release();
                return Ok(this);
            }
            Err(refusal) => refusal,
        };
        let kind = ErrorKind::of(&refusal);
        let may_be_read = match kind {
            ErrorKind::Unsupported => true,
            // ffmpeg would guess at a WAV header that contradicts itself, and give noise.
            ErrorKind::InvalidInput => !track.is_absent && !matches!(format, FileFormat::Wav),
            _ => false,
        };
        if !may_be_read {
            return Err(refusal);
        }
        // ffmpeg passes over some damage without a word. Symphonia also refuses healthy AIFF and
        // CAF files, so those are judged by what they declare.
        let is_damaged = kind == ErrorKind::InvalidInput
            && !matches!(format, FileFormat::Unknown | FileFormat::Chunked(_));
        let mut progress = progress();
        progress.fault = is_damaged.then(|| format!("{refusal:#}, so ffmpeg read what it could"));
        let decoder = Ffmpeg::open(ffmpeg, bytes, format, &mut track, refusal)?;
        progress.declared.seconds = declared.seconds.or(decoder.declared_seconds());
        Self::start(&warnings, Box::new(decoder), progress)
    }

    /// Decodes the first block.
    fn start(
        warnings: &Warnings,
        decoder: Box<dyn FormatDecoder>,
        progress: Progress,
    ) -> Result<Self> {
        let warnings = warnings.clone();
        let mut this = Self { warnings, decoder, ahead: None, late: <_>::default(), progress };
        this.advance()?;
        if this.ahead.is_none() {
            this.conclude(Losses::default())?;
        }
        Ok(this)
    }

    /// Makes the later blocks short, so that little of a stream is held back.
    pub fn set_live(&mut self) {
        self.progress.is_live = true;
    }

    /// The seconds of silence that a player puts before the next block, for a track's start offset
    /// or a gap in its timestamps.
    pub fn silence_ahead(&self) -> f64 {
        self.progress.silence
    }

    pub fn next(&mut self) -> Result<Option<Block>> {
        let Some(mut block) = self.next_unfilled()? else { return Ok(None) };
        self.late.fill(&mut block, &mut self.progress.losses)?;
        if self.ahead.is_none() {
            self.conclude(Losses::default())?;
        }
        Ok(Some(block))
    }

    /// Like [`Self::next`], for a caller that has its own [`LateDecoder`]s. It must end by giving
    /// their losses to [`Self::conclude`].
    pub fn next_unfilled(&mut self) -> Result<Option<Block>> {
        let Some(mut block) = self.ahead.take() else { return Ok(None) };
        self.progress.silence = 0.0;
        self.advance()?;
        // Packets of a few milliseconds are too short to compare the phase of channels on.
        while block.frames() < self.progress.block_frames()
            && self.silence_ahead() == 0.0
            && let Some(more) = self
                .ahead
                .take_if(|more| (more.rate, more.channels) == (block.rate, block.channels))
        {
            block.append(more);
            self.advance()?;
        }
        Ok(Some(block))
    }

    /// The next block, if there is one.
    pub fn peek(&self) -> Option<&Block> {
        self.ahead.as_ref()
    }

    pub fn duration_hint(&self) -> Option<f64> {
        self.decoder.duration_hint().filter(|seconds| seconds.is_finite() && *seconds > 0.0)
    }

    fn advance(&mut self) -> Result<()> {
        // Packets that aren't played still prepare their decoder for those that are.
        let mut unplayed = Vec::new();
        while let Some(mut block) = contain(|| self.decoder.next(&mut self.progress))? {
            if block.samples.is_empty() {
                unplayed = late::pre_roll(unplayed.iter().chain(&block.late));
                continue;
            }
            block.late.splice(..0, unplayed);
            check_rate(block.rate)?;
            check_channels(block.channels)?;
            let count = block.samples.iter().map(|x| u32::from(!x.is_finite())).sum::<u32>();
            self.progress.non_finite_samples += u64::from(count);
            block.samples.iter_mut().for_each(|sample| *sample = finite(*sample));
            self.ahead = Some(block);
            return Ok(());
        }
        Ok(())
    }

    /// Reports what was wrong with a recording that has ended.
    pub fn conclude(&mut self, losses: Losses) -> Result<()> {
        self.progress.losses.add(losses);
        let damage = self.progress.verdict()?;
        self.warnings.extend(damage.map(|message| WarningKind::DamagedAudio.warning(message)));
        Ok(())
    }
}

/// Turns a panic in a library's parser into an error.
fn contain<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| reject!(InvalidInput, "the file is damaged: its decoder gave up"))
}

/// Whether the file at `path` starts as some format of audio or video does.
pub fn has_media_signature(path: &Path) -> bool {
    let format = Rewindable::open(path).and_then(|bytes| FileFormat::of(&mut bytes.source()?));
    format.is_ok_and(|format| !matches!(format, FileFormat::Unknown))
}

/// Fills in `declared` even for a format that it refuses.
fn open_built_in(
    format: FileFormat,
    mut source: Source,
    track: &mut TrackChoice,
    declared: &mut Declared,
) -> Result<Box<dyn FormatDecoder>> {
    match format {
        FileFormat::Wav => {
            track.check(1)?;
            let header = WavHeader::read(&mut source)?;
            declared.bytes = header.data_size.map(|size| size.saturating_add(source.pos()));
            match header.tag {
                wav::MP2 | wav::MP3 => Frames::open(source),
                _ => Wav::open(header, source),
            }
        }
        FileFormat::Flac => Ok(Box::new(Container::open("FLAC", source, track)?)),
        FileFormat::Chunked(name) => {
            declared.bytes = declared::end_of_sound_chunk(&mut source)?;
            let mut container = Container::open(name, source, track)?;
            container.counts_padding = true;
            Ok(Box::new(container))
        }
        FileFormat::Ogg => ogg::open(source, track),
        FileFormat::Matroska => Ok(Box::new(Matroska::open(source, track)?)),
        FileFormat::Mp4(name) => mp4::open(name, source, track),
        FileFormat::Foreign { name, .. } => {
            *declared = Declared::read(&mut source)?;
            unsupported(name)
        }
        FileFormat::Unknown => Frames::open(source).and_then(|frames| {
            track.check(1)?;
            Ok(frames)
        }),
    }
}

fn unsupported<T>(format: &str) -> Result<T> {
    reject!(Unsupported, "{format} has no built-in decoder")
}

/// An unsigned integer of up to 8 bytes.
fn integer(bytes: &[u8], big_endian: bool) -> u64 {
    let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
    if big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
}
