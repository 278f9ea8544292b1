//! The words of a Markdown document, without its marks.
//!
//! Plain text comes this way too, so whatever Markdown would swallow by accident is hidden from
//! the parser behind stand-in characters.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};

use super::clean::{clean, single_spaced};
use super::script::{is_closer, is_pause, is_unspaced, joiner};
use super::{listed, tags};

/// Marks and their stand-ins: non-characters, which [`clean`] has removed from the text.
const STAND_INS: [(char, char); 5] =
    [('<', LESS_THAN), ('*', '\u{FDD1}'), ('|', '\u{FDD2}'), ('[', '\u{FDD3}'), ('_', '\u{FDD4}')];
const LESS_THAN: char = '\u{FDD0}';

const INLINE_HTML: &str = "a b i u s em strong span code kbd sub sup small mark del ins font";
const BLOCK_HTML: &str = "br hr p div img center details summary blockquote pre ul ol li table \
                          thead tbody tr td th h1 h2 h3 h4 h5 h6 html body";

/// A paragraph, heading, list item, table row or line of code, on one line.
pub(super) struct TextBlock {
    pub text: String,
    pub ends_paragraph: bool,
}

/// The blocks of `text`, in order. None is empty.
pub(super) fn blocks(text: &str) -> Vec<TextBlock> {
    let source = shield(&without_comments(&clean(text)));
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_FOOTNOTES;
    let mut reader = MarkdownReader::default();
    for (event, span) in
        TextMergeWithOffset::new(Parser::new_ext(&source, options).into_offset_iter())
    {
        reader.read(event, &source[span]);
    }
    reader.end_paragraph();
    reader.blocks
}

#[derive(Default)]
struct MarkdownReader {
    blocks: Vec<TextBlock>,
    line: String,
    /// A wrapped line has ended, and what joins it to the next depends on how that starts.
    wrapped: bool,
    in_code: bool,
    in_item: bool,
    /// The last list number as written and as counted: a list may be written `1.`, `1.`, `1.`.
    number: Option<(u64, u64)>,
}

impl MarkdownReader {
    fn read(&mut self, event: Event, source: &str) {
        match event {
            Event::Text(code) if self.in_code => {
                for line in code.lines() {
                    self.push(line);
                    self.end_block();
                }
            }
            Event::Text(text) => self.push(&without_html(&text).replace(['*', '`'], "")),
            Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => self.push(&text),
            Event::SoftBreak | Event::HardBreak => self.wrapped = true,
            Event::Start(Tag::CodeBlock(_)) => {
                self.end_block();
                self.in_code = true;
            }
            Event::Start(Tag::List(_)) => self.number = None,
            Event::Start(Tag::Item) => self.start_item(source),
            Event::Start(Tag::TableCell) if self.line.ends_with(is_pause) => self.push(" "),
            Event::Start(Tag::TableCell) if !self.line.is_empty() => {
                self.line.truncate(self.line.trim_end_matches([',', ' ']).len());
                self.push(", ");
            }
            Event::End(TagEnd::Item | TagEnd::TableHead | TagEnd::TableRow) => self.end_sentence(),
            Event::End(TagEnd::Paragraph) if self.in_item => self.end_sentence(),
            Event::End(TagEnd::Heading(_)) => {
                self.end_sentence();
                self.end_paragraph();
            }
            Event::End(TagEnd::Paragraph | TagEnd::List(_) | TagEnd::Table | TagEnd::CodeBlock)
            | Event::Rule => self.end_paragraph(),
            _ => {}
        }
    }

    fn push(&mut self, text: &str) {
        if std::mem::take(&mut self.wrapped) {
            self.line.push_str(joiner(&self.line, text));
        }
        self.line.push_str(text);
    }

    fn start_item(&mut self, source: &str) {
        self.end_sentence();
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
    }

    /// Ends the block with a full stop, unless it has a mark of its own.
    fn end_sentence(&mut self) {
        self.line.truncate(self.line.trim_end_matches([',', ' ']).len());
        match self.line.trim_end_matches(is_closer).chars().next_back() {
            Some(last) if is_pause(last) => {}
            Some(last) => self.line.push(if is_unspaced(last) { '。' } else { '.' }),
            None => {}
        }
        self.end_block();
    }

    fn end_block(&mut self) {
        let line: String = self.line.drain(..).map(reveal).collect();
        // Entities such as `&shy;` have become characters since the text was cleaned.
        let text = single_spaced(&clean(&line));
        if !text.is_empty() {
            self.blocks.push(TextBlock { text, ends_paragraph: false });
        }
    }

    fn end_paragraph(&mut self) {
        self.end_block();
        (self.in_code, self.in_item) = (false, false);
        if let Some(last) = self.blocks.last_mut() {
            last.ends_paragraph = true;
        }
    }
}

fn hide(c: char) -> char {
    STAND_INS.iter().find(|pair| pair.0 == c).map_or(c, |pair| pair.1)
}

fn reveal(c: char) -> char {
    STAND_INS.iter().find(|pair| pair.1 == c).map_or(c, |pair| pair.0)
}

