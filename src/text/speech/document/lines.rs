//! Tells the line ends that a writer typed from those that only wrap a paragraph.
//!
//! In plain text that Word saves, each line is a paragraph. In text from a PDF or a Markdown file, a
//! paragraph has many. One text may have both, so each line end is judged by the lines beside it.
//!
//! The reader sees one character at a time, and holds back only the start of a line. So a text reads
//! the same however it arrives.

use anyhow::Result;

use super::formats;
use crate::text::clean::LINE_END;
use crate::text::script::{is_closer, is_stop, is_wide};
use crate::text::sentences::leads_into;
use crate::text::speech::english::{Role, opens_sentence, role};

const BULLETS: &str = "•◦‣●○▪▫■□◆◇❖►▸➢➤⁃∙·";
/// What Word's bullets turn into without their fonts. They are bullets only before a tab or an indent.
const BARE_BULLETS: &str = "o§Øü¨?–—";
/// The characters in a line that was wrapped.
const WIDTHS: std::ops::RangeInclusive<usize> = 25..=130;
/// A line this long is taken for a wrapped one before any has shown the text's width.
const USUAL_WIDTH: usize = 50;
/// With the next word, a wrapped line would fill at least this share of the width. Letters differ in
/// width, so it is less than all.
const FULL: f32 = 0.8;
/// The most bytes that are held at a line's start, and that are kept of each end of a long one.
const HELD_BYTES: usize = 40;
const KEPT_BYTES: usize = 512;

/// Rewrites a text so that each typed line end has a [`LINE_END`], and each bullet is Markdown's.
#[derive(Default)]
pub struct LineReader {
    line: String,
    /// Whether the start of `line` has been given.
    is_flowing: bool,
    /// The line before, until the start of this one shows how it ends.
    previous: Option<String>,
    /// The length of the latest lines that were surely wrapped.
    width: Option<usize>,
    has_words: bool,
    has_bullets: bool,
    /// Only short lines have come since a colon, as in a list with no bullets.
    follows_colon: bool,
    /// In SSML, only tags give structure.
    is_ssml: bool,
    after_return: bool,
}

impl LineReader {
    /// Adds to `out` the text that `c` settles.
    pub fn push(&mut self, c: char, out: &mut String) -> Result<()> {
        let after_return = std::mem::replace(&mut self.after_return, c == '\r');
        match c {
            '\n' if after_return => {}
            '\n' | '\r' | '\x0B' | '\u{85}' | LINE_END => self.end_line(out)?,
            _ => {
                self.line.push(c);
                if self.is_flowing {
                    out.push(c);
                    self.shorten_line();
                } else if self.has_its_start() {
                    self.flush(out)?;
                }
            }
        }
        Ok(())
    }

    /// Adds any words that are held.
    pub fn flush(&mut self, out: &mut String) -> Result<()> {
        if !self.has_words {
            formats::refuse_others(self.start())?;
        }
        if self.holds_words() {
            self.release(out);
        }
        Ok(())
    }

    pub fn holds_words(&self) -> bool {
        !self.is_flowing && !self.start().is_empty()
    }

