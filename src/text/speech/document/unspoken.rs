//! What a reader passes over: front matter, footnote marks and emoji.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::markup::TAG_START;
use crate::text::script::{is_closer, is_pause, is_stop, is_wide};

/// `[^note]`, `[12]`, `[3, 5]`, raised digits and daggers, each with the space before it.
static FOOTNOTE_MARK: LazyLock<Regex> = LazyLock::new(|| {
    let numbers = "[1-9][0-9]{0,2}(?:[,–-] ?[0-9]{1,3})*";
    let raised = format!(r"[⁰¹²³⁴-⁹]+|[†‡]+|{TAG_START}sup>\[?{numbers}\]?{TAG_START}/sup>");
    let bracketed = format!(r"(?:\[{numbers}\])+");
    Regex::new(&format!(r" ?(?:(\[\^[^\[\] ]+\])|({bracketed})|{raised})"))
        .expect("the pattern is valid")
});

/// A run of emoji, with the spaces around it. Signs such as © count only in their emoji form. A
/// keycap's digit stays, since it often numbers a step.
static EMOJI: LazyLock<Regex> = LazyLock::new(|| {
    let signs = "[©®™‼⁉↔]";
    // Unicode counts digits as emoji, and reserves pictographs above U+1F000 for future ones.
    let parts = r"[\p{Emoji}--\p{ASCII}][\p{Extended_Pictographic}--\x00-\x{1EFFF}]\x{20E3}";
    let one = format!(r"{signs}\x{{FE0F}}|[[{parts}\x{{FE0E}}\x{{FE0F}}]--{signs}]\x{{200D}}?");
    let keycap = r"[#*]\x{FE0F}?\x{20E3}";
    Regex::new(&format!(" ?(?:(?:{keycap}|{one}) ?)+")).expect("the pattern is valid")
});

/// The text after its YAML front matter: `key: value` lines between two lines of `---`.
pub(super) fn without_front_matter(text: &str) -> &str {
    let text_start = text.trim_start();
    let mut lines = text_start.split_inclusive('\n');
    let Some(opening) = lines.next().filter(|line| line.trim_end() == "---") else { return text };
    let (mut end, mut has_key, mut starts_blank) = (opening.len(), false, false);
    for line in lines {
        end += line.len();
        let line = line.trim_end();
        if has_key && matches!(line, "---" | "...") {
            return &text_start[end..];
        }
        starts_blank |= line.is_empty() && !has_key;
        // Prose after a scene break usually starts with a blank line. There, `She said: go` is no key.
        let is_key = starts_with_plain_key(line)
            || (has_key || !starts_blank) && (line.ends_with(':') || line.contains(": "));
        let goes_on = has_key && line.starts_with([' ', '-', ']', '}']);
        if !(is_key || goes_on || line.is_empty() || line.starts_with('#')) {
            break;
        }
        has_key |= is_key;
    }
    text
}

/// A key such as `title` or `last_edited`, with its colon.
fn starts_with_plain_key(line: &str) -> bool {
    let after_key = line.trim_start_matches(|c| matches!(c, 'a'..='z' | '_' | '-'));
    after_key.len() < line.len() && after_key.starts_with(':') && !after_key.starts_with("://")
}

pub(super) fn without_footnote_marks(text: &str) -> Cow<'_, str> {
    if text.is_ascii() && !text.contains('[') {
        return text.into();
    }
    FOOTNOTE_MARK.replace_all(text, |found: &Captures| {
        let all = found.get_match();
        let (before, after) = (&text[..all.start()], &text[all.end()..]);
        let is_spaced = all.as_str().starts_with(' ');
        let follows_mark = before.chars().rev().take(4).find(|&c| !is_closer(c));
        let follows_mark = follows_mark.is_some_and(is_pause);
        // One letter is a variable, as in `x[1]`, and two before a power are a unit, as in `km²`.
        let letters = if all.as_str().starts_with(['²', '³']) { 3 } else { 2 };
        let follows_word = before.ends_with(is_wide)
            || before.ends_with(['"', '”', '»'])
            || before.chars().rev().take(letters).filter(|c| c.is_alphabetic()).count() == letters;
        let is_mark = match (found.get(1), found.get(2)) {
            (Some(_), _) => true,
            (_, Some(_)) if before.is_empty() || follows_mark => true,
            // `as shown [3].` cites, but `see [3] for more` and `the list [3, 5].` need their numbers.
            (_, Some(_)) if is_spaced => {
                !all.as_str().contains(',') && after.chars().next().is_none_or(is_stop)
            }
            (_, Some(_)) => follows_word || before.ends_with(|c: char| c.is_numeric() || c == ')'),
            _ => before.is_empty() || follows_mark || follows_word && !is_spaced,
        };
        if is_mark { gap(before, after).to_owned() } else { all.as_str().to_owned() }
    })
}

