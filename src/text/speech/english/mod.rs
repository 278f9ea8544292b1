//! English as it is read aloud: numbers, symbols and abbreviations become words.
//!
//! One pass goes over a sentence. At each word, number or mark, the rules for its kind are tried in
//! order, and the first that matches gives the reading.

mod abbreviations;
mod amounts;
mod calendar;
mod capitals;
mod clock;
mod codes;
mod currencies;
mod cursor;
mod detect;
mod figures;
mod grammar;
mod grouping;
mod hyphens;
mod names;
mod neighbours;
mod notation;
mod numbers;
mod respellings;
mod roman;
mod symbols;
mod table;
#[cfg(test)]
mod tests;
mod units;
mod word_class;

pub(in crate::text) use abbreviations::{
    Abbreviation, abbreviation, is_answer, starts_with_number,
};
use cursor::Cursor;
pub(super) use detect::EnglishDetector;
pub(in crate::text) use grammar::{Role, opens_sentence, role};
pub(super) use hyphens::joint;
pub(in crate::text) use names::qualifies_time;
pub(in crate::text) use table::Table;
pub(crate) use word_class::{WordClass, word_class};

use unicode_normalization::UnicodeNormalization;

use super::piece::{Edit, Piece};
use super::tags;
use crate::text::script::is_unit;

/// Gives the reading of what is at the cursor and moves past it, or `None` if the rule doesn't
/// match.
type Rule = fn(&mut Cursor) -> Option<String>;

const AT_DIGIT: &[Rule] = &[
    calendar::numeric_date,
    calendar::day_first_date,
    clock::time,
    codes::phone_number,
    figures::dotted,
    calendar::decade,
    figures::ordinal,
    amounts::money,
    codes::code,
    amounts::measure,
    amounts::height,
    figures::scientific,
    figures::pair,
    calendar::year,
    figures::plain,
];
const AT_SMALL_LETTER: &[Rule] = &[
    figures::version,
    roman::numeral,
    abbreviations::expand,
    symbols::operator,
    amounts::money,
    units::alone,
    respellings::noun,
];
const AT_CAPITAL: &[Rule] = &[
    calendar::month_first_date,
    names::month_or_day,
    clock::zone,
    amounts::money,
    roman::numeral,
    abbreviations::street_or_title,
    abbreviations::expand,
    units::alone,
    respellings::noun,
    capitals::shouted_word,
];
const AT_MARK: &[Rule] = &[
    amounts::money,
    codes::phone_number,
    calendar::decade,
    symbols::operator,
    symbols::prefix,
    amounts::measure,
    figures::plain,
    units::alone,
    symbols::standalone,
];

/// Writes a single-spaced sentence out in words. With `styles`, `[style]` tags stay as they are.
pub(super) fn read(sentence: &mut Piece, styles: bool) {
    sentence.rewrite(plain_letters);
    sentence.rewrite(|text| readings(text, styles));
}

/// Spells out the characters that stand for ordinary ones, such as `㎡`, `℃`, `Ⅳ`, `ﬁ` and `𝐁`.
fn plain_letters(sentence: &str) -> Vec<Edit> {
    let stands_for_others = |c: char| {
        is_unit(c)
            || matches!(c, '℃' | '℉' | 'ℓ' | 'Ⅰ'..='Ⅿ' | 'ﬀ'..='ﬆ' | '₀'..='₉' | '％' | '𝐀'..='𝟿')
    };
    let plain = |(at, form): (usize, &str)| {
        let letters = form.nfkc().collect::<String>().replace('∕', "/");
        (
            at..at + form.len(),
            if form.starts_with(is_unit) {
                letters.replace('2', "²").replace('3', "³")
            } else {
                letters
            },
        )
    };
    sentence.match_indices(stands_for_others).map(plain).collect()
}

fn readings(sentence: &str, styles: bool) -> Vec<Edit> {
    let mut edits = Vec::<Edit>::new();
    let mut cursor = Cursor::new(sentence);
    while let Some(first) = cursor.rest().chars().next() {
        if let Some(verbatim) = tags::leading(cursor.rest(), styles).or_else(|| address(cursor)) {
            cursor.take(verbatim.len());
            continue;
        }
        let rules = match first {
            '0'..='9' => AT_DIGIT,
            'a'..='z' | 'µ' | 'μ' => AT_SMALL_LETTER,
            'A'..='Z' => AT_CAPITAL,
            _ if first == ' ' || first.is_alphabetic() => &[],
            _ => AT_MARK,
        };
        let (start, before) = (cursor, cursor.before());
        let Some(mut reading) = rules.iter().find_map(|rule| cursor.attempt(rule)) else {
            cursor.token();
            continue;
        };
        let adjoining = edits.last().filter(|(span, _)| span.end == before.len());
        let spoken_before = adjoining.map_or(before, |(_, reading)| reading);
        if spoken_before.ends_with(|c: char| c.is_alphanumeric() || c == ',') {
            reading.insert(0, ' ');
        }
        let written = cursor.since(start);
        if cursor.attempt(|c| symbols::range_dash(c, written, &reading)).is_some() {
            reading += " to ";
        } else if cursor.rest().starts_with(char::is_alphanumeric) {
            reading.push(' ');
        }
        edits.push((before.len()..cursor.before().len(), reading));
    }
    edits
}

/// The web or email address that starts at the cursor.
fn address(cursor: Cursor<'_>) -> Option<&str> {
    let rest = cursor.rest();
    let is_web = ["http://", "https://", "www."].iter().any(|start| rest.starts_with(start));
    if !is_web && !cursor.after_space() {
        return None;
    }
    let word = rest.split(' ').next()?;
    let is_email = word.split_once('@').is_some_and(|(name, host)| {
        !name.is_empty() && host.starts_with(char::is_alphabetic) && host.contains('.')
    });
    (is_web || is_email).then_some(word)
}
