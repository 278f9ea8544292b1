//! Groups a window's tokens into words.

use std::char::REPLACEMENT_CHARACTER;
use std::ops::Range;

use super::config::FRAME_SECONDS;
use super::letters;
use super::search::TimedToken;
use crate::text::Word;

/// The tokenizer's spelling of a space.
const SPACE: char = '▁';
/// These take no time to say, although the model gives them a duration.
const PUNCTUATION: &str = "?'¡¿-:,%/.!";
/// The model's guesses at how cut-off speech goes on begin within this many seconds of the cut.
const GUESSING_SECONDS: f64 = 0.6;
/// A word whose first token is less likely than this may be such a guess.
const UNSURE: f32 = 0.5;

pub struct SpokenWord {
    pub word: Word,
    pub ids: Vec<u32>,
    /// The indices of its tokens in the window, without the punctuation after it.
    pub tokens: Range<usize>,
}

/// `spell` gives a token's piece of text, and no time goes past the window's `seconds`.
pub fn words(
    tokens: &[TimedToken],
    spell: impl Fn(u32) -> Option<String>,
    seconds: f64,
    language: Option<&str>,
) -> Vec<SpokenWord> {
    let text_of = |piece: String| match piece.as_str() {
        "<unk>" => Some(REPLACEMENT_CHARACTER.to_string()),
        control if letters::is_control(control) => None,
        _ => Some(piece),
    };
    let piece = |(at, token): (usize, &TimedToken)| Some((at, text_of(spell(token.id)?)?));
    let pieces = Vec::from_iter(tokens.iter().enumerate().filter_map(piece));
    let time = |frame: usize| (frame as f64 * FRAME_SECONDS).min(seconds);
    let word = |pieces: &[(usize, String)]| {
        let text: String = pieces.iter().map(|(_, piece)| piece.replace(SPACE, "")).collect();
        let is_spoken = |piece: &str| !piece.chars().all(|c| PUNCTUATION.contains(c));
        let first = pieces[0].0;
        let last = pieces.iter().rfind(|(_, piece)| is_spoken(piece)).map(|(at, _)| *at);
        let start = time(tokens[first].frame);
        let end = last.map_or(start, |at| time(tokens[at].frame + tokens[at].duration));
        let total: f32 = pieces.iter().map(|(at, _)| tokens[*at].log_probability.exp()).sum();
        let probability = (total / pieces.len() as f32).min(1.0);
        SpokenWord {
            word: Word::new(start, end, text, probability),
            ids: pieces.iter().map(|(at, _)| tokens[*at].id).collect(),
            tokens: first..last.unwrap_or(first) + 1,
        }
    };
    let words = pieces.chunk_by(|_, (_, next)| !next.starts_with(SPACE)).map(word);
    let mut words = Vec::from_iter(words.filter(|spoken| !spoken.word.text.is_empty()));
    letters::restore(&mut Vec::from_iter(words.iter_mut().map(|it| &mut it.word.text)), language);
    words
}

/// The index of the first token that the model made up, if its speech was cut off at `seconds`.
///
/// It finishes such a sentence, with words that it is unsure of or that it piles on one frame. The
/// first unsure word is kept, since it may be the one that was cut.
pub fn first_guess(words: &[SpokenWord], tokens: &[TimedToken], seconds: f64) -> Option<usize> {
    let last = &words[words.partition_point(|it| it.word.start < seconds - GUESSING_SECONDS)..];
    let mut unsure =
        last.iter().filter(|it| tokens[it.tokens.start].log_probability.exp() < UNSURE);
    let piled = last.windows(2).find(|pair| pair[0].word.start == pair[1].word.start);
    let guesses = unsure.nth(1).into_iter().chain(piled.map(|pair| &pair[1]));
    guesses.map(|guess| guess.tokens.start).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a token, with its frame and its probability. The window has 30 frames.
    fn kept(words_said: &[(usize, f32)]) -> usize {
        let token = |&(frame, probability): &(usize, f32)| TimedToken {
            id: 0,
            frame,
            duration: 1,
            log_probability: probability.ln(),
        };
        let tokens = Vec::from_iter(words_said.iter().map(token));
        let words = words(&tokens, |_| Some("▁la".into()), 2.4, None);
        first_guess(&words, &tokens, 2.4).unwrap_or(tokens.len())
    }

    #[test]
    fn cut_off_speech_ends_before_its_second_unsure_word_or_a_pile() {
        assert_eq!(kept(&[(20, 0.8), (23, 0.35), (26, 0.36), (27, 0.9)]), 2);
        assert_eq!(kept(&[(20, 0.8), (28, 0.9), (28, 0.9), (28, 0.9)]), 2);
        assert_eq!(kept(&[(2, 0.1), (2, 0.1), (24, 0.3), (26, 0.9), (28, 0.6)]), 5);
    }
}
