//! 16-bit samples: bare, companded to a byte, or as WAV.

use anyhow::Result;

use super::{Ending, FormatEncoder, quantize};

pub struct PcmWriter;

impl FormatEncoder for PcmWriter {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        Ok(samples.iter().flat_map(|&sample| quantize(sample).to_le_bytes()).collect())
    }
}

/// With the law that turns a sample into a byte.
pub struct G711Writer(pub fn(i16) -> u8);

impl FormatEncoder for G711Writer {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        Ok(samples.iter().map(|&sample| self.0(quantize(sample))).collect())
    }
}

pub struct WavWriter {
    rate: u32,
    unsent_header: Vec<u8>,
    data_size: u64,
}

impl WavWriter {
    pub fn new(rate: u32) -> Self {
        Self { rate, unsent_header: header(rate, u64::MAX), data_size: 0 }
    }
}

impl FormatEncoder for WavWriter {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        self.data_size += 2 * samples.len() as u64;
        Ok([std::mem::take(&mut self.unsent_header), PcmWriter.push(samples)?].concat())
    }

    fn finish(self: Box<Self>) -> Result<Ending> {
        Ok(Ending { tail: Vec::new(), header: Some(header(self.rate, self.data_size)) })
    }
}

/// A size that doesn't fit is written as the largest one, which players read as "to the end".
fn header(rate: u32, data_size: u64) -> Vec<u8> {
    let sample_format = hound::SampleFormat::Int;
    let spec =
        hound::WavSpec { channels: 1, sample_rate: rate, bits_per_sample: 16, sample_format };
    let mut header = spec.into_header_for_infinite_file();
    // `hound` fills the two sizes in only when it can seek in all of the audio.
    let size = |size: u64| u32::try_from(size).unwrap_or(u32::MAX).to_le_bytes();
    header[4..8].copy_from_slice(&size(data_size.saturating_add(36)));
    header[40..44].copy_from_slice(&size(data_size));
    header
}
