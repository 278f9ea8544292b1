//! Mel spectrograms.

use std::f32::consts::{FRAC_1_SQRT_2, LOG10_2, LOG10_E};
use std::f64::consts::TAU;

use ndarray::{Array2, ArrayViewMut2, Axis, aview1, s};

use crate::{Fft, fft};

/// Frames that are filtered together in SIMD lanes. A single filter is too short to vectorise.
const LANES: usize = 16;

/// The shape of a mel spectrogram. Lengths are in samples.
#[derive(Clone, Copy, Debug)]
pub struct MelSpec {
    /// In Hz.
    pub rate: u32,
    /// The length of a frame.
    pub n_fft: usize,
    /// The length of the periodic Hann window, which is centred in `n_fft`.
    pub window: usize,
    /// From one frame's start to the next.
    pub hop: usize,
    /// The number of filters.
    pub bands: usize,
    /// Where the first filter starts.
    pub low_hz: f32,
    /// Where the last one ends.
    pub high_hz: f32,
    /// Whether the filters see squared magnitudes rather than magnitudes.
    pub power: bool,
}

/// A spectrogram with centred frames, reflected edges and Slaney's scale and normalisation.
pub struct Mel {
    spec: MelSpec,
    /// Padded with zeros to `n_fft`.
    window: Vec<f32>,
    bank: FilterBank,
}

/// Takes windowed frames to the level in each band.
pub(super) struct FilterBank {
    fft: Fft,
    filters: Vec<Filter>,
    /// As in [`MelSpec`].
    power: bool,
}

/// The non-zero weights of one triangular filter.
pub(super) struct Filter {
    pub first_bin: usize,
    pub weights: Vec<f32>,
}

impl Mel {
    /// Plans the transform and the filters.
    pub fn new(spec: MelSpec) -> Self {
        let hann = |i: usize| (0.5 - 0.5 * (TAU * i as f64 / spec.window as f64).cos()) as f32;
        let mut window = vec![0.0; spec.n_fft.saturating_sub(spec.window) / 2];
        window.extend((0..spec.window).map(hann));
        window.resize(spec.n_fft, 0.0);
        Self { spec, window, bank: FilterBank::new(spec.n_fft, filters(&spec), spec.power) }
    }

    /// Returns `[bands, 1 + samples / hop]`.
    pub fn spectrogram(&self, samples: &[f32]) -> Array2<f32> {
        let mut mel = Array2::zeros((self.spec.bands, 1 + samples.len() / self.spec.hop));
        self.fill(mel.view_mut(), samples, samples.len());
        mel
    }

    /// Fills `mel` with the first frames of `samples`, taken as padded with zeros to `length`.
    fn fill(&self, mel: ArrayViewMut2<f32>, samples: &[f32], length: usize) {
        let MelSpec { n_fft, hop, .. } = self.spec;
        self.bank.fill(mel, |index, frame| {
            copy_frame(frame, samples, (index * hop) as isize - (n_fft / 2) as isize, length);
            frame.iter_mut().zip(&self.window).for_each(|(sample, weight)| *sample *= weight);
        });
    }
}

impl FilterBank {
    pub fn new(n_fft: usize, filters: Vec<Filter>, power: bool) -> Self {
        Self { fft: fft(n_fft), filters, power }
    }

    /// Fills `mel`, `[bands, frames]`. `write` is given each frame's index, and all of it to write.
    pub fn fill(&self, mut mel: ArrayViewMut2<f32>, write: impl Fn(usize, &mut [f32])) {
        let power = self.power;
        let mut frame = self.fft.make_input_vec();
        let mut spectrum = self.fft.make_output_vec();
        let mut scratch = self.fft.make_scratch_vec();
        let mut levels = vec![[0.0; LANES]; spectrum.len()];
        for (index, mut block) in mel.axis_chunks_iter_mut(Axis(1), LANES).enumerate() {
            let frames = block.ncols();
            for lane in 0..frames {
                write(index * LANES + lane, &mut frame);
                self.fft
                    .process_with_scratch(&mut frame, &mut spectrum, &mut scratch)
                    .expect("the plan made these buffers");
                for (level, bin) in levels.iter_mut().zip(&spectrum) {
                    level[lane] = if power { bin.norm_sqr() } else { bin.norm_sqr().sqrt() };
                }
            }
            for (mut band, filter) in block.rows_mut().into_iter().zip(&self.filters) {
                band.assign(&aview1(&filter.apply(&levels)[..frames]));
            }
        }
    }
}

