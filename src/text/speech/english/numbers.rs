//! The names of numbers, in American usage.

use super::{Cursor, grouping};

#[rustfmt::skip]
const SMALL: [&str; 20] = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
];
const TENS: [&str; 8] =
    ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"];
const POWERS: [(u64, &str); 6] = [
    (1_000_000_000_000_000, "quadrillion"),
    (1_000_000_000_000, "trillion"),
    (1_000_000_000, "billion"),
    (1_000_000, "million"),
    (1000, "thousand"),
    (100, "hundred"),
];

/// A number as written: `7`, `1,234.56`, `1 000` or `.5`.
pub(super) struct Number<'a> {
    /// The digits before the point, without separators.
    pub whole: String,
    /// The digits after the point.
    pub decimals: &'a str,
    pub is_grouped: bool,
}

impl<'a> Number<'a> {
    pub fn parse(c: &mut Cursor<'a>) -> Option<Self> {
        let follows_word =
            c.before().ends_with(|c: char| c.is_alphanumeric() || matches!(c, '.' | ')'));
        let start = *c;
        let mut whole = c.digits(0..)?.to_owned();
        let leading = whole.len();
        if (1..=3).contains(&leading) && whole != "0" {
            whole.extend(grouping::thousands(start, c));
        }
        let decimals = c.attempt(|c| c.eat(".").and_then(|()| c.digits(1..)));
        let comma = |c: &mut Cursor<'a>| grouping::decimal_comma(start, c).filter(|_| leading > 0);
        let decimals = decimals.or_else(|| c.attempt(comma)).unwrap_or_default();
        let is_number = leading > 0 || !(decimals.is_empty() || follows_word);
        is_number.then_some(Self { is_grouped: whole.len() > leading, whole, decimals })
    }

    pub fn is_one(&self) -> bool {
        self.whole == "1" && self.decimals.is_empty()
    }

    pub fn words(&self) -> String {
        match (self.whole.as_str(), self.decimals) {
            (whole, "") => integer(whole),
            ("", decimals) => format!("point {}", digit_by_digit(decimals)),
            (whole, decimals) => format!("{} point {}", integer(whole), digit_by_digit(decimals)),
        }
    }
}

/// A run of digits as one number, unless it has a leading zero or is too long to have a name.
pub(super) fn integer(digits: &str) -> String {
    match digits.parse() {
        Ok(value) if digits.len() <= 18 && !digits.starts_with('0') => cardinal(value),
        _ => digit_by_digit(digits),
    }
}

pub(super) fn digit_by_digit(digits: &str) -> String {
    let digits = digits.chars().filter_map(|digit| digit.to_digit(10));
    digits.map(|digit| SMALL[digit as usize]).collect::<Vec<_>>().join(" ")
}

pub(super) fn cardinal(n: u64) -> String {
    match POWERS.iter().find(|(power, _)| n >= *power) {
        Some((power, name)) if n.is_multiple_of(*power) => {
            format!("{} {name}", cardinal(n / power))
        }
        Some((power, name)) => format!("{} {name} {}", cardinal(n / power), cardinal(n % power)),
        None if n < 20 => SMALL[n as usize].into(),
        None if n.is_multiple_of(10) => TENS[n as usize / 10 - 2].into(),
        None => format!("{}-{}", TENS[n as usize / 10 - 2], SMALL[n as usize % 10]),
    }
}

pub(super) fn ordinal(n: u64) -> String {
    #[rustfmt::skip]
    const ENDINGS: [(&str, &str); 8] = [
        ("one", "first"), ("two", "second"), ("three", "third"), ("five", "fifth"),
        ("eight", "eighth"), ("nine", "ninth"), ("twelve", "twelfth"), ("y", "ieth"),
    ];
    let words = cardinal(n);
    let irregular =
        ENDINGS.iter().find_map(|(from, to)| Some(words.strip_suffix(from)?.to_owned() + to));
    irregular.unwrap_or(words + "th")
}

pub(super) fn year(n: u64) -> String {
    if n % 1000 < 10 { cardinal(n) } else { in_pairs(n / 100, n % 100) }
}

/// The reading of years and clock times: "nineteen hundred", "nine oh five", "twenty twenty".
pub(super) fn in_pairs(high: u64, low: u64) -> String {
    match low {
        0 => format!("{} hundred", cardinal(high)),
        1..10 => format!("{} oh {}", cardinal(high), cardinal(low)),
        _ => format!("{} {}", cardinal(high), cardinal(low)),
    }
}

/// A fraction such as `3/4` or `½`, as its numerator and denominator.
pub(super) fn fraction(c: &mut Cursor) -> Option<(u64, u64)> {
    #[rustfmt::skip]
    const GLYPHS: [(&str, (u64, u64)); 9] = [
        ("½", (1, 2)), ("⅓", (1, 3)), ("⅔", (2, 3)), ("¼", (1, 4)), ("¾", (3, 4)),
        ("⅛", (1, 8)), ("⅜", (3, 8)), ("⅝", (5, 8)), ("⅞", (7, 8)),
    ];
    GLYPHS.iter().find(|(glyph, _)| c.skip(glyph)).map(|&(_, parts)| parts).or_else(|| {
        c.attempt(|c| {
            let above = c.integer(1..=2, 1..)?;
            c.one_of(&["/", "⁄"])?;
            let below = c.integer(1..=4, above + 1..)?;
            c.number_end()?;
            matches!(below, 2..=10 | 12 | 16 | 32 | 64 | 100 | 1000).then_some((above, below))
        })
    })
}

pub(super) fn fraction_words((above, below): (u64, u64)) -> String {
    let part = match below {
        2 => "half".into(),
        4 => "quarter".into(),
        _ => ordinal(below).replace("one ", ""),
    };
    format!("{} {part}{}", cardinal(above), if above == 1 { "" } else { "s" })
}

/// A whole number and a fraction: `1 1/2` or `2¾`.
pub(super) fn mixed(c: &mut Cursor) -> Option<String> {
    let whole = c.integer(1..=3, 1..)?;
    c.one_of(&[" ", "-"]);
    let part = fraction_words(fraction(c)?).replace("one half", "a half").replace("one q", "a q");
    Some(format!("{} and {part}", cardinal(whole)))
}
