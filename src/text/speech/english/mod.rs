//! English as it is read aloud: numbers, symbols and abbreviations become words.
//!
//! One pass goes over a sentence. At each word, number or mark, the rules for its kind are tried in
//! order, and the first that matches gives the reading.

mod abbreviations;
mod amounts;
mod calendar;
mod cursor;
mod detect;
mod figures;
mod grouping;
mod numbers;
mod symbols;
#[cfg(test)]
mod tests;

pub(in crate::text) use abbreviations::{Abbreviation, abbreviation, is_answer, opens_sentence};
pub(in crate::text) use calendar::qualifies_time;
use cursor::Cursor;
pub(in crate::text) use detect::EnglishDetector;

use super::piece::Edit;
use super::tags;

/// Gives the reading of what is at the cursor and moves past it, or `None` if the rule doesn't
/// match.
type Rule = fn(&mut Cursor) -> Option<String>;

const AT_DIGIT: &[Rule] = &[
    calendar::numeric_date,
    calendar::day_first_date,
    calendar::time,
    figures::phone_number,
    figures::dotted,
    calendar::decade,
    figures::ordinal,
    amounts::money,
    amounts::measure,
    amounts::height,
    figures::scientific,
    figures::pair,
    calendar::year,
    figures::plain,
];
const AT_SMALL_LETTER: &[Rule] = &[figures::version, abbreviations::expand, symbols::operator];
const AT_CAPITAL: &[Rule] = &[
    calendar::month_first_date,
    amounts::money,
    figures::roman,
    abbreviations::street_or_title,
    abbreviations::expand,
];
const AT_MARK: &[Rule] = &[
    amounts::money,
    figures::phone_number,
    calendar::decade,
    symbols::operator,
    symbols::prefix,
    amounts::measure,
    figures::plain,
    symbols::standalone,
];

/// Writes a single-spaced sentence out in words. With `styles`, `[style]` tags stay as they are.
pub(super) fn readings(sentence: &str, styles: bool) -> Vec<Edit> {
    let mut edits = Vec::<Edit>::new();
    let mut cursor = Cursor::new(sentence);
    while let Some(first) = cursor.rest().chars().next() {
        if let Some(verbatim) = tags::leading(cursor.rest(), styles).or_else(|| address(cursor)) {
            cursor.take(verbatim.len());
            continue;
        }
        let rules = match first {
            '0'..='9' => AT_DIGIT,
            'a'..='z' => AT_SMALL_LETTER,
            'A'..='Z' => AT_CAPITAL,
            _ if first == ' ' || first.is_alphabetic() => &[],
            _ => AT_MARK,
        };
        let before = cursor.before();
        let Some(mut reading) = rules.iter().find_map(|rule| cursor.attempt(rule)) else {
            cursor.token();
            continue;
        };
        let adjoining = edits.last().filter(|(span, _)| span.end == before.len());
        let spoken_before = adjoining.map_or(before, |(_, reading)| reading);
        if spoken_before.ends_with(|c: char| c.is_alphanumeric() || c == ',') {
            reading.insert(0, ' ');
        }
        if cursor.attempt(symbols::range_dash).is_some() {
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