impl Filter {
    fn apply(&self, levels: &[[f32; LANES]]) -> [f32; LANES] {
        let covered = self.weights.iter().zip(&levels[self.first_bin..]);
        covered.fold([0.0; LANES], |sums, (weight, levels)| {
            std::array::from_fn(|lane| sums[lane] + weight * levels[lane])
        })
    }
}

/// Copies from `start` of a signal that is padded with zeros to `length`, then reflected.
fn copy_frame(frame: &mut [f32], samples: &[f32], start: isize, length: usize) {
    let inside = usize::try_from(start).ok().and_then(|at| samples.get(at..at + frame.len()));
    if let Some(inside) = inside {
        return frame.copy_from_slice(inside);
    }
    let period = (2 * length as isize - 2).max(1);
    for (sample, position) in frame.iter_mut().zip(start..) {
        let phase = position.rem_euclid(period);
        *sample = samples.get(phase.min(period - phase) as usize).copied().unwrap_or(0.0);
    }
}

fn filters(spec: &MelSpec) -> Vec<Filter> {
    let (low, high) = (hz_to_mel(spec.low_hz.into()), hz_to_mel(spec.high_hz.into()));
    let edge = |i: usize| mel_to_hz(low + (high - low) * i as f64 / (spec.bands + 1) as f64);
    let bin_hz = f64::from(spec.rate) / spec.n_fft as f64;
    let bins = spec.n_fft / 2 + 1;
    let filter = |band| {
        let (left, peak, right) = (edge(band), edge(band + 1), edge(band + 2));
        let first_above = |hz: f64| ((hz / bin_hz).ceil() as usize).min(bins);
        let weight = |bin| {
            let hz = bin as f64 * bin_hz;
            let height = ((hz - left) / (peak - left)).min((right - hz) / (right - peak));
            (height.max(0.0) * 2.0 / (right - left)) as f32
        };
        let first_bin = first_above(left);
        Filter { first_bin, weights: (first_bin..first_above(right)).map(weight).collect() }
    };
    (0..spec.bands).map(filter).collect()
}

/// Slaney's scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels to 6.4 kHz.
fn hz_to_mel(hz: f64) -> f64 {
    if hz < 1000.0 { hz * 0.015 } else { 15.0 + 27.0 * (hz / 1000.0).log(6.4) }
}

fn mel_to_hz(mel: f64) -> f64 {
    if mel < 15.0 { mel / 0.015 } else { 1000.0 * 6.4_f64.powf((mel - 15.0) / 27.0) }
}

/// Whisper's features: the scaled logarithm of a power mel spectrogram of 16 kHz audio.
pub struct LogMel(Mel);

impl LogMel {
    /// Power is clamped to `FLOOR`, and to `RANGE` decades below the clip's loudest value.
    const FLOOR: f32 = 1e-10;
    const RANGE: f32 = 8.0;

    /// Whisper has 80 bands, or 128 from large-v3 on.
    pub fn new(bands: usize) -> Self {
        Self(Mel::new(MelSpec {
            rate: 16_000,
            n_fft: 400,
            window: 400,
            hop: 160,
            bands,
            low_hz: 0.0,
            high_hz: 8000.0,
            power: true,
        }))
    }

    /// Returns `[bands, length / 160]` for `samples` padded with zeros to a length of `pad_to`.
    ///
    /// Frames that lie wholly in the padding are not transformed. Longer audio is not cut.
    pub fn compute(&self, samples: &[f32], pad_to: Option<usize>) -> Array2<f32> {
        let MelSpec { n_fft, hop, bands, .. } = self.0.spec;
        let length = samples.len().max(pad_to.unwrap_or(0));
        let frames = length / hop;
        let sounding = frames.min((samples.len() + n_fft / 2).div_ceil(hop));

        let mut mel = Array2::zeros((bands, frames));
        let (mut sound, mut padding) =
            mel.multi_slice_mut((s![.., ..sounding], s![.., sounding..]));
        self.0.fill(sound.view_mut(), samples, length);
        let loudest = sound.fold(Self::FLOOR, |loudest, &power| loudest.max(power));
        let least = (loudest.log10() - Self::RANGE).max(Self::FLOOR.log10());
        let scale = |power: f32| (log10(power.max(f32::MIN_POSITIVE)).max(least) + 4.0) / 4.0;
        sound.mapv_inplace(scale);
        padding.fill(scale(0.0));
        mel
    }
}

