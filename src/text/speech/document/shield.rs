//! Keeps Markdown's parser from what only looks like its syntax.
//!
//! Plain text is parsed as Markdown too, so whatever that would swallow by accident is hidden behind
//! stand-in characters.

use super::markup::TAG_START;
use crate::text::clean::LINE_END;
use crate::text::speech::tags;

/// Marks and their stand-ins: non-characters, which cleaning has removed from the text.
const STAND_INS: [(char, char); 5] =
    [('<', TAG_START), ('*', '\u{FDD1}'), ('|', '\u{FDD2}'), ('[', '\u{FDD3}'), ('_', '\u{FDD4}')];

pub(super) fn hide(c: char) -> char {
    STAND_INS.iter().find(|pair| pair.0 == c).map_or(c, |pair| pair.1)
}

pub(super) fn reveal(c: char) -> char {
    if c.is_ascii() {
        return c;
    }
    STAND_INS.iter().find(|pair| pair.1 == c).map_or(c, |pair| pair.0)
}

/// Hides the marks that are meant as text, and removes the indents that would make prose code. A
/// [`LINE_END`] becomes a hard line break.
pub(super) fn shield(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for line in text.lines() {
        let (is_typed, line) = (line.ends_with(LINE_END), line.trim());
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
        out += if is_typed { "  \n" } else { "\n" };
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

pub(super) fn without_comments(mut text: &str) -> String {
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
pub(super) fn without_cdata(mut text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    while let Some((before, section)) = text.split_once("<![CDATA[")
        && let Some((inside, after)) = section.split_once("]]>")
    {
        out.extend([before, &inside.replace('<', "&lt;")]);
        text = after;
    }
    out + text
}
