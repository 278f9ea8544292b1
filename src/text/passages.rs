//! Where text that is still being written can be cut, so that what comes before can be spoken.
//!
//! It sees one character at a time, so the cuts can't depend on how the text arrives. A cut that it
//! misses only delays the speech: each passage is split into sentences again, as any text is.

use super::clean::single_spaced;
use super::script::{is_closer, is_stop, is_wide};
use super::sentences;

/// What starts and ends each kind of markup that can't be cut. The first that matches counts.
const SPANS: [(&str, &str); 10] = [
    ("<!--", "-->"),
    ("<![CDATA[", "]]>"),
    ("<sub ", "</sub>"),
    ("<phoneme ", "</phoneme>"),
    ("<desc>", "</desc>"),
    ("<metadata>", "</metadata>"),
    ("<|", "|>"),
    ("=\"", "\""),
    ("[", "]"),
    ("`", "`"),
];
/// These ends are waited for past the end of a paragraph.
const LONG_SPANS: [&str; 2] = ["-->", "]]>"];
/// A line's first bytes tell a heading, a list item or a code fence.
const LINE_HEAD: usize = 12;
/// The bytes before a stop that can decide whether it ends a sentence.
const LOOK_BACK: usize = 80;
/// The words after a stop that can.
const LOOK_AHEAD: usize = 2;

#[derive(Default)]
pub(super) struct PassageCutter {
    held: String,
    pub held_chars: usize,
    /// The bytes of `held` up to its last character that is not white space.
    text_end: usize,
    /// The same, as it was when the current line began.
    last_line_end: usize,
    /// The start of the current line, without its indent.
    line: String,
    /// The end of the span that is open.
    awaited: Option<&'static str>,
    in_fence: bool,
    /// The paragraph is a table or front matter, which is read only as a whole.
    is_whole: bool,
    in_wide_quotes: bool,
    /// The end of a stop that may be an abbreviation's, and the words that have followed it.
    doubt: Option<(usize, usize)>,
}

impl PassageCutter {
    /// Gives the passage that this character completes, if any. It never ends in white space.
    pub fn push(&mut self, c: char) -> Option<String> {
        let is_open = self.in_fence || self.is_fence();
        let cut = if c.is_whitespace() && !is_open { self.cut_before(c) } else { None };
        self.note(c);
        // Chinese and Japanese have no space after a sentence to wait for.
        let is_wide_end = is_stop(c) && is_wide(c) && !self.in_wide_quotes;
        let may_cut = !is_open && self.awaited.is_none() && !self.is_whole && !self.is_heading();
        let cut = cut.or((is_wide_end && may_cut).then_some(self.text_end));
        cut.filter(|cut| *cut > 0).map(|cut| self.take(cut))
    }

    /// Gives all the text that is held, which may be none.
    pub fn flush(&mut self) -> String {
        (self.awaited, self.in_wide_quotes) = (None, false);
        self.take(self.text_end)
    }

    fn cut_before(&mut self, space: char) -> Option<usize> {
        if space == '\n' && self.line.is_empty() {
            self.awaited = self.awaited.filter(|end| LONG_SPANS.contains(end));
            (self.is_whole, self.in_wide_quotes) = (false, false);
            return self.awaited.is_none().then_some(self.text_end);
        }
        if self.awaited.is_some() || self.is_whole {
            None
        } else if self.is_heading() {
            (space == '\n').then_some(self.text_end)
        } else if self.text_end < self.held.len() {
            None
        } else if is_marker(&self.line) {
            Some(self.last_line_end)
        } else {
            self.after_word()
        }
    }

    /// The end of a sentence that the word which has just ended makes certain.
    fn after_word(&mut self) -> Option<usize> {
        let stop = stop_before(&self.held, self.text_end);
        if stop.is_some_and(|(before, marks)| sentences::surely_ends(before, marks)) {
            return Some(self.text_end);
        }
        let earlier = self.doubt.take();
        self.doubt = stop.map(|_| (self.text_end, 0));
        let (end, words) = earlier?;
        if self.doubt.is_none() && words + 1 < LOOK_AHEAD {
            self.doubt = Some((end, words + 1));
            return None;
        }
        let (before, marks) = stop_before(&self.held, end)?;
        let after = format!(" {}", single_spaced(&self.held[end..]));
        sentences::ends_sentence(before, marks, &after).then_some(end)
    }