/// The logarithm of a positive, normal `x`, in arithmetic that vectorises. libm's would take longer
/// than the FFTs.
pub(super) fn log10(x: f32) -> f32 {
    // x = m 2^exponent, with m between 1/√2 and √2, and ln m = 2 artanh((m - 1) / (m + 1)).
    let exponent = (x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32) >> 23;
    let m = f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32));
    let t = (m - 1.0) / (m + 1.0);
    let series = [5.0, 3.0, 1.0].iter().fold(1.0 / 7.0, |sum, odd| sum * t * t + 1.0 / odd);
    exponent as f32 * LOG10_2 + 2.0 * LOG10_E * t * series
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signals::{noise, tone};

    #[test]
    fn the_logarithm_is_as_close_as_fp32_allows() {
        for x in (-1000..1000).map(|step| 10f32.powf(step as f32 / 99.0)) {
            assert!((f64::from(log10(x)) - f64::from(x).log10()).abs() < 2e-6, "{x}");
        }
    }

    #[test]
    fn the_filters_are_whispers() {
        let filters = &LogMel::new(80).0.bank.filters;
        assert_eq!((filters[0].first_bin, filters[0].weights.len()), (0, 2));
        assert!((filters[0].weights[1] - 0.024_862_6).abs() < 1e-6);
        assert!((filters[79].weights[199 - filters[79].first_bin] - 0.000_448_759).abs() < 1e-8);
    }

    #[test]
    fn a_tone_lands_in_its_band_with_its_magnitude() {
        let spec = MelSpec { n_fft: 1024, window: 640, power: false, ..LogMel::new(40).0.spec };
        let mel = Mel::new(spec);
        let quiet = mel.spectrogram(&tone(1000.0, 16_000, 3200));
        assert_eq!(quiet.dim(), (40, 21));
        // 1 kHz is 15 of 45.2 mels, between the peaks of bands 12 and 13 and nearer to 13.
        let loudest = (0..40).max_by(|&a, &b| quiet[[a, 10]].total_cmp(&quiet[[b, 10]]));
        assert_eq!(loudest, Some(13));
        let doubled: Vec<f32> = tone(1000.0, 16_000, 3200).iter().map(|x| 2.0 * x).collect();
        assert_eq!(mel.spectrogram(&doubled), quiet * 2.0);
    }

    #[test]
    fn skipping_the_padding_changes_nothing() {
        let log_mel = LogMel::new(80);
        for length in [0, 1, 2, 119, 120, 121, 200, 1000, 2999, 3199, 3200] {
            let samples = noise(3, length);
            let mut padded = samples.clone();
            padded.resize(3200, 0.0);
            assert_eq!(log_mel.compute(&samples, Some(3200)), log_mel.compute(&padded, None));
        }
    }

    #[test]
    fn silence_and_tiny_inputs_have_known_values() {
        let log_mel = LogMel::new(128);
        assert_eq!(log_mel.compute(&[], Some(480)), Array2::from_elem((128, 3), -1.5));
        for length in [0, 1, 159, 160, 200] {
            assert_eq!(log_mel.compute(&noise(1, length), None).dim(), (128, length / 160));
            assert!(log_mel.0.spectrogram(&noise(1, length)).iter().all(|x| x.is_finite()));
        }
    }

    #[test]
    fn edges_are_reflected() {
        let mut frame = [0.0; 8];
        copy_frame(&mut frame, &[1.0, 2.0, 3.0], -2, 4);
        assert_eq!(frame, [3.0, 2.0, 1.0, 2.0, 3.0, 0.0, 3.0, 2.0]);
    }
}
