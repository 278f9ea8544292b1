//! Applies [`respellings`] to Whisper's tokens.

use anyhow::Result;

use super::attempt::Decoded;
use super::repeats;
use super::vocabulary::Vocabulary;
use super::words::split_words;
use crate::families::respelling::{DecodedWord, respellings};

/// Takes into `plain` the keywords that were found in `hinted`, which had them in its prompt.
pub fn respell(
    vocabulary: &Vocabulary,
    mut plain: Decoded,
    hinted: &Decoded,
    keywords: &[String],
    spaced: bool,
) -> Result<Decoded> {
    let words = |decoded: &Decoded| -> Result<Vec<DecodedWord>> {
        let word = |(text, tokens): (String, std::ops::Range<usize>)| {
            let total: f32 =
                decoded.log_probabilities[tokens.clone()].iter().map(|it| it.exp()).sum();
            DecodedWord { text, probability: total / tokens.len() as f32, tokens }
        };
        Ok(split_words(vocabulary, &decoded.tokens, spaced)?.into_iter().map(word).collect())
    };
    let end = vocabulary.tokens.end;
    for found in respellings(&words(&plain)?, &words(hinted)?, keywords).into_iter().rev() {
        // A timestamp inside a keyword would be lost, or added without its pair.
        let new = &hinted.tokens[found.hinted.clone()];
        if plain.tokens[found.plain.clone()].iter().chain(new).all(|token| *token < end) {
            plain.tokens.splice(found.plain.clone(), new.iter().copied());
            // The window keeps its scores, so that no keyword sways whether its text is trusted.
            let total: f32 = plain.log_probabilities[found.plain.clone()].iter().sum();
            let mean = total / found.plain.len() as f32;
            plain.log_probabilities.splice(found.plain, new.iter().map(|_| mean));
        }
    }
    plain.loop_start = repeats::loop_start(&plain.tokens, end);
    Ok(plain)
}