pub(super) fn starts_with_emoji(text: &str) -> bool {
    // The second character can turn a sign such as © into an emoji.
    let start: String = text.chars().take(2).collect();
    text.starts_with(|c: char| !c.is_ascii())
        && EMOJI.find(&start).is_some_and(|it| it.start() == 0)
}

pub fn without_emoji(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    EMOJI.replace_all(text, |found: &Captures| {
        let all = found.get_match();
        let (before, after) = (&text[..all.start()], &text[all.end()..]);
        let keeps_space = all.as_str().ends_with(' ') && !after.starts_with(is_pause);
        if keeps_space { " " } else { gap(before, after) }
    })
}

/// What stands in for something removed from between these, so that two words don't become one.
fn gap(before: &str, after: &str) -> &'static str {
    let starts_word = after.starts_with(|c: char| c.is_alphanumeric() && !is_wide(c));
    if starts_word && !before.is_empty() { " " } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_is_told_from_a_scene_break() {
        for matter in [
            "---\ntitle: One\n---\n",
            "---\n\ntitle: One\nAuthor: Me\ndate:2020\n---\n",
            "\n--- \n# draft\ntitle: >\n  Long\n\ntags:\n- a\nlist: [\n  1\n]\n...\n",
        ] {
            assert_eq!(without_front_matter(&format!("{matter}Text\n---\n")), "Text\n---\n");
        }
        for text in [
            "---\n\nShe said: go.\n\n---\nMore",
            "---\nIt rained.\n---\nMore",
            "---\n# Heading\n---\nMore",
            "---\nNote: it rained\nall day.\n---",
            "---\ntitle: never closed",
            "Text\n---\ntitle: One\n---",
        ] {
            assert_eq!(without_front_matter(text), text);
        }
    }

    #[test]
    fn footnote_marks_go_and_powers_and_indices_stay() {
        for (text, expected) in [
            ("Fact.[^1] More[^long-name], too.", "Fact. More, too."),
            ("In 1905[2] it fell.[3][4] “Yes.” [5, 6] No [7].", "In 1905 it fell. “Yes.” No."),
            ("The war¹ ended.²³ Peace†, 和平[1]来了", "The war ended. Peace, 和平来了"),
            ("It is[4] so¹, to me†", "It is so, to me"),
            ("[1] A source", " A source"),
        ] {
            assert_eq!(without_footnote_marks(text), expected);
        }
        for text in ["5 km², 10³, (a+b)², x[1], list[0]", "See [3] for [1905] and [1, 2]."] {
            assert_eq!(without_footnote_marks(text), text);
        }
    }

    #[test]
    fn emoji_go_whole_and_signs_stay() {
        for (text, expected) in [
            ("I love it ❤️", "I love it"),
            ("I ❤ it 👍🏽 🇫🇷!", "I it!"),
            ("Go👩‍🚀now, ✅ (yes) ™️", "Go now, (yes)"),
            ("1️⃣ First", "1 First"),
            ("Dial #️⃣ now", "Dial now"),
            ("© 2024 #1 * 20 °C → ½ C♯", "© 2024 #1 * 20 °C → ½ C♯"),
        ] {
            assert_eq!(without_emoji(text), expected);
        }
    }
}
