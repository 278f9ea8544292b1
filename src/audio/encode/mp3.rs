//! MP3.

use anyhow::Result;
use rusty_mp3::{Mp3Encoder, Mp3EncoderConfig};

use super::{Ending, FormatEncoder};

pub struct Mp3Writer {
    encoder: Mp3Encoder,
    rate: u32,
}

impl Mp3Writer {
    pub fn new(rate: u32) -> Self {
        let average_kbps = if rate < 32_000 { 64.0 } else { 96.0 };
        // At a constant bit rate this encoder would hold back every frame until the end.
        let config = Mp3EncoderConfig { bitrate_kbps: 0, vbr_quality: Some(average_kbps) };
        Self { encoder: Mp3Encoder::new(config), rate }
    }

    fn ready(&mut self) -> Vec<u8> {
        std::iter::from_fn(|| self.encoder.next_packet().ok()).flatten().collect()
    }
}

impl FormatEncoder for Mp3Writer {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        let clipped: Vec<f32> = samples.iter().map(|sample| sample.clamp(-1.0, 1.0)).collect();
        self.encoder.push_pcm_f32(&clipped, 1, self.rate)?;
        Ok(self.ready())
    }

    fn finish(mut self: Box<Self>) -> Result<Ending> {
        self.encoder.finish();
        Ok(Ending { tail: self.ready(), header: self.encoder.lame_tag_frame().map(Vec::from) })
    }
}
