//! The words of a document, without its Markdown, SSML or HTML, and the pauses of its structure.

mod formats;
mod layout;
mod lines;
mod markdown;
mod markup;
mod shield;
#[cfg(test)]
mod tests;
mod unspoken;

use anyhow::Result;
pub(super) use lines::LineReader;
pub(super) use markup::{MAX_BREAK, MarkupReader};
pub(super) use unspoken::without_emoji;

use self::shield::{shield, without_cdata, without_comments};
use super::pause::Pause;
use super::piece::Piece;
use crate::text::clean::clean;

/// A paragraph, heading, list item, table cell or line of code, or a part of one between two
/// pauses, on one line.
pub(super) struct TextBlock {
    /// What comes before it.
    pub pause: Pause,
    pub words: Piece,
}

/// The blocks of `text`, in order, and the pause after the last. None is empty.
pub(super) fn read(text: &str, markup: &mut MarkupReader) -> Result<(Vec<TextBlock>, Pause)> {
    let (mut reader, mut lines) = (LineReader::default(), String::with_capacity(text.len()));
    text.chars().try_for_each(|c| reader.push(c, &mut lines))?;
    reader.flush(&mut lines)?;
    blocks(&lines, markup)
}

/// The same, for text that a [`LineReader`] has given.
pub(super) fn blocks(text: &str, markup: &mut MarkupReader) -> Result<(Vec<TextBlock>, Pause)> {
    let text = if markup.pauses { clean(&layout::with_marks(text)) } else { clean(text) };
    let source = shield(&without_cdata(&without_comments(unspoken::without_front_matter(&text))));
    markdown::read(&source, markup)
}
