//! Where sentences end, and where to cut one that is too long.

use unicode_segmentation::UnicodeSegmentation;

use super::listed;
use super::script::{Gap, is_closer, is_opener, is_pause, is_stop, is_wide, width};
use super::speech::english::Abbreviation;
use super::speech::{english, tags};

/// A Chinese, Japanese or Korean character takes about as long to say as this many letters.
pub(super) const WIDE_CHAR: usize = 3;

/// The length of `text` as [`Style::max_chars`](super::Style::max_chars) counts it.
pub(super) fn length(text: &str) -> usize {
    width(text, WIDE_CHAR)
}

/// The sentences of single-spaced `text`. With `styles`, none ends inside a `[style]` tag.
pub(super) fn split(text: &str, styles: bool) -> Vec<&str> {
    let mut sentences = Vec::new();
    let (mut start, mut at) = (0, 0);
    while let Some(c) = text[at..].chars().next() {
        if !is_stop(c) {
            at += tags::leading(&text[at..], styles).map_or(c.len_utf8(), str::len);
            continue;
        }
        let after = after_stop(&text[at..]);
        let end = text.len() - after.len();
        // A last `[laugh]` belongs to the sentence before it.
        let next = after.trim_start();
        let only_a_tag_follows =
            tags::leading(next, styles) == Some(next) && tags::leading_phonemes(next).is_none();
        if !only_a_tag_follows && ends_sentence(text[start..at].trim_start(), &text[at..end], after)
        {
            sentences.push(text[start..end].trim());
            start = end;
        }
        at = end;
    }
    sentences.extend(Some(text[start..].trim()).filter(|last| !last.is_empty()));
    sentences
}

/// Skips the stops that `text` starts with, and the quotes and brackets that close after them.
fn after_stop(text: &str) -> &str {
    let mut rest = text.trim_start_matches(|c| is_stop(c) || is_closer(c));
    // A spaced ellipsis, and the quotation marks of French and German.
    while let Some(after) = [" .", " »", "“", "«"].iter().find_map(|mark| rest.strip_prefix(mark))
        && (after.is_empty() || after.starts_with(' '))
    {
        rest = after;
    }
    rest
}

/// Whether the `marks` after the words `before`, and then a space, end a sentence whichever capital
/// or digit comes next.
pub(super) fn surely_ends(before: &str, marks: &str) -> bool {
    match marks {
        "." => ["1", "Name"].iter().all(|after| full_stop_ends_sentence(before, after)),
        _ => marks.chars().count() == 1 && marks != "…",
    }
}

/// Whether the `marks` after the words `before` end a sentence.
pub(super) fn ends_sentence(before: &str, marks: &str, after: &str) -> bool {
    if marks.starts_with(is_wide) {
        // Japanese goes on after a quotation: 「はい。」と言った。
        return !(marks.ends_with(['」', '』']) && after.starts_with(['と', 'っ']));
    }
    let Some(after) = after.strip_prefix(' ') else {
        return before.ends_with(is_wide) && after.starts_with(is_wide) && !marks.contains('…')
            || lacks_its_space(before, marks, after);
    };
    let after = after.trim_start_matches(|c| c != '[' && is_opener(c) || c == '"' || c == '\'');
    // Phonemes have no capital with which to start a sentence.
    let is_phonemes = tags::leading_phonemes(after).is_some();
    let after = after.trim_start_matches(|c| is_opener(c) || c == '"' || c == '\'');
    let goes_on = after.starts_with(char::is_lowercase) && !is_phonemes;
    // Lower case says nothing in text that has no capitals at all.
    if goes_on && (marks.len() > 1 || !before.starts_with(char::is_lowercase)) {
        return false;
    }
    marks != "." || full_stop_ends_sentence(before, after)
}

