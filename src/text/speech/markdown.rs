//! The words of a Markdown document, without its marks.
//!
//! Plain text comes this way too, so whatever Markdown would swallow by accident is hidden from
//! the parser behind stand-in characters.

use anyhow::Result;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};

use super::markup::{MAX_BREAK, MarkupReader, TAG_START};
use super::pause::Pause;
use super::{layout, tags, unspoken};
use crate::error::reject;
use crate::text::clean::{clean, single_spaced};
use crate::text::script::{is_closer, is_pause, is_unspaced, joiner};

/// Marks and their stand-ins: non-characters, which [`clean`] has removed from the text.
const STAND_INS: [(char, char); 5] =
    [('<', TAG_START), ('*', '\u{FDD1}'), ('|', '\u{FDD2}'), ('[', '\u{FDD3}'), ('_', '\u{FDD4}')];

/// A paragraph, heading, list item, table cell or line of code, or a part of one between two
/// pauses, on one line.
pub(super) struct TextBlock {
    /// What comes before it.
    pub pause: Pause,
    pub text: String,
}

/// The blocks of `text`, in order, and the pause after the last. None is empty.
pub(super) fn blocks(text: &str, markup: &mut MarkupReader) -> Result<(Vec<TextBlock>, Pause)> {
    let text = if markup.pauses { clean(&layout::with_marks(text)) } else { clean(text) };
    let source = shield(&without_cdata(&without_comments(unspoken::without_front_matter(&text))));
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS
        | Options::ENABLE_FOOTNOTES;
    let mut reader = MarkdownReader::new(markup);
    for (event, span) in
        TextMergeWithOffset::new(Parser::new_ext(&source, options).into_offset_iter())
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
            Event::SoftBreak | Event::HardBreak => self.wrapped = true,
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
            self.line.push_str(joiner(&self.line, text));
        }
        self.line.push_str(text);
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
        if let Some(TextBlock { text, .. }) = self.blocks[earlier..].last_mut() {
            text.truncate(text.trim_end_matches([',', ' ']).len());
            match text.trim_end_matches(is_closer).chars().next_back() {
                Some(last) if is_pause(last) => {}
                last => text.push(if last.is_some_and(is_unspaced) { '。' } else { '.' }),
            }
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
            // Entities such as `&shy;` have become characters since the text was cleaned.
            let stretch = clean(&stretch.chars().map(reveal).collect::<String>());
            let text = single_spaced(&unspoken::without_emoji(&stretch));
            // A mark that a break has cut off from its sentence has no sound.
            if text.contains(|c| !(is_pause(c) || is_closer(c) || c == ' ')) {
                self.blocks.push(TextBlock { pause: std::mem::take(&mut self.pause), text });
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

fn hide(c: char) -> char {
    STAND_INS.iter().find(|pair| pair.0 == c).map_or(c, |pair| pair.1)
}

fn reveal(c: char) -> char {
    if c.is_ascii() {
        return c;
    }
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
            // `[[source]](https://...)` is a link.
            if let Some(token) = tags::leading(rest, false)
                && !rest[token.len()..].starts_with("(http")
            {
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

/// Unwraps XML's `<![CDATA[...]]>`, inside which a `<` starts no tag.
fn without_cdata(mut text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    while let Some((before, section)) = text.split_once("<![CDATA[")
        && let Some((inside, after)) = section.split_once("]]>")
    {
        out.extend([before, &inside.replace('<', "&lt;")]);
        text = after;
    }
    out + text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;
    use crate::text::Style;

    const STYLE: Style =
        Style { max_chars: 200, pack: false, tags: false, phonemes: true, english: true };

    /// The blocks, with the [`Pause::sign`] of each pause after the first block.
    fn outline_with(text: &str, markup: &mut MarkupReader) -> Result<String> {
        let (blocks, last) = blocks(text, markup)?;
        let signed: String = blocks.iter().map(|block| block.pause.sign() + &block.text).collect();
        Ok(signed.trim_start_matches(['¦', '/', '¶', '§']).to_owned() + &last.sign())
    }

    fn outline(text: &str) -> String {
        outline_with(text, &mut MarkupReader::new(&STYLE, true)).unwrap()
    }

    #[test]
    fn marks_are_removed() {
        for (text, expected) in [
            (
                "# Title\n\nSome **bold**, _slanted_ ~~old~~ `code`.",
                "Title.‖Some bold, slanted old code.¶",
            ),
            ("Title\n=====\nwrapped\nline", "Title.‖wrapped line¶"),
            ("第一行\n第二行", "第一行第二行¶"),
            ("Buy:\n- eggs\n    - brown\n- [x] milk!\n\nDone", "Buy:¶eggs./brown./milk!¶Done¶"),
            ("3. three\n7. seven", "3. three./7. seven.¶"),
            ("1. one\n\n1. two", "1. one./2. two.¶"),
            ("| A | B | C |\n|---|---|---|\n| x | | z |", "A.¦B.¦C./x.¦z.¶"),
            ("[Docs](https://example.com/a_b) and ![a cat](cat.png)", "Docs and a cat¶"),
            ("See [this][1].\n\n[1]: https://example.com", "See this.¶"),
            ("Fact.[^a]\n\n[^a]: Source.", "Fact.¶Source.¶"),
            ("> quoted\n\n* * *\n\n```sh\nls *\npwd\n```", "quoted§ls */pwd¶"),
            ("<p align=\"center\">A<br/><b>B</b> &amp; C</p><!-- no -->", "A B & C¶"),
            ("**警告：**小心 and **unclosed", "警告：小心 and unclosed¶"),
        ] {
            assert_eq!(outline(text), expected);
        }
    }

    #[test]
    fn structure_becomes_pauses() {
        for (text, expected) in [
            ("a\n\n## b\nc\n\n---\n\nd\n\n⁂\n\ne\n\n#\n\nf", "a§b.‖c§d¶⁂§e§f¶"),
            ("812,000 | 1207\n5 | 6 a|b `c | d`", "812,000.¦1207./5.¦6 a|b c | d¶"),
            (
                "812,000|1207\n\n|a|b|\n|c|d|\n\n|x| < |y| a",
                "812,000.¦1207¶a.¦b./c.¦d.¶|x| < |y| a¶",
            ),
            ("a\t812,000\t$12\nb\t5\t6\n\n1.\tc", "a 812,000.¦$12./b 5.¦6¶1. c.¶"),
            ("Sums:\n• 100\n• 12", "Sums:¶100./12.¶"),
            ("✅ Done\n⚠️ Late\n\n🎉 So\n\n🎉 On", "Done./Late.¶So¶On¶"),
            ("a\n\n• • •\n\nb", "a¶• • •§b¶"),
            ("<h1>a</h1><ul><li>b</li><li>c</ul><tr><td>1</td><td>2</td>", "a‖b/c¶1¦2¶"),
        ] {
            assert_eq!(outline(text), expected);
        }
        let unpaused = |text| outline_with(text, &mut MarkupReader::new(&STYLE, false)).unwrap();
        assert_eq!(unpaused("| A | B |\n|-|-|\n| x | z |\n\n1 | 2<p>3"), "A, B./x, z.¶1 | 2 3¶");
        assert_eq!(unpaused("• 1\t2\n• 3|4"), "• 1 2 • 3|4¶");
    }

    #[test]
    fn front_matter_footnote_marks_and_emoji_are_not_spoken() {
        for (text, expected) in [
            ("\u{FEFF}---\r\ntitle: One\r\n---\r\nText", "Text¶"),
            ("**Fact**[1] and[^x] more<sup>2</sup>, `name[1]`", "Fact and more, name[1]¶"),
            ("So.[[2]](https://a.b) [[source]](https://a.b)", "So. [source]¶"),
            ("# 🎉 News 🎉\n- Done! ✅\n- 👍\n- &#x2764; Yes", "News.‖Done!/Yes.¶"),
        ] {
            assert_eq!(outline(text), expected);
        }
    }

    #[test]
    fn ssml_gives_breaks_aliases_and_phonemes() {
        for (text, expected) in [
            ("<?xml version=\"1.0\"?>\n<speak\n xml:lang='en'>a &lt;b&gt;</speak>", "a <b>¶"),
            (
                "<x:speak>a<x:break strength='Weak'/><x:sub alias='b'>c</x:sub></x:speak>",
                "a(200)b¶",
            ),
            ("<amazon:effect name='whispered'>a</amazon:effect> <b:c>", "a <b:c>¶"),
            ("<sub alias='a > b'>c</sub>", "a > b¶"),
            ("<sub id=\"x\" alias=\"a &quot;b&quot; c\" >d</sub>", "a \"b\" c¶"),
            ("<speak><metadata>a</metadata><audio><desc>b</desc>c</audio></speak>", "c¶"),
            ("<speak><![CDATA[a <b> c]]></speak>", "a <b> c¶"),
            ("a <break time=\"1.5s\"/> b<BREAK time=250ms/>. <break/>", "a(1500)b(650)"),
            ("<break time=“1s” />a\n\n<break strength='weak'></break>\n\n# b", "(1000)a(200)b.‖"),
            ("<sub alias=\"a > &quot;b&quot;\">W<b>3</b></sub>, H<sub>2</sub>O", "a > \"b\", H2O¶"),
            ("<phoneme alphabet=\"ipa\" ph=\"'gi:.tə\">Gita</phoneme>!", "[[ˈɡiːtə]]!¶"),
            ("<phoneme alphabet=\"x-sampa\" ph=\"D@\">the</phoneme>", "the¶"),
            ("[[a_b_ *c*]] `[[ -f x ]] <break/>`", "[[a_b_ *c*]] [ [ -f x ]] <break/>¶"),
            ("<speak><p><s>a</s><s><x:y z>b</x:y></s></p></speak> <x>", "a·b¶<x>¶"),
        ] {
            assert_eq!(outline(text), expected);
        }
    }

    #[test]
    fn what_the_model_cannot_do_is_read_as_written_with_a_warning() {
        for (text, expected, warning) in [
            ("a <phoneme ph=\"tə\">to</phoneme> b", "a to b¶", "no phonemes"),
            ("a [[tə]] [[link]]", "a link¶", "no phonemes"),
            ("<prosody rate=\"slow\">a</prosody>", "a¶", "no effect"),
        ] {
            let mut markup = MarkupReader::new(&Style { phonemes: false, ..STYLE }, true);
            assert_eq!(outline_with(text, &mut markup).unwrap(), expected);
            assert!(markup.warnings.mention(warning), "{text}");
        }
    }

    #[test]
    fn bad_ssml_is_refused_with_its_cause() {
        for (text, cause) in [
            ("a <break time=\"11s\"/>", "at most 10s"),
            ("a <break time=\"6s\"/>,\n\n<break time=\"6s\"/>", "add up"),
            ("a <break time=\"-1s\"/>", "500ms"),
            ("a <break time=\"NaNs\"/>", "500ms"),
            ("a <break time=\"500\"/>", "500ms"),
            ("a <break strength=\"huge\"/>", "x-strong"),
            ("<sub alias=\"a\">b\n\nc</sub>", "no </sub>"),
            ("<phoneme>a</phoneme>", "needs the phonemes"),
            ("<phoneme ph=\"T AH0\">a</phoneme>", "must be IPA"),
            (&format!("[[{}]]", "ə".repeat(251)), "over 250"),
        ] {
            let error = outline_with(text, &mut MarkupReader::new(&STYLE, true)).unwrap_err();
            assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(cause), "{text}: {error}");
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
            "<break the rules> [[Main Page]]",
            "1984. A good year.",
            "<|im_end|> <|_x_|> [whisper] #1",
        ] {
            assert_eq!(outline(text), format!("{text}¶"));
        }
        assert_eq!(outline("    Indented *prose*\n    goes on."), "Indented prose goes on.¶");
        assert_eq!(outline("~~~ Part Two ~~~\n\nIt began."), "Part Two¶It began.¶");
    }
}
