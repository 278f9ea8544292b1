//! Turns the events of Markdown's parser into blocks of text.

use anyhow::Result;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};

use super::markup::{ALIAS_MARK, MAX_BREAK, MarkupReader, TAG_START};
use super::shield::{hide, reveal};
use super::{TextBlock, layout, unspoken};
use crate::error::reject;
use crate::text::clean::{clean, single_spaced};
use crate::text::script::{is_closer, is_pause, is_unspaced, joiner};
use crate::text::speech::english;
use crate::text::speech::pause::Pause;
use crate::text::speech::piece::Piece;

/// The blocks of shielded Markdown, and the pause after the last.
pub(super) fn read(source: &str, markup: &mut MarkupReader) -> Result<(Vec<TextBlock>, Pause)> {
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_FOOTNOTES;
    let mut reader = MarkdownReader::new(markup);
    for (event, span) in
        TextMergeWithOffset::new(Parser::new_ext(source, options).into_offset_iter())
    {
        reader.read(event, &source[span])?;
    }
    reader.end_block(Pause::None)?;
    Ok((reader.blocks, reader.pause))
}

struct MarkdownReader<'a> {
    markup: &'a mut MarkupReader,
    blocks: Vec<TextBlock>,
    /// The pause since the last block.
    pause: Pause,
    line: String,
    /// A wrapped line has ended, and what joins it to the next depends on how that starts.
    wrapped: bool,
    in_code: bool,
    in_item: bool,
    /// The line has bars between its cells, but Markdown doesn't take it for a table's row.
    in_loose_row: bool,
    /// The last list number as written and as counted: a list may be written `1.`, `1.`, `1.`.
    number: Option<(u64, u64)>,
}

impl<'a> MarkdownReader<'a> {
    fn new(markup: &'a mut MarkupReader) -> Self {
        Self {
            markup,
            blocks: Vec::new(),
            pause: Pause::None,
            line: String::new(),
            wrapped: false,
            in_code: false,
            in_item: false,
            in_loose_row: false,
            number: None,
        }
    }

