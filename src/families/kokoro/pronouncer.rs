//! From a sentence to the ids of its utterances.

use std::sync::{Arc, OnceLock};

use anyhow::Result;

use super::english::{self, Lexicon};
use super::language::{LANGUAGES, Language};
use super::notation;
use super::symbols::{PAD, Symbols};
use super::voices::Voice;
use crate::families::phonemes::{Notation, Phonemizer, word_starts};
use crate::families::{Pronouncer, Speaker, Utterance, WordStarts};
use crate::store::Bundle;
use crate::warning::{WarningKind, Warnings};

/// A symbol or its id, and the byte of the sentence at which its word starts.
pub type Placed<T> = (T, Option<usize>);

/// What all requests share. Each lexicon is read, and each espeak-ng started, when first needed.
pub struct FrontEnd {
    bundle: Bundle,
    symbols: Symbols,
    /// American and British.
    lexicons: [OnceLock<Lexicon>; 2],
    phonemizers: [OnceLock<Phonemizer>; LANGUAGES.len()],
}

impl FrontEnd {
    pub fn new(bundle: &Bundle) -> Result<Self> {
        let (lexicons, phonemizers) = Default::default();
        Ok(Self { bundle: bundle.clone(), symbols: bundle.model_config()?, lexicons, phonemizers })
    }

    /// Fails before any audio is made if the language can't be read at all.
    pub fn prepare(&self, language: Language) -> Result<()> {
        match language.is_english() {
            true => self.lexicon(language).map(drop),
            false => self.phonemizer(language).map(drop),
        }
    }

    fn lexicon(&self, language: Language) -> Result<&Lexicon> {
        let british = language == Language::British;
        let file = if british { "gb.lexicon" } else { "us.lexicon" };
        let read = || Ok(Lexicon::new(std::fs::read(self.bundle.file(file)?)?, british));
        get_or_try(&self.lexicons[usize::from(british)], read)
    }

    fn phonemizer(&self, language: Language) -> Result<&Phonemizer> {
        let start = || Phonemizer::start(language.espeak_voice(), Notation::Tied);
        get_or_try(&self.phonemizers[language as usize], start)
    }
}

fn get_or_try<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

pub struct KokoroPronouncer {
    pub front_end: Arc<FrontEnd>,
    pub voice: Voice,
    pub language: Language,
    pub speed: f32,
    pub temperature: f32,
    /// Outside English, finding words takes espeak-ng longer than reading their sentence does.
    pub finds_words: bool,
    pub warnings: Warnings,
}

impl KokoroPronouncer {
    /// The sentence in the makers' notation.
    fn symbols(&self, sentence: &str) -> Result<Vec<Placed<char>>> {
        let language = self.language;
        let mapped = |ipa: String| notation::from_espeak(&ipa, language);
        if language.is_english() {
            let unlisted = |word: &str| {
                let ipa = self.espeak_for(word)?.words(word)?;
                if ipa.is_empty() && word.contains(char::is_alphanumeric) {
                    self.warn_of_skipping(word);
                }
                Ok(mapped(ipa))
            };
            return english::pronounce(sentence, self.front_end.lexicon(language)?, unlisted);
        }
        let espeak = self.espeak_for(sentence)?;
        let ipa = mapped(espeak.utterances(sentence)?.join(" "));
        let symbols = Vec::from_iter(ipa.trim_end().chars());
        let starts = match self.finds_words {
            true => word_starts(sentence, &symbols, |word| espeak.words(word).map(mapped))?,
            false => vec![None; symbols.len()],
        };
        Ok(symbols.into_iter().zip(starts).collect())
    }

    /// Warns if the text is in another script.
    fn espeak_for(&self, text: &str) -> Result<&Phonemizer> {
        let phonemizer = self.front_end.phonemizer(self.language)?;
        phonemizer.first_unreadable(text).inspect(|word| self.warnings.skipped_script(word));
        Ok(phonemizer)
    }

    /// Empty if no symbol is a sound.
    fn ids(&self, symbols: &[Placed<char>]) -> Vec<Placed<i64>> {
        let (mut ids, mut has_sound) = (Vec::new(), false);
        for &(symbol, start) in symbols {
            let own = self.front_end.symbols.ids(symbol);
            if symbol.is_alphanumeric() && own.is_empty() {
                self.warn_of_skipping(&symbol.to_string());
            }
            has_sound |= symbol.is_alphabetic() && !own.is_empty();
            ids.extend(own.into_iter().map(|id| (id, start)));
        }
        if has_sound { ids } else { Vec::new() }
    }

    fn warn_of_skipping(&self, example: &str) {
        let topic = "Words and phonemes that Kokoro has no sound for are skipped";
        self.warnings.add_first(WarningKind::UnreadText, topic, example);
    }

    /// Halves `ids` until each part fits the model.
    fn parts<'a>(&self, ids: &'a [Placed<i64>]) -> Vec<&'a [Placed<i64>]> {
        let symbols = &self.front_end.symbols;
        if ids.len() + 2 <= symbols.max_tokens {
            return vec![ids];
        }
        let bare = Vec::from_iter(ids.iter().map(|&(id, _)| id));
        let (first, second) = ids.split_at(symbols.halfway(&bare));
        [self.parts(first), self.parts(second)].concat()
    }
}

impl Pronouncer for KokoroPronouncer {
    fn pronounce(&mut self, sentence: &str, seed: u64) -> Result<Vec<(Utterance, WordStarts)>> {
        let symbols = self.symbols(sentence)?;
        let spelled = || String::from_iter(symbols.iter().map(|&(symbol, _)| symbol));
        tracing::debug!("{sentence:?} is spoken as {:?}", spelled());
        let ids = self.ids(&symbols);
        if ids.is_empty() {
            self.warn_of_skipping(sentence);
            return Ok(Vec::new());
        }
        let Self { speed, temperature, .. } = *self;
        let utterance = |(index, part): (u64, &[Placed<i64>])| {
            let (ids, starts) = [&[(PAD, None)], part, &[(PAD, None)]].concat().into_iter().unzip();
            let speaker = Speaker::Embedding(self.voice.style(part.len()));
            (Utterance { ids, speaker, speed, temperature, seed: seed.wrapping_add(index) }, starts)
        };
        Ok((0..).zip(self.parts(&ids)).map(utterance).collect())
    }
}
