//! Abbreviations: how they are read, and whether their dot can end a sentence.

use super::Cursor;
use crate::text::listed;

/// Where an abbreviation stands, which tells whether a sentence can end with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::text) enum Abbreviation {
    /// Always before more words: `Mr.`, `e.g.`
    Leading,
    /// An abbreviation only before a number: `No.`, `Fig.`
    BeforeNumber,
    /// As often inside a name as at the end of a sentence: `U.S.`, `Inc.`, an initial.
    Anywhere,
    /// At the end of a phrase: `etc.`, `p.m.`
    Trailing,
}
use Abbreviation::{Anywhere, BeforeNumber, Leading, Trailing};

/// The abbreviation `word`, written without its last dot, and its reading if it has one.
fn look_up(word: &str) -> Option<(Abbreviation, Option<&'static str>)> {
    let (kind, reading) = match word {
        "dr" => (Leading, "doctor"),
        "Mr" | "MR" | "mr" => (Leading, "Mister"),
        "Mrs" | "MRS" | "mrs" => (Leading, "Missus"),
        "Ms" => (Leading, "Miz"),
        "Prof" => (Leading, "Professor"),
        "Rev" => (Leading, "Reverend"),
        "Fr" => (Leading, "Father"),
        "Hon" => (Leading, "Honorable"),
        "Pres" => (Leading, "President"),
        "Gov" => (Leading, "Governor"),
        "Sen" => (Leading, "Senator"),
        "Rep" => (Leading, "Representative"),
        "Gen" => (Leading, "General"),
        "Col" => (Leading, "Colonel"),
        "Maj" => (Leading, "Major"),
        "Capt" => (Leading, "Captain"),
        "Lt" => (Leading, "Lieutenant"),
        "Sgt" => (Leading, "Sergeant"),
        "Mt" => (Leading, "Mount"),
        "e.g" | "E.g" => (Leading, "for example"),
        "i.e" | "I.e" => (Leading, "that is"),
        "cf" | "Cf" => (Leading, "compare"),
        "vs" | "Vs" => (Leading, "versus"),
        "approx" | "Approx" => (Leading, "approximately"),
        "No" | "no" => (BeforeNumber, "number"),
        "Nos" => (BeforeNumber, "numbers"),
        "Fig" | "fig" => (BeforeNumber, "figure"),
        "Vol" | "vol" => (BeforeNumber, "volume"),
        "Ch" | "ch" => (BeforeNumber, "chapter"),
        "Sec" => (BeforeNumber, "section"),
        "Eq" => (BeforeNumber, "equation"),
        "Apt" => (BeforeNumber, "apartment"),
        "ext" | "Ext" => (BeforeNumber, "extension"),
        "p" => (BeforeNumber, "page"),
        "pp" => (BeforeNumber, "pages"),
        "Jr" => (Anywhere, "Junior"),
        "Sr" => (Anywhere, "Senior"),
        "Inc" => (Anywhere, "Incorporated"),
        "Ltd" => (Anywhere, "Limited"),
        "Corp" => (Anywhere, "Corporation"),
        "Co" => (Anywhere, "Company"),
        "Bros" => (Anywhere, "Brothers"),
        "Dept" | "dept" => (Anywhere, "department"),
        "Ave" => (Anywhere, "Avenue"),
        "Blvd" => (Anywhere, "Boulevard"),
        "Rd" => (Anywhere, "Road"),
        "etc" => (Trailing, "et cetera"),
        "a.m" | "p.m" | "A.M" | "P.M" => return Some((Trailing, None)),
        "Mme" | "Mlle" | "Sra" | "Hr" | "z.B" | "bzw" | "v" => return Some((Leading, None)),
        "Jan" | "Feb" | "Mar" | "Apr" | "Jun" | "Jul" | "Aug" | "Sep" | "Sept" | "Oct" | "Nov"
        | "Dec" | "Nr" | "ca" => return Some((BeforeNumber, None)),
        "Dr" | "DR" | "St" | "Ph.D" | "al" | "sq" => return Some((Anywhere, None)),
        _ => return None,
    };
    Some((kind, Some(reading)))
}

/// What kind of abbreviation `word` is when a dot follows it, if it is one.
pub(in crate::text) fn abbreviation(word: &str) -> Option<Abbreviation> {
    let is_initial = |part: &str| part.chars().count() == 1;
    let is_initials = word != "I"
        && word.split('.').all(is_initial)
        && (word.contains('.') || word.starts_with(char::is_uppercase));
    look_up(word).map(|(kind, _)| kind).or(is_initials.then_some(Anywhere))
}

/// Whether `text` starts with a word that opens sentences and is no part of a name.
pub(in crate::text) fn opens_sentence(text: &str) -> bool {
    const OPENERS: &str = "A After All An And As At But Do For He Her Here His How However I If In It \
                           Its My No Now On Our Please She So That The Their Then There These They \
                           This Those To We What When Where Which While Why Yes You Your";
    let mut c = Cursor::new(text);
    listed(OPENERS, c.word()) && !c.rest().starts_with('.')
}

/// Whether a `no.` between these is the word, and not short for "number" as in `room no. 5`.
pub(in crate::text) fn is_answer(before: &str, after: &str) -> bool {
    const SAYING: &str = "say says said saying answered replied voted means meant or but \
                          me him them us you oh Oh";
    const LINKING: &str = "is was be been still always";
    let before = before.trim_end();
    let previous = before.rsplit(' ').next().unwrap_or_default();
    let mut c = Cursor::new(after);
    c.digits(1..);
    let next = c.next_word();
    // It was no. 1 in May.
    let is_rank = next.is_empty() || listed("in on at for with and", next);
    listed(SAYING, previous)
        || listed("seconds minutes hours days weeks months years", next)
        || (listed(LINKING, previous) || before.ends_with([',', ':'])) && !is_rank
}

/// An abbreviation that has one reading.
pub(super) fn expand(c: &mut Cursor) -> Option<String> {
    let word = c.one_of(&["e.g", "E.g", "i.e", "I.e"]).unwrap_or_else(|| c.word());
    let (kind, reading) = look_up(word)?;
    let has_dot = c.rest().starts_with('.');
    c.boundary().filter(|()| has_dot || listed("Mr Mrs Ms Prof Jr vs etc e.g i.e Blvd", word))?;
    c.skip_dot();
    let fits = match kind {
        BeforeNumber => c.before_number(),
        // Not a file name or a path: Gen.rs, /etc/hosts.
        _ => !c.rest().starts_with(|c: char| c.is_lowercase() || c == '/'),
    };
    reading.filter(|_| fits).map(String::from)
}

/// `Dr.` and `St.`, which come before a person's name and after a street's.
pub(super) fn street_or_title(c: &mut Cursor) -> Option<String> {
    let start = *c;
    let (title, street) = match c.word() {
        "Dr" => ("Doctor", "Drive"),
        "DR" if c.rest().starts_with('.') => ("Doctor", "Drive"),
        "St" => ("Saint", "Street"),
        _ => return None,
    };
    c.boundary()?;
    c.skip_dot();
    let previous = start.previous_word();
    let after_name = previous.starts_with(|c: char| c.is_uppercase() || c.is_ascii_digit())
        && !opens_sentence(previous);
    let next = c.next_word();
    let before_name =
        next.starts_with(char::is_uppercase) && !listed("NW NE SW SE Apt Suite", next);
    Some(if after_name && !before_name { street } else { title }.into())
}