/// Whether two sentences were run together, as in `up.The shop`. The dots of `ann.org`, `Node.JS`,
/// `Console.Write` and `list.Add(x)` are inside names.
fn lacks_its_space(before: &str, marks: &str, after: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || matches!(c, '\'' | '’' | '-');
    if !after.starts_with(char::is_uppercase) || marks.starts_with("..") {
        return false;
    }
    let (head, last) = before.split_at(before.trim_end_matches(is_in_word).len());
    let (first, rest) = after.split_at(after.find(|c| !is_in_word(c)).unwrap_or(after.len()));
    let stands_alone = (last.starts_with(char::is_numeric)
        || !head.ends_with(['.', '/', '\\', '@', '_', '=']))
        && rest
            .trim_start_matches(|c| is_pause(c) || is_closer(c))
            .chars()
            .next()
            .is_none_or(|c| c == ' ');
    let is_word = !first.chars().skip(1).any(|c| c.is_uppercase() || c.is_numeric());
    let is_sure = marks != "."
        || english::opens_sentence(after) && (first.len() > 1 || rest.starts_with(' '));
    let is_likely = first.len() > 2
        && !last.is_empty()
        && !last.contains(char::is_uppercase)
        && !listed("Com Org Net Edu Gov", first);
    stands_alone
        && is_word
        && (is_sure || is_likely)
        && (marks != "." || full_stop_ends_sentence(before, after))
}

/// Whether `before` ends in a title, an initial or the like, which belongs with the words `after`.
pub(super) fn leads_into(before: &str, after: &str) -> bool {
    match before.strip_suffix('.') {
        Some(before) => !full_stop_ends_sentence(before, after),
        None => listed("Mr Mrs Ms Dr", before.rsplit(' ').next().unwrap_or_default()),
    }
}

fn full_stop_ends_sentence(before: &str, after: &str) -> bool {
    let head = before.trim_end_matches(|c: char| c.is_alphabetic() || c == '.');
    let word = &before[head.len()..];
    if word.is_empty() {
        // Neither a list number nor a German ordinal (am 3. Mai) is a sentence.
        let head = before.trim_end_matches(|c: char| c.is_ascii_digit());
        let article = head.rsplit(' ').nth(1).unwrap_or_default();
        let is_ordinal =
            before.len() - head.len() <= 2 && listed("am Am im der den dem vom zum", article);
        return head.len() == before.len() || !(head.is_empty() || is_ordinal);
    }
    // The last letter of didn't, 5°C or 4K is no initial.
    let is_suffix =
        word.len() == 1 && head.ends_with(|c| matches!(c, '\'' | '’' | '°' | '0'..='9'));
    match english::abbreviation(word).filter(|_| !is_suffix) {
        None => true,
        Some(Abbreviation::Leading) => false,
        Some(Abbreviation::BeforeNumber) if word == "no" && english::is_answer(head, after) => true,
        Some(Abbreviation::BeforeNumber) => !english::starts_with_number(after),
        Some(Abbreviation::Anywhere) => english::opens_sentence(after),
        Some(Abbreviation::Trailing) => {
            after.starts_with(char::is_uppercase) && !english::qualifies_time(after)
        }
    }
}