    /// The line without its indent.
    fn start(&self) -> &str {
        self.line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}')
    }

    /// Whether enough of the line is here. That is never more than a sentence, so no speech waits.
    fn has_its_start(&self) -> bool {
        let Some(last) = self.line.chars().next_back() else { return false };
        if self.line.len() > HELD_BYTES {
            return !last.is_whitespace() || self.line.len() > KEPT_BYTES;
        }
        let start = self.start();
        let may_be_label =
            self.previous.as_deref().is_some_and(|it| has_label(it) && !has_stop(it));
        let is_bullet = start.trim_end().strip_prefix(|c| BULLETS.contains(c)) == Some("");
        let has_word = last.is_whitespace() && !matches!(start, "" | "> " | "o ") && !is_bullet;
        let is_item_text = self.after_bullet(start).is_some_and(|text| !text.is_empty());
        is_item_text
            || is_wide(last)
            || is_stop(last) && start.len() > "a.".len() && !is_item(&format!("{start} "))
            || has_word && (!may_be_label || is_item(start))
    }

    fn release(&mut self, out: &mut String) {
        let start = self.start().to_owned();
        let item = self.after_bullet(&start);
        if let Some(previous) = self.previous.take() {
            // Markdown takes most numbers for an item's only after a blank line.
            let is_numbered = is_item(&start) && start.starts_with(char::is_numeric);
            if item.is_none() && self.was_typed(&previous, &start) {
                out.push(if is_numbered { '\n' } else { LINE_END });
            }
            out.push('\n');
        }
        self.has_bullets |= item.is_some();
        match item {
            Some(text) => out.extend(["- ", text]),
            None => *out += &self.line,
        }
        self.is_flowing = true;
    }

    fn end_line(&mut self, out: &mut String) -> Result<()> {
        self.flush(out)?;
        if !self.is_flowing {
            self.release(out);
        }
        let line = self.start().trim_end().to_owned();
        self.has_words |= line.contains(|c: char| !c.is_ascii_digit());
        self.follows_colon &= !line.is_empty();
        self.is_ssml |= line.contains("<speak");
        let is_prose = line.contains(char::is_alphanumeric)
            && !["#", "|", "```", "~~~"].iter().any(|mark| line.starts_with(mark));
        // The space ends the line's last sentence at once.
        out.push(if is_prose { ' ' } else { '\n' });
        (self.line, self.is_flowing, self.previous) =
            (String::new(), false, is_prose.then_some(line));
        Ok(())
    }

    fn shorten_line(&mut self) {
        if self.line.len() > 4 * KEPT_BYTES {
            let ends = [KEPT_BYTES, self.line.len() - KEPT_BYTES];
            let [from, to] = ends.map(|at| self.line.floor_char_boundary(at));
            self.line.replace_range(from..to, "");
        }
    }

    /// The text of a list's item, if `start` has a bullet that Markdown doesn't know.
    fn after_bullet<'a>(&self, start: &'a str) -> Option<&'a str> {
        let mut chars = start.chars();
        let (first, rest) = (chars.next()?, chars.as_str());
        let is_indented = rest.starts_with('\t') || rest.starts_with("  ");
        let is_in_list = first == 'o'
            && self.has_bullets
            && rest.strip_prefix(' ').is_some_and(|it| it.starts_with(char::is_uppercase));
        let is_private = ('\u{E000}'..='\u{F8FF}').contains(&first);
        let is_bullet = BULLETS.contains(first)
            || is_private
            || BARE_BULLETS.contains(first) && is_indented
            || is_in_list;
        let text = rest.trim_start();
        // A row of them is an ornament.
        (is_bullet && !text.starts_with(first)).then_some(text)
    }

    /// Whether the writer ended `line`, when the next one has this `start`.
    fn was_typed(&mut self, line: &str, start: &str) -> bool {
        let next = start.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '<');
        let has_tag = line
            .split('<')
            .skip(1)
            .any(|it| it.starts_with(|c: char| c.is_alphabetic() || c == '/'));
        if self.is_ssml || has_tag || !next.starts_with(char::is_alphanumeric) {
            return false;
        }
        if is_item(start) && (is_item(line) || start.contains(['\t', ')']))
            || has_label(line) && has_label(next) && !is_unfinished(line, next)
        {
            return true;
        }
        let length = line.chars().count();
        let is_listed =
            self.follows_colon && length < *WIDTHS.start() && !is_unfinished(line, next);
        self.follows_colon = is_listed || line.ends_with(':');
        if is_listed {
            return true;
        }
        let is_cased =
            next.starts_with(|c: char| c.is_lowercase() || c.is_uppercase() || c.is_numeric());
        if next.starts_with(char::is_lowercase) && !line.ends_with('.')
            || is_unfinished(line, next)
            || !is_cased && !has_stop(line)
        {
            if WIDTHS.contains(&length) && !has_stop(line) && !line.ends_with(',') {
                // One short line narrows the width only a little.
                self.width = Some(length.max(self.width.unwrap_or(0) * 9 / 10));
            }
            return false;
        }
        let filled = (length + 1 + next.chars().take_while(|c| !c.is_whitespace()).count()) as f32;
        let width = self.width.filter(|width| length < width + width / 2);
        let is_full = width.map(|width| filled >= FULL * width as f32);
        if has_stop(line) {
            return is_full != Some(true);
        }
        // A capital follows, on a new sentence's first word or on a name.
        let may_be_wrapped =
            WIDTHS.contains(&length) && !line.contains('\t') && !is_title(line, next);
        let is_wrapped =
            is_full.unwrap_or(may_be_wrapped && (length >= USUAL_WIDTH || has_clause(line)));
        starts_sentence(line, next) || !is_wrapped
    }
}

