//! Dates and years.

use super::grammar::is_plural;
use super::names::{self, MONTHS};
use super::numbers::{self, cardinal, ordinal};
use super::{Cursor, Table, clock};

static BEFORE_YEAR: Table = Table::new("in since until year the circa");
/// These come before counts too, and so show a year only if nothing is counted.
static BEFORE_EARLY_YEAR: Table = Table::new("from to by of");
static ERAS: Table = Table::new("AD BC CE BCE");
static BEFORE_DECADE: Table = Table::new("the my your his her our their early mid late and or");

/// `2024-03-03`, `2024-Mar-03`, `12/25/2024`, `25.12.2024`. Where day and month could be either way round, the
/// numbers are read as they stand.
pub(super) fn numeric_date(c: &mut Cursor) -> Option<String> {
    let first = c.digits(1..=4)?;
    let separator = c.one_of(&["-", "/", "."])?;
    let named = |c: &mut Cursor| names::month(c).filter(|_| first.len() == 4);
    let named = c.attempt(named).and_then(|name| MONTHS.iter().zip(1..).find(|it| *it.0 == name));
    let second = named.map(|(_, month)| month).or_else(|| c.integer(1..=2, 1..=31))?;
    c.eat(separator)?;
    let third = c.digits(1..=4)?;
    let is_before_time =
        |c: &mut Cursor| c.one_of(&["T", " "]).and_then(|_| clock::time(&mut { *c }));
    let at = c.attempt(is_before_time).map(|_| " at").or(c.number_end().map(|()| ""))?;
    let (a, b): (u64, u64) = (first.parse().ok()?, third.parse().ok()?);
    let (year, month, day) = match (first.len(), third.len()) {
        (4, 1..=2) => (numbers::year(a), second, b),
        (1..=2, 2 | 4) if third.len() == 4 || separator == "/" => {
            let year = year_words(b);
            match (a, second) {
                (13.., _) => (year, second, a),
                (1.., ..=12) if a != second => {
                    return Some(format!("{} {} {year}", cardinal(a), cardinal(second)));
                }
                _ => (year, a, second),
            }
        }
        _ => return None,
    };
    let month = MONTHS.get((month as usize).checked_sub(1)?)?;
    (1..=31).contains(&day).then(|| format!("{month} {}, {year}{at}", ordinal(day)))
}

/// `March 3, 2024`, `Mar. 3rd`, `June 3-5`, `Sept 2024`, `Dec-25-2025`.
pub(super) fn month_first_date(c: &mut Cursor) -> Option<String> {
    let month = names::month(c)?;
    let days = c.attempt(|c| c.one_of(&[" ", "-"]).and_then(|_| days(c)));
    let year = c.attempt(year_of_date);
    let parts: String = days.map(|days| format!(" {days}")).into_iter().chain(year).collect();
    (!parts.is_empty()).then(|| format!("{month}{parts}"))
}

/// `3 March 2024`, `3rd of March`, `25-Dec-25`, `25DEC2025`.
pub(super) fn day_first_date(c: &mut Cursor) -> Option<String> {
    let article = if c.previous_word().eq_ignore_ascii_case("the") { "" } else { "the " };
    let days = days(c)?;
    let separator = c.one_of(&[" of ", " ", "-", "/", ""])?;
    let month = names::month(c)?;
    let short_year = |c: &mut Cursor| {
        let year = c.eat(separator).and_then(|()| c.integer(2..=2, ..));
        year.filter(|_| !separator.contains(' ') && c.number_end().is_some())
    };
    let year = c
        .attempt(year_of_date)
        .or_else(|| Some(format!(" {}", year_words(c.attempt(short_year)?))));
    c.boundary().map(|()| format!("{article}{days} of {month}{}", year.unwrap_or_default()))
}

/// A day of the month, or a range of them.
fn days(c: &mut Cursor) -> Option<String> {
    let day = |c: &mut Cursor| {
        let day = c.integer(1..=2, 1..=31)?;
        c.one_of(&["st", "nd", "rd", "th"]);
        let ends = c.number_end().is_some() || names::month(&mut { *c }).is_some();
        (ends && !c.rest().starts_with('%')).then(|| ordinal(day))
    };
    let first = day(c)?;
    Some(match c.attempt(|c| c.one_of(&["-", "–"]).and_then(|_| day(c))) {
        Some(last) => format!("{first} to {last}"),
        None => first,
    })
}

/// The year after a day or month, with the comma or space before it.
fn year_of_date(c: &mut Cursor) -> Option<String> {
    let comma = if c.one_of(&[", ", " ", "-", "/", ""])? == ", " { "," } else { "" };
    let year = c.integer(4..=4, 1000..2200)?;
    c.number_end().map(|()| format!("{comma} {}", numbers::year(year)))
}

/// A year of two or four digits.
fn year_words(year: u64) -> String {
    match year {
        ..10 => format!("oh {}", cardinal(year)),
        10..100 => cardinal(year),
        _ => numbers::year(year),
    }
}

/// Four digits that are more likely a year than a count.
pub(super) fn year(c: &mut Cursor) -> Option<String> {
    let previous = c.previous_word();
    let year = c.integer(4..=4, 1000..2100)?;
    c.number_end()?;
    let next = c.next_word();
    let is_year = BEFORE_YEAR.has_in_any_case(previous)
        || ERAS.has(next)
        || !is_plural(next) && (year >= 1500 || BEFORE_EARLY_YEAR.has_in_any_case(previous));
    is_year.then(|| numbers::year(year))
}

/// `1990s`, `'80s`, `in her 30s`.
pub(super) fn decade(c: &mut Cursor) -> Option<String> {
    let previous = c.previous_word();
    let is_announced = c.one_of(&["'", "’", "‘"]).is_some()
        || c.before().ends_with('-')
        || BEFORE_DECADE.has_in_any_case(previous);
    let start = c.integer(2..=4, 10..).filter(|start| start.is_multiple_of(10))?;
    c.one_of(&["s", "'s", "’s"])?;
    c.boundary()?;
    let words = match start {
        1000.. => numbers::year(start),
        // Otherwise `30s` is half a minute.
        _ if is_announced || c.next_word() == "of" => cardinal(start),
        _ => return None,
    };
    Some(words.strip_suffix('y').map_or_else(|| format!("{words}s"), |stem| format!("{stem}ies")))
}
