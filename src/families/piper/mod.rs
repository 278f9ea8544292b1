//! Piper voices: espeak-ng's phonemes through VITS, a sentence at a time.
//!
//! Nothing here is autoregressive, so the [`Model`] only emits one sentence a step, with its
//! characters as the codes. The [`Renderer`] runs VITS when the reader asks for more audio. So a
//! long text starts as soon as a short one, and only one utterance's audio is in memory.

mod clauses;
mod espeak;
mod language;
mod parts;
mod phonemizer;
mod symbols;
#[cfg(test)]
mod tests;
mod voice;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;

use self::voice::{PiperVoice, SynthesisParams};
use super::{
    Capabilities, EncodedReference, Job, JobOutput, Model, Next, Renderer, StepResult, Synthesizer,
};
use crate::error::{NothingToSpeak, reject};
use crate::load::Loader;
use crate::options::{Cancel, SpeakOptions};
use crate::runtime::ThreadBound;
use crate::text::{self, Style};
use crate::warning::Warnings;

/// The voices were trained on single sentences, and their quality drops on much longer input.
const MAX_SENTENCE_CHARS: usize = 300;
/// Phoneme durations grow exponentially with their noise, so a higher one could exhaust memory.
const MAX_TEMPERATURE: f32 = 2.0;
/// About a fifth of a second.
const SKIPPED_SAMPLES: usize = 4096;
/// How many speakers an error message lists; some voices have a thousand.
const LISTED_SPEAKERS: usize = 8;

#[derive(Deserialize)]
struct PiperConfig {
    sample_rate: u32,
    espeak_voice: Option<String>,
    english: bool,
    scales: [f32; 3],
    speaker_count: i64,
    speakers: BTreeMap<String, i64>,
    default_speaker: i64,
}

pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    let config: PiperConfig = loader.bundle.model_config()?;
    let (loader, espeak_voice) = (loader.clone(), config.espeak_voice.clone());
    let voice =
        ThreadBound::spawn("piper", move || PiperVoice::load(&loader, espeak_voice.as_deref()))?;
    let sentences = PiperModel { waiting: HashMap::new() };
    let synthesizer = Box::new(PiperSynthesizer { config, voice: Arc::new(voice) });
    Ok((Box::new(sentences), Capabilities { transcriber: None, synthesizer: Some(synthesizer) }))
}

struct PiperModel {
    /// The sentences that each slot has yet to emit.
    waiting: HashMap<usize, VecDeque<String>>,
}

impl Model for PiperModel {
    fn start(&mut self, slots: &[usize], job: Job) -> Result<()> {
        let slot = slots[0];
        let Job::Speak(speak) = job else { bail!("a Piper voice can't transcribe") };
        let pieces = speak.pieces.into_iter().map(|piece| piece.text);
        // Piper itself always speaks a sentence at a time, so raw text is split too.
        let sentences: VecDeque<_> = if speak.options.raw_text {
            pieces.flat_map(|raw| text::raw_sentences(&raw, MAX_SENTENCE_CHARS)).collect()
        } else {
            pieces.collect()
        };
        if sentences.is_empty() {
            return Err(NothingToSpeak::error());
        }
        self.waiting.insert(slot, sentences);
        Ok(())
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<StepResult>>> {
        let next = |slot| {
            let waiting = self.waiting.get_mut(slot).context("the slot has no text")?;
            let sentence = waiting.pop_front().context("the slot has finished")?;
            let codes = JobOutput::Codes(sentence.chars().map(|c| c as i32).collect());
            let outputs = vec![codes, JobOutput::PieceEnd { cut_short: false }];
            Ok(StepResult {
                outputs,
                next: if waiting.is_empty() { Next::Done } else { Next::Step },
            })
        };
        Ok(slots.iter().map(next).collect())
    }

    fn release(&mut self, slot: usize) -> Result<()> {
        self.waiting.remove(&slot);
        Ok(())
    }
}

struct PiperSynthesizer {
    config: PiperConfig,
    voice: Arc<ThreadBound<PiperVoice>>,
}

impl Synthesizer for PiperSynthesizer {
    fn sample_rate(&self) -> u32 {
        self.config.sample_rate
    }

    fn languages(&self) -> Vec<String> {
        let own = self.config.espeak_voice.as_deref().map(text::primary_language);
        // espeak-ng's code for Mandarin is not the usual one.
        let own = own.map(|code| if code == "cmn" { "zh".into() } else { code });
        Vec::from_iter(own.or(self.config.english.then(|| "en".into())))
    }

    fn style(&self, _: &SpeakOptions) -> Style {
        let (english, phonemes) = (self.config.english, self.config.espeak_voice.is_some());
        Style { max_chars: MAX_SENTENCE_CHARS, pack: false, tags: false, phonemes, english }
    }

    fn clones(&self) -> bool {
        false
    }

    /// One with no name goes by its number.
    fn speakers(&self) -> Vec<String> {
        let names: HashMap<_, _> =
            self.config.speakers.iter().map(|(name, id)| (id, name)).collect();
        let name = |id: i64| names.get(&id).map_or_else(|| id.to_string(), ToString::to_string);
        (0..self.config.speaker_count).map(name).collect()
    }

