//! The text format that the model was trained on: Latin words in lower case after one space
//! each, and capitals spelt out. `The iPhone 15 GPU.` becomes ` the i phone15 G P U.`.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::char::is_combining_mark;

const HYPHENS: [char; 4] = ['-', '\u{2011}', '\u{2013}', '\u{2014}'];
/// These belong to a word when they have a letter or digit on both sides.
const CONNECTORS: [char; 3] = ['\'', '’', '_'];

#[derive(Clone, Copy, PartialEq, Eq)]
enum SpanKind {
    Word,
    Space,
    Other,
}

/// The strings that are tokenized, each by itself.
pub fn units(text: &str) -> Vec<String> {
    let spans = spans(text.trim());
    let shouting = is_shouting(&spans);
    let mut units = Vec::new();
    for (index, &(kind, span)) in spans.iter().enumerate() {
        let separates = kind == SpanKind::Space || span.chars().all(|c| HYPHENS.contains(&c));
        if kind != SpanKind::Word {
            let beside_word =
                meets_word(spans[..index].iter().rev()) || meets_word(spans[index + 1..].iter());
            units.extend((!(separates && beside_word)).then(|| span.to_owned()));
        } else if shouting && is_capitals(span) && !is_acronym(span) {
            push_word(&mut units, &span.to_lowercase());
        } else {
            push_word(&mut units, span);
        }
    }
    units
}

fn push_word(units: &mut Vec<String>, mut word: &str) {
    let spaced = |c: char| format!(" {c}");
    while !is_capitals(word) {
        let (head, tail) = word.split_at(first_hump(word).unwrap_or(word.len()));
        units.push(format!(" {}", head.to_lowercase()));
        if tail.is_empty() || tail.chars().take_while(|&c| is_capital(c)).nth(1).is_some() {
            return units.extend(tail.chars().map(spaced));
        }
        word = tail;
    }
    units.extend(word.chars().map(|c| if is_letter(c) { spaced(c) } else { c.to_string() }));
}

/// The first capital that has a lower-case letter somewhere before it.
fn first_hump(word: &str) -> Option<usize> {
    let letters = word.char_indices().filter(|&(_, c)| is_letter(c));
    letters.skip_while(|(_, c)| !c.is_lowercase()).find(|(_, c)| !c.is_lowercase()).map(|it| it.0)
}

fn spans(mut text: &str) -> Vec<(SpanKind, &str)> {
    let kind_of = |c: char| match c {
        _ if is_letter(c) => SpanKind::Word,
        _ if c.is_whitespace() => SpanKind::Space,
        _ => SpanKind::Other,
    };
    let mut spans = Vec::new();
    while let Some(kind) = text.chars().next().map(kind_of) {
        let end =
            if kind == SpanKind::Word { word_end(text) } else { text.find(|c| kind_of(c) != kind) };
        let (span, rest) = text.split_at(end.unwrap_or(text.len()));
        spans.push((kind, span));
        text = rest;
    }
    spans
}

/// Where the word that opens `text` ends, if anything follows it.
fn word_end(text: &str) -> Option<usize> {
    let solid = |c: char| is_letter(c) || is_digit(c);
    let belongs = |&(at, c): &(usize, char)| {
        let joins = || text[..at].ends_with(solid) && text[at + c.len_utf8()..].starts_with(solid);
        solid(c) || is_combining_mark(c) || (CONNECTORS.contains(&c) && joins())
    };
    text.char_indices().find(|it| !belongs(it)).map(|(at, _)| at)
}

fn meets_word<'a>(spans: impl Iterator<Item = &'a (SpanKind, &'a str)>) -> bool {
    spans.map(|(kind, _)| *kind).find(|kind| *kind != SpanKind::Space) == Some(SpanKind::Word)
}

/// Whether so many words are in capitals that they can't all be acronyms.
fn is_shouting(spans: &[(SpanKind, &str)]) -> bool {
    let words = spans.iter().filter(|(kind, _)| *kind == SpanKind::Word).map(|(_, word)| *word);
    let loud = words.clone().filter(|word| is_capitals(word) && letters(word).count() > 1).count();
    loud >= 4 && 10 * loud >= 6 * words.count()
}

/// Whether a word in capitals is spelt out even among shouted ones.
fn is_acronym(word: &str) -> bool {
    let count = letters(word).count();
    count == 1
        || word.contains(is_digit)
        || (count <= 5 && !word.contains(['A', 'E', 'I', 'O', 'U']))
}

fn is_capitals(word: &str) -> bool {
    letters(word).all(char::is_uppercase)
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    word.chars().filter(|&c| is_letter(c))
}

fn is_capital(c: char) -> bool {
    is_letter(c) && c.is_uppercase()
}

/// A letter with LATIN in its Unicode name, which is not quite the Latin script.
#[rustfmt::skip]
fn is_letter(c: char) -> bool {
    matches!(
        u32::from(c),
        0x41..=0x5A | 0x61..=0x7A | 0xC0..=0xD6 | 0xD8..=0xF6 | 0xF8..=0x2AF | 0x1D00..=0x1D25
            | 0x1D62..=0x1D65 | 0x1D6B..=0x1D77 | 0x1D79..=0x1D9A | 0x1E00..=0x1EFF | 0x2071 | 0x207F
            | 0x2090..=0x209C | 0x2184 | 0x2C2E | 0x2C5E | 0x2C60..=0x2C7C | 0x2C7E..=0x2C7F
            | 0xA722..=0xA76F | 0xA771..=0xA787 | 0xA78B..=0xA7D9 | 0xA7F5..=0xA7F7 | 0xA7FA..=0xA7FF
            | 0xAB30..=0xAB5A | 0xAB60..=0xAB64 | 0xAB66..=0xAB68 | 0xFB00..=0xFB06 | 0xFF21..=0xFF3A
            | 0xFF41..=0xFF5A | 0x1DF00..=0x1DF1E
    )
}

/// A digit of any script, raised, lowered or enclosed; not a fraction or a numeral such as `〇`.
fn is_digit(c: char) -> bool {
    static DIGIT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\d²³¹⁰⁴-⁹₀-₉①-⑨⑴-⑼⒈-⒐⓪⓵-⓽⓿❶-❾➀-➈➊-➒]").expect("the pattern is valid")
    });
    c.is_ascii_digit() || (c.is_numeric() && DIGIT.is_match(c.encode_utf8(&mut [0; 4])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_lowered_and_capitals_are_spelt() {
        for (text, expected) in [
            ("The iPhone 15 GPU.", " the| i| phone|15| G| P| U|."),
            ("SEE THE NEW BBC MP3", " see| the| new| B| B| C| M| P|3"),
            ("well-known 3-5 aB1 x²y ½", " well| known|3-5| a| B|1| x²y|½"),
            (" \n", ""),
        ] {
            assert_eq!(units(text).join("|"), expected);
        }
    }
}
