//! Text as it is to be spoken, which remembers how it was written.
//!
//! Every step that changes words (an SSML alias, the lexicon, the readings) does so through
//! [`Piece::rewrite`], so captions can show `$12.50` for as long as its reading lasts.

use std::ops::Range;

use super::tags;
use crate::text::script::{Gap, joiner, spoken_length};

/// Text to speak in one go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Piece {
    pub text: String,
    /// The parts of `text` that were written otherwise, in order. None is empty.
    changes: Vec<WrittenWord>,
}

/// A word as it was written, with its punctuation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WrittenWord {
    pub text: String,
    /// The bytes of its piece's text that read it.
    pub spoken: Range<usize>,
}

/// Bytes of a text, and what is spoken in their place.
pub(super) type Edit = (Range<usize>, String);

impl Piece {
    /// Text that is spoken as it is written.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), changes: Vec::new() }
    }

    /// The written words, in order. A mark that stands alone goes with its neighbour, and a
    /// Chinese or Japanese character is a word.
    pub fn words(&self) -> Vec<WrittenWord> {
        let (mut words, mut start) = (Vec::<WrittenWord>::new(), 0);
        while start < self.text.len() {
            let spoken = start..self.word_end(start);
            let (text, said) = (self.written_at(spoken.clone()), &self.text[spoken.clone()]);
            start = spoken.end + usize::from(self.text[spoken.end..].starts_with(' '));
            let is_mark = |text: &str| !text.contains(char::is_alphanumeric);
            match words.last_mut() {
                _ if text.trim().is_empty() => {}
                Some(last) if is_mark(said) || is_mark(&self.text[last.spoken.clone()]) => {
                    last.text.extend([joiner(&last.text, &text), text.trim()]);
                    last.spoken.end = spoken.end;
                }
                _ => words.push(WrittenWord { text: text.trim().to_owned(), spoken }),
            }
        }
        words
    }

    /// Applies the edits that `step` finds for the text, which are in order and don't overlap.
    pub(super) fn rewrite(&mut self, step: impl FnOnce(&str) -> Vec<Edit>) {
        let edits = step(&self.text);
        if edits.is_empty() {
            return;
        }
        let mut out = Self::default();
        let (mut edits, mut changes) =
            (edits.into_iter().peekable(), self.changes.iter().map(|it| &it.spoken).peekable());
        let mut at = 0;
        loop {
            let starts = [edits.peek().map(|it| it.0.start), changes.peek().map(|it| it.start)];
            let Some(start) = starts.into_iter().flatten().min() else { break };
            out.text += &self.text[at..start];
            // Edits and earlier changes that overlap become one change.
            let (mut spoken, mut end) = (String::new(), start);
            at = start;
            loop {
                let joins = |span: &Range<usize>| span.start == start || span.start < end;
                if let Some((span, text)) = edits.next_if(|it| joins(&it.0)) {
                    spoken.extend([&self.text[at..span.start], &text]);
                    (at, end) = (span.end, end.max(span.end));
                } else if let Some(span) = changes.next_if(|it| joins(it)) {
                    end = end.max(span.end);
                } else {
                    break;
                }
            }
            spoken += &self.text[at..end];
            out.push_reading(&self.written_at(start..end), &spoken);
            at = end;
        }
        out.text += &self.text[at..];
        *self = out;
    }

    /// Leaves each `[style]` tag out of the written words, since it is not spoken.
    pub(super) fn unwrite_tags(&mut self) {
        for (at, _) in self.text.match_indices('[') {
            let rest = &self.text[at..];
            let tag = tags::leading(rest, true).filter(|_| !self.text[..at].ends_with('['));
            let Some(tag) = tag.filter(|tag| !tag.starts_with("[[")) else { continue };
            let spoken = at..at + tag.len();
            if self.changes_at(spoken.clone()).next().is_none() {
                let index = self.changes.partition_point(|change| change.spoken.start < at);
                self.changes.insert(index, WrittenWord { text: String::new(), spoken });
            }
        }
    }

    /// The piece that `part`, a slice of this one's text, makes. A reading that is cut in two is
    /// written in the first half.
    pub(super) fn part(&self, part: &str) -> Self {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        let end = start + part.len();
        let inside = |WrittenWord { text, spoken }: &WrittenWord| WrittenWord {
            text: if spoken.start < start { String::new() } else { text.clone() },
            spoken: spoken.start.max(start) - start..spoken.end.min(end) - start,
        };
        Self { text: part.to_owned(), changes: self.changes_at(start..end).map(inside).collect() }
    }

    pub(super) fn push(&mut self, next: Self) {
        let shift = self.text.len();
        self.text += &next.text;
        self.changes.extend(next.changes.into_iter().map(|WrittenWord { text, spoken }| {
            WrittenWord { text, spoken: spoken.start + shift..spoken.end + shift }
        }));
    }

    /// Adds `spoken`, and shares its words out among those that were `written`.
    pub(super) fn push_reading(&mut self, mut written: &str, mut spoken: &str) {
        // Spaces that a reading adds at its start belong to no word, so that a cut can't lose one.
        if !written.starts_with(' ') && !spoken.trim_start().is_empty() {
            let words = spoken.trim_start();
            self.push_change("", &spoken[..spoken.len() - words.len()]);
            spoken = words;
        }
        while let Some((word, rest)) = written.split_once(' ')
            && let Some(end) = share_of(word, rest, spoken)
        {
            self.push_change(word, &spoken[..end]);
            self.text.push(' ');
            (written, spoken) = (rest, &spoken[end + 1..]);
        }
        self.push_change(written, spoken);
    }

    fn push_change(&mut self, written: &str, spoken: &str) {
        let start = self.text.len();
        self.text += spoken;
        if written != spoken && !spoken.is_empty() {
            let spoken = start..self.text.len();
            self.changes.push(WrittenWord { text: written.to_owned(), spoken });
        }
    }

    fn changes_at(&self, span: Range<usize>) -> impl Iterator<Item = &WrittenWord> {
        let first = self.changes.partition_point(|change| change.spoken.end <= span.start);
        self.changes[first..].iter().take_while(move |change| change.spoken.start < span.end)
    }

    /// How `span`, which cuts no change in two, was written.
    fn written_at(&self, span: Range<usize>) -> String {
        let (mut written, mut at) = (String::new(), span.start);
        for change in self.changes_at(span.clone()) {
            written.extend([&self.text[at..change.spoken.start], &change.text]);
            at = change.spoken.end;
        }
        written + &self.text[at..span.end]
    }

    /// The first gap after byte `at` that is inside no change and no `[[phonemes]]`.
    fn word_end(&self, mut at: usize) -> usize {
        loop {
            let rest = &self.text[at..];
            let first = rest.chars().next().map_or(0, char::len_utf8);
            at += tags::leading_phonemes(rest).map_or(first, str::len);
            at = self.changes_at(at..at).next().map_or(at, |change| change.spoken.end);
            let starts_change = self.changes_at(at..at + 1).next().is_some();
            if Gap::at(&self.text, at) > Gap::Inside
                && !(starts_change && self.text[at..].starts_with([' ', ',']))
            {
                return at;
            }
        }
    }
}

/// The byte of `spoken` at which the reading of `word` ends, and that of the `rest` begins. That is
/// before the next word if it is spoken as written, and else where the lengths agree best.
fn share_of(word: &str, rest: &str, spoken: &str) -> Option<usize> {
    let next = rest.split(' ').next().filter(|next| !next.is_empty());
    let words = spoken.split("[[").next().unwrap_or_default();
    let spaces = words.match_indices(' ').map(|(at, _)| at);
    // Each written word needs a spoken one.
    let spare = words.matches(' ').count().checked_sub(rest.matches(' ').count())?;
    spaces.take(spare).min_by_key(|&at| {
        let meets_next = next == spoken[at + 1..].split(' ').next();
        (!meets_next, at.abs_diff(spoken_length(word)))
    })
}

/// `text` after one step.
#[cfg(test)]
pub(super) fn edited(text: &str, step: impl FnOnce(&str) -> Vec<Edit>) -> String {
    let mut piece = Piece::new(text);
    piece.rewrite(step);
    piece.text
}