    /// VITS slows speech down well, but slurs it when speeding up, so that is left to time-stretching.
    fn sets_speed(&self, speed: f32) -> bool {
        speed < 1.0
    }

    fn begin(
        &self,
        options: &SpeakOptions,
        warnings: &Warnings,
    ) -> Result<(Vec<EncodedReference>, Box<dyn Renderer>)> {
        let temperature = options.decoding.temperature.unwrap_or(1.0);
        if temperature > MAX_TEMPERATURE {
            reject!(InvalidInput, "a Piper voice takes a temperature of at most {MAX_TEMPERATURE}");
        }
        let [noise, length, length_noise] = self.config.scales;
        let speaker = self.config.speaker_id(options.speaker.as_deref())?;
        let params = SynthesisParams {
            scales: [noise * temperature, length, length_noise * temperature],
            speed: options.speed.filter(|&speed| self.sets_speed(speed)).unwrap_or(1.0),
            speaker: (self.config.speaker_count > 1).then_some(speaker),
        };
        let seeds = ChaCha8Rng::seed_from_u64(options.decoding.seed.unwrap_or_default());
        let renderer = PiperRenderer {
            voice: Arc::clone(&self.voice),
            run_time: None,
            cancel: options.cancel.clone(),
            params,
            noise: seeds.clone(),
            seeds,
            sentence: String::new(),
            utterances: VecDeque::new(),
            warnings: warnings.clone(),
        };
        Ok((Vec::new(), Box::new(renderer)))
    }
}

impl PiperConfig {
    /// Looks for a name before a number, because some voices' names are numbers.
    fn speaker_id(&self, asked: Option<&str>) -> Result<i64> {
        let Some(asked) = asked else { return Ok(self.default_speaker) };
        let numbered = asked.parse().ok().filter(|id| (0..self.speaker_count).contains(id));
        if let Some(id) = self.speakers.get(asked).copied().or(numbered) {
            return Ok(id);
        }
        if self.speaker_count == 1 {
            reject!(NotFound, "this voice has a single speaker, and none named {asked:?}");
        }
        let mut choices = format!("a number from 0 to {}", self.speaker_count - 1);
        if !self.speakers.is_empty() {
            let names: Vec<_> = self.speakers.keys().take(LISTED_SPEAKERS).cloned().collect();
            choices += &format!(", or a name such as {}", names.join(", "));
        }
        reject!(NotFound, "this voice has no speaker {asked:?}; give {choices}")
    }
}

/// Renders one request, an utterance at a time, so that other requests get turns in between.
struct PiperRenderer {
    voice: Arc<ThreadBound<PiperVoice>>,
    params: SynthesisParams,
    run_time: Option<Duration>,
    cancel: Cancel,
    /// Gives each sentence the seed of its `noise`.
    seeds: ChaCha8Rng,
    noise: ChaCha8Rng,
    sentence: String,
    /// What is left to say of the sentence that is ending.
    utterances: VecDeque<Vec<i64>>,
    warnings: Warnings,
}

impl PiperRenderer {
    fn phonemize_sentence(&mut self) -> Result<()> {
        let (sentence, speed) = (std::mem::take(&mut self.sentence), self.params.speed);
        let (utterances, skipped) = self.voice.with(move |voice| {
            Ok((voice.utterances(&sentence, speed)?, voice.first_unreadable(&sentence)))
        })?;
        if let Some(word) = skipped {
            self.warnings.skipped_script(&word);
        }
        self.utterances = utterances.into();
        self.noise = ChaCha8Rng::seed_from_u64(self.seeds.random());
        Ok(())
    }
}

impl Renderer for PiperRenderer {
    fn push(&mut self, codes: &[i32]) -> Result<Vec<f32>> {
        self.sentence.extend(codes.iter().filter_map(|&code| char::from_u32(code as u32)));
        Ok(Vec::new())
    }

    fn end_piece(&mut self) -> Result<Vec<f32>> {
        if !self.is_ending() {
            self.phonemize_sentence()?;
        }
        // A skipped sentence leaves a gap, so that even a text of nothing else gives valid audio.
        let Some(ids) = self.utterances.pop_front() else { return Ok(vec![0.0; SKIPPED_SAMPLES]) };
        let (params, cancel, mut noise) = (self.params, self.cancel.clone(), self.noise.clone());
        let (samples, noise, took) = self.voice.with(move |voice| {
            cancel.check()?;
            let began = Instant::now();
            Ok((voice.say(&ids, params, &mut noise)?, noise, began.elapsed()))
        })?;
        (self.noise, self.run_time) = (noise, Some(took));
        Ok(samples)
    }

    fn is_ending(&self) -> bool {
        !self.utterances.is_empty()
    }

    fn take_run_time(&mut self) -> Option<Duration> {
        self.run_time.take()
    }

    fn skip(&mut self, pieces: usize) {
        (0..pieces).for_each(|_| _ = self.seeds.random::<u64>());
    }
}