/// Hides the marks that are meant as text, and removes the indents that would make prose code.
fn shield(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for line in text.lines().map(str::trim) {
        // `~~~ Part Two ~~~` is an ornament, not the start of a code block.
        let is_ornament = line.starts_with("~~~") && line.ends_with('~') && line.contains(' ');
        let line = if is_ornament { line.trim_matches(['~', ' ']) } else { line };
        let mut token_end = 0;
        for (at, c) in line.char_indices() {
            let (before, rest) = line.split_at(at);
            if let Some(token) = tags::leading(rest, false) {
                token_end = at + token.len();
            }
            let is_text = match c {
                '<' => !rest.starts_with("<http://") && !rest.starts_with("<https://"),
                '*' => is_operator(before, &rest[1..]),
                '[' => is_label(rest),
                _ => false,
            };
            out.push(if is_text || at < token_end { hide(c) } else { c });
        }
        out.push('\n');
    }
    out
}

/// Whether an asterisk between these multiplies, as in `2*3` and `a * b`.
fn is_operator(before: &str, after: &str) -> bool {
    let spaced = before.strip_suffix(' ').zip(after.strip_prefix(' '));
    let (before, after) = spaced.unwrap_or((before, after));
    before.ends_with(|c: char| c.is_ascii_alphanumeric() || (c == ')' && spaced.is_some()))
        && after.starts_with(|c: char| c.is_ascii_alphanumeric() || matches!(c, '(' | '$'))
}

/// Whether `text` starts like `[Alice]: Hello`, which Markdown takes for a link's definition.
fn is_label(text: &str) -> bool {
    let Some(label) = tags::leading(text, true) else { return false };
    let Some(target) = text[label.len()..].strip_prefix(':') else { return false };
    let is_address = |start| target.trim_start().starts_with(start);
    !label.starts_with("[^")
        && !["http", "<http", "mailto:", "/", "./", "../", "#"].into_iter().any(is_address)
}

fn without_comments(mut text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    while let Some((before, comment)) = text.split_once("<!--")
        && let Some((_, after)) = comment.split_once("-->")
    {
        out.push_str(before);
        text = after;
    }
    out + text
}

/// Removes common HTML tags from shielded text. Other text in angle brackets stays.
fn without_html(text: &str) -> String {
    let mut parts = text.split(LESS_THAN);
    let mut out = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once('>').and_then(|(tag, after)| Some((html_spacing(tag)?, after))) {
            Some((spacing, after)) => out.extend([spacing, after]),
            None => out.extend(["<", part]),
        }
    }
    out
}

/// What stands in for `<tag>`, if it is HTML.
fn html_spacing(tag: &str) -> Option<&'static str> {
    let (name, attributes) = tag.split_once(' ').unwrap_or((tag, ""));
    let name = name.trim_matches('/').to_ascii_lowercase();
    if !matches!(attributes, "" | "/") && !attributes.contains("=\"") && !attributes.contains("='")
    {
        None
    } else if listed(INLINE_HTML, &name) {
        Some("")
    } else {
        listed(BLOCK_HTML, &name).then_some(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The blocks, each followed by `¶` if it ends a paragraph and `/` if not.
    fn outline(text: &str) -> String {
        let mark = |block: TextBlock| block.text + if block.ends_paragraph { "¶" } else { "/" };
        blocks(text).into_iter().map(mark).collect()
    }

    #[test]
    fn marks_are_removed() {
        for (text, expected) in [
            (
                "# Title\n\nSome **bold**, _slanted_ ~~old~~ `code`.",
                "Title.¶Some bold, slanted old code.¶",
            ),
            ("Title\n=====\nwrapped\nline", "Title.¶wrapped line¶"),
            ("第一行\n第二行", "第一行第二行¶"),
            ("Buy:\n- eggs\n    - brown\n- [x] milk!\n\nDone", "Buy:¶eggs./brown./milk!¶Done¶"),
            ("3. three\n7. seven", "3. three./7. seven.¶"),
            ("1. one\n\n1. two", "1. one./2. two.¶"),
            ("| A | B | C |\n|---|---|---|\n| x | | z |", "A, B, C./x, z.¶"),
            ("[Docs](https://example.com/a_b) and ![a cat](cat.png)", "Docs and a cat¶"),
            ("See [this][1].\n\n[1]: https://example.com", "See this.¶"),
            ("Fact.[^a]\n\n[^a]: Source.", "Fact.¶Source.¶"),
            ("> quoted\n\n* * *\n\n```sh\nls *\npwd\n```", "quoted¶ls */pwd¶"),
            ("<p align=\"center\">A<br/><b>B</b> &amp; C</p><!-- no -->", "A B & C¶"),
            ("**警告：**小心 and **unclosed", "警告：小心 and unclosed¶"),
        ] {
            assert_eq!(outline(text), expected);
        }
    }

    #[test]
    fn plain_text_is_not_taken_for_marks() {
        for text in [
            "2 * 3 and 2*3*4",
            "snake_case_name",
            "a < b and c > d, a<b and c>d",
            "<Enter your name> then Vec<String>",
            "<script> is a tag",
            "[Alice]: Hello",
            "1984. A good year.",
            "<|im_end|> <|_x_|> [whisper] #1",
        ] {
            assert_eq!(outline(text), format!("{text}¶"));
        }
        assert_eq!(outline("    Indented *prose*\n    goes on."), "Indented prose goes on.¶");
        assert_eq!(outline("~~~ Part Two ~~~\n\nIt began."), "Part Two¶It began.¶");
    }
}
