//! Headerless PCM that arrives in messages.

use anyhow::Result;

use super::codec::PacketDecoder;
use super::{BLOCK_FRAMES, pcm};
use crate::audio::downmix::Downmix;
use crate::audio::raw::RawFormat;

/// A message may end inside a sample, which the next then completes.
pub struct PushedPcm {
    format: RawFormat,
    decoder: PacketDecoder,
    downmix: Downmix,
    partial_frame: Vec<u8>,
}

impl PushedPcm {
    pub fn new(format: RawFormat) -> Result<Self> {
        let RawFormat { encoding, rate, channels } = format;
        let decoder = PacketDecoder::new(&pcm::parameters(encoding.codec, rate, channels))?;
        Ok(Self { format, decoder, downmix: Downmix::default(), partial_frame: Vec::new() })
    }

    pub fn format(&self) -> RawFormat {
        self.format
    }

    /// Gives `take` the mono samples, a block at a time.
    pub fn push(&mut self, bytes: &[u8], mut take: impl FnMut(&[f32]) -> Result<()>) -> Result<()> {
        let frame_size = self.format.frame_size();
        for part in bytes.chunks(BLOCK_FRAMES * frame_size) {
            self.partial_frame.extend_from_slice(part);
            let frames = self.partial_frame.len() / frame_size;
            if frames > 0 {
                let whole = self.partial_frame.drain(..frames * frame_size).collect();
                take(&self.downmix.mix(&self.decoder.decode_bytes(whole, frames)?))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_may_be_cut_anywhere() {
        let bytes =
            Vec::from_iter([8192_i16, 16384, -4096, 0].iter().flat_map(|x| x.to_le_bytes()));
        for size in 1..=bytes.len() {
            let mut pcm = PushedPcm::new("s16le:16000:2".parse().unwrap()).unwrap();
            let mut samples = Vec::new();
            for message in bytes.chunks(size) {
                let keep = |block: &[f32]| {
                    samples.extend_from_slice(block);
                    Ok(())
                };
                pcm.push(message, keep).unwrap();
            }
            assert_eq!(samples, [0.375, -0.0625]);
        }
    }
}
