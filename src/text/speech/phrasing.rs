//! The short pauses inside a sentence. Voices pause at a comma, and often pass over other marks.

use super::piece::Edit;
use super::tags;
use crate::text::script::{is_closer, is_pause, is_wide};

const DASHES: [&str; 8] = [" - ", " -- ", " – ", " — ", " ― ", "---", "--", "—"];
const ELLIPSES: [&str; 3] = [". . .", "...", "…"];

/// Puts a comma in the place of each dash between words, and around each parenthesis.
pub(super) fn commas(sentence: &str, styles: bool) -> Vec<Edit> {
    let (mut edits, mut is_aside) = (Vec::<Edit>::new(), false);
    for at in outside_tags(sentence, styles) {
        let (before, rest) = sentence.split_at(at);
        let follows_word = || {
            let last = before.trim_end_matches(is_closer).chars().next_back();
            last.is_some_and(|c| !is_pause(c) && !is_wide(c) && c != ' ' && c != '-')
        };
        if edits.last().is_some_and(|(span, _)| span.end > at) {
            continue;
        } else if let Some(dash) = DASHES.iter().find(|dash| rest.starts_with(*dash)) {
            let after = &rest[dash.len()..];
            if follows_word() && starts_word(after) {
                let mark = dash.trim_end();
                edits.push((at..at + mark.len(), if mark == *dash { ", " } else { "," }.into()));
            }
        } else if rest.starts_with(" (") {
            is_aside = true;
            edits.extend(follows_word().then(|| (at..at, ",".into())));
        } else if rest.starts_with(')') && std::mem::take(&mut is_aside) {
            let goes_on = rest[1..].strip_prefix(' ').is_some_and(starts_word);
            edits.extend((goes_on && follows_word()).then(|| (at..at + 1, "),".into())));
        }
    }
    edits
}

/// Cuts `sentence` after each ellipsis between words. Its pause is longer than a voice would make.
pub(super) fn phrases(sentence: &str, styles: bool) -> Vec<&str> {
    let (mut phrases, mut start) = (Vec::new(), 0);
    for at in outside_tags(sentence, styles) {
        let Some(mark) = ELLIPSES.iter().find(|it| sentence[at..].starts_with(*it)) else {
            continue;
        };
        let end = at + mark.len();
        let after = sentence[end..].trim_start();
        if at > start
            && starts_word(after)
            && !after.starts_with('/')
            && sentence[start..at].contains(char::is_alphanumeric)
        {
            phrases.push(&sentence[start..end]);
            start = sentence.len() - after.len();
        }
    }
    phrases.push(&sentence[start..]);
    phrases
}

fn starts_word(text: &str) -> bool {
    text.chars().take(3).take_while(|&c| c != ' ' && !is_pause(c)).any(char::is_alphanumeric)
}

/// The byte of each character that is in no tag.
fn outside_tags(text: &str, styles: bool) -> impl Iterator<Item = usize> {
    let mut tag_end = 0;
    text.char_indices().map(|(at, _)| at).filter(move |&at| {
        if at >= tag_end
            && let Some(tag) = tags::leading(&text[at..], styles)
        {
            tag_end = at + tag.len();
        }
        at >= tag_end
    })
}
