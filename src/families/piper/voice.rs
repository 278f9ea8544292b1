//! One loaded voice: a sentence in, its samples out.

use std::f32::consts::TAU;

use anyhow::{Context, Result};
use ndarray::Ix1;
use rand::Rng;

use super::parts::parts;
use super::phonemizer::Phonemizer;
use super::symbols::Symbols;
use crate::error::reject;
use crate::load::Loader;
use crate::runtime::{Call, Graph};

/// Bounds one run of the graph, and so its memory: about 25 s of speech at its natural pace. Few
/// sentences have this much IPA, but a row of long numbers can.
const MAX_UTTERANCE_BYTES: usize = 640;
/// The graph reads its noise as a ring buffer. The length is prime, so that no stride repeats early.
const NOISE_VALUES: usize = 32_771;

/// How a request is to be spoken.
#[derive(Clone, Copy)]
pub struct SynthesisParams {
    /// VITS's `noise_scale`, `length_scale` and `noise_w`.
    pub scales: [f32; 3],
    /// From 0.25 to 1.
    pub speed: f32,
    /// `None` for a voice with one speaker.
    pub speaker: Option<i64>,
}

pub struct PiperVoice {
    graph: Graph,
    /// `None` for a voice that takes letters instead of phonemes.
    phonemizer: Option<Phonemizer>,
    symbols: Symbols,
}

impl PiperVoice {
    pub fn load(loader: &Loader, espeak_voice: Option<&str>) -> Result<Self> {
        std::thread::scope(|scope| {
            let phonemizer = scope.spawn(|| espeak_voice.map(Phonemizer::start).transpose());
            let graph = loader.graph("voice");
            let phonemizer = phonemizer.join().ok().context("espeak-ng can't be started")??;
            Ok(Self { phonemizer, symbols: loader.bundle.model_config()?, graph: graph? })
        })
    }

    /// The samples of one of [`Self::utterances`].
    pub fn say(
        &mut self,
        ids: &[i64],
        params: SynthesisParams,
        rng: &mut impl Rng,
    ) -> Result<Vec<f32>> {
        let noise: Vec<f32> = (0..NOISE_VALUES).map(|_| normal(rng)).collect();
        self.run(ids, &noise, params)
    }

    /// The first word that the voice skips, because it can't read its script.
    pub fn first_unreadable(&self, sentence: &str) -> Option<String> {
        let lacks_letters = |word: &&str| !word.is_empty() && self.symbols.ids(word).is_none();
        let word = match &self.phonemizer {
            Some(phonemizer) => phonemizer.first_unreadable(sentence),
            None => sentence.split(|c: char| !c.is_alphabetic()).find(lacks_letters),
        };
        word.map(str::to_owned)
    }

    /// The ids for each run of the graph.
    pub fn utterances(&mut self, sentence: &str, speed: f32) -> Result<Vec<Vec<i64>>> {
        let spelled = match &mut self.phonemizer {
            Some(phonemizer) => phonemizer.utterances(sentence)?,
            None => vec![sentence.to_owned()],
        };
        tracing::debug!("{sentence:?} is spoken as {spelled:?}");
        let max_bytes = (MAX_UTTERANCE_BYTES as f32 * speed) as usize;
        let bounded = spelled.iter().flat_map(|symbols| parts(symbols, max_bytes));
        let utterances: Vec<_> = bounded.filter_map(|part| self.symbols.ids(part)).collect();
        let is_skipped = || self.phonemizer.is_some() && self.first_unreadable(sentence).is_some();
        if utterances.is_empty() && !is_skipped() {
            reject!(InvalidInput, "this voice can't pronounce any of {sentence:?}");
        }
        Ok(utterances)
    }

    fn run(&mut self, ids: &[i64], noise: &[f32], params: SynthesisParams) -> Result<Vec<f32>> {
        let (length, speed) = ([ids.len() as i64], [params.speed]);
        let mut call = Call::new()
            .input("input", &[1, ids.len()], ids)
            .input("input_lengths", &[1], &length)
            .input("scales", &[3], &params.scales)
            .input("speed", &[1], &speed)
            .input("noise", &[noise.len()], noise)
            .fetch("samples");
        if params.speaker.is_some() {
            call = call.input("sid", &[1], params.speaker.as_slice());
        }
        Ok(self.graph.run(&call)?.floats::<Ix1>("samples")?.to_vec())
    }
}

/// A standard normal value, by the Box-Muller transform.
fn normal(rng: &mut impl Rng) -> f32 {
    let radius = (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt();
    radius * (TAU * rng.random::<f32>()).cos()
}