/// Whether a line that has this `start` is a list's item: `- `, `2. `, `(a) `.
fn is_item(start: &str) -> bool {
    let Some((mark, _)) = start.split_once(char::is_whitespace) else { return false };
    let counter = mark.trim_start_matches('(').strip_suffix(['.', ')']).unwrap_or_default();
    let is_counter =
        counter.len() == 1 || counter.chars().all(|c| c.is_ascii_digit() || "ivx".contains(c));
    !mark.contains(char::is_alphanumeric) && mark != ">"
        || (1..=3).contains(&counter.len()) && is_counter
}

/// Whether `line` starts like `Living room: 21 °C`.
fn has_label(line: &str) -> bool {
    let line = line.replace('*', "");
    let label = [": ", ":\t", " = "].iter().find_map(|mark| line.split_once(mark));
    label.is_some_and(|(label, _)| label.split(' ').count() <= 3)
}

/// `line` without the quotation marks, brackets and emphasis that close at its end.
fn unclosed(line: &str) -> &str {
    line.trim_end_matches(|c| is_closer(c) || matches!(c, '*' | '_'))
}

fn has_stop(line: &str) -> bool {
    unclosed(line).ends_with(|c| is_stop(c) || c == ':')
}

/// Whether `line` ends in a mark or a word that needs more after it.
fn is_unfinished(line: &str, next: &str) -> bool {
    let last = line.rsplit(' ').next().unwrap_or_default();
    let role = role(last).filter(|_| last.len() > 1 || last == "a");
    let dangles = matches!(
        role,
        Some(Role::Article | Role::Preposition | Role::Conjunction | Role::Be | Role::Have)
    );
    // A heading may end so too: "Who we are". A title may start with an article: "in The Times".
    let is_new_sentence =
        line.len() < USUAL_WIDTH && starts_sentence(line, next) && !next.starts_with("The ");
    line.ends_with([',', ';', '-', '‐', '\u{AD}', '–', '—', '(', '“', '&', '/'])
        || dangles && !is_new_sentence
        // An address ends with its `St.`
        || leads_into(line, next) && !(line.split(' ').count() > 2 && is_title(line, next))
}

/// Whether `next` has a capital that only a sentence's start explains.
fn starts_sentence(line: &str, next: &str) -> bool {
    let first = next.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    let has_cases = line.contains(char::is_lowercase) || first.contains(char::is_lowercase);
    opens_sentence(next) && has_cases && !matches!(first, "I" | "US" | "IT" | "AM")
}

/// Whether `line` has a heading's capitals, and is not one line of a text in capitals.
fn is_title(line: &str, next: &str) -> bool {
    let has_no_small_word =
        line.split(' ').all(|word| !word.starts_with(char::is_lowercase) || role(word).is_some());
    has_no_small_word && (line.contains(char::is_lowercase) || next.contains(char::is_lowercase))
}

/// Whether `line` reads as a part of a sentence, more than as a heading or a read-out.
fn has_clause(line: &str) -> bool {
    let is_verb = |word: &str| {
        word.ends_with("ed")
            || matches!(role(word), Some(Role::Be | Role::Have | Role::Modal | Role::Subject))
    };
    line.starts_with(char::is_lowercase)
        || line.contains(". ")
        || line.contains(", ")
        || line.split(' ').any(is_verb)
}
