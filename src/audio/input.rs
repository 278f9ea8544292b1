//! Where a recording comes from.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use super::RawFormat;
use crate::warning::Warnings;

/// A recording: a file, bytes in memory, a stream or plain samples.
///
/// The format is recognised by content, never by name: WAV, FLAC, MP3, AAC, AIFF, CAF, Ogg,
/// WebM, Matroska, MP4 or QuickTime, at 1 to 384 kHz with up to 64 channels. Other formats need
/// `ffmpeg` on the `PATH`. Nothing is opened or read until the recording is used, and it is then
/// decoded as a stream, so it may be of any length.
pub struct Audio {
    pub(super) origin: Origin,
    pub(super) raw: Option<RawFormat>,
    /// Both count from 1.
    pub(super) track: Option<usize>,
    pub(super) channel: Option<usize>,
    /// Gets what was wrong with the recording, once it has been read to its end.
    pub(crate) warnings: Warnings,
}

pub(super) enum Origin {
    File(PathBuf),
    Bytes(Arc<[u8]>),
    Reader(Box<dyn Read + Send>),
    Samples { samples: Vec<f32>, channels: usize, rate: u32 },
}

impl Audio {
    fn new(origin: Origin) -> Self {
        Self { origin, raw: None, track: None, channel: None, warnings: Warnings::default() }
    }

    /// The file at `path`, which may be a named pipe.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Origin::File(path.into()))
    }

    /// The contents of an audio file.
    pub fn bytes(bytes: impl Into<Arc<[u8]>>) -> Self {
        Self::new(Origin::Bytes(bytes.into()))
    }

    /// An audio file that arrives as a stream, such as standard input.
    ///
    /// Most formats are decoded as they arrive. Those that need seeking (MP4, QuickTime, AIFF
    /// and CAF) are first copied to a temporary file.
    pub fn reader(reader: impl Read + Send + 'static) -> Self {
        Self::new(Origin::Reader(Box::new(reader)))
    }

    /// Mono samples between -1 and 1, at `rate` Hz.
    pub fn samples(samples: Vec<f32>, rate: u32) -> Self {
        Self::interleaved(samples, 1, rate)
    }

    /// Like [`Audio::samples`], with one sample of each channel after another.
    pub fn interleaved(samples: Vec<f32>, channels: usize, rate: u32) -> Self {
        Self::new(Origin::Samples { samples, channels, rate })
    }

    /// Reads the bytes as headerless PCM. This has no effect on [`Audio::samples`].
    #[must_use]
    pub fn raw(self, format: RawFormat) -> Self {
        Self { raw: Some(format), ..self }
    }

    /// Reads this audio track, counting from 1, and not the file's default one.
    #[must_use]
    pub fn track(self, number: usize) -> Self {
        Self { track: Some(number), ..self }
    }

    /// Reads only this channel, counting from 1, and not the average of all.
    #[must_use]
    pub fn channel(self, number: usize) -> Self {
        Self { channel: Some(number), ..self }
    }

    /// Adds what is wrong with the recording to a list that exists already.
    pub(crate) fn reporting_to(self, warnings: &Warnings) -> Self {
        Self { warnings: warnings.clone(), ..self }
    }

    /// What a message calls it.
    pub(crate) fn name(&self) -> String {
        self.origin.to_string()
    }

    /// Whether a read may wait for as long as another program likes.
    pub(crate) fn can_stall(&self) -> bool {
        match &self.origin {
            Origin::File(path) => !path.is_file(),
            Origin::Reader(_) => true,
            Origin::Bytes(_) | Origin::Samples { .. } => false,
        }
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
