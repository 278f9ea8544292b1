//! Numbers that are read digit by digit: telephone numbers, PINs, codes and ZIP codes.

use super::grammar::{is_plural, role};
use super::numbers::digit_by_digit;
use super::{Cursor, Table, units};
use crate::text::clean::GROUP_SPACE;

static CODES: Table =
    Table::new("code codes pin otp passcode password zip zipcode postcode cvv cvc");
/// These announce a code only from directly before it.
static DIALLING: Table = Table::new("call dial ext extension");
/// These announce a code of five digits or more. `Number 1234` is a place in a row.
static IDENTIFIERS: Table = Table::new("number no # id ref reference confirmation account invoice");
/// What may stand between such a word and its digits.
static LINKS: Table = Table::new("is was be will now still number no #");
/// How many words from its digits a code may be named: `the code for the back door is 4821`.
const REACH: usize = 8;

/// Digits that the words beside them show to be a code: `PIN 1905`, `your code is 482 913`,
/// `482913 is your code`, `Springfield, IL 62704`.
pub(super) fn code<'a>(c: &mut Cursor<'a>) -> Option<String> {
    let start = *c;
    let mut groups = vec![c.digits(3..)?];
    let group =
        |c: &mut Cursor<'a>| c.one_of(&[" ", "-", GROUP_SPACE]).and_then(|_| c.digits(3..=4));
    groups.extend(std::iter::from_fn(|| c.attempt(group)).take(3));
    c.number_end().filter(|()| !units::is_next(*c) && !is_plural(c.next_word()))?;
    let digits = c.since(start).bytes().filter(u8::is_ascii_digit).count();

    let before = nearest(start.behind().rsplit(' ').skip(usize::from(start.after_space())));
    let after = nearest(c.ahead().split(' ').skip(1));
    let links = before.iter().take_while(|word| LINKS.has(word)).count();
    let names = |table: &Table, words: &[String]| words.iter().any(|word| table.has(word));
    let announcing = &before[..before.len().min(links + 1)];
    let is_stated = names(&LINKS, &before[..links.min(1)]) || start.before().ends_with(": ");
    let is_code = names(&CODES, announcing)
        || DIALLING.has_in_any_case(start.previous_word_or_abbreviation())
        || digits >= 4 && is_stated && names(&CODES, &before)
        || digits >= 4 && c.next_word() == "is" && names(&CODES, &after)
        || digits >= 5 && names(&IDENTIFIERS, announcing)
        || c.since(start).len() == 5 && follows_place(start);
    is_code.then(|| in_groups(&groups))
}

/// The first few `words`, in lower case and without their marks.
fn nearest<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    let bare =
        |word: &str| word.trim_matches(|c: char| !c.is_alphanumeric() && c != '#').to_lowercase();
    words.take(REACH).map(|word| bare(word.trim_end_matches("'s"))).collect()
}

/// Whether a state comes before the cursor: two capitals, or a name after a town and its comma.
fn follows_place(c: Cursor) -> bool {
    let state = c.previous_word();
    let names =
        c.behind().rsplit(' ').skip(1).take(3).take_while(|it| it.starts_with(char::is_uppercase));
    // `The UK` is no state.
    let is_in_phrase = c.behind().rsplit(' ').nth(2).and_then(role).is_some();
    state.len() == 2 && state.bytes().all(|it| it.is_ascii_uppercase()) && !is_in_phrase
        || names.skip(1).any(|name| name.ends_with(','))
}

fn in_groups(groups: &[&str]) -> String {
    groups.iter().map(|group| digit_by_digit(group)).collect::<Vec<_>>().join(", ")
}

/// `555-0123`, `(212) 555-0123`, `+44 20 7946 0958` and other digits in groups.
pub(super) fn phone_number<'a>(c: &mut Cursor<'a>) -> Option<String> {
    let international = c.skip("+");
    let mut groups = Vec::new();
    let mut marks = Vec::new();
    let group = |c: &mut Cursor<'a>| {
        let bracketed = c.skip("(");
        let digits = c.digits(1..=10)?;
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
    let lengths: Vec<_> = groups.iter().map(|group| group.len()).collect();
    let digits: usize = lengths.iter().sum();
    let is_phone = match lengths[..] {
        [3, 3, 4] => true,
        _ if marks.contains(&".") => false,
        _ if spaced => digits >= 7,
        // But 500-1000 is a range.
        [3 | 5, 4] => !(groups[0].ends_with('0') && groups[1].ends_with("00")),
        _ => groups.len() >= 3 && digits >= 7,
    };
    is_phone.then(|| [if international { "plus " } else { "" }, &in_groups(&groups)].concat())
}
