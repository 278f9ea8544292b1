//! Numbers as they are written.

use super::numbers::{self, cardinal, digit_by_digit, integer};
use super::{Cursor, grouping};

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

/// A whole number and a fraction: `1 1/2` or `2¾`.
pub(super) fn mixed(c: &mut Cursor) -> Option<String> {
    let whole = c.integer(1..=3, 1..)?;
    c.one_of(&[" ", "-"]);
    let part =
        numbers::fraction(fraction(c)?).replace("one half", "a half").replace("one q", "a q");
    Some(format!("{} and {part}", cardinal(whole)))
}
