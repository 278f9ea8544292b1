//! Uncompressed samples with no header.

use std::io::Cursor;

use anyhow::Result;
use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters, well_known as id};
use symphonia::core::io::MediaSource;

use super::codec::PacketDecoder;
use super::{Block, FormatDecoder, Progress, ReadUpTo, Source, source};
use crate::audio::raw::{Encoding, RawFormat};
use crate::audio::{check_channels, check_rate};

pub fn parameters(codec: AudioCodecId, rate: u32, channels: usize) -> AudioCodecParameters {
    let mut parameters = AudioCodecParameters::new();
    let channels = Channels::Discrete(channels as u16);
    parameters.for_codec(codec).with_sample_rate(rate).with_channels(channels);
    parameters
}

pub struct Raw {
    source: Source,
    decoder: PacketDecoder,
    frame_size: usize,
    rate: u32,
}

impl Raw {
    pub fn open(source: Source, format: RawFormat) -> Result<Box<dyn FormatDecoder>> {
        let RawFormat { encoding, rate, channels } = format;
        let decoder = PacketDecoder::new(&parameters(encoding.codec, rate, channels))?;
        Ok(Box::new(Self { source, decoder, frame_size: format.frame_size(), rate }))
    }

    /// Samples in memory, read in place. Every supported machine is little-endian.
    pub fn from_samples(
        samples: Vec<f32>,
        channels: usize,
        rate: u32,
    ) -> Result<Box<dyn FormatDecoder>> {
        struct Bytes(Vec<f32>);
        impl AsRef<[u8]> for Bytes {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        check_rate(rate)?;
        check_channels(channels)?;
        let encoding = Encoding { codec: id::CODEC_ID_PCM_F32LE, width: 4 };
        let source = source::new(Cursor::new(Bytes(samples)));
        Self::open(source, RawFormat { encoding, rate, channels })
    }
}

impl FormatDecoder for Raw {
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>> {
        let bytes = self.source.read_up_to(progress.block_frames() * self.frame_size)?;
        if !bytes.len().is_multiple_of(self.frame_size) {
            progress.fault = Some("the data ends inside a sample: check its format".into());
        }
        let frames = bytes.len() / self.frame_size;
        Ok((frames > 0).then(|| progress.conceal(self.decoder.decode_bytes(bytes, frames))))
    }

    fn duration_hint(&self) -> Option<f64> {
        Some((self.source.byte_len()? / self.frame_size as u64) as f64 / f64::from(self.rate))
    }
}

#[cfg(test)]
mod tests {
    use crate::audio::Audio;
    use crate::audio::testing::read_all;

    #[test]
    fn every_encoding_gives_known_values() {
        let cases: [(&str, &[u8], f32); 11] = [
            ("u8", &[0x40], -0.5),
            ("s16be", &[0xc0, 0], -0.5),
            ("s24le", &[0, 0, 0xc0], -0.5),
            ("s32be", &[0x20, 0, 0, 0], 0.25),
            ("f32le", &0.3_f32.to_le_bytes(), 0.3),
            ("f64be", &0.3_f64.to_be_bytes(), 0.3),
            ("alaw", &[0xd5], 8.0 / 32768.0),
            ("alaw", &[0x2a], -32_256.0 / 32768.0),
            ("mulaw", &[0xff], 0.0),
            ("mulaw", &[0x80], 32_124.0 / 32768.0),
            ("mulaw", &[0x7e], -8.0 / 32768.0),
        ];
        for (name, bytes, value) in cases {
            let audio = Audio::bytes(bytes).raw(format!("{name}:16000").parse().unwrap());
            assert_eq!(read_all(audio).unwrap(), [value], "{name}");
        }
    }
}
