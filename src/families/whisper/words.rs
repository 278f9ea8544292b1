//! Word timestamps: groups tokens into words, and gives each word its tokens' times.

use std::ops::Range;

use anyhow::Result;

use super::segments::TokenSpan;
use super::vocabulary::{FRAME_SECONDS, Vocabulary};
use crate::text::{Segment, Word};

/// Languages written without spaces, where each whole token counts as a word.
const UNSPACED: [&str; 6] = ["zh", "ja", "th", "lo", "my", "yue"];
/// Alignment counts the pause before a word as part of it, so a longer word has its start moved up.
const LONGEST_WORD_SECONDS: f64 = 1.4;

/// Whether a language puts spaces between its words.
pub fn is_spaced(language: &str) -> bool {
    !UNSPACED.contains(&language)
}

/// Gives each segment its words. `segments` has one entry for each of `spans`, and `starts` has the
/// frame where each of their tokens begins, and then the frame where the last one ends.
pub fn add_words(
    vocabulary: &Vocabulary,
    spans: &[TokenSpan],
    starts: &[usize],
    spaced: bool,
    segments: &mut [Segment],
) -> Result<()> {
    let seconds = |token: usize| starts.get(token).map_or(0.0, |&at| at as f64 * FRAME_SECONDS);
    let mut first = 0;
    for (span, segment) in spans.iter().zip(segments) {
        for (text, tokens) in split_words(vocabulary, &span.tokens, spaced)? {
            let end = seconds(first + tokens.end);
            let start = seconds(first + tokens.start).max(end - LONGEST_WORD_SECONDS);
            let (first_token, count) = (tokens.start, tokens.len() as f32);
            let probability = span.probabilities[tokens].iter().sum::<f32>() / count;
            segment.words.push(Word { first_token, ..Word::new(start, end, text, probability) });
        }
        first += span.tokens.len();
        if let [opening, ..] = segment.words.as_mut_slice() {
            // The model's own timestamp marks the end of a pause better than attention does.
            if segment.start < opening.end {
                opening.start = opening.start.max(segment.start);
            }
        }
    }
    Ok(())
}

/// Each word with its punctuation, and the tokens in which it is pronounced.
pub fn split_words(
    vocabulary: &Vocabulary,
    tokens: &[u32],
    spaced: bool,
) -> Result<Vec<(String, Range<usize>)>> {
    let mut words: Vec<(String, Range<usize>)> = Vec::new();
    let mut start = 0;
    for end in 1..=tokens.len() {
        let piece = vocabulary.text(&tokens[start..end])?;
        if piece.is_empty() {
            // A timestamp.
            start = end;
            continue;
        }
        // A character's bytes may be spread over several tokens.
        if piece.ends_with(char::REPLACEMENT_CHARACTER) && end < tokens.len() {
            continue;
        }
        let spoken = piece.chars().any(char::is_alphanumeric);
        match words.last_mut() {
            Some((word, range)) if !piece.starts_with(' ') && (spaced || !spoken) => {
                word.push_str(&piece);
                range.end = if spoken { end } else { range.end };
            }
            _ => words.push((piece.trim_start().to_owned(), start..end)),
        }
        start = end;
    }
    words.iter_mut().for_each(|(word, _)| word.retain(|c| c != char::REPLACEMENT_CHARACTER));
    words.retain(|(word, _)| !word.trim().is_empty());
    Ok(words)
}
