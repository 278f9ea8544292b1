//! Prepares a text for speech while it is still being written.
//!
//! What a passage means depends on the Markdown before it: a list, a heading or an open emphasis.
//! So each is parsed after the latest text, with a seam between them, and what follows the seam is
//! kept.

use anyhow::Result;

use super::document::{self, LineReader, MarkupReader, TextBlock};
use super::english::EnglishDetector;
use super::lexicon::Lexicon;
use super::packer::Packer;
use super::passages::{HeldEnding, PassageCutter};
use super::pause::Pause;
use super::prepared::PreparedText;
use super::style::Style;

/// A private-use character, which is removed from the text itself.
const SEAM: char = '\u{10FFFD}';
const MAX_CONTEXT_BYTES: usize = 1024;
/// Stands for earlier text that is too long, or that a seam would change the meaning of.
const PLAIN_CONTEXT: &str = "x";

pub(crate) struct GrowingText {
    lines: LineReader,
    cutter: PassageCutter,
    /// The characters that have been pushed, and are in no passage yet.
    held_chars: usize,
    /// The end of the text that has been prepared, as it was written.
    context: String,
    markup: MarkupReader,
    /// `None` until the first words, which set the language that is assumed.
    language: Option<EnglishDetector>,
    lexicon: Lexicon,
    packer: Packer,
}

impl GrowingText {
    pub fn new(style: &Style, lexicon: Lexicon, pause_scale: f32) -> Self {
        Self {
            lines: LineReader::default(),
            cutter: PassageCutter::default(),
            held_chars: 0,
            context: String::new(),
            markup: MarkupReader::new(style, pause_scale > 0.0),
            language: None,
            lexicon,
            packer: Packer::new(style, pause_scale),
        }
    }

    pub fn push(&mut self, text: &str) -> Result<()> {
        let mut settled = String::new();
        for c in text.chars().filter(|c| *c != SEAM) {
            self.held_chars += 1;
            self.lines.push(c, &mut settled)?;
            self.cut(&settled)?;
            settled.clear();
        }
        Ok(())
    }

    fn cut(&mut self, text: &str) -> Result<()> {
        for c in text.chars() {
            if let Some(passage) = self.cutter.push(c) {
                self.held_chars = self.held_chars.min(self.cutter.held_chars);
                self.prepare(&passage)?;
            }
        }
        Ok(())
    }

    /// Prepares the text that is held, whether or not its sentence has ended.
    pub fn flush(&mut self) -> Result<()> {
        let mut settled = String::new();
        self.lines.flush(&mut settled)?;
        self.cut(&settled)?;
        let passage = self.cutter.flush();
        self.held_chars = self.held_chars.min(self.cutter.held_chars);
        if passage.is_empty() { Ok(()) } else { self.prepare(&passage) }
    }

    /// The characters that wait for the end of their sentence.
    pub fn held_chars(&self) -> usize {
        self.held_chars
    }

    pub fn held_ending(&self) -> HeldEnding {
        if self.lines.holds_words() { HeldEnding::Open } else { self.cutter.ending() }
    }

    pub fn ready_pieces(&self) -> usize {
        self.packer.ready_pieces()
    }

    /// The pieces that are ready. They end in the pause that is due so far only if `pauses`.
    pub fn take(&mut self, pauses: bool) -> PreparedText {
        PreparedText { warnings: self.markup.warnings.to_vec(), ..self.packer.take(pauses) }
    }

    /// The last pieces, once the text has been flushed. A text with no words at all is an error.
    pub fn finish(&mut self) -> Result<PreparedText> {
        Ok(PreparedText { warnings: self.markup.warnings.to_vec(), ..self.packer.finish()? })
    }

    fn prepare(&mut self, passage: &str) -> Result<()> {
        let (blocks, last_pause) = self.parse(passage)?;
        if !blocks.is_empty() {
            let texts = blocks.iter().map(|block| block.words.text.as_str());
            let language = self.language.get_or_insert_with(|| EnglishDetector::new(texts));
            self.packer.push_blocks(&blocks, language, &self.lexicon, &self.markup.warnings)?;
        }
        // Any passage ends as a paragraph would. Whether it was one shows when the next is parsed.
        if last_pause > Pause::Paragraph {
            self.packer.pause(last_pause);
        }
        self.remember(passage);
        Ok(())
    }

    fn parse(&mut self, passage: &str) -> Result<(Vec<TextBlock>, Pause)> {
        if !self.context.is_empty() {
            let joined = format!("{} {SEAM}.{passage}", self.context);
            let (mut blocks, last_pause) = document::blocks(&joined, &mut self.markup)?;
            // The seam is lost if a flush came inside something that isn't spoken, such as a link.
            if let Some(at) = blocks.iter().position(|block| block.words.text.contains(SEAM)) {
                let after = blocks[at].words.text.rsplit(SEAM).next().unwrap_or_default();
                let words = blocks[at].words.part(after.strip_prefix('.').unwrap_or(after).trim());
                let rest =
                    (!words.text.is_empty()).then_some(TextBlock { pause: Pause::None, words });
                blocks.splice(..=at, rest);
                return Ok((blocks, last_pause));
            }
        }
        document::blocks(passage, &mut self.markup)
    }

