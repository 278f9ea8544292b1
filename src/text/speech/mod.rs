//! From any text to the pieces that a voice speaks, one after another.
//!
//! [`document`] finds the blocks of words under the markup. The [`packer`] splits each into
//! sentences, has the [`lexicon`] and the [`english`] readings rewrite them, and fits them into
//! pieces. [`growing`] does the same for a text that is still being written.

pub mod alphabet;
mod document;
pub mod english;
pub mod growing;
pub mod lexicon;
mod packer;
pub mod passages;
mod pause;
mod phrasing;
pub mod piece;
pub mod prepared;
pub mod style;
pub mod tags;
#[cfg(test)]
mod tests;
mod warnings;

use anyhow::Result;

use self::document::MarkupReader;
use self::english::EnglishDetector;
use self::lexicon::Lexicon;
use self::packer::Packer;
use self::prepared::{PreparedText, check_size};
use self::style::Style;
use crate::text::clean::single_spaced;
use crate::text::sentences;

/// Removes markup, applies the lexicon, writes English numbers and abbreviations out, and splits at
/// sentences. Unless `pause_scale` is 0, every pause falls between two pieces.
pub(crate) fn prepare(
    text: &str,
    style: &Style,
    lexicon: &Lexicon,
    pause_scale: f32,
) -> Result<PreparedText> {
    check_size(text)?;
    let mut markup = MarkupReader::new(style, pause_scale > 0.0);
    let (blocks, last_pause) = document::read(text, &mut markup)?;
    let mut language = EnglishDetector::new(blocks.iter().map(|block| block.words.text.as_str()));
    let mut packer = Packer::new(style, pause_scale);
    packer.push_blocks(&blocks, &mut language, lexicon, &markup.warnings)?;
    packer.pause(last_pause);
    Ok(PreparedText { warnings: markup.warnings.to_vec(), ..packer.finish()? })
}

/// The sentences of `text` as they are written, cut to at most `max_chars`, which is 3 or more.
pub(crate) fn raw_sentences(text: &str, max_chars: usize) -> Vec<String> {
    let mut found = Vec::new();
    for paragraph in text.replace('\r', "").split("\n\n").map(single_spaced) {
        let whole = sentences::split(&paragraph, false).into_iter();
        let parts = whole.flat_map(|sentence| sentences::cut(sentence, max_chars, false));
        found.extend(parts.filter(|part| part.contains(char::is_alphanumeric)).map(str::to_owned));
    }
    found
}
