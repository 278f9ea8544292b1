//! Times of day, and their zones.

use super::Cursor;
use super::numbers::{cardinal, in_pairs};
use super::table::inflect;

/// `9:30 PM`, `5pm`, `14:05`, `14:05:30.250+02:00`. Parts of a second are left out.
pub(super) fn time(c: &mut Cursor) -> Option<String> {
    let follows_date = c.before().ends_with('T');
    let hour = c.integer(1..=2, ..=24)?;
    let colon_minute = sixtieths(c, ":");
    let minute = colon_minute.or_else(|| sixtieths(c, "."));
    let second = colon_minute.and_then(|_| sixtieths(c, ":"));
    c.attempt(|c| second.and(c.eat(".")).and_then(|()| c.digits(1..)));
    let half = c.attempt(half_of_day);
    // After any other time, a minus is a range's dash.
    let is_stamp = follows_date || second.is_some();
    let zone = c.attempt(|c| c.whole("Z").map(|()| String::new())).or_else(|| {
        c.attempt(|c| {
            c.skip(" ");
            let start = *c;
            offset(c).filter(|_| follows_date || is_stamp && c.since(start).len() > "+00".len())
        })
    });
    half.map(drop).or(colon_minute.and(c.number_end()))?;

    let mut words = match (minute.unwrap_or(0), half) {
        (0, Some(_)) => cardinal(hour),
        (0, None) if hour.is_multiple_of(24) && second.unwrap_or(0) == 0 => "midnight".into(),
        (0, None) if hour <= 12 => format!("{} o'clock", cardinal(hour)),
        (minute, _) => in_pairs(hour, minute),
    };
    if let Some(second @ 1..) = second {
        words += &format!(" and {} {}", cardinal(second), inflect("second~", second == 1));
    }
    words.extend(half);
    words.extend(zone.map(|offset| format!(" UTC{offset}")));
    Some(words)
}

/// `UTC+2`, `GMT-03:30`.
pub(super) fn zone(c: &mut Cursor) -> Option<String> {
    Some(c.one_of(&["UTC", "GMT"])?.to_owned() + &offset(c)?)
}

/// `+05:30`, `-0800` or `+2`, with a space before its reading. That of `+00:00` is empty.
fn offset(c: &mut Cursor) -> Option<String> {
    let sign = if c.one_of(&["+", "-", "−"])? == "+" { "plus" } else { "minus" };
    let (hours, minutes) = match c.integer(4..=4, ..=1400) {
        Some(both) => (both / 100, both % 100),
        None => (c.integer(1..=2, ..=14)?, sixtieths(c, ":").unwrap_or(0)),
    };
    c.number_end().map(|()| match (hours, minutes) {
        (0, 0) => String::new(),
        (_, 0) => format!(" {sign} {}", cardinal(hours)),
        _ => format!(" {sign} {}", in_pairs(hours, minutes)),
    })
}

fn sixtieths(c: &mut Cursor, mark: &str) -> Option<u64> {
    c.attempt(|c| c.eat(mark).and_then(|()| c.integer(2..=2, ..60)))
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
