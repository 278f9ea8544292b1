//! The names of months and days, and their short forms.

use super::grammar::role;
use super::{Cursor, Table};

#[rustfmt::skip]
pub(super) const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];
const DAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
/// Short forms other than a name's first three letters.
static LONGER: Table =
    Table::new("sept: September, tues: Tuesday, weds: Wednesday, thur thurs: Thursday");
/// Short forms that are also words or people's names.
static DOUBTFUL: Table = Table::new("Jan Mar Jun Dec Mon Wed Thu Sat Sun");
static BEFORE_MONTH: Table = Table::new("in since until early mid late");
static BEFORE_DAY: Table = Table::new("on next last this every until");
static ZONES: Table = Table::new(
    "Eastern Central Mountain Pacific UTC GMT BST CET CEST ET EST EDT CT CST CDT PT PST PDT",
);

/// The one of `names` that `word` is, in full or for short.
fn full_name(word: &str, names: &[&'static str]) -> Option<&'static str> {
    let word = LONGER.get(&word.to_ascii_lowercase()).unwrap_or(word);
    names
        .iter()
        .copied()
        .find(|name| [name, &name[..3]].iter().any(|it| it.eq_ignore_ascii_case(word)))
}

/// Steps over one of `names`, and over its dot if it is short. Only a date with dashes may have it in
/// lower case.
fn name(c: &mut Cursor, names: &[&'static str]) -> Option<&'static str> {
    let follows_dash = c.before().ends_with('-');
    let word = c.word();
    let is_cased =
        word.starts_with(char::is_uppercase) || follows_dash && c.rest().starts_with('-');
    let name = full_name(word, names).filter(|_| is_cased)?;
    if name.len() > word.len() {
        c.skip_dot();
    }
    Some(name)
}

pub(super) fn month(c: &mut Cursor) -> Option<&'static str> {
    name(c, &MONTHS)
}

/// Whether `word` is short for a month or a day.
pub(super) fn is_short(word: &str) -> bool {
    word.starts_with(char::is_uppercase)
        && word.ends_with(char::is_lowercase)
        && full_name(word, &DAYS).or(full_name(word, &MONTHS)).is_some_and(|name| name != word)
}

/// Whether `text` starts with a word that can follow a time: 5 p.m. Monday, 5 p.m. EST.
pub(in crate::text) fn qualifies_time(text: &str) -> bool {
    let word = Cursor::new(text).word();
    ZONES.has(word) || full_name(word, &DAYS).or(full_name(word, &MONTHS)).is_some()
}

/// Whether the next word is a month or a day, as one of the words `spoken` before it is.
pub(super) fn continues_range(spoken: &str, mut c: Cursor) -> bool {
    let next = c.word();
    [&MONTHS[..], &DAYS].iter().any(|names| {
        full_name(next, names).is_some() && names.iter().any(|name| spoken.contains(name))
    })
}

/// `Feb`, `Mon-Fri`, `on Sat`, `Sun 9am`, but neither `Sat down` nor `Ask Dec`.
pub(super) fn month_or_day(c: &mut Cursor) -> Option<String> {
    let start = *c;
    let word = { *c }.word();
    let is_day = full_name(word, &DAYS).is_some();
    let (names, cues) =
        if is_day { (&DAYS[..], &BEFORE_DAY) } else { (&MONTHS[..], &BEFORE_MONTH) };
    let name = name(c, names)?;
    c.boundary().filter(|()| !c.rest().starts_with(['\'', '’']))?;

    let is_name =
        |word: &&str| word.starts_with(char::is_uppercase) && full_name(word, names).is_some();
    let is_listed = [neighbour(start.behind().rsplit(is_gap)), neighbour(c.ahead().split(is_gap))];
    let is_listed = is_listed.iter().flatten().any(is_name);
    let is_announced = cues.has_in_any_case(start.previous_word())
        && !c.next_word().starts_with(char::is_uppercase);
    let is_plain = is_short(word) && !DOUBTFUL.has(word);
    (is_plain || is_listed || is_announced || is_day && is_before_date(*c)).then(|| name.to_owned())
}

fn is_gap(c: char) -> bool {
    !c.is_alphanumeric()
}

/// The nearest of `words` that doesn't just join a list or a range.
fn neighbour<'a>(words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    static JOINERS: Table = Table::new("and or to through thru till until");
    words.take(8).find(|word| !word.is_empty() && !JOINERS.has_in_any_case(word))
}

/// Whether a colon, a month or a number that counts nothing comes next: `Sat 9-5`, not `Sat 3 hours`.
fn is_before_date(mut c: Cursor) -> bool {
    let is_label = c.one_of(&[": ", ", ", " "]) == Some(": ");
    let is_number = c.digits(1..).is_some();
    let next = c.next_word();
    let counts = next.starts_with(char::is_lowercase) && next.len() > 2 && role(next).is_none();
    is_label || is_number && !counts || month(&mut c).is_some()
}
