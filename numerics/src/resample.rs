//! Sample-rate conversion by FFT.

use anyhow::Result;
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _};

/// Converts a mono stream: `n` samples become `⌈n·to/from⌉`, with no delay.
///
/// Samples pass unchanged when the rates agree.
pub struct Resampler {
    fft: Option<Fft<f32>>,
    /// Input that doesn't fill a chunk yet.
    pending: Vec<f32>,
    /// Output samples of the filter's delay that are still to be dropped.
    delay: usize,
}

impl Resampler {
    /// Neither rate may be zero. `filter` is the least filter length, in samples at the lower rate,
    /// which sets how sharp the cut-off is.
    pub fn new(from: u32, to: u32, filter: usize) -> Result<Self> {
        let (from, to) = (from as usize, to as usize);
        let divisor = gcd(from, to);
        // The delay is half a chunk, so an even count makes it a whole sample at both rates.
        let periods = filter.div_ceil(from.min(to) / divisor).next_multiple_of(2);
        let chunk = periods * (from / divisor);
        let fft =
            (from != to).then(|| Fft::new(from, to, chunk, 1, FixedSync::Both)).transpose()?;
        let delay = fft.as_ref().map_or(0, |fft| fft.output_delay());
        Ok(Self { fft, pending: Vec::new(), delay })
    }

    /// Takes more input and returns the output that is ready.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<f32>> {
        let Some(fft) = &mut self.fft else { return Ok(samples.to_vec()) };
        let (size_in, size_out) = (fft.fft_size_in(), fft.fft_size_out());
        self.pending.extend_from_slice(samples);
        let chunks = self.pending.len() / size_in;
        let mut output = vec![0.0; chunks * size_out];
        for (from, to) in self.pending.chunks_exact(size_in).zip(output.chunks_exact_mut(size_out))
        {
            let from = InterleavedSlice::new(from, 1, size_in)?;
            let mut to = InterleavedSlice::new_mut(to, 1, size_out)?;
            fft.process_into_buffer(&from, &mut to, None)?;
        }
        self.pending.drain(..chunks * size_in);
        let dropped = self.delay.min(output.len());
        self.delay -= dropped;
        output.drain(..dropped);
        Ok(output)
    }

    /// Ends the stream and returns the rest of the output.
    pub fn finish(mut self) -> Result<Vec<f32>> {
        let Some(fft) = &self.fft else { return Ok(Vec::new()) };
        let (size_in, size_out) = (fft.fft_size_in(), fft.fft_size_out());
        let inside = fft.output_delay() - self.delay;
        let owed = inside + (self.pending.len() * size_out).div_ceil(size_in);
        let mut tail = self.push(&vec![0.0; 2 * size_in])?;
        tail.truncate(owed);
        Ok(tail)
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
