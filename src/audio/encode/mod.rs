//! From samples to one continuous stream of bytes.

mod file;
mod flac;
mod format;
mod mp3;
mod opus;
mod pcm;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use audio_codec_algorithms::{encode_alaw, encode_ulaw};
use voxlet_numerics::Resampler;

pub use self::file::{AudioFile, regular_target};
pub use self::format::AudioFormat;
use super::resample::resampler;

/// Encodes mono audio whose length is not known in advance.
///
/// The bytes from each [`push`](Self::push), then the [`Ending`]'s tail, make a stream with one
/// header that players accept as it arrives.
pub struct Encoder {
    resampler: Resampler,
    codec: Box<dyn FormatEncoder>,
}

/// What completes a stream.
#[derive(Debug)]
pub struct Ending {
    /// The last bytes.
    pub tail: Vec<u8>,
    /// The first bytes again, now with the length. A sink that can seek writes them over the
    /// start of the stream, after the tail.
    pub header: Option<Vec<u8>>,
}

impl Ending {
    /// The whole file, given all the bytes that came before the end.
    pub fn complete(self, mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.extend(self.tail);
        let header = self.header.unwrap_or_default();
        bytes.splice(..header.len(), header);
        bytes
    }
}

trait FormatEncoder: Send {
    /// Returns the bytes that are ready, which start with the header.
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>>;

    /// Called after at least one `push`.
    fn finish(self: Box<Self>) -> Result<Ending> {
        Ok(Ending { tail: Vec::new(), header: None })
    }
}

impl Encoder {
    /// With no `output_rate`, the input's is kept, or raised to the next that the format has. The
    /// telephone's formats get 8 kHz.
    pub fn new(format: AudioFormat, input_rate: u32, output_rate: Option<u32>) -> Result<Self> {
        let rate = format.choose_rate(input_rate, output_rate)?;
        let resampler = resampler(input_rate, rate)?;
        let codec: Box<dyn FormatEncoder> = match format {
            AudioFormat::Wav => Box::new(pcm::WavWriter::new(rate)),
            AudioFormat::Flac => Box::new(flac::FlacWriter::new(rate)?),
            AudioFormat::Mp3 => Box::new(mp3::Mp3Writer::new(rate)),
            AudioFormat::Opus => Box::new(opus::OpusWriter::new(rate)?),
            AudioFormat::Pcm => Box::new(pcm::PcmWriter),
            AudioFormat::Ulaw => Box::new(pcm::G711Writer(encode_ulaw)),
            AudioFormat::Alaw => Box::new(pcm::G711Writer(encode_alaw)),
        };
        Ok(Self { resampler, codec })
    }

    /// Takes more samples and returns the bytes that are ready. Samples beyond ±1 are clipped.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        ensure!(samples.iter().all(|x| x.is_finite()), "the audio has NaN or infinite samples");
        self.codec.push(&self.resampler.push(samples)?)
    }

    pub fn finish(mut self) -> Result<Ending> {
        let last = self.codec.push(&self.resampler.finish()?)?;
        let Ending { tail, header } = self.codec.finish()?;
        Ok(Ending { tail: [last, tail].concat(), header })
    }
}

/// The inverse of reading a 16-bit sample as `n / 32768`. The cast saturates.
fn quantize(sample: f32) -> i16 {
    (sample * 32768.0).round() as i16
}
