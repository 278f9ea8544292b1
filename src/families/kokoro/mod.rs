//! Kokoro-82M: phonemes and a voice's style through StyleTTS 2, a sentence in a pass.
//!
//! It follows the makers' model (<https://github.com/hexgrad/kokoro>) and their front end
//! (<https://github.com/hexgrad/misaki>).

mod english;
mod language;
mod model;
mod notation;
mod pronouncer;
mod source;
mod symbols;
#[cfg(test)]
mod tests;
mod voices;

use std::sync::Arc;

use anyhow::Result;

use self::model::KokoroModel;
use self::pronouncer::{FrontEnd, KokoroPronouncer};
use self::voices::Voices;
use super::{Capabilities, OnePassModel, Synthesizer, Voicing};
use crate::error::reject;
use crate::load::Loader;
use crate::options::SpeakOptions;
use crate::text::Style;
use crate::warning::Warnings;

const SAMPLE_RATE: u32 = 24_000;
/// The model takes 510 phonemes, but it rushes through more than about this many.
const MAX_SENTENCE_CHARS: usize = 300;
/// More noise than this drowns the harmonics.
const MAX_TEMPERATURE: f32 = 2.0;

pub fn load(loader: &Loader) -> Result<(Box<dyn OnePassModel>, Capabilities)> {
    let front_end = Arc::new(FrontEnd::new(&loader.bundle)?);
    let synthesizer =
        Box::new(KokoroSynthesizer { front_end, voices: Voices::of(&loader.bundle)? });
    let model = Box::new(KokoroModel::load(loader)?);
    Ok((model, Capabilities { transcriber: None, synthesizer: Some(synthesizer) }))
}

struct KokoroSynthesizer {
    front_end: Arc<FrontEnd>,
    voices: Voices,
}

impl Synthesizer for KokoroSynthesizer {
    fn sample_rate(&self) -> u32 {
        SAMPLE_RATE
    }

    fn languages(&self) -> Vec<String> {
        language::codes()
    }

    fn style(&self, options: &SpeakOptions) -> Style {
        // `begin` reports a voice or a language that is wrong.
        let english = self.voices.choose(options).map_or(true, |it| it.language.is_english());
        Style { max_chars: MAX_SENTENCE_CHARS, pack: false, tags: false, phonemes: true, english }
    }

    fn clones(&self) -> bool {
        false
    }

    fn speakers(&self) -> Vec<String> {
        self.voices.speakable().map(str::to_owned).collect()
    }

    fn mixes_speakers(&self) -> bool {
        true
    }

    /// At half speed the model adds syllables. At high ones it falls short, as a phoneme keeps a frame.
    fn sets_speed(&self, speed: f32) -> bool {
        (0.75..=1.25).contains(&speed)
    }

    fn begin(&self, options: &SpeakOptions, warnings: &Warnings) -> Result<Voicing> {
        let temperature = options.decoding.temperature.unwrap_or(1.0);
        if temperature > MAX_TEMPERATURE {
            reject!(InvalidInput, "Kokoro takes a temperature of at most {MAX_TEMPERATURE}");
        }
        let choice = self.voices.choose(options)?;
        let (voice, language) = (choice.read()?, choice.language);
        self.front_end.prepare(language)?;
        Ok(Voicing::OnePass(Box::new(KokoroPronouncer {
            front_end: Arc::clone(&self.front_end),
            voice,
            language,
            speed: options.speed.filter(|&speed| self.sets_speed(speed)).unwrap_or(1.0),
            temperature,
            finds_words: options.captions,
            warnings: warnings.clone(),
        })))
    }
}
