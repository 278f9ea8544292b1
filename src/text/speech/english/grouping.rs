//! The marks inside a number, which may also stand between separate numbers.

use super::{Cursor, currencies, units};
use crate::text::clean::GROUP_SPACE;

/// A number with more groups than this is too large to have a name.
const MAX_GROUPS: usize = 9;

/// Steps over the groups that follow a number's first digits, which run from `start` to `c`.
pub(super) fn thousands<'a>(start: Cursor<'a>, c: &mut Cursor<'a>) -> Vec<&'a str> {
    let is_short = start.rest().len() - c.rest().len() <= 2;
    // The Swiss write 1'250.
    [",", GROUP_SPACE, "'", "’"]
        .into_iter()
        .find_map(|mark| groups(c, mark, 3))
        .or_else(|| c.attempt(|c| indian(c).filter(|_| is_short && !continues(start, ","))))
        .or_else(|| c.attempt(|c| spaced(start, c, is_short)))
        // 1.234,56 €
        .or_else(|| {
            c.attempt(|c| groups(c, ".", 3).filter(|_| decimal_comma(start, &mut { *c }).is_some()))
        })
        .unwrap_or_default()
}

/// The decimals of `€12,50` and `2,5 mg`. With no currency or unit, or among more commas, the
/// numbers are a list.
pub(super) fn decimal_comma<'a>(start: Cursor<'a>, c: &mut Cursor<'a>) -> Option<&'a str> {
    c.eat(",")?;
    let decimals = c.digits(1..=if start.rest().starts_with("0,") { 6 } else { 2 })?;
    let mut end = *c;
    // A range has its unit once: 2,5-3,5 mg.
    end.attempt(|c| {
        c.one_of(&["-", "–"]).and_then(|_| c.digits(1..))?;
        Some(c.attempt(|c| c.eat(",").and_then(|()| c.digits(1..))))
    });
    let is_amount = currencies::is_money(start, end) || units::is_next(end);
    (is_amount && !continues(start, ",") && !goes_on(*c, ",")).then_some(decimals)
}

/// `1,00,000`: pairs of digits, and then three.
fn indian<'a>(c: &mut Cursor<'a>) -> Option<Vec<&'a str>> {
    let all = [groups(c, ",", 2)?, groups(c, ",", 3).filter(|last| last.len() == 1)?].concat();
    (!goes_on(*c, ",")).then_some(all)
}

/// `$1 500` and `1 000 000`, but neither `2 500 mg tablets` nor `100 200 300`.
fn spaced<'a>(start: Cursor<'a>, c: &mut Cursor<'a>, is_short: bool) -> Option<Vec<&'a str>> {
    let found = groups(c, " ", 3)?;
    let starts_another = groups(&mut { *c }, ",", 3).is_some() || c.next_word() == "times";
    let stands_alone = !continues(start, " ") && !goes_on(*c, " ");
    let is_one_number = found.contains(&"000")
        || currencies::is_money(start, *c) && !starts_another
        || stands_alone && is_short && (found.len() > 1 || found[0].starts_with('0'));
    is_one_number.then_some(found)
}

/// One or more runs of `size` digits, each after `mark`.
fn groups<'a>(c: &mut Cursor<'a>, mark: &str, size: usize) -> Option<Vec<&'a str>> {
    let next = || c.attempt(|c| c.eat(mark).and_then(|()| c.digits(size..=size)));
    let found: Vec<_> = std::iter::from_fn(next).take(MAX_GROUPS).collect();
    (!found.is_empty()).then_some(found)
}

/// Whether a digit and `mark` are behind the cursor.
fn continues(c: Cursor, mark: &str) -> bool {
    c.before().strip_suffix(mark).is_some_and(|rest| rest.ends_with(|c: char| c.is_ascii_digit()))
}

/// Whether `mark` and a digit are ahead of the cursor.
fn goes_on(mut c: Cursor, mark: &str) -> bool {
    c.skip(mark) && c.digits(1..).is_some()
}
