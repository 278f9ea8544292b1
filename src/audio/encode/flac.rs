//! FLAC, a frame at a time.

use anyhow::{Result, anyhow};
use flacenc::bitsink::ByteSink;
use flacenc::component::{BitRepr, StreamInfo};
use flacenc::config;
use flacenc::error::{Verified, Verify};
use flacenc::source::{Context, Fill, FrameBuf};

use super::{Ending, FormatEncoder, quantize};

/// Samples in a frame: few enough that a listener doesn't wait for them.
const BLOCK: usize = 1024;

pub struct FlacWriter {
    config: Verified<config::Encoder>,
    info: StreamInfo,
    /// The count and checksum of the samples encoded so far.
    totals: Context,
    pending: Vec<i32>,
    ready: Vec<u8>,
}

impl FlacWriter {
    pub fn new(rate: u32) -> Result<Self> {
        Ok(Self {
            config: config::Encoder::default().into_verified().map_err(|(_, error)| error)?,
            info: StreamInfo::new(rate as usize, 1, 16)?,
            totals: Context::new(16, 1),
            pending: Vec::with_capacity(BLOCK),
            ready: header(rate as usize, 0, [0; 16]),
        })
    }

    fn encode_pending(&mut self) -> Result<()> {
        let number = self.totals.total_samples() / BLOCK;
        let mut block = FrameBuf::with_size(1, BLOCK)?;
        (&mut block, &mut self.totals).fill_interleaved(&self.pending).map_err(failed)?;
        self.pending.clear();
        let frame = flacenc::encode_fixed_size_frame(&self.config, &block, number, &self.info)
            .map_err(failed)?;
        let mut bytes = ByteSink::new();
        frame.write(&mut bytes).map_err(failed)?;
        self.ready.extend_from_slice(bytes.as_slice());
        Ok(())
    }
}

impl FormatEncoder for FlacWriter {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        for &sample in samples {
            self.pending.push(quantize(sample).into());
            if self.pending.len() == BLOCK {
                self.encode_pending()?;
            }
        }
        Ok(std::mem::take(&mut self.ready))
    }

    fn finish(mut self: Box<Self>) -> Result<Ending> {
        if !self.pending.is_empty() {
            self.encode_pending()?;
        }
        let header =
            header(self.info.sample_rate(), self.totals.total_samples(), self.totals.md5_digest());
        Ok(Ending { tail: self.ready, header: Some(header) })
    }
}

/// The signature and STREAMINFO block of RFC 9639, in which zeros stand for "unknown".
fn header(rate: usize, samples: usize, md5: [u8; 16]) -> Vec<u8> {
    let block = (BLOCK as u16).to_be_bytes();
    // 20 bits hold the rate, 3 the channels minus one, 5 the sample size minus one, and 36 the
    // length.
    let layout = (rate as u64) << 44 | 15 << 36 | samples as u64;
    let frame_sizes = [0; 6];
    [&b"fLaC\x80\0\0\x22"[..], &block, &block, &frame_sizes, &layout.to_be_bytes(), &md5].concat()
}

/// flacenc's errors can't cross threads, so only their message is kept.
fn failed(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("encoding FLAC: {error}")
}
