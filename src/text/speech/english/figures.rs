//! Numbers that are neither amounts nor dates.

use super::notation::{self, Number};
use super::numbers::{self, cardinal, digit_by_digit, integer};
use super::{Cursor, Table};

static SUFFIXES: Table = Table::new("x: times, k: thousand, M: million, bn: billion");
/// Pairs that are said with nothing between them.
static SAYINGS: Table = Table::new("24/7 9/11 50/50 20/20");

/// Any number, with the letters that may be joined to it: `42`, `3.14`, `1 1/2`, `4K`.
pub(super) fn plain(c: &mut Cursor) -> Option<String> {
    let fraction = |c: &mut Cursor| notation::fraction(c).map(numbers::fraction);
    if let Some(words) = c.attempt(notation::mixed).or_else(|| fraction(c)) {
        return Some(words);
    }
    let number = Number::parse(c)?;
    let is_bare = !number.is_grouped && number.decimals.is_empty();
    let is_serial = is_bare && number.whole.len() >= 7 && !number.whole.ends_with("000");
    let words = if is_serial { digit_by_digit(&number.whole) } else { number.words() };
    match (c.word(), c.boundary()) {
        ("x", None) => Some(words + " by"),
        // A name such as `3fa9b2`.
        (_, None) => None,
        ("", _) => Some(words),
        (letters, _) => Some(format!("{words} {}", SUFFIXES.get(letters).unwrap_or(letters))),
    }
}

/// `1st`, `22nd`, `1,000th`.
pub(super) fn ordinal(c: &mut Cursor) -> Option<String> {
    let number = Number::parse(c).filter(|number| number.decimals.is_empty())?;
    c.one_of(&["st", "nd", "rd", "th", "ST", "ND", "RD", "TH"])?;
    c.boundary()?;
    number.whole.parse().ok().map(numbers::ordinal)
}

/// `1e-5`, `6.02e23`.
pub(super) fn scientific(c: &mut Cursor) -> Option<String> {
    let mantissa = Number::parse(c).filter(|number| number.whole.len() == 1)?;
    c.eat("e")?;
    let sign = if c.one_of(&["-", "+"]) == Some("-") { "minus " } else { "" };
    let exponent = cardinal(c.integer(1..=3, ..)?);
    c.boundary()
        .map(|()| format!("{} times ten to the power of {sign}{exponent}", mantissa.words()))
}

/// Two numbers that are not a fraction or a time: `16:9`, `24/7`, `120/80`.
pub(super) fn pair(c: &mut Cursor) -> Option<String> {
    if notation::fraction(&mut c.clone()).is_some() {
        return None;
    }
    let start = *c;
    let first = c.digits(1..=3)?;
    let mark = c.one_of(&[":", "/"])?;
    let second = c.digits(1..=3)?;
    c.number_end()?;
    let between = match (mark, second) {
        _ if SAYINGS.has(c.since(start)) => " ",
        ("/", "5" | "10" | "100") => " out of ",
        ("/", _) => " over ",
        // Minutes and seconds, or chapter and verse.
        _ if first.len() > 1 && second.len() == 2 => " ",
        _ => " to ",
    };
    Some([&integer(first), between, &integer(second)].concat())
}

/// Three or more numbers in a chain: a version, a network address, or `3-2-1`.
pub(super) fn dotted(c: &mut Cursor) -> Option<String> {
    [(".", " point "), ("-", ", ")].into_iter().find_map(|(mark, spoken)| {
        c.attempt(|c| chain(c, mark).filter(|parts| parts.len() >= 3))
            .map(|parts| parts.join(spoken))
    })
}

/// `v2`, `v1.12.3`.
pub(super) fn version(c: &mut Cursor) -> Option<String> {
    c.eat("v")?;
    let parts = chain(c, ".")?;
    c.boundary().map(|()| format!("version {}", parts.join(" point ")))
}

fn chain(c: &mut Cursor, mark: &str) -> Option<Vec<String>> {
    let mut parts = vec![integer(c.digits(1..)?)];
    while let Some(digits) = c.attempt(|c| c.eat(mark).and_then(|()| c.digits(1..))) {
        parts.push(integer(digits));
    }
    Some(parts)
}
