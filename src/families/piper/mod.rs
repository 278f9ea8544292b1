//! Piper voices: espeak-ng's phonemes through VITS, a sentence in a pass.

mod config;
mod pronouncer;
mod symbols;
#[cfg(test)]
mod tests;
mod voice;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use self::config::PiperConfig;
use self::pronouncer::{PiperPronouncer, Spelling};
use self::voice::PiperModel;
use super::{Capabilities, OnePassModel, Synthesizer, Voicing};
use crate::error::reject;
use crate::load::Loader;
use crate::options::SpeakOptions;
use crate::runtime::side_by_side;
use crate::text::{self, Style};
use crate::warning::Warnings;

/// The voices were trained on single sentences, and their quality drops on much longer input.
const MAX_SENTENCE_CHARS: usize = 300;
/// Phoneme durations grow exponentially with their noise, so a higher one could exhaust memory.
const MAX_TEMPERATURE: f32 = 2.0;

pub fn load(loader: &Loader) -> Result<(Box<dyn OnePassModel>, Capabilities)> {
    let config: PiperConfig = loader.bundle.model_config()?;
    let (model, spelling) = side_by_side(
        || PiperModel::load(loader, &config),
        || Spelling::start(loader.bundle.model_config()?, config.espeak_voice.as_deref()),
    )?;
    let synthesizer = Box::new(PiperSynthesizer { config, spelling: Arc::new(spelling) });
    Ok((Box::new(model), Capabilities { transcriber: None, synthesizer: Some(synthesizer) }))
}

struct PiperSynthesizer {
    config: PiperConfig,
    spelling: Arc<Spelling>,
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

    fn begin(&self, options: &SpeakOptions, warnings: &Warnings) -> Result<Voicing> {
        let temperature = options.decoding.temperature;
        if temperature.is_some_and(|it| it > MAX_TEMPERATURE) {
            reject!(InvalidInput, "a Piper voice takes a temperature of at most {MAX_TEMPERATURE}");
        }
        Ok(Voicing::OnePass(Box::new(PiperPronouncer {
            spelling: Arc::clone(&self.spelling),
            speaker: self.config.speaker_id(options.speaker.as_deref())?,
            speed: options.speed.filter(|&speed| self.sets_speed(speed)).unwrap_or(1.0),
            temperature,
            finds_words: options.captions,
            warnings: warnings.clone(),
        })))
    }
}
