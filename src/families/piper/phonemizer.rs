//! From a sentence to its IPA: espeak-ng's for the words, around any `[[phonemes]]` that it gives.

use anyhow::Result;

use super::espeak::Espeak;
use super::{clauses, language};
use crate::text::{self, Alphabet};

pub struct Phonemizer {
    espeak: Espeak,
    alphabet: Alphabet,
}

impl Phonemizer {
    pub fn start(espeak_voice: &str) -> Result<Self> {
        let espeak = language::start_espeak(espeak_voice)?;
        Ok(Self { espeak, alphabet: language::alphabet(espeak_voice)? })
    }

    /// The first word that [`Self::utterances`] skips for its script.
    pub fn first_unreadable<'a>(&self, sentence: &'a str) -> Option<&'a str> {
        text::split_phonemes(sentence).find_map(|(words, _)| self.alphabet.first_foreign(words))
    }

    pub fn utterances(&mut self, sentence: &str) -> Result<Vec<String>> {
        clauses::phonemize(sentence, |clause| self.clause(clause))
    }

    fn clause(&mut self, clause: &str) -> Result<String> {
        let mut parts: Vec<String> = Vec::new();
        for (mut words, given) in text::split_phonemes(clause) {
            if let (Some(owner), Some(rest)) = (parts.last_mut(), after_possessive(words)) {
                owner.push_str(possessive_ending(owner));
                words = rest;
            }
            let words = self.alphabet.without_foreign(words);
            parts.push(match given {
                _ if words.trim().is_empty() => String::new(),
                Some(next) => self.espeak.phonemes_before_word(&words, starts_with_vowel(next))?,
                None => self.espeak.phonemes(&words)?,
            });
            parts.extend(given.map(|ipa| ipa.trim().to_owned()));
        }
        parts.retain(|part| !part.is_empty());
        Ok(parts.join(" "))
    }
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
        let mut phonemizer = Phonemizer::start("en").unwrap();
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
    fn another_script_is_skipped_and_not_spelled_out() {
        let mut phonemizer = Phonemizer::start("en").unwrap();
        assert_eq!(phonemizer.utterances("Cat 你好 dog.").unwrap(), ["kˈat dˈɒɡ."]);
        assert_eq!(phonemizer.first_unreadable("Cat 你好 dog."), Some("你好"));
    }
}
