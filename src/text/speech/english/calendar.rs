//! Dates, years and times of day.

use super::Cursor;
use super::numbers::{self, cardinal, in_pairs, ordinal};
use crate::text::listed;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];

/// Whether `text` starts with a word that can follow a time: 5 p.m. Monday, 5 p.m. EST.
pub(in crate::text) fn qualifies_time(text: &str) -> bool {
    const DAYS_AND_ZONES: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday Eastern \
                                  Central Mountain Pacific UTC GMT BST CET ET EST EDT CT CST CDT PT PST PDT";
    let word = Cursor::new(text).word();
    listed(DAYS_AND_ZONES, word) || MONTHS.contains(&word)
}

/// `9:30 PM`, `5pm`, `14:05`, `14:05:30`.
pub(super) fn time(c: &mut Cursor) -> Option<String> {
    let sixtieths =
        |c: &mut Cursor, mark| c.attempt(|c| c.eat(mark).and_then(|()| c.integer(2..=2, ..60)));
    let hour = c.integer(1..=2, ..=24)?;
    let colon_minute = sixtieths(c, ":");
    let minute = colon_minute.or_else(|| sixtieths(c, "."));
    let second = colon_minute.and_then(|_| sixtieths(c, ":"));
    let half = c.attempt(half_of_day);
    if half.is_none() {
        colon_minute?;
        c.skip("Z").then_some(()).or(c.number_end())?;
    }
    let mut words = match (minute.unwrap_or(0), half) {
        (0, Some(_)) => cardinal(hour),
        (0, None) if hour.is_multiple_of(24) && second.unwrap_or(0) == 0 => "midnight".into(),
        (0, None) if hour <= 12 => format!("{} o'clock", cardinal(hour)),
        (minute, _) => in_pairs(hour, minute),
    };
    if let Some(second @ 1..) = second {
        words += &format!(" and {} second{}", cardinal(second), if second == 1 { "" } else { "s" });
    }
    words.extend(half);
    if c.before().ends_with('Z') {
        words += " UTC";
    }
    Some(words)
}

fn half_of_day(c: &mut Cursor) -> Option<&'static str> {
    c.skip(" ");
    let written = c.one_of(&["am", "AM", "a.m", "A.M", "pm", "PM", "p.m", "P.M"])?;
    c.boundary()?;
    if written.contains('.') {
        c.skip_dot();
    }
    Some(if written.starts_with(['a', 'A']) { " AM" } else { " PM" })
}

/// `2024-03-03`, `12/25/2024`, `25.12.2024`. Where day and month could be either way round, the
/// numbers are read as they stand.
pub(super) fn numeric_date(c: &mut Cursor) -> Option<String> {
    let first = c.digits(1..=4)?;
    let separator = c.one_of(&["-", "/", "."])?;
    let second = c.integer(1..=2, 1..=31)?;
    c.eat(separator)?;
    let third = c.digits(1..=4)?;
    let at =
        if c.attempt(|c| c.eat("T").filter(|()| c.before_number())).is_some() { " at" } else { "" };
    if at.is_empty() {
        c.number_end()?;
    }
    let (a, b): (u64, u64) = (first.parse().ok()?, third.parse().ok()?);
    let (year, month, day) = match (first.len(), third.len()) {
        (4, 1..=2) => (numbers::year(a), second, b),
        (1..=2, 2 | 4) if third.len() == 4 || separator == "/" => {
            let year = if b < 10 {
                format!("oh {}", cardinal(b))
            } else if b < 100 {
                cardinal(b)
            } else {
                numbers::year(b)
            };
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

/// `March 3, 2024`, `Mar. 3rd`, `June 3-5`, `Sept 2024`.
pub(super) fn month_first_date(c: &mut Cursor) -> Option<String> {
    let month = month(c)?;
    let days = c.attempt(|c| c.eat(" ").and_then(|()| days(c)));
    let year = c.attempt(year_of_date);
    if days.is_none() && year.is_none() {
        return None;
    }
    let days = days.map(|days| format!(" {days}"));
    Some(format!("{month}{}{}", days.unwrap_or_default(), year.unwrap_or_default()))
}

/// `3 March 2024`, `3rd of March`.
pub(super) fn day_first_date(c: &mut Cursor) -> Option<String> {
    let has_article = c.previous_word().eq_ignore_ascii_case("the");
    let days = days(c)?;
    c.one_of(&[" of ", " "])?;
    let month = month(c)?;
    let year = c.attempt(year_of_date).unwrap_or_default();
    Some(format!("{}{days} of {month}{year}", if has_article { "" } else { "the " }))
}

fn month(c: &mut Cursor) -> Option<&'static str> {
    let word = c.word();
    let is_short = word.len() == 3 || word == "Sept";
    let month =
        MONTHS.into_iter().find(|&name| name == word || (is_short && name.starts_with(word)))?;
    if month != word {
        c.skip_dot();
    }
    c.boundary().map(|()| month)
}

/// A day of the month, or a range of them.
fn days(c: &mut Cursor) -> Option<String> {
    let day = |c: &mut Cursor| {
        let day = c.integer(1..=2, 1..=31)?;
        c.one_of(&["st", "nd", "rd", "th"]);
        c.number_end().filter(|()| !c.rest().starts_with('%')).map(|()| ordinal(day))
    };
    let first = day(c)?;
    Some(match c.attempt(|c| c.one_of(&["-", "–"]).and_then(|_| day(c))) {
        Some(last) => format!("{first} to {last}"),
        None => first,
    })
}

/// The year after a day or month, with the comma or space before it.
fn year_of_date(c: &mut Cursor) -> Option<String> {
    let separator = c.one_of(&[", ", " "])?;
    let year = c.integer(4..=4, 1000..2200)?;
    c.number_end().map(|()| format!("{separator}{}", numbers::year(year)))
}

/// Four digits that are more likely a year than a count.
pub(super) fn year(c: &mut Cursor) -> Option<String> {
    let previous = c.previous_word().to_ascii_lowercase();
    let year = c.integer(4..=4, 1000..2100)?;
    c.number_end()?;
    let next = c.next_word();
    let is_plural = next.len() > 3 && next.ends_with('s') && next.starts_with(char::is_lowercase);
    let counts = is_plural || listed("people men women children feet", next);
    let is_year = listed("in since until year the circa", &previous)
        || listed("AD BC CE BCE", next)
        || (!counts && (year >= 1500 || listed("from to by of", &previous)));
    is_year.then(|| numbers::year(year))
}

/// `1990s`, `'80s`, `in her 30s`.
pub(super) fn decade(c: &mut Cursor) -> Option<String> {
    let previous = c.previous_word().to_ascii_lowercase();
    let is_announced = c.one_of(&["'", "’", "‘"]).is_some()
        || c.before().ends_with('-')
        || listed("the my your his her our their early mid late and or", &previous);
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
