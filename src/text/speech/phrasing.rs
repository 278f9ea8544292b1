//! The pauses inside a sentence. Voices often pass over these marks, so the sentence is cut at them.

use super::pause::Pause;
use super::piece::Edit;
use super::tags;
use crate::text::script::{is_closer, is_pause, is_wide};

const DASHES: [&str; 7] = [" - ", " -- ", " – ", " — ", " ― ", "--", "—"];
const ELLIPSES: [&str; 3] = [". . .", "...", "…"];

/// The parts of `sentence` between its ellipses, dashes and parentheses, each with the pause after
/// it. The brackets of `file(s)` and the dashes of `--all` make none.
pub(super) fn phrases(sentence: &str, styles: bool) -> Vec<(&str, Pause)> {
    let (mut phrases, mut start, mut is_aside) = (Vec::new(), 0, false);
    let (mut has_words, mut tag_end) = (false, 0);
    for (at, c) in sentence.char_indices() {
        let rest = &sentence[at..];
        has_words |= at >= start && c.is_alphanumeric();
        tag_end = tag_end.max(at + tags::leading(rest, styles).map_or(0, str::len));
        let leading =
            |marks: &[&str]| marks.iter().find(|it| rest.starts_with(*it)).map(|it| it.len());
        let (length, pause) = if at < tag_end.max(start) {
            continue;
        } else if let Some(length) = leading(&ELLIPSES) {
            (length, Pause::Sentence)
        } else if let Some(length) = leading(&DASHES).filter(|_| !sentence[..at].ends_with(' ')) {
            (length, Pause::Phrase)
        } else if rest.starts_with(" (") {
            is_aside = true;
            (0, Pause::Phrase)
        } else if c == ')' && std::mem::take(&mut is_aside) {
            (leading(&["),", ");", "):"]).unwrap_or(1), Pause::Phrase)
        } else {
            continue;
        };
        let after = rest[length..].trim_start();
        if has_words && starts_word(after) {
            phrases.push((sentence[start..at + length].trim_end(), pause));
            (start, has_words) = (sentence.len() - after.len(), false);
        }
    }
    phrases.push((&sentence[start..], Pause::Sentence));
    phrases
}

/// Ends a `phrase` with a comma, in place of any dash, so that the voice doesn't fall as at a stop.
pub(super) fn comma(phrase: &str) -> Vec<Edit> {
    let words = phrase.trim_end_matches(['-', '–', '—', '―', ' ']);
    let mark = match words.trim_end_matches(is_closer).chars().next_back() {
        Some(last) if is_pause(last) => "",
        Some(last) if is_wide(last) => "，",
        _ => ",",
    };
    vec![(words.len()..phrase.len(), mark.to_owned())]
}

fn starts_word(text: &str) -> bool {
    let mut start =
        text.chars().take(3).take_while(|&c| !matches!(c, ' ' | '/' | '\'') && !is_pause(c));
    start.any(char::is_alphanumeric)
}
