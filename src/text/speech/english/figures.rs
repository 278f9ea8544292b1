//! Numbers that are neither amounts nor dates.

use super::Cursor;
use super::numbers::{self, Number, cardinal, digit_by_digit, integer};
use crate::text::clean::GROUP_SPACE;
use crate::text::listed;

/// Any number, with the letters that may be joined to it: `42`, `3.14`, `1 1/2`, `4K`.
pub(super) fn plain(c: &mut Cursor) -> Option<String> {
    let fraction = |c: &mut Cursor| numbers::fraction(c).map(numbers::fraction_words);
    if let Some(words) = c.attempt(numbers::mixed).or_else(|| fraction(c)) {
        return Some(words);
    }
    let is_dialled =
        listed("call dial ext extension zip pin code", &c.previous_word().to_ascii_lowercase());
    let number = Number::parse(c)?;
    let is_bare = !number.is_grouped && number.decimals.is_empty();
    let is_serial = number.whole.len() >= 7 && !number.whole.ends_with("000");
    let is_code = is_dialled && number.whole.len() >= 3 && !c.next_word().ends_with('s');
    let words = if is_bare && (is_serial || is_code) {
        digit_by_digit(&number.whole)
    } else {
        number.words()
    };
    Some(match (c.word(), c.boundary()) {
        ("x", None) => words + " by",
        // A name such as `3fa9b2`.
        (_, None) => return None,
        ("", _) => words,
        ("x", _) => words + " times",
        ("k", _) => words + " thousand",
        ("M", _) => words + " million",
        ("bn", _) => words + " billion",
        (letters, _) => format!("{words} {letters}"),
    })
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
    if numbers::fraction(&mut c.clone()).is_some() {
        return None;
    }
    let first = c.digits(1..=3)?;
    let mark = c.one_of(&[":", "/"])?;
    let second = c.digits(1..=3)?;
    c.number_end()?;
    let between = match (first, mark, second) {
        ("24", "/", "7") | ("9", "/", "11") | ("50", "/", "50") | ("20", "/", "20") => " ",
        (_, "/", "5" | "10" | "100") => " out of ",
        (_, "/", _) => " over ",
        // Minutes and seconds, or chapter and verse.
        _ if first.len() > 1 && second.len() == 2 => " ",
        _ => " to ",
    };
    Some([&integer(first), between, &integer(second)].concat())
}

/// `555-0123`, `(212) 555-0123`, `+44 20 7946 0958` and other digits in groups.
pub(super) fn phone_number(c: &mut Cursor) -> Option<String> {
    let international = c.skip("+");
    let mut groups = Vec::new();
    let mut marks = Vec::new();
    let group = |c: &mut Cursor| {
        let bracketed = c.skip("(");
        let digits = c.digits(1..=10)?.to_owned();
        (!bracketed || c.skip(")")).then_some(digits)
    };
    groups.push(group(c)?);
    // Spaces also come between unrelated numbers, so they need more evidence.
    let spaced = international
        || c.before().ends_with(')')
        || (groups[0].starts_with('0') && groups[0].len() > 2);
    let separators: &[_] = if spaced { &["-", ".", " ", GROUP_SPACE] } else { &["-", "."] };
    while groups.len() < 8
        && let Some((mark, digits)) = c.attempt(|c| c.one_of(separators).zip(group(c)))
    {
        marks.push(mark);
        groups.push(digits);
    }
    c.number_end()?;
    let lengths: Vec<_> = groups.iter().map(String::len).collect();
    let digits: usize = lengths.iter().sum();
    let is_phone = match lengths[..] {
        [3, 3, 4] => true,
        _ if marks.contains(&".") => false,
        _ if spaced => digits >= 7,
        // But 500-1000 is a range.
        [3 | 5, 4] => !(groups[0].ends_with('0') && groups[1].ends_with("00")),
        _ => groups.len() >= 3 && digits >= 7,
    };
    let words = || groups.iter().map(|group| digit_by_digit(group)).collect::<Vec<_>>().join(", ");
    is_phone.then(|| if international { format!("plus {}", words()) } else { words() })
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

/// `Chapter IV`, `World War II`, `Henry VIII`.
pub(super) fn roman(c: &mut Cursor) -> Option<String> {
    const LABELS: &str = "chapter part book volume act scene section phase war";
    const MONARCHS: &str =
        "Charles Edward Elizabeth George Henry James Louis Napoleon Paul Richard William";
    let start = *c;
    let numeral = c.word();
    let value = roman_value(numeral)?;
    c.boundary()?;
    let label = start.previous_word();
    // "The Book I read" and "Henry I think" have the pronoun.
    let may_be_pronoun = numeral == "I" && c.rest().starts_with([' ', '\'', '’']) && label != "War";
    if may_be_pronoun || !label.starts_with(char::is_uppercase) {
        None
    } else if listed(LABELS, &label.to_ascii_lowercase()) {
        Some(cardinal(value))
    } else {
        (numeral.len() > 1 && listed(MONARCHS, label))
            .then(|| format!("the {}", numbers::ordinal(value)))
    }
}

/// The value of a well-formed Roman numeral below 90.
fn roman_value(numeral: &str) -> Option<u64> {
    const TENS: [&str; 9] = ["", "X", "XX", "XXX", "XL", "L", "LX", "LXX", "LXXX"];
    const ONES: [&str; 10] = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"];
    TENS.iter().zip(0..).find_map(|(prefix, tens)| {
        let rest = numeral.strip_prefix(prefix)?;
        Some(tens * 10 + ONES.iter().position(|&ones| ones == rest)? as u64)
    })
}
