//! English phonemes: from the makers' lexicons, and from espeak-ng for the words that they lack.

mod lexicon;
mod sounds;
#[cfg(test)]
mod tests;
mod tokens;
mod words;

use anyhow::Result;
use unicode_normalization::UnicodeNormalization;

pub use self::lexicon::Lexicon;
use self::sounds::Ending;
use self::tokens::{Kind, Token};
use self::words::Context;
use super::notation;
use crate::text;

/// A sentence's symbols, each with the byte at which its word starts. `unlisted` gives the phonemes
/// of a word that the lexicon can't.
pub fn pronounce(
    sentence: &str,
    lexicon: &Lexicon,
    mut unlisted: impl FnMut(&str) -> Result<String>,
) -> Result<Vec<(char, Option<usize>)>> {
    let tokens = tokens::split(sentence, |word| lexicon.find(&format!("{word}.")).is_some());
    let word_at = |at: usize| match tokens.get(at) {
        Some(Token { kind: Kind::Word | Kind::Given(_), bytes, .. }) => &sentence[bytes.clone()],
        _ => "",
    };

    // A word's sound may depend on the next one's, so they are read backwards.
    let (mut readings, mut before_vowel) = (Vec::new(), None);
    for (at, token) in tokens.iter().enumerate().rev() {
        let phonemes = match token.kind {
            Kind::Mark(mark) => mark.to_string(),
            Kind::Given(ipa) => {
                let ipa = notation::from_given(ipa);
                let owns = word_at(at).ends_with(['s', 'S']);
                Ending::S.added_to(&ipa, lexicon.british).filter(|_| owns).unwrap_or(ipa)
            }
            Kind::Word => {
                let word = String::from_iter(word_at(at).nfkc()).replace(['‘', '’', 'ʼ'], "'");
                let (previous, next) = (word_at(at.wrapping_sub(1)), word_at(at + 1));
                let class = &|| text::word_class(sentence, token.bytes.clone());
                let context = Context { previous, next, before_vowel, class };
                words::phonemes(lexicon, &word, context).map_or_else(|| unlisted(&word), Ok)?
            }
        };
        before_vowel = match token.kind {
            Kind::Mark('“' | '”' | '(' | ')') => before_vowel,
            Kind::Mark(_) => None,
            _ => sounds::starts_with_vowel(&phonemes).or(before_vowel),
        };
        readings.push(phonemes);
    }

    let mut symbols: Vec<(char, Option<usize>)> = Vec::new();
    for (token, phonemes) in tokens.iter().zip(readings.iter().rev()) {
        let start = (!matches!(token.kind, Kind::Mark(_))).then_some(token.bytes.start);
        let needs_space = |last: &(char, _)| token.follows_space || start.and(last.1).is_some();
        if !phonemes.is_empty() && symbols.last().is_some_and(needs_space) {
            symbols.push((' ', None));
        }
        symbols.extend(phonemes.chars().map(|symbol| (notation::english_symbol(symbol), start)));
    }
    Ok(symbols)
}
