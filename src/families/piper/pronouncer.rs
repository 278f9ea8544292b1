//! From a sentence to the ids of its utterances.

use std::sync::Arc;

use anyhow::Result;
use unicode_normalization::UnicodeNormalization;

use super::symbols::{Symbol, Symbols};
use crate::error::reject;
use crate::families::phonemes::{Notation, Phonemizer, parts, word_starts};
use crate::families::{Pronouncer, Speaker, Utterance, WordStarts};
use crate::warning::Warnings;

/// Bounds one run of the graph, and so its memory: about 25 s of speech at its natural pace. Few
/// sentences have this much IPA, but a row of long numbers can.
const MAX_UTTERANCE_BYTES: usize = 640;
/// A voice's full noise blurs a short reply, which has no context to make up for it: "Hello there"
/// is often heard as "Below there". So unless a request sets the temperature, an utterance of fewer
/// symbols than this gets less, in proportion. `tests/bench/clarity.py` measures the effect.
const FULL_NOISE_SYMBOLS: f32 = 75.0;
const LEAST_TEMPERATURE: f32 = 0.4;

/// How a voice spells text. All its requests share it.
pub struct Spelling {
    symbols: Symbols,
    /// `None` for a voice that takes letters instead of phonemes.
    phonemizer: Option<Phonemizer>,
}

impl Spelling {
    pub fn start(symbols: Symbols, espeak_voice: Option<&str>) -> Result<Self> {
        let phonemizer = espeak_voice.map(|voice| Phonemizer::start(voice, Notation::Plain));
        Ok(Self { symbols, phonemizer: phonemizer.transpose()? })
    }

    /// The first word that the voice skips, because it can't read its script.
    fn first_unreadable<'a>(&self, sentence: &'a str) -> Option<&'a str> {
        let lacks_letters = |word: &&str| !word.is_empty() && self.symbols.spell(word).is_none();
        match &self.phonemizer {
            Some(phonemizer) => phonemizer.first_unreadable(sentence),
            None => sentence.split(|c: char| !c.is_alphabetic()).find(lacks_letters),
        }
    }

    /// The symbols for each run of the graph.
    fn utterances(&self, sentence: &str, speed: f32) -> Result<Vec<Vec<Symbol<'_>>>> {
        let spelled = match &self.phonemizer {
            Some(phonemizer) => phonemizer.utterances(sentence)?,
            None => vec![sentence.to_owned()],
        };
        tracing::debug!("{sentence:?} is spoken as {spelled:?}");
        let max_bytes = (MAX_UTTERANCE_BYTES as f32 * speed) as usize;
        let bounded = spelled.iter().flat_map(|symbols| parts(symbols, max_bytes));
        let utterances: Vec<_> = bounded.filter_map(|part| self.symbols.spell(part)).collect();
        let is_skipped = || self.phonemizer.is_some() && self.first_unreadable(sentence).is_some();
        if utterances.is_empty() && !is_skipped() {
            reject!(InvalidInput, "this voice can't pronounce any of {sentence:?}");
        }
        Ok(utterances)
    }

    /// The word of each symbol in these utterances.
    fn word_starts(&self, sentence: &str, utterances: &[Vec<Symbol>]) -> Result<WordStarts> {
        let signs = Vec::from_iter(utterances.iter().flatten().map(|symbol| symbol.sign));
        word_starts(sentence, &signs, |word| match &self.phonemizer {
            Some(phonemizer) => Ok(phonemizer.words(word)?.nfd().collect()),
            None => Ok(word.nfd().filter(|c| c.is_alphanumeric()).collect()),
        })
    }
}

pub struct PiperPronouncer {
    pub spelling: Arc<Spelling>,
    pub speaker: i64,
    /// From 0.25 to 1.
    pub speed: f32,
    pub temperature: Option<f32>,
    /// Finding words takes espeak-ng longer than reading their sentence does.
    pub finds_words: bool,
    pub warnings: Warnings,
}

impl Pronouncer for PiperPronouncer {
    fn pronounce(&mut self, sentence: &str, seed: u64) -> Result<Vec<(Utterance, WordStarts)>> {
        let Self { ref spelling, speaker, speed, temperature, .. } = *self;
        let utterances = spelling.utterances(sentence, speed)?;
        spelling.first_unreadable(sentence).inspect(|word| self.warnings.skipped_script(word));
        let starts = self.finds_words.then(|| spelling.word_starts(sentence, &utterances));
        let mut starts = starts.transpose()?.into_iter().flatten();
        let utterance = |(index, symbols): (u64, Vec<Symbol>)| {
            let (ids, words) = spelling.symbols.ids(&symbols, &mut starts);
            let temperature = temperature.unwrap_or_else(|| usual_temperature(symbols.len()));
            let (speaker, seed) = (Speaker::Id(speaker), seed.wrapping_add(index));
            (Utterance { ids, speaker, speed, temperature, seed }, words)
        };
        Ok((0..).zip(utterances).map(utterance).collect())
    }
}

fn usual_temperature(symbols: usize) -> f32 {
    (symbols as f32 / FULL_NOISE_SYMBOLS).clamp(LEAST_TEMPERATURE, 1.0)
}