    fn read(&mut self, event: Event, source: &str) -> Result<()> {
        match event {
            Event::Text(code) if self.in_code => {
                for line in code.lines() {
                    self.push_code(line);
                    self.end_block(Pause::Item)?;
                }
            }
            Event::Text(text) => self.push_prose(&text)?,
            Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.push_code(&text)
            }
            Event::SoftBreak | Event::HardBreak if self.in_loose_row => {
                self.end_sentence(Pause::Item)?;
            }
            Event::SoftBreak => self.wrapped = true,
            Event::HardBreak => {
                self.end_sentence(if self.in_item { Pause::Item } else { Pause::Paragraph })?;
            }
            Event::Start(Tag::CodeBlock(_)) => {
                self.end_block(Pause::Item)?;
                self.in_code = true;
            }
            Event::Start(Tag::List(_)) => self.number = None,
            Event::Start(Tag::Item) => self.start_item(source)?,
            Event::Start(Tag::TableCell) if self.markup.pauses => self.end_sentence(Pause::Cell)?,
            Event::Start(Tag::TableCell) if self.line.ends_with(is_pause) => self.push(" "),
            Event::Start(Tag::TableCell) if !self.line.is_empty() => {
                self.line.truncate(self.line.trim_end_matches([',', ' ']).len());
                self.push(", ");
            }
            Event::End(TagEnd::Item | TagEnd::TableHead | TagEnd::TableRow) => {
                self.end_sentence(Pause::Item)?;
            }
            Event::End(TagEnd::Paragraph) if self.in_item => self.end_sentence(Pause::Item)?,
            // An ornament such as ⁂ or ~, alone in its paragraph.
            Event::End(TagEnd::Paragraph)
                if !self.line.is_empty() && !source.contains(char::is_alphanumeric) =>
            {
                self.end_paragraph(Pause::Section)?;
            }
            Event::End(TagEnd::Heading(_)) => {
                self.end_sentence(Pause::None)?;
                self.end_paragraph(Pause::Heading)?;
            }
            Event::Start(Tag::Heading { .. }) | Event::Rule => {
                self.end_paragraph(Pause::Section)?
            }
            Event::End(TagEnd::Paragraph | TagEnd::List(_) | TagEnd::Table | TagEnd::CodeBlock) => {
                self.end_paragraph(Pause::Paragraph)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn push(&mut self, text: &str) {
        if std::mem::take(&mut self.wrapped) {
            self.join_to(text);
        }
        self.line.push_str(text);
    }

    /// Prepares the end of a wrapped line for the `next`.
    fn join_to(&mut self, next: &str) {
        let is_gap = |c: char| !c.is_alphanumeric() && c != '-';
        let stem =
            self.line.strip_suffix(['-', '‐']).filter(|it| it.ends_with(char::is_alphanumeric));
        let (kept, between) = match stem
            .and_then(|it| recent(it).rsplit(is_gap).next())
            .zip(next.split(is_gap).next())
        {
            Some((first, last)) => (stem.map_or(0, str::len), english::joint(first, last)),
            None => (self.line.len(), joiner(&self.line, next)),
        };
        self.line.replace_range(kept.., between);
    }

    /// Tags, phonemes and footnote marks stay in the line until [`Self::end_block`] reads them.
    fn push_prose(&mut self, text: &str) -> Result<()> {
        let shown = |c| if c == TAG_START { c } else { reveal(c) };
        let text = text.replace(['*', '`'], "");
        let (mut start, is_row) = (0, layout::is_row(&text));
        for (at, _) in text.match_indices('|') {
            if self.markup.pauses && layout::divides_cells(&text, at, is_row) {
                self.push(&text[start..at].chars().map(shown).collect::<String>());
                self.end_sentence(Pause::Cell)?;
                (self.in_loose_row, start) = (true, at + 1);
            }
        }
        self.push(&text[start..].chars().map(shown).collect::<String>());
        Ok(())
    }

    /// Code has no tags, phonemes or footnote marks.
    fn push_code(&mut self, code: &str) {
        let mut shielded = String::new();
        for c in code.chars().map(reveal) {
            if c == '[' && shielded.ends_with(hide(c)) {
                shielded.push(' ');
            }
            shielded.push(if c == '[' { hide(c) } else { c });
        }
        self.push(&shielded);
    }

    fn start_item(&mut self, source: &str) -> Result<()> {
        self.end_sentence(Pause::Item)?;
        self.in_item = true;
        let digits = source.trim_start().split(|c: char| !c.is_ascii_digit()).next();
        if let Some(written) = digits.and_then(|digits| digits.parse().ok()) {
            let counted = match self.number {
                Some((last, counted)) if last == written => counted + 1,
                _ => written,
            };
            self.number = Some((written, counted));
            self.push(&format!("{counted}. "));
        }
        Ok(())
    }

    /// Ends the block with a full stop, unless it has a mark of its own.
    fn end_sentence(&mut self, pause: Pause) -> Result<()> {
        let earlier = self.blocks.len();
        self.end_block(pause)?;
        if let Some(TextBlock { words, .. }) = self.blocks[earlier..].last_mut() {
            words.rewrite(|text| {
                let kept = text.trim_end_matches([',', ' ']);
                let stop = match kept.trim_end_matches(is_closer).chars().next_back() {
                    Some(last) if is_pause(last) => "",
                    Some(last) if is_unspaced(last) => "。",
                    _ => ".",
                };
                vec![(kept.len()..text.len(), stop.to_owned())]
            });
        }
        Ok(())
    }

    fn end_block(&mut self, pause: Pause) -> Result<()> {
        let line = std::mem::take(&mut self.line);
        self.in_loose_row = false;
        for (before, stretch) in self.markup.read(&unspoken::without_footnote_marks(&line))? {
            self.pause = self.pause.and(before);
            if self.pause > Pause::Break(MAX_BREAK) {
                reject!(InvalidInput, "breaks in a row may add up to at most {MAX_BREAK:?}");
            }
            let words = words_of(&stretch);
            // A mark that a break has cut off from its sentence has no sound.
            if words.text.contains(|c| !(is_pause(c) || is_closer(c) || c == ' ')) {
                self.blocks.push(TextBlock { pause: std::mem::take(&mut self.pause), words });
            }
        }
        self.pause = self.pause.and(pause);
        Ok(())
    }

    fn end_paragraph(&mut self, pause: Pause) -> Result<()> {
        (self.in_code, self.in_item) = (false, false);
        self.end_block(pause)
    }
}

/// The end of `line`, which holds any real word.
fn recent(line: &str) -> &str {
    &line[line.ceil_char_boundary(line.len().saturating_sub(64))..]
}

/// The single-spaced words of a stretch that the markup's reader gave.
fn words_of(stretch: &str) -> Piece {
    // Entities such as `&shy;` have become characters since the text was cleaned.
    let cleaned = |part: &str| clean(&part.chars().map(reveal).collect::<String>());
    let parts: Vec<_> = stretch.split(ALIAS_MARK).map(cleaned).collect();
    let stretch = single_spaced(&unspoken::without_emoji(&parts.join(ALIAS_MARK)));
    let (mut words, mut parts) = (Piece::default(), stretch.split(ALIAS_MARK));
    while let Some(text) = parts.next() {
        // An alias may be empty, and then leaves two spaces together.
        let follows_word = words.text.ends_with(|c| c != ' ');
        words.text += if follows_word { text } else { text.trim_start() };
        if let Some((written, alias)) = parts.next().zip(parts.next()) {
            words.push_reading(written.trim(), alias.trim());
        }
    }
    words.part(words.text.trim_end())
}
