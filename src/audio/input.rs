//! Where a recording comes from.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use super::decode::Encoding;
use super::{check_channels, check_rate};
use crate::error::{Error, reject};

/// A recording: a file, bytes in memory, a stream or plain samples.
///
/// The format is recognised by content, never by name: WAV, FLAC, MP3, AAC, AIFF, CAF, Ogg,
/// WebM, MP4 or QuickTime, at 1 to 384 kHz with up to 64 channels. Nothing is opened or read
/// until the recording is used, and it is then decoded as a stream, so it may be of any length.
pub struct Audio {
    pub(super) origin: Origin,
    pub(super) raw: Option<RawFormat>,
}

pub(super) enum Origin {
    File(PathBuf),
    Bytes(Arc<[u8]>),
    Reader(Box<dyn Read + Send>),
    Samples { samples: Vec<f32>, rate: u32 },
}

impl Audio {
    /// The file at `path`, which may be a named pipe.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { origin: Origin::File(path.into()), raw: None }
    }

    /// The contents of an audio file.
    pub fn bytes(bytes: impl Into<Arc<[u8]>>) -> Self {
        Self { origin: Origin::Bytes(bytes.into()), raw: None }
    }

    /// An audio file that arrives as a stream, such as standard input.
    ///
    /// Most formats are decoded as they arrive. Those that need seeking (MP4, QuickTime, AIFF
    /// and CAF) are first copied to a temporary file.
    pub fn reader(reader: impl Read + Send + 'static) -> Self {
        Self { origin: Origin::Reader(Box::new(reader)), raw: None }
    }

    /// Mono samples between -1 and 1, at `rate` Hz.
    pub fn samples(samples: Vec<f32>, rate: u32) -> Self {
        Self { origin: Origin::Samples { samples, rate }, raw: None }
    }

    /// Reads the bytes as headerless PCM. This has no effect on [`Audio::samples`].
    #[must_use]
    pub fn raw(self, format: RawFormat) -> Self {
        Self { raw: Some(format), ..self }
    }
}

impl fmt::Debug for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Audio({})", self.origin)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Bytes(bytes) => write!(f, "audio of {} bytes", bytes.len()),
            Self::Reader(_) => f.write_str("streamed audio"),
            Self::Samples { samples, .. } => write!(f, "audio of {} samples", samples.len()),
        }
    }
}

/// The layout of headerless PCM, parsed from `ENCODING:RATE[:CHANNELS]`, as in `s16le:16000:1`.
///
/// The encodings are `u8`, `alaw`, `mulaw`, and `s16`, `s24`, `s32`, `f32` or `f64` followed by
/// `le` or `be`. Channels are interleaved, and there is one unless the count is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawFormat {
    pub(super) encoding: Encoding,
    pub(super) rate: u32,
    pub(super) channels: usize,
}

impl FromStr for RawFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let mut fields = lower.splitn(3, ':');
        let encoding = fields.next().and_then(Encoding::from_name);
        let rate = fields.next().and_then(|rate| rate.parse().ok());
        let channels = fields.next().map_or(Some(1), |channels| channels.parse().ok());
        let (Some(encoding), Some(rate), Some(channels)) = (encoding, rate, channels) else {
            reject!(
                InvalidInput,
                "{text:?} is not a raw format: write ENCODING:RATE:CHANNELS, such as \
                 s16le:16000:1, with u8, alaw, mulaw, or s16, s24, s32, f32 or f64 and le or be"
            );
        };
        check_rate(rate)?;
        check_channels(channels)?;
        Ok(Self { encoding, rate, channels })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_formats_are_parsed_and_checked() {
        let parse = |text: &str| text.parse::<RawFormat>();
        let format = parse("S24BE:44100:2").unwrap();
        assert_eq!((format.encoding.width, format.rate, format.channels), (3, 44_100, 2));
        assert_eq!(parse("mulaw:8000").unwrap(), parse("mulaw:8000:1").unwrap());
        for (text, cause) in [
            ("", "ENCODING:RATE:CHANNELS"),
            ("s16:16000", "ENCODING:RATE:CHANNELS"),
            ("s16le:16k", "ENCODING:RATE:CHANNELS"),
            ("s16le:16000:1:1", "ENCODING:RATE:CHANNELS"),
            ("s16le:16:1", "16 Hz"),
            ("s16le:16000:0", "0 channels"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
