//! Text for speech, and text from it.

mod agreement;
mod alphabet;
mod clean;
mod encoding;
mod english;
mod growing;
mod language;
mod layout;
mod lexicon;
mod markdown;
mod markup;
mod passages;
mod pause;
mod pieces;
mod script;
mod sentences;
mod subtitle_writer;
mod subtitles;
mod tags;
mod transcript;
mod unspoken;
mod warnings;

pub(crate) use agreement::{Agreement, rest_after};
pub(crate) use alphabet::Alphabet;
pub(crate) use encoding::{Decoder, Encoding, WrongEncoding};
pub(crate) use growing::GrowingText;
pub(crate) use language::{find_language, primary_language};
pub use lexicon::Lexicon;
pub(crate) use passages::HeldEnding;
pub(crate) use pieces::{
    MAX_TEXT_CHARS, Piece, PreparedText, Style, check_size, prepare, raw_sentences,
};
pub(crate) use script::{joiner, spoken_length};
pub use subtitle_writer::SubtitleWriter;
pub use subtitles::SubtitleFormat;
pub(crate) use tags::split_phonemes;
pub use transcript::{Segment, Transcript, Word};
pub(crate) use transcript::{compression_ratio, joined, to_the_millisecond};

/// The sentences of single-spaced `text`.
pub(crate) fn sentences(text: &str) -> Vec<&str> {
    sentences::split(text, false)
}

/// Whether `word` is in a `list` of words with spaces between them.
fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

/// Up to `most` of `parts`, drawn at random and run together.
#[cfg(test)]
fn jumble(rng: &mut impl rand::Rng, parts: &[&str], most: usize) -> String {
    (0..rng.random_range(1..=most)).map(|_| parts[rng.random_range(0..parts.len())]).collect()
}
