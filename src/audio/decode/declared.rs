//! What a file's header says of its length, to compare with what was there.
//!
//! ffmpeg ends without a word where a file is cut between packets or inside its picture, and for
//! most formats it works out the duration from the size that the file has now.

use anyhow::Result;
use memchr::memmem;
use symphonia::core::io::ReadBytes;

use super::{ReadUpTo, Source, integer};

/// A codec's delay and its last frame explain a shortfall of up to this many seconds.
const SLACK: f64 = 0.25;
/// The most bytes of a header that are searched.
const MAX_HEADER: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
pub struct Declared {
    /// Where in the file the audio and the picture end. Indexes and tags may follow.
    pub bytes: Option<u64>,
    /// The length of the track that is read. A film's own is of no use: its sound may end first.
    pub seconds: Option<f64>,
    /// Whether some part is already known not to be where it is declared.
    is_broken: bool,
}

impl Declared {
    /// Whether a file of `bytes` that gave `seconds` of audio lacks some of what it declares.
    pub fn is_more_than(self, bytes: u64, seconds: f64) -> bool {
        self.is_broken
            || self.bytes.is_some_and(|declared| declared > bytes)
            || self.seconds.is_some_and(|declared| declared > seconds + SLACK)
    }

    /// Consumes `source`, which is in a format that only ffmpeg reads.
    pub fn read(source: &mut Source) -> Result<Self> {
        let (start, head) = (source.pos(), source.peek(128)?);
        let (bytes, seconds) = match head.first_chunk() {
            Some(b"RIFF") => return Ok(Self { is_broken: avi_breaks(source)?, ..Self::default() }),
            Some(b"FLV\x01") => {
                let size = big(&head, 14, 3).unwrap_or(0) as usize;
                flv(&source.read_up_to(MAX_HEADER.min(24 + size))?)
            }
            Some(b"\x30\x26\xb2\x75") => {
                let header_size = source.skip(little(&head, 16, 8).unwrap_or(0))?;
                (end(header_size, little(&source.peek(24)?, 16, 8)), None)
            }
            Some(b"riff") => {
                (wave64_data(&source.peek(1024)?).and_then(|(at, size)| end(at, Some(size))), None)
            }
            Some(b".RMF") => (real_media(&source.read_up_to(MAX_HEADER)?), None),
            Some(b"\x06\x0e\x2b\x34") => (mxf(&head), None),
            Some(b".snd") => (big(&head, 4, 4).and_then(|at| end(at, big(&head, 8, 4))), None),
            Some(b".SoX") => {
                let size = little(&head, 8, 8).map(|samples| samples.saturating_mul(4));
                (little(&head, 4, 4).and_then(|at| end(at, size)), None)
            }
            _ => (None, None),
        };
        Ok(Self {
            bytes: bytes.map(|bytes| bytes.saturating_add(start)),
            seconds,
            is_broken: false,
        })
    }
}

/// Where the samples of an AIFF or CAF file end. Consumes nothing.
pub fn end_of_sound_chunk(source: &mut Source) -> Result<Option<u64>> {
    Ok(sound_chunk(source)?.and_then(|(body, size)| end(body, Some(size))))
}

/// Where the body of their chunk starts and the size that it declares, if it is near the start.
pub fn sound_chunk(source: &mut Source) -> Result<Option<(u64, u64)>> {
    let header = source.peek(8192)?;
    let (mut at, name, width, alignment) =
        if header.starts_with(b"caff") { (8, b"data", 8, 1) } else { (12, b"SSND", 4, 2) };
    while let Some(size) = big(&header, at + 4, width) {
        let body = at + 4 + width;
        if header[at..].starts_with(name) {
            return Ok(Some((source.pos() + body as u64, size)));
        }
        at = body + (size.min(header.len() as u64) as usize).next_multiple_of(alignment);
    }
    Ok(None)
}

/// Whether the chain of chunks breaks inside a `movi` list. ffmpeg passes over a hole, and times
/// what follows by counting packets. The length in the track's header can't show that, since it
/// counts the empty chunks that stand for a pause.
fn avi_breaks(source: &mut Source) -> Result<bool> {
    let mut list_end = 0;
    loop {
        let (at, chunk) = (source.pos(), source.peek(12)?);
        let is_name = |name: &[u8]| name.iter().all(|c| c.is_ascii_graphic() || *c == b' ');
        let Some(size) = little(&chunk, 4, 4).filter(|_| is_name(&chunk[..4])) else {
            return Ok(at < list_end);
        };
        let length = match &chunk[..4] {
            b"LIST" if chunk.ends_with(b"movi") => {
                // A list that was written to a pipe has no size.
                list_end = end(at + 8, Some(size)).unwrap_or(0);
                12
            }
            b"RIFF" | b"LIST" => 12,
            name if at < list_end && (name == b"idx1" || at + 8 + size > list_end) => {
                return Ok(true);
            }
            _ => 8 + size.next_multiple_of(2),
        };
        if source.ignore_bytes(length).is_err() {
            return Ok(at < list_end);
        }
    }
}

/// The numbers in `onMetaData`. A writer that can't seek leaves a size of zero, and a duration that
/// is a guess.
fn flv(header: &[u8]) -> (Option<u64>, Option<f64>) {
    let number =
        |key: &[u8]| Some(f64::from_bits(big(header, memmem::find(header, key)? + key.len(), 8)?));
    let is_sound_alone = header.get(4) == Some(&4);
    match number(b"\0\x08filesize\0") {
        Some(bytes) => (Some(bytes as u64), None),
        None => (None, number(b"\0\x08duration\0").filter(|_| is_sound_alone)),
    }
}

/// The offset and size of the audio's chunk. The size follows a GUID of 16 bytes, and counts both.
pub fn wave64_data(header: &[u8]) -> Option<(u64, u64)> {
    let data = memmem::find(header, b"data\xf3\xac\xd3\x11")?;
    Some((data as u64, little(header, data + 16, 8)?))
}

/// Writers count the 18 bytes of the `DATA` chunk's own header once or twice.
fn real_media(header: &[u8]) -> Option<u64> {
    let data = big(header, 60, 4)?;
    end(data, big(header, data as usize + 4, 4)?.checked_sub(18))
}

/// The first partition's pack says where the footer is, after a key and a length of varying size.
fn mxf(header: &[u8]) -> Option<u64> {
    let length_size = 1 + usize::from(header.get(16)?.saturating_sub(0x80));
    end(0, big(header, 16 + length_size + 24, 8))
}

/// The end of a part that starts at `start`, unless its size stands for "unknown".
fn end(start: u64, size: Option<u64>) -> Option<u64> {
    start.checked_add(
        size.filter(|size| !matches!(size, 0 | 0xffff_ffff | 0x7fff_ffff_ffff_ffff..))?,
    )
}

fn little(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(integer(bytes.get(at..at + width)?, false))
}

fn big(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(integer(bytes.get(at..at + width)?, true))
}
