//! Parakeet's features: a log-mel spectrogram of pre-emphasised audio, normalised over its window.

use ndarray::{Array2, ArrayViewMut1, ShapeBuilder, s};

use crate::audio::{Mel, MelSpec};
use crate::families::ASR_SAMPLE_RATE;

/// Samples between two frames of features.
pub const HOP: usize = 160;
const PREEMPHASIS: f32 = 0.97;
/// Added to each power before its logarithm: 2^-24.
const POWER_GUARD: f32 = 1.0 / (1 << 24) as f32;
/// Added to each band's standard deviation.
const DEVIATION_GUARD: f64 = 1e-5;
/// [`Mel`] reflects a signal's ends, where Parakeet has zeros. So the signal gets this many hops of
/// zeros at each end, which is more than half a frame.
const MARGIN_HOPS: usize = 2;

pub struct FeatureExtractor(Mel);

impl FeatureExtractor {
    pub fn new(bands: usize) -> Self {
        Self(Mel::new(MelSpec {
            rate: ASR_SAMPLE_RATE,
            n_fft: 512,
            // A symmetric Hann window of 400 samples is a periodic one of 399, and then a zero.
            window: 399,
            hop: HOP,
            bands,
            low_hz: 0.0,
            high_hz: 8000.0,
            power: true,
        }))
    }

    /// Returns `[bands, samples / 160]`. A frame's bands lie side by side in memory, as the encoder
    /// takes them, which spares the model's thread a transpose.
    pub fn compute(&self, samples: &[f32]) -> Array2<f32> {
        let mut signal = vec![0.0; MARGIN_HOPS * HOP];
        signal.extend(samples.first());
        signal.extend(samples.windows(2).map(|pair| pair[1] - PREEMPHASIS * pair[0]));
        signal.extend([0.0; MARGIN_HOPS * HOP]);

        let frames = MARGIN_HOPS..MARGIN_HOPS + samples.len() / HOP;
        let mut features = self.0.spectrogram(&signal).slice_move(s![.., frames]);
        features.mapv_inplace(|power| (power + POWER_GUARD).ln());
        features.rows_mut().into_iter().for_each(normalize);
        let mut by_frame = Array2::zeros(features.raw_dim().f());
        by_frame.assign(&features);
        by_frame
    }
}

/// The sums are in fp64. In fp32, the rounding of a silent band's mean would be as large as the
/// guard that it is divided by.
fn normalize(mut band: ArrayViewMut1<f32>) {
    let (count, mut deviations) = (band.len() as f64, band.mapv(f64::from));
    deviations -= deviations.sum() / count;
    let variance = deviations.dot(&deviations) / (count - 1.0).max(1.0);
    let scale = 1.0 / (variance.sqrt() + DEVIATION_GUARD);
    band.zip_mut_with(&deviations, |value, deviation| *value = (deviation * scale) as f32);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_and_a_single_frame_give_zeros() {
        let extractor = FeatureExtractor::new(128);
        assert_eq!(extractor.compute(&[0.0; 48_000]), Array2::<f32>::zeros((128, 300)));
        assert_eq!(extractor.compute(&[0.5; 319]), Array2::<f32>::zeros((128, 1)));
        assert_eq!(extractor.compute(&[]).dim(), (128, 0));
    }
}