/// Cuts a sentence into parts whose [`length`] is at most `room`, itself at least [`WIDE_CHAR`].
pub(super) fn cut(sentence: &str, room: usize, styles: bool) -> Vec<&str> {
    let mut parts = Vec::new();
    let (mut rest, mut left) = (sentence, length(sentence));
    while left > room {
        let (part, after) = rest.split_at(best_cut(rest, left, room, styles));
        parts.push(part.trim_end());
        let after = after.trim_start();
        left -= length(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    parts.push(rest);
    parts
}

/// The byte at which to cut `text`, whose length `total` is more than `room`.
fn best_cut(text: &str, total: usize, room: usize, styles: bool) -> usize {
    let window = text.char_indices().nth(room + 1).map_or(text, |(end, _)| &text[..end]);
    let (mut at, mut head) = (0, 0);
    let mut best = None;
    while let Some(unit) = next_unit(text, window, at, room, styles) {
        (at, head) = (at + unit.len(), head + length(unit));
        if head > room {
            break;
        }
        let gap = Gap::at(text, at);
        // A word or two on their own sound clipped.
        let leaves_no_scrap = head >= room / 4 && total - head >= room / 6;
        best = best.max(Some((gap > Gap::Inside, leaves_no_scrap, gap, at)));
    }
    best.map_or(window.len(), |(.., at)| at)
}

/// The tag, grapheme or character at byte `at`: the largest of them that can fit in `room`.
fn next_unit<'a>(
    text: &'a str,
    window: &'a str,
    at: usize,
    room: usize,
    styles: bool,
) -> Option<&'a str> {
    let rest = window.get(at..)?;
    let character = &rest[..rest.chars().next()?.len_utf8()];
    let units = [tags::leading(&text[at..], styles), rest.graphemes(true).next(), Some(character)];
    units.into_iter().flatten().find(|unit| length(unit) <= room)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::text::clean::single_spaced;
    use crate::text::jumble;

    #[test]
    fn sentences_end_where_a_reader_stops() {
        for marked in [
            "One. |Two! |Three? |Four",
            "Dr. Smith met Mrs. Jones and Prof. Lee. |They talked.",
            "J. R. R. Tolkien and J. A. Smith wrote. |It cost 3.50 in all.",
            "The U.S. Army left at 5 p.m. today. |It rained in the U.S. |Then it snowed.",
            "Come at 5 p.m. Monday or 6 p.m. |John will wait.",
            "He lives on Main St. |She lives in St. Louis.",
            "Fruit, e.g. Apples, pears, etc. |See No. 5 and Fig. 2. |No. |Never.",
            "“Stop.” |He did. |\"Why?\" she asked. |(Nobody knew.) |I didn't. |Bob did.",
            "Well... maybe. |Wait . . . |No!",
            "all lower case. |ask dr. smith.",
            "Look that up.|The shop opens.|Bring $5.|I left!|Go to Paris.|It rained.",
            "See ann.org, Amazon.Com, Node.JS, Console.Write, list.Add(x), jo.Smith@a.org, Mr.Lee.",
            "Open Mon. to Fri. |Closed Sat. Dec. 5 and Sun. |See Vol. II now.",
            "Film in 4K. |Bob can.",
            "1. Visit example.com today. |He was 25. |Ann was not.",
            "你好。|他说：“走吧！”|好吗？|好",
            "「はい。」と言った。|次です。",
            "Er kam am 3. Mai. |„Gut.“ |« Oui. » |¿Qué? |यह है। |ठीक",
            "He left. |[[ʃiː]] met Dr. [[nəʊ. liː]] there. |[[jɛs]]",
            "[sighs. Then laughs] Fine. |Good. [laugh]",
        ] {
            let expected: Vec<_> = marked.split('|').map(str::trim).collect();
            assert_eq!(split(&marked.replace('|', ""), true), expected);
        }
    }

    #[test]
    fn a_run_on_is_cut_at_clauses_then_spaces_then_graphemes() {
        for (marked, room) in [
            ("we walked home, |and then we ate our supper", 30),
            ("one two three four five six |seven a", 33),
            ("abcde|fghij|k", 5),
            ("e\u{301}e\u{301}|e\u{301}e\u{301}", 5),
            ("今天很好，|我们去公园吧", 24),
            ("so |[very soft voice] |yes", 18),
        ] {
            let expected: Vec<_> = marked.split('|').map(str::trim).collect();
            assert_eq!(cut(&marked.replace('|', ""), room, true), expected);
        }
    }

    #[test]
    fn nothing_is_lost_and_every_part_fits() {
        let parts = [
            "word",
            "The",
            " ",
            " ",
            ". ",
            ".",
            "!",
            ",",
            "Dr.",
            "3",
            "\"",
            "“",
            "»",
            "語",
            "。",
            "」",
            "\u{301}",
            "👩‍🚀",
            "[",
            "]",
            "[a b]",
            "<|x|>",
            "…",
            "—",
        ];
        let mut rng = ChaCha8Rng::seed_from_u64(3);
        for _ in 0..2000 {
            let text = single_spaced(&jumble(&mut rng, &parts, 60));
            let (room, styles) = (rng.random_range(WIDE_CHAR..40), rng.random());
            let sentences = split(&text, styles).into_iter();
            let parts: Vec<_> =
                sentences.flat_map(|sentence| cut(sentence, room, styles)).collect();
            assert!(parts.iter().all(|part| (1..=room).contains(&length(part))), "{parts:?}");
            assert_eq!(parts.concat().replace(' ', ""), text.replace(' ', ""));
        }
    }
}
