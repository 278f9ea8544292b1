//! A position in a sentence, and the steps that reading rules are made of.

use std::ops::RangeBounds;

use crate::text::script::is_closer;

/// How far a rule looks, so that a text with no spaces takes no longer than any other.
const NEAR_BYTES: usize = 100;

/// Cheap to copy: look ahead by stepping a copy.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub fn before(self) -> &'a str {
        &self.text[..self.at]
    }

    pub fn rest(self) -> &'a str {
        &self.text[self.at..]
    }

    /// The end of the text behind the cursor, for a rule that reads several words of it.
    pub fn behind(self) -> &'a str {
        &self.before()[self.text.ceil_char_boundary(self.at.saturating_sub(NEAR_BYTES))..]
    }

    /// The same, ahead of the cursor.
    pub fn ahead(self) -> &'a str {
        &self.rest()[..self.rest().floor_char_boundary(NEAR_BYTES)]
    }

    /// The text from an earlier cursor to this one.
    pub fn since(self, start: Self) -> &'a str {
        &self.text[start.at..self.at]
    }

    /// Whether this is the start of the sentence or follows a space.
    pub fn after_space(self) -> bool {
        self.at == 0 || self.before().ends_with(' ')
    }

    /// The letters and digits before the space behind the cursor.
    pub fn previous_word(self) -> &'a str {
        let before = self.before().strip_suffix(' ').unwrap_or_default();
        &before[before.trim_end_matches(char::is_alphanumeric).len()..]
    }

    /// The same, past the dot of an abbreviation.
    pub fn previous_word_or_abbreviation(self) -> &'a str {
        let before = self.before().strip_suffix(' ').unwrap_or_default().trim_end_matches('.');
        &before[before.trim_end_matches(char::is_alphanumeric).len()..]
    }

    /// The letters after the space ahead of the cursor.
    pub fn next_word(mut self) -> &'a str {
        self.eat(" ").map_or("", |()| self.word())
    }

    /// Whether a number comes next, directly or after a space.
    pub fn before_number(mut self) -> bool {
        self.skip(" ");
        self.rest().starts_with(|c: char| c.is_ascii_digit())
    }

    /// Runs `steps`, and goes back if they fail.
    pub fn attempt<T>(&mut self, steps: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut copy = *self;
        let found = steps(&mut copy)?;
        *self = copy;
        Some(found)
    }

    pub fn take(&mut self, bytes: usize) -> &'a str {
        let taken = &self.rest()[..bytes];
        self.at += bytes;
        taken
    }

    pub fn take_char(&mut self, wanted: impl Fn(char) -> bool) -> Option<&'a str> {
        let next = self.rest().chars().next().filter(|&c| wanted(c))?;
        Some(self.take(next.len_utf8()))
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest().find(|c| !wanted(c)).unwrap_or(self.rest().len()))
    }

    /// Steps over `text` if it comes next.
    pub fn skip(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    /// Steps over `text`, which must come next.
    pub fn eat(&mut self, text: &str) -> Option<()> {
        self.skip(text).then_some(())
    }

    /// Steps over the first of `options` that comes next.
    pub fn one_of(&mut self, options: &[&'static str]) -> Option<&'static str> {
        options.iter().copied().find(|option| self.skip(option))
    }

    /// Steps over `text` unless that would stop inside a word.
    pub fn whole(&mut self, text: &str) -> Option<()> {
        self.attempt(|c| c.eat(text).and_then(|()| c.boundary()))
    }

    /// Succeeds unless a letter or digit comes next.
    pub fn boundary(self) -> Option<()> {
        (!self.rest().starts_with(char::is_alphanumeric)).then_some(())
    }

    /// Succeeds unless the number behind the cursor goes on, as in `1.5` and `1,000`.
    pub fn number_end(self) -> Option<()> {
        let goes_on = matches!(self.rest().as_bytes(), [b'.' | b',' | b':', b'0'..=b'9', ..]);
        self.boundary().filter(|()| !goes_on)
    }

    /// Steps over the dot of an abbreviation, unless it is also the sentence's full stop.
    pub fn skip_dot(&mut self) {
        if self.rest().strip_prefix('.').is_some_and(|after| !after.chars().all(is_closer)) {
            self.at += 1;
        }
    }

    /// A run of letters, perhaps empty.
    pub fn word(&mut self) -> &'a str {
        self.take_while(char::is_alphabetic)
    }

    /// A whole run of digits, if there are `count` of them.
    pub fn digits(&mut self, count: impl RangeBounds<usize>) -> Option<&'a str> {
        self.attempt(|c| {
            Some(c.take_while(|c| c.is_ascii_digit())).filter(|run| count.contains(&run.len()))
        })
    }

    /// The value of a run of `count` digits, if it is among `values`.
    pub fn integer(
        &mut self,
        count: impl RangeBounds<usize>,
        values: impl RangeBounds<u64>,
    ) -> Option<u64> {
        self.attempt(|c| c.digits(count)?.parse().ok().filter(|value| values.contains(value)))
    }

    /// Steps over one mark, or a whole word or name such as `MP3`, `file_2` or `H2.5`.
    pub fn token(&mut self) -> &'a str {
        let start = self.at;
        while !self.take_while(|c| c.is_alphanumeric() || c == '_').is_empty() {
            let in_number = self.before().ends_with(|c: char| c.is_ascii_digit());
            if !(in_number && self.number_end().is_none() && self.skip(".")) {
                break;
            }
        }
        if self.at == start {
            self.take_char(|_| true);
        }
        &self.text[start..self.at]
    }
}