    fn note(&mut self, c: char) {
        self.held.push(c);
        self.held_chars += 1;
        if !c.is_whitespace() {
            self.text_end = self.held.len();
        }
        if c == '\n' {
            self.in_fence ^= self.is_fence();
            self.is_whole |= self.line.trim_end() == "---";
            (self.line, self.last_line_end) = (String::new(), self.text_end);
            return;
        }
        if self.line.len() < LINE_HEAD && !(self.line.is_empty() && c.is_whitespace()) {
            self.line.push(c);
        }
        if self.in_fence || self.is_fence() {
            self.awaited = self.awaited.filter(|end| LONG_SPANS.contains(end));
            return;
        }
        match self.awaited {
            Some(end) if self.ends_with(end) => self.awaited = None,
            Some(_) => {}
            None => {
                // `<![` would be taken for a bracket before it is known to start `<![CDATA[`.
                let starts = |(start, _): &&(&str, &str)| self.ends_with(start);
                let span = SPANS.iter().find(starts).filter(|_| !self.ends_with("<!["));
                self.awaited = span.map(|(_, end)| *end);
                self.is_whole |= c == '|' && self.awaited.is_none();
            }
        }
        if matches!(c, '「' | '『' | '（' | '“' | '」' | '』' | '）' | '”') {
            self.in_wide_quotes = !is_closer(c);
        }
    }

    fn take(&mut self, end: usize) -> String {
        self.text_end -= end;
        self.held_chars -= self.held[..end].chars().count();
        self.last_line_end = self.last_line_end.saturating_sub(end);
        self.doubt = self.doubt.filter(|(at, _)| *at > end).map(|(at, words)| (at - end, words));
        self.held.drain(..end).collect()
    }

    fn ends_with(&self, mark: &str) -> bool {
        let start = self.held.len().saturating_sub(mark.len());
        self.held.as_bytes()[start..].eq_ignore_ascii_case(mark.as_bytes())
    }

    fn is_fence(&self) -> bool {
        self.line.starts_with("```") || self.line.starts_with("~~~") && !self.line.contains(' ')
    }

    fn is_heading(&self) -> bool {
        self.line.starts_with('#') && self.line.trim_start_matches('#').starts_with(' ')
    }
}

/// Whether a line that has this and then a space is a heading or a list item.
fn is_marker(start: &str) -> bool {
    let is_run = |text: &str, of: fn(char) -> bool| !text.is_empty() && text.chars().all(of);
    matches!(start, "-" | "*" | "+" | "•")
        || is_run(start, |c| c == '#')
        || start.strip_suffix(['.', ')']).is_some_and(|it| is_run(it, |c| c.is_ascii_digit()))
}

/// If a stop ends at byte `end`: the line's last words before it, and its marks.
fn stop_before(text: &str, end: usize) -> Option<(&str, &str)> {
    let recent = &text[text.ceil_char_boundary(end.saturating_sub(LOOK_BACK))..end];
    let line = recent.rsplit('\n').next()?.trim_end_matches(['*', '_', '~']);
    let words = line.trim_end_matches(|c| is_stop(c) || is_closer(c));
    let (before, marks) = line.split_at(words.len() + line[words.len()..].find(is_stop)?);
    Some((before.trim_start_matches(|c: char| !c.is_alphanumeric()), marks))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `^` follows each character that completes a passage, and a `/` is where that passage ends.
    #[test]
    fn a_passage_is_given_as_soon_as_it_is_certain() {
        for marked in [
            "Hello there./ ^It costs $1,234.56!/ ^See example.com",
            "Ask Dr. Smith or J. R. Lee./\n^Room no. 5 is free",
            "It rained in the U.S./ Then it ^snowed",
            "\"Why?\" she asked./ ^\"Stop.\"/ He did ^so",
            "**Done.**/ ^See [one. Two](x) and `a. B` or <!-- c. D\n\nE. --> f",
            "# One. Two/\n^Take these:/\n- ^a lamp/\n1. ^a rope/\n\n^End",
            "| A. B | C. D |\n| e | f |/\n\n^```\nOne. Two\n\nThree\n```/\n\n^End",
            "<|speaker:1|>Go./ ^你好。/^「はい。」と言った。/^次",
        ] {
            let (mut cutter, mut found, mut given) = (PassageCutter::default(), String::new(), 0);
            for c in marked.replace(['/', '^'], "").chars() {
                found.push(c);
                if let Some(passage) = cutter.push(c) {
                    given += passage.len() + usize::from(given > 0) * 2;
                    found.insert(given, '/');
                    found.push('^');
                }
            }
            assert_eq!(found, marked);
        }
    }
}
