//! From a sentence to its IPA: espeak-ng's for the words, around any `[[phonemes]]` that it gives.

mod clauses;
mod espeak;
mod homographs;
mod language;
mod parts;
mod words;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use self::espeak::Espeak;
pub use self::espeak::Notation;
use self::homographs::Homographs;
pub use self::parts::parts;
pub use self::words::word_starts;
use crate::text::{self, Alphabet};

/// Threads take turns with its one process.
pub struct Phonemizer {
    espeak: Mutex<Espeak>,
    alphabet: Alphabet,
    /// `None` unless the voice is English.
    homographs: Option<Mutex<Homographs>>,
}

impl Phonemizer {
    pub fn start(espeak_voice: &str, notation: Notation) -> Result<Self> {
        let espeak = Mutex::new(language::start_espeak(espeak_voice, notation)?);
        let homographs = (language::language_of(espeak_voice) == "en").then(Mutex::default);
        Ok(Self { espeak, alphabet: language::alphabet(espeak_voice)?, homographs })
    }

    /// The first word in a script that the voice can read only by its Latin spelling.
    pub fn first_unreadable<'a>(&self, sentence: &'a str) -> Option<&'a str> {
        text::split_phonemes(sentence).find_map(|(words, _)| self.alphabet.first_foreign(words))
    }

    /// The sentence's IPA with its punctuation, cut after each question and exclamation.
    pub fn utterances(&self, sentence: &str) -> Result<Vec<String>> {
        let mut ipa = clauses::phonemize(sentence, |clause| self.words(clause))?.join("\n");
        if let Some(homographs) = &self.homographs {
            lock(homographs).correct(sentence, &mut ipa, &mut lock(&self.espeak))?;
        }
        Ok(ipa.lines().map(str::to_owned).collect())
    }

    /// The IPA of a clause or less, with spaces between words and no punctuation.
    pub fn words(&self, clause: &str) -> Result<String> {
        let mut espeak = lock(&self.espeak);
        let mut parts: Vec<String> = Vec::new();
        for (mut words, given) in text::split_phonemes(clause) {
            if let (Some(owner), Some(rest)) = (parts.last_mut(), after_possessive(words)) {
                owner.push_str(possessive_ending(owner));
                words = rest;
            }
            let words = self.alphabet.transliterate(words);
            parts.push(match given {
                _ if words.trim().is_empty() => String::new(),
                Some(next) => espeak.phonemes_before_word(&words, starts_with_vowel(next))?,
                None => espeak.phonemes(&words)?,
            });
            parts.extend(given.map(|ipa| ipa.trim().to_owned()));
        }
        parts.retain(|part| !part.is_empty());
        Ok(parts.join(" "))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// By itself, the `'s` after given phonemes would be read as the letter's name.
fn after_possessive(words: &str) -> Option<&str> {
    let rest = words.strip_prefix(['\'', '’'])?.strip_prefix(['s', 'S'])?;
    (!rest.starts_with(char::is_alphabetic)).then_some(rest)
}

fn possessive_ending(ipa: &str) -> &'static str {
    match ipa.chars().next_back() {
        Some('s' | 'z' | 'ʃ' | 'ʒ') => "ɪz",
        Some('p' | 't' | 'k' | 'f' | 'θ') => "s",
        _ => "z",
    }
}

fn starts_with_vowel(ipa: &str) -> bool {
    ipa.trim_start_matches(['ˈ', 'ˌ']).starts_with(|c| "aeiouyæøœɐɑɒɔəɚɛɜɪʊʌ".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn given_phonemes_take_a_words_place() {
        let phonemizer = Phonemizer::start("en", Notation::Plain).unwrap();
        for (sentence, expected) in [
            ("I saw a [[θˈɪŋ]].", "aɪ sˈɔː ɐ θˈɪŋ."),
            ("[[ʃɪvˈɔːn]]'s cat, [[mˈaks]]’s dog!", "ʃɪvˈɔːnz kˈat, mˈaksɪz dˈɒɡ!"),
            ("[[ jˈɛs, nˈəʊ? ]] [[wˈaɪ]]", "jˈɛs, nˈəʊ? wˈaɪ"),
            ("[[Cat]]", "kˈat"),
        ] {
            assert_eq!(phonemizer.utterances(sentence).unwrap(), [expected]);
            assert_eq!(phonemizer.first_unreadable(sentence), None);
        }
    }

    #[test]
    fn ties_join_the_letters_of_one_phoneme() {
        let phonemizer = Phonemizer::start("en-us", Notation::Tied).unwrap();
        assert_eq!(phonemizer.utterances("A choice, [[deɪ]]?").unwrap(), ["ɐ t^ʃˈɔ^ɪs, deɪ?"]);
    }

    #[test]
    fn another_script_is_read_by_its_latin_spelling() {
        let phonemizer = Phonemizer::start("en", Notation::Plain).unwrap();
        assert_eq!(phonemizer.utterances("Cat Анна dog.").unwrap(), ["kˈat ˈanə dˈɒɡ."]);
        assert_eq!(phonemizer.first_unreadable("Cat 你好 dog."), Some("你好"));
    }
}
