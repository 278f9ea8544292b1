//! The formats of headerless PCM.

use std::str::FromStr;

use symphonia::core::codecs::audio::{AudioCodecId, well_known as id};

use super::{check_channels, check_rate};
use crate::error::{Error, reject};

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

impl RawFormat {
    pub(crate) fn rate(self) -> u32 {
        self.rate
    }

    /// The bytes in one sample of every channel.
    pub(crate) fn frame_size(self) -> usize {
        self.encoding.width * self.channels
    }

    pub(crate) fn seconds_in(self, bytes: usize) -> f64 {
        bytes as f64 / self.frame_size() as f64 / f64::from(self.rate)
    }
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

/// How one sample is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub codec: AudioCodecId,
    /// In bytes.
    pub width: usize,
}

impl Encoding {
    /// Parses the names that ffmpeg uses, such as `s16le`.
    pub fn from_name(name: &str) -> Option<Self> {
        let (codec, width) = match name {
            "u8" => (id::CODEC_ID_PCM_U8, 1),
            "alaw" => (id::CODEC_ID_PCM_ALAW, 1),
            "mulaw" => (id::CODEC_ID_PCM_MULAW, 1),
            "s16le" => (id::CODEC_ID_PCM_S16LE, 2),
            "s16be" => (id::CODEC_ID_PCM_S16BE, 2),
            "s24le" => (id::CODEC_ID_PCM_S24LE, 3),
            "s24be" => (id::CODEC_ID_PCM_S24BE, 3),
            "s32le" => (id::CODEC_ID_PCM_S32LE, 4),
            "s32be" => (id::CODEC_ID_PCM_S32BE, 4),
            "f32le" => (id::CODEC_ID_PCM_F32LE, 4),
            "f32be" => (id::CODEC_ID_PCM_F32BE, 4),
            "f64le" => (id::CODEC_ID_PCM_F64LE, 8),
            "f64be" => (id::CODEC_ID_PCM_F64BE, 8),
            _ => return None,
        };
        Some(Self { codec, width })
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
