//! BiCodec's speaker encoder: a recording to the global tokens that describe its voice.

use anyhow::Result;
use ndarray::{Array2, Array3};
use serde::Deserialize;
use voxlet_numerics::sampler::ensure_finite;

use crate::audio::{Audio, Channels, Clip, Mel, MelSpec, resample};
use crate::error::reject;
use crate::load::Loader;
use crate::options::Cancel;
use crate::runtime::{Call, Graph, Outputs};
use crate::store::Codes;

/// The longest recording. Only its first seconds are encoded,
/// but the gain comes from the whole recording.
const MAX_SECONDS: f64 = 600.0;
/// A recording whose peak is below this (-70 dB) holds nothing but dither, and counts as silent.
const SILENCE: f32 = 3e-4;

#[derive(Clone, Deserialize)]
pub struct VoiceConfig {
    /// A recording is looped or cut to this many samples.
    samples: usize,
    normalize: bool,
    /// Global tokens in a voice.
    pub voice_length: usize,
    /// The FSQ levels: a global token is a number with a digit in each of these bases, lowest first.
    levels: Vec<i32>,
    mel: MelConfig,
}

#[derive(Clone, Copy, Deserialize)]
struct MelConfig {
    rate: u32,
    n_fft: usize,
    window: usize,
    hop: usize,
    bands: usize,
    low_hz: f32,
    high_hz: f32,
}

impl VoiceConfig {
    /// Each token's digits between -1 and 1, which is how the detokenizer takes a voice.
    pub fn digits(&self, voice: &[i32]) -> Result<Vec<f32>> {
        let (length, count) = (self.voice_length, self.levels.iter().product());
        if voice.len() != length || !voice.iter().all(|token| (0..count).contains(token)) {
            reject!(InvalidInput, "a voice for this model is {length} tokens, each below {count}");
        }
        let of_token = |&token: &i32| {
            self.levels.iter().scan(token, |rest, level| {
                let (digit, middle) = (*rest % level, level / 2);
                *rest /= level;
                Some((digit - middle) as f32 / middle as f32)
            })
        };
        Ok(voice.iter().flat_map(of_token).collect())
    }
}

pub struct VoiceEncoder {
    config: VoiceConfig,
    mel: Mel,
    graph: Graph,
}

impl VoiceEncoder {
    /// It runs on the CPU in fp32, since a rounding error can flip a digit and change the voice.
    pub fn load(loader: &Loader, config: VoiceConfig) -> Result<Self> {
        let MelConfig { rate, n_fft, window, hop, bands, low_hz, high_hz } = config.mel;
        let spec = MelSpec { rate, n_fft, window, hop, bands, low_hz, high_hz, power: false };
        Ok(Self { config, mel: Mel::new(spec), graph: loader.graph("speaker")? })
    }

    pub fn encode(&mut self, audio: Audio, cancel: &Cancel) -> Result<Codes> {
        let digits: Array3<f32> =
            self.run(&self.mel(audio, cancel)?, "digits")?.floats("digits")?;
        let digits = digits.into_raw_vec_and_offset().0;
        ensure_finite(&digits)?;
        let levels = &self.config.levels;
        let token = |digits: &[f32]| {
            let highest_first = digits.iter().zip(levels).rev();
            highest_first.fold(0, |token, (digit, level)| {
                token * level + digit.round_ties_even() as i32 + level / 2
            })
        };
        Ok(Codes { rows: 1, values: digits.chunks(levels.len()).map(token).collect() })
    }

    /// `[bands, frames]`.
    pub fn mel(&self, audio: Audio, cancel: &Cancel) -> Result<Array2<f32>> {
        let (length, rate) = (self.config.samples, self.config.mel.rate);
        let clip =
            Clip::decode_within(audio, Channels::First, MAX_SECONDS, rate, || cancel.check())?;
        let samples = match clip.rate < rate {
            true => resample(&clip.samples, clip.rate, rate)?,
            false => clip.samples,
        };
        if samples.iter().take(length).all(|sample| sample.abs() < SILENCE) {
            let seconds = length / rate as usize;
            reject!(InvalidInput, "the reference has no sound in its first {seconds} s");
        }
        let gain = if self.config.normalize { gain(&samples) } else { 1.0 };
        let looped: Vec<f32> = samples.iter().cycle().take(length).map(|x| x * gain).collect();
        Ok(self.mel.spectrogram(&looped))
    }

    pub fn run(&mut self, mel: &Array2<f32>, output: &str) -> Result<Outputs> {
        let values: Vec<f32> = mel.iter().copied().collect();
        let call = Call::new().input("mel", &[1, mel.nrows(), mel.ncols()], &values);
        self.graph.run(&call.fetch(output))
    }
}

/// The factor that brings a recording's loud samples to 0.2, as the codec was trained.
pub fn gain(samples: &[f32]) -> f32 {
    let peak = samples.iter().fold(0f32, |peak, sample| peak.max(sample.abs()));
    let boost = (0.1 / peak.max(1e-3)).max(1.0);
    // The level is measured before the boost, so a quiet recording gets both gains.
    let mut audible: Vec<f32> = samples.iter().map(|x| x.abs()).filter(|x| *x > 0.01).collect();
    if audible.len() <= 10 {
        return boost;
    }
    audible.sort_unstable_by(f32::total_cmp);
    let place = |share: f64| (share * audible.len() as f64) as usize;
    let loud = &audible[place(0.9)..place(0.99)];
    let level = loud.iter().map(|&x| f64::from(x)).sum::<f64>() / loud.len() as f64;
    (boost * (0.2 / level).clamp(0.1, 10.0) as f32).min(1.0 / peak)
}
