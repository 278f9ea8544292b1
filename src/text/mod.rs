//! Text for speech, and text from it.

mod clean;
mod encoding;
mod language;
mod script;
mod sentences;
mod speech;
mod transcript;

pub(crate) use encoding::{Decoder, Encoding, WrongEncoding};
pub(crate) use language::{find_language, primary_language};
pub(crate) use script::{joiner, spoken_length};
pub(crate) use speech::alphabet::Alphabet;
pub(crate) use speech::english::{WordClass, word_class};
pub(crate) use speech::growing::GrowingText;
pub use speech::lexicon::Lexicon;
pub(crate) use speech::passages::HeldEnding;
pub(crate) use speech::piece::{Piece, WrittenWord};
pub(crate) use speech::prepared::{MAX_TEXT_CHARS, PreparedText, check_size};
pub(crate) use speech::style::Style;
pub(crate) use speech::tags::split_phonemes;
pub(crate) use speech::{prepare, raw_sentences};
pub(crate) use transcript::agreement::{Agreement, rest_after};
pub use transcript::speakers::SpeakerTurn;
pub(crate) use transcript::speakers::speaker_letters;
pub use transcript::subtitle_writer::SubtitleWriter;
pub use transcript::subtitles::SubtitleFormat;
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
