//! The formats that can be written.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::error::{Error, reject};

/// A format for speech output. All are mono.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AudioFormat {
    /// 16-bit WAV.
    Wav,
    /// 16-bit FLAC.
    Flac,
    /// MP3 at a variable bit rate.
    Mp3,
    /// Opus in Ogg.
    Opus,
    /// 16-bit little-endian samples with no header.
    Pcm,
    /// The telephone's G.711 μ-law: a byte for each sample, with no header, at 8 kHz by default.
    Ulaw,
    /// The same in A-law.
    Alaw,
}

impl AudioFormat {
    const TELEPHONE_RATE: u32 = 8000;
    const MAX_FLAC_RATE: u32 = 96_000;

    /// The format that a file name's extension stands for, given without the dot, in any case.
    pub fn from_extension(extension: impl AsRef<OsStr>) -> Option<Self> {
        match extension.as_ref().to_ascii_lowercase().to_str()? {
            "wav" => Some(Self::Wav),
            "flac" => Some(Self::Flac),
            "mp3" => Some(Self::Mp3),
            "opus" | "ogg" | "oga" => Some(Self::Opus),
            "pcm" | "raw" => Some(Self::Pcm),
            "ulaw" | "mulaw" | "ul" => Some(Self::Ulaw),
            "alaw" | "al" => Some(Self::Alaw),
            _ => None,
        }
    }

    /// The format that a file's name asks for.
    pub fn of(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let Some(format) = path.extension().and_then(Self::from_extension) else {
            reject!(
                InvalidInput,
                "{} should end in .wav, .flac, .mp3, .opus, .pcm, .ulaw or .alaw",
                path.display()
            );
        };
        Ok(format)
    }

    /// The media type, as for an HTTP `Content-Type` header.
    pub fn mime(self) -> &'static str {
        match self {
            Self::Wav => "audio/wav",
            Self::Flac => "audio/flac",
            Self::Mp3 => "audio/mpeg",
            Self::Opus => "audio/ogg",
            Self::Pcm => "audio/pcm",
            Self::Ulaw => "audio/pcmu",
            Self::Alaw => "audio/pcma",
        }
    }

    /// The rate that the format's readers assume, since no header tells them.
    pub(crate) fn usual_rate(self) -> Option<u32> {
        matches!(self, Self::Ulaw | Self::Alaw).then_some(Self::TELEPHONE_RATE)
    }

    /// The rate that was `asked` for. Otherwise `input` is kept, or raised to the next rate that
    /// the format has, or failing that lowered to its highest.
    pub(super) fn choose_rate(self, input: u32, asked: Option<u32>) -> anyhow::Result<u32> {
        let rates: &[u32] = match (self, asked) {
            (Self::Wav | Self::Pcm | Self::Ulaw | Self::Alaw, _) => {
                return Ok(asked.or(self.usual_rate()).unwrap_or(input));
            }
            (Self::Flac, Some(rate)) if rate > Self::MAX_FLAC_RATE => reject!(
                InvalidInput,
                "flac can't be written at {rate} Hz: choose at most {} Hz",
                Self::MAX_FLAC_RATE
            ),
            (Self::Flac, _) => return Ok(asked.unwrap_or(input).min(Self::MAX_FLAC_RATE)),
            (Self::Mp3, _) => {
                &[8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000]
            }
            (Self::Opus, _) => &[8000, 12_000, 16_000, 24_000, 48_000],
        };
        match asked {
            Some(rate) if rates.contains(&rate) => Ok(rate),
            Some(rate) => {
                reject!(InvalidInput, "{self} can't be written at {rate} Hz: choose from {rates:?}")
            }
            None => Ok(rates.iter().copied().find(|&rate| rate >= input).unwrap_or(48_000)),
        }
    }
}

impl FromStr for AudioFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let Some(format) = Self::from_extension(name) else {
            reject!(
                InvalidInput,
                "{name:?} is not an audio format: use wav, flac, mp3, opus, pcm, ulaw or alaw"
            );
        };
        Ok(format)
    }
}

impl fmt::Display for AudioFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Wav => "wav",
            Self::Flac => "flac",
            Self::Mp3 => "mp3",
            Self::Opus => "opus",
            Self::Pcm => "pcm",
            Self::Ulaw => "ulaw",
            Self::Alaw => "alaw",
        })
    }
}
