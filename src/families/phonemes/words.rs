//! Finds which word of a sentence each of its phonemes belongs to.
//!
//! espeak-ng doesn't tell. Its spaces are no guide either: it runs "of the" together, and makes four
//! words of "1984". So each word is also read alone, and the two readings are aligned.

use anyhow::Result;

use super::clauses::with_phonemes_masked;
use crate::families::one_pass::WordStarts;

/// The word of each of a sentence's `symbols`. `alone` gives the symbols of a word by itself, with no
/// punctuation.
pub fn word_starts(
    sentence: &str,
    symbols: &[char],
    mut alone: impl FnMut(&str) -> Result<String>,
) -> Result<WordStarts> {
    let (mut expected, mut start) = (Vec::new(), 0);
    for masked in with_phonemes_masked(sentence).split_inclusive(char::is_whitespace) {
        let word = sentence[start..][..masked.len()].trim_end();
        expected.extend(alone(word)?.chars().map(|symbol| (symbol, Some(start))));
        expected.push((' ', None));
        start += masked.len();
    }
    Ok(align(symbols, &expected))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edit {
    Pair,
    SkipFound,
    SkipExpected,
}

/// Gives each symbol that was `found` the word of its partner in the cheapest edit.
fn align(found: &[char], expected: &[(char, Option<usize>)]) -> WordStarts {
    let width = expected.len();
    let mut edits = Vec::with_capacity(found.len() * width);
    // The cost of reaching each length of `expected` from as much of `found` as has been read.
    let mut costs = Vec::from_iter(0..=width);
    for &symbol in found {
        let mut diagonal = costs[0];
        costs[0] += 1;
        for (at, &(other, _)) in expected.iter().enumerate() {
            let (cost, edit) = (diagonal + pair_cost(symbol, other), Edit::Pair)
                .min((costs[at + 1] + 1, Edit::SkipFound))
                .min((costs[at] + 1, Edit::SkipExpected));
            diagonal = std::mem::replace(&mut costs[at + 1], cost);
            edits.push(edit);
        }
    }
    let (mut words, mut row, mut column) = (vec![None; found.len()], found.len(), width);
    while row > 0 && column > 0 {
        match edits[(row - 1) * width + column - 1] {
            Edit::Pair => {
                (row, column) = (row - 1, column - 1);
                words[row] = expected[column].1;
            }
            Edit::SkipFound => row -= 1,
            Edit::SkipExpected => column -= 1,
        }
    }
    words
}

/// A sound may stand for another, but never for a space or a mark: skipping both is cheaper.
fn pair_cost(found: char, expected: char) -> usize {
    match (found.is_alphanumeric(), expected.is_alphanumeric()) {
        _ if found == expected => 0,
        (true, true) => 1,
        _ => 3,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::families::phonemes::{Notation, Phonemizer};

    #[test]
    fn words_are_found_where_espeak_joins_them_or_adds_more() {
        let phonemizer = Phonemizer::start("en", Notation::Plain).unwrap();
        for (sentence, expected) in [
            ("Out of the box, a cat.", "ˌaʊt|əv|ðə|bˈɒks|ɐ|kˈat"),
            (
                "In 1984 — é? [[nˈəʊ wˈeɪ]]!",
                "ɪn|nˈaɪntiːnhˈʌndɹɪdən ˈeɪti fˈɔː|ˌiːɐkjˈuːt|nˈəʊ wˈeɪ",
            ),
            ("Cat Анна  dog", "kˈat|ˈanə|dˈɒɡ"),
        ] {
            let ipa = Vec::from_iter(phonemizer.utterances(sentence).unwrap().concat().chars());
            let starts = word_starts(sentence, &ipa, |word| phonemizer.words(word)).unwrap();
            let mut distinct = Vec::from_iter(starts.iter().flatten().copied());
            distinct.dedup();
            let span = |start: usize| {
                let is_own = |it: &Option<usize>| *it == Some(start);
                let (first, last) =
                    (starts.iter().position(is_own), starts.iter().rposition(is_own));
                String::from_iter(&ipa[first.unwrap()..=last.unwrap()])
            };
            assert_eq!(Vec::from_iter(distinct.into_iter().map(span)).join("|"), expected);
        }
    }
}
