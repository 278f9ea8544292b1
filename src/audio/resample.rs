//! Sample-rate conversion between the rates that voxlet accepts.

use anyhow::Result;
use voxlet_numerics::Resampler;

use super::check_rate;

/// In samples at the lower rate.
const MIN_FILTER: usize = 1024;
/// 16 ms at 16 kHz.
const SHORT_FILTER: usize = 256;

/// Converts a whole mono signal from one rate to another.
pub fn resample(samples: &[f32], from: u32, to: u32) -> Result<Vec<f32>> {
    let mut resampler = resampler(from, to)?;
    let mut output = resampler.push(samples)?;
    output.extend(resampler.finish()?);
    Ok(output)
}

/// The resampler for a stream whose rates never change.
pub fn resampler(from: u32, to: u32) -> Result<Resampler> {
    with_filter(from, to, MIN_FILTER)
}

fn with_filter(from: u32, to: u32, filter: usize) -> Result<Resampler> {
    check_rate(from)?;
    check_rate(to)?;
    Resampler::new(from, to, filter)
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
        let (_, resampler) = self.current.insert((rate, with_filter(rate, self.to, self.filter)?));
        output.extend(resampler.push(samples)?);
        Ok(output)
    }

    pub fn flush(&mut self) -> Result<Vec<f32>> {
        self.current.take().map_or(Ok(Vec::new()), |(_, resampler)| resampler.finish())
    }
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

            let mut resampler = resampler(from, to).unwrap();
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
