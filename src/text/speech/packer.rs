//! Turns blocks of text into spoken sentences, and fits those into pieces.

use anyhow::Result;

use super::document::{MAX_BREAK, TextBlock};
use super::english::{self, EnglishDetector};
use super::lexicon::Lexicon;
use super::pause::Pause;
use super::piece::{Edit, Piece};
use super::prepared::PreparedText;
use super::style::Style;
use super::{phrasing, tags};
use crate::error::{NothingToSpeak, reject};
use crate::text::clean::GROUP_SPACE;
use crate::text::script::joiner;
use crate::text::sentences::{self, WIDE_CHAR, length};
use crate::warning::Warnings;

pub(super) struct Packer {
    style: Style,
    pieces: Vec<Piece>,
    /// Whether there has been a piece, which may have been taken since.
    has_begun: bool,
    /// The pause before each piece.
    pauses: Vec<Pause>,
    /// The pause since the last piece.
    pause: Pause,
    /// The strongest pause that may fall inside a piece, where its length is up to the model.
    packed_pause: Pause,
    /// The tag that starts each piece of this turn, or nothing.
    speaker: String,
    /// The length of the last piece, while more may be added to it.
    open: Option<usize>,
}

impl Packer {
    pub fn new(style: &Style, pause_scale: f32) -> Self {
        // Silence can be added only between pieces.
        let packed_pause = if pause_scale > 0.0 { Pause::None } else { Pause::Item };
        Self {
            style: *style,
            pieces: Vec::new(),
            has_begun: false,
            pauses: Vec::new(),
            pause: Pause::None,
            packed_pause,
            speaker: String::new(),
            open: None,
        }
    }

    pub fn push_blocks(
        &mut self,
        blocks: &[TextBlock],
        language: &mut EnglishDetector,
        lexicon: &Lexicon,
        warnings: &Warnings,
    ) -> Result<()> {
        let style = self.style;
        for block in blocks {
            self.pause(block.pause);
            for (speaker, turn) in tags::turns(&block.words.text) {
                if let Some(speaker) = speaker {
                    self.start_turn(speaker);
                }
                for written in sentences::split(turn, style.tags) {
                    let mut sentence = block.words.part(written);
                    sentence.rewrite(|text| lexicon.edits(text, &style, warnings));
                    if style.english && language.is_english(written) {
                        english::read(&mut sentence, style.tags);
                    }
                    sentence.rewrite(plain_spaces);
                    if style.tags {
                        sentence.unwrite_tags();
                    }
                    self.push_phrases(&sentence)?;
                }
            }
        }
        Ok(())
    }

    pub fn pause(&mut self, pause: Pause) {
        self.pause = self.pause.and(pause).min(Pause::Break(MAX_BREAK));
    }

    fn start_turn(&mut self, speaker: &str) {
        self.open = None;
        if self.style.tags {
            speaker.clone_into(&mut self.speaker);
        }
    }

    fn push_phrases(&mut self, sentence: &Piece) -> Result<()> {
        for (phrase, pause) in phrasing::phrases(&sentence.text, self.style.tags) {
            let mut phrase = sentence.part(phrase);
            if pause == Pause::Phrase {
                phrase.rewrite(phrasing::comma);
            }
            self.push(&phrase)?;
            self.pause(pause);
        }
        Ok(())
    }

    fn push(&mut self, sentence: &Piece) -> Result<()> {
        let Style { max_chars, pack, tags, .. } = self.style;
        let room = max_chars.saturating_sub(self.speaker.len());
        if room < WIDE_CHAR {
            reject!(InvalidInput, "pieces of {max_chars} characters leave no room for any text");
        }
        let parts = sentences::cut(&sentence.text, room, tags);
        for part in parts.into_iter().filter(|part| part.contains(char::is_alphanumeric)) {
            let pause = std::mem::take(&mut self.pause);
            if let (Some(used), Some(last)) = (&mut self.open, self.pieces.last_mut())
                && pause <= self.packed_pause
            {
                let space = joiner(&last.text, part);
                *used += space.len() + length(part);
                if *used <= max_chars {
                    last.text += space;
                    last.push(sentence.part(part));
                    continue;
                }
            }
            let mut piece = Piece::default();
            piece.push_reading("", &self.speaker);
            piece.push(sentence.part(part));
            self.open = (pack && self.has_begun).then(|| length(&piece.text));
            self.pauses.push(if self.has_begun { pause } else { at_an_end(pause) });
            self.pieces.push(piece);
            self.has_begun = true;
        }
        Ok(())
    }

    pub fn ready_pieces(&self) -> usize {
        self.pieces.len()
    }

    /// The pieces so far. With `pauses`, they end in the pause that is due. It stays due, since
    /// silence that has been given counts towards the next pause.
    pub fn take(&mut self, pauses: bool) -> PreparedText {
        self.open = None;
        self.pauses.push(if pauses && self.has_begun { self.pause } else { Pause::None });
        let (pieces, pauses) = (std::mem::take(&mut self.pieces), std::mem::take(&mut self.pauses));
        PreparedText { pieces, pauses, warnings: Vec::new() }
    }

    pub fn finish(&mut self) -> Result<PreparedText> {
        if !self.has_begun {
            return Err(NothingToSpeak::error());
        }
        self.pause = at_an_end(self.pause);
        Ok(self.take(true))
    }
}

fn plain_spaces(sentence: &str) -> Vec<Edit> {
    let spaces = sentence.match_indices(GROUP_SPACE);
    spaces.map(|(at, space)| (at..at + space.len(), " ".to_owned())).collect()
}

/// Structure separates words, so it makes no pause before the first or after the last.
fn at_an_end(pause: Pause) -> Pause {
    if matches!(pause, Pause::Break(_)) { pause } else { Pause::None }
}