    fn remember(&mut self, passage: &str) {
        self.context += passage;
        let line = self.context.rsplit('\n').next().unwrap_or_default();
        let is_prose = line.contains(char::is_alphanumeric) && !line.contains('|');
        if !is_prose || line.len() > MAX_CONTEXT_BYTES {
            self.context = PLAIN_CONTEXT.to_owned();
        } else if self.context.len() > MAX_CONTEXT_BYTES {
            self.context = line.to_owned();
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::text::{jumble, prepare};

    const STYLE: Style =
        Style { max_chars: 200, pack: false, tags: true, phonemes: true, english: true };

    fn outline(PreparedText { pieces, pauses, .. }: PreparedText) -> String {
        let texts = pieces.iter().map(|piece| piece.text.as_str()).chain([""]);
        pauses.iter().zip(texts).map(|(pause, text)| pause.sign() + text).collect()
    }

    /// Takes the pieces after every character, and flushes at each `¬`.
    fn grown(text: &str) -> String {
        let (mut growing, mut said) = (GrowingText::new(&STYLE, Lexicon::default(), 1.0), vec![]);
        for c in text.chars() {
            if c == '¬' { growing.flush() } else { growing.push(&c.to_string()) }.unwrap();
            said.push(outline(growing.take(false)));
        }
        growing.flush().unwrap();
        said.concat() + &outline(growing.finish().unwrap())
    }

    #[test]
    fn a_text_that_comes_a_character_at_a_time_is_read_as_the_whole_is() {
        for text in [
            include_str!("../../../tests/data/chapter.md"),
            include_str!("../../../tests/data/prose.txt"),
            "Dr. Smith owes $1,234.56 by 9:30 p.m. Monday. It was no. 1 in May. I said no. 3 left.",
            "Sure! **Here it is. Read on.**\n\n1. One. More\n1. Two\n1. Three.\n\n## Next\nEnd.",
            "- Loose one.\n\n- Loose two\n\nIt ended. [2] Then\nit wrapped.\r\n\r\nRun:\n```\na = 1. B\n```\nDone.",
            "<speak>One. <p>Two. <odd x>Three.</p> <break time='1s'/> Four.<break time='2s'/></speak>",
            "<|speaker:0|>[soft. Low] Take 2. Again.\n\nMore. <|speaker:1|>No. Never.",
            "Report\r\nIt opened.\r\nWe grew\r\n•\tPeas\r\no\tSnow peas\r\nAll did.\r\nheat: 2 °C\nair: 5 hPa",
            "The council agreed on Monday to re-\nduce a well-\nknown cost. It told Mayor\nJones of the U.S.\nArmy.\nNext",
            "Look that up.The PIN is 1905... OR IS IT? Open Mon. to Fri. Closed Sat. Dec. 5 (all day).",
            "Das ist nicht 1. Kapitel 3. It is 2. 我有3个。好吗？好",
        ] {
            let whole = prepare(text, &STYLE, &Lexicon::default(), 1.0).unwrap();
            assert_eq!(grown(text), outline(whole));
        }
    }

    #[test]
    fn any_mixture_of_lines_is_read_as_the_whole_is() {
        let parts: Vec<_> = "Spring Report|It opened in May.|and it went on for a very long time with Anna|The end|re-|duce|\
                             •\tPeas|o\tKale|heat: 21 °C|2. Two|He asked Dr.|12 came,|".split('|').collect();
        let mut rng = ChaCha8Rng::seed_from_u64(8);
        for _ in 0..500 {
            let lines = (0..rng.random_range(1..8)).map(|_| jumble(&mut rng, &parts, 1) + "\n");
            let text = lines.collect::<String>() + "Done.";
            assert_eq!(
                grown(&text),
                outline(prepare(&text, &STYLE, &Lexicon::default(), 1.0).unwrap()),
                "{text:?}"
            );
        }
    }

    /// The `^` follows the character that makes each piece ready.
    #[test]
    fn no_sentence_waits_for_the_next_line() {
        for marked in [
            "Hi.\n^Go. ^On",
            "Title\nIt began. ^So",
            "Buy:\n- ^eggs\n•\tm^ilk",
            "# A\n^b\n\n^c",
            "好。^\n好。^",
        ] {
            let (mut growing, mut found) =
                (GrowingText::new(&STYLE, Lexicon::default(), 1.0), String::new());
            for c in marked.replace('^', "").chars() {
                growing.push(&c.to_string()).unwrap();
                found
                    .extend([c].into_iter().chain(growing.take(false).pieces.first().map(|_| '^')));
            }
            assert_eq!(found, marked);
        }
    }

    #[test]
    fn a_flush_speaks_what_is_held_and_the_text_goes_on() {
        assert_eq!(grown("It is 2¬¬Dr. Lee came.¬\n\nSo¬ on"), "It is two·Doctor Lee came.¶So·on");
        assert_eq!(grown("See [it](a¬b) now."), "See [it](a·b) now.");
    }

    #[test]
    fn every_word_is_spoken_once_and_in_order() {
        let noise = [
            " ",
            " ",
            "\n",
            "\n\n",
            ". ",
            "! ",
            "*",
            "**",
            "_",
            "`",
            "# ",
            "- ",
            "> ",
            "[",
            "]",
            "|",
            "1. ",
            "Dr. ",
            "語。",
            "\" ",
            "¬",
            "\n---\n",
            "<|speaker:1|>",
            "\u{10FFFD}",
            "\\",
        ];
        let mut rng = ChaCha8Rng::seed_from_u64(5);
        for _ in 0..500 {
            let words: Vec<_> = ('α'..='ω').take(rng.random_range(1..25)).collect();
            let text: String =
                words.iter().map(|word| format!("{word}{}", jumble(&mut rng, &noise, 2))).collect();
            let said = Vec::from_iter(grown(&text).chars().filter(|c| words.contains(c)));
            assert_eq!(said, words, "{text:?}");
        }
    }
}
