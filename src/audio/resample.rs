//! Sample-rate conversion.

use anyhow::Result;
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _};

use super::check_rate;

/// The least filter length, in samples at the lower rate. It sets how sharp the cut-off is.
const MIN_FILTER: usize = 1024;
/// 16 ms at 16 kHz.
const SHORT_FILTER: usize = 256;

/// Converts a whole mono signal from one rate to another.
pub fn resample(samples: &[f32], from: u32, to: u32) -> Result<Vec<f32>> {
    let mut resampler = Resampler::new(from, to)?;
    let mut output = resampler.push(samples)?;
    output.extend(resampler.finish()?);
    Ok(output)
}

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
    pub fn new(from: u32, to: u32) -> Result<Self> {
        Self::with_filter(from, to, MIN_FILTER)
    }

    fn with_filter(from: u32, to: u32, filter: usize) -> Result<Self> {
        check_rate(from)?;
        check_rate(to)?;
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

/// Resamples to one rate from a rate that may change along the way.
pub struct Converter {
    to: u32,
    filter: usize,
    /// The input rate and its resampler.
    current: Option<(u32, Resampler)>,
}

impl Converter {
    pub fn new(to: u32) -> Self {
        Self { to, filter: MIN_FILTER, current: None }
    }

    /// For live speech, where a softer cut-off matters less than the wait for the filter to fill.
    pub fn with_short_delay(to: u32) -> Self {
        Self { filter: SHORT_FILTER, ..Self::new(to) }
    }

    pub fn push(&mut self, samples: &[f32], rate: u32) -> Result<Vec<f32>> {
        if let Some((from, resampler)) = &mut self.current
            && *from == rate
        {
            return resampler.push(samples);
        }
        let mut output = self.flush()?;
        let (_, resampler) =
            self.current.insert((rate, Resampler::with_filter(rate, self.to, self.filter)?));
        output.extend(resampler.push(samples)?);
        Ok(output)
    }

    pub fn flush(&mut self) -> Result<Vec<f32>> {
        self.current.take().map_or(Ok(Vec::new()), |(_, resampler)| resampler.finish())
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::audio::energy;
    use crate::audio::testing::{noise, tone};

    #[test]
    fn a_tone_keeps_its_level_and_phase() {
        for (from, to) in [(44_100, 16_000), (8_000, 16_000), (44_101, 16_000), (22_050, 48_000)] {
            let output = resample(&tone(3000.0, from, from as usize), from, to).unwrap();
            let expected = tone(3000.0, to, to as usize);
            assert_eq!(output.len(), expected.len());
            for index in to as usize / 4..to as usize * 3 / 4 {
                assert!((output[index] - expected[index]).abs() < 1e-3, "{from} to {to}: {index}");
            }
        }
    }

    #[test]
    fn what_the_lower_rate_cannot_hold_is_removed() {
        let output = resample(&tone(8_200.0, 48_000, 48_000), 48_000, 16_000).unwrap();
        assert!(energy(&output[2000..14_000]) < 1e-4);
    }

    #[test]
    fn any_split_gives_the_same_samples_and_the_exact_length() {
        let rates = [1_234, 8_000, 11_025, 16_000, 22_050, 24_000, 44_100, 48_000, 96_000];
        let mut rng = ChaCha8Rng::seed_from_u64(7);
        for seed in 0..60 {
            let [from, to] = [(); 2].map(|()| rates[rng.random_range(0..rates.len())]);
            let input = noise(seed, rng.random_range(0..if seed % 3 == 0 { 4 } else { 9000 }));
            let whole = resample(&input, from, to).unwrap();
            assert_eq!(whole.len(), (input.len() * to as usize).div_ceil(from as usize));

            let mut resampler = Resampler::new(from, to).unwrap();
            let pieces = input.chunks(rng.random_range(1..3000));
            let mut output: Vec<f32> = pieces.flat_map(|x| resampler.push(x).unwrap()).collect();
            output.extend(resampler.finish().unwrap());
            assert_eq!(output, whole, "{from} to {to}");
        }
    }

    #[test]
    fn rates_beyond_the_limits_are_refused() {
        assert!(resample(&[0.0], 0, 16_000).unwrap_err().to_string().contains(" 0 Hz"));
        assert!(resample(&[0.0], 16_000, u32::MAX).unwrap_err().to_string().contains("384000"));
    }
}
