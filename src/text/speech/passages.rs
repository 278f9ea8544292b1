//! Where text that is still being written can be cut, so that what comes before can be spoken.
//!
//! It sees one character at a time, so the cuts can't depend on how the text arrives. A cut that it
//! misses only delays the speech: each passage is split into sentences again, as any text is.

use crate::text::clean::single_spaced;
use crate::text::script::{is_closer, is_stop, is_wide};
use crate::text::sentences;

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
/// A bracket, a backtick or a bar may be just a character of the text. So what it seems to open is
/// given up after this many characters.
const PATIENCE: usize = 160;
const DOUBTFUL_SPANS: [&str; 4] = ["]", "`", "\"", "|>"];
/// A line's first bytes tell a heading, a list item or a code fence.
const LINE_HEAD: usize = 12;
/// The bytes before a stop that can decide whether it ends a sentence.
const LOOK_BACK: usize = 80;
/// The words after a stop that can.
const LOOK_AHEAD: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum HeldEnding {
    /// It ends as a sentence does, or nothing is held.
    Whole,
    /// Its full stop may be a decimal point, or that of `Dr.` before a name.
    Doubtful,
    Open,
}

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
    /// The characters since that span opened, and since the paragraph's last bar.
    since_span: usize,
    since_bar: Option<usize>,
    /// The paragraph is surely a table or front matter.
    is_marked_whole: bool,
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
        let may_cut = !is_open && self.awaited.is_none() && !self.is_whole() && !self.is_heading();
        let cut = cut.or((is_wide_end && may_cut).then_some(self.text_end));
        cut.filter(|cut| *cut > 0).map(|cut| self.take(cut))
    }

    /// Gives all the text that is held, which may be none.
    pub fn flush(&mut self) -> String {
        (self.awaited, self.in_wide_quotes) = (None, false);
        self.take(self.text_end)
    }

    /// How the text that is held would read if nothing followed it.
    pub fn ending(&self) -> HeldEnding {
        if self.text_end == 0 {
            return HeldEnding::Whole;
        }
        let is_open = self.in_fence || self.awaited.is_some() || self.is_whole();
        let stop = stop_before(&self.held, self.text_end);
        let Some((before, marks)) = stop.filter(|_| !is_open && !is_marker(self.line.trim_end()))
        else {
            return HeldEnding::Open;
        };
        let may_be_point = marks == "." && before.ends_with(|c: char| c.is_ascii_digit());
        match [" Name", " The end"].map(|after| sentences::ends_sentence(before, marks, after)) {
            [true, _] if !may_be_point => HeldEnding::Whole,
            [false, false] => HeldEnding::Open,
            _ => HeldEnding::Doubtful,
        }
    }

    fn cut_before(&mut self, space: char) -> Option<usize> {
        if space == '\n' && self.line.is_empty() {
            self.awaited = self.awaited.filter(|end| LONG_SPANS.contains(end));
            (self.is_marked_whole, self.since_bar, self.in_wide_quotes) = (false, None, false);
            return self.awaited.is_none().then_some(self.text_end);
        }
        if self.awaited.is_some() || self.is_whole() {
            None
        } else if self.is_heading() {
            (space == '\n').then_some(self.text_end)
        } else if self.text_end < self.held.len() {
            None
        } else if is_marker(&self.line) {
            // A number other than 1 may end a wrapped sentence. If not, a blank line comes before it.
            let is_item = !self.line.ends_with(['.', ')']) || matches!(&*self.line, "1." | "1)");
            if is_item { Some(self.last_line_end) } else { self.after_word() }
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
        self.since_span += 1;
        self.since_bar = self.since_bar.map(|count| count + 1);
        self.awaited.take_if(|end| self.since_span > PATIENCE && DOUBTFUL_SPANS.contains(end));
        if !c.is_whitespace() {
            self.text_end = self.held.len();
        }
        if c == '\n' {
            self.in_fence ^= self.is_fence();
            self.is_marked_whole |= self.line.trim_end() == "---" || self.is_table_rule();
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
                (self.awaited, self.since_span) = (span.map(|(_, end)| *end), 0);
                if c == '|' && self.awaited.is_none() {
                    self.since_bar = Some(0);
                    self.is_marked_whole |= self.line.starts_with('|');
                }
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

    /// Whether the paragraph is read only as a whole, as a table is.
    fn is_whole(&self) -> bool {
        self.is_marked_whole || self.since_bar.is_some_and(|count| count <= PATIENCE)
    }

    /// Whether the line is the one under a table's header.
    fn is_table_rule(&self) -> bool {
        self.since_bar.is_some() && self.line.trim_start_matches(':').starts_with("---")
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
    matches!(start, "-" | "*" | "+")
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

    #[test]
    fn held_text_is_whole_only_if_it_ends_as_a_sentence_does() {
        let whole = [
            "",
            "Let me look that up.",
            "Ready?",
            "Hmm...",
            "He said \"Go.\" ",
            "At 9 a.m.",
            "**Done.**",
            "「はい。」",
        ];
        let open = ["Let me look", "Ask Mr.", "Steps:\n1.", "See [one.", "```\na.", "| a. | b."];
        for (texts, ending) in [
            (&whole[..], HeldEnding::Whole),
            (&["It costs $3.", "Ask Dr.", "Plan B.", "In the U.S."], HeldEnding::Doubtful),
            (&open, HeldEnding::Open),
        ] {
            for text in texts {
                let mut cutter = PassageCutter::default();
                text.chars().for_each(|c| _ = cutter.push(c));
                assert_eq!(cutter.ending(), ending, "{text}");
            }
        }
    }

    #[test]
    fn a_stray_mark_holds_a_paragraph_back_only_briefly_and_a_table_is_kept_whole() {
        let first_passage = |start: &str| {
            let (mut cutter, text) = (PassageCutter::default(), "It goes on. ".repeat(50));
            start.chars().chain(text.chars()).find_map(|c| cutter.push(c))
        };
        for start in ["Pick x in [0, 1). ", "Press the ` key. ", "Home | News. ", "Say a=\"b. "] {
            let passage = first_passage(start).unwrap();
            assert!(passage.starts_with(start) && passage.len() < PATIENCE + 40, "{passage}");
        }
        for start in ["| A | ", "A | B\n--- | ---\nC | ", "<!-- "] {
            assert_eq!(first_passage(start), None, "{start}");
        }
    }
}
