//! Abbreviations: how they are read, and whether their dot can end a sentence.

use super::grammar::opens_sentence;
use super::{Cursor, Table, names, roman};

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

/// Abbreviations without their last dot. Those with no reading are left to the voice, or to another
/// rule.
static KNOWN: [(Abbreviation, Table); 4] = [
    (
        Leading,
        Table::new(
            "dr: doctor, Mr MR mr: Mister, Mrs MRS mrs: Missus, Ms: Miz, Prof: Professor, \
             Rev: Reverend, Fr: Father, Hon: Honorable, Pres: President, Gov: Governor, \
             Sen: Senator, Rep: Representative, Gen: General, Col: Colonel, Maj: Major, \
             Capt: Captain, Lt: Lieutenant, Sgt: Sergeant, Mt: Mount, e.g E.g: for example, \
             i.e I.e: that is, cf Cf: compare, vs Vs VS: versus, approx Approx: approximately, \
             Mme Mlle Sra Hr z.B bzw v",
        ),
    ),
    (
        BeforeNumber,
        Table::new(
            "No no: number, Nos: numbers, Fig fig: figure, Vol vol: volume, Ch ch: chapter, \
             Sec: section, Eq: equation, Apt: apartment, ext Ext: extension, p: page, pp: pages, \
             Nr ca Rs",
        ),
    ),
    (
        Anywhere,
        Table::new(
            "Jr: Junior, Sr: Senior, Inc: Incorporated, Ltd: Limited, Corp: Corporation, \
             Co: Company, Bros: Brothers, Dept dept: department, Ave: Avenue, Blvd: Boulevard, \
             Rd: Road, Dr DR St Ph.D al sq",
        ),
    ),
    (Trailing, Table::new("etc: et cetera, a.m p.m A.M P.M")),
];
static DOT_IS_OPTIONAL: Table = Table::new("Mr Mrs Ms Prof Jr vs etc e.g i.e Blvd");
/// The reading before a person's name, and the one after a street's.
static TITLES_OR_STREETS: Table = Table::new("Dr DR: Doctor/Drive, St: Saint/Street");
static AFTER_STREET: Table = Table::new("NW NE SW SE Apt Suite");

fn look_up(word: &str) -> Option<(Abbreviation, &'static str)> {
    KNOWN.iter().find_map(|(kind, table)| Some((*kind, table.get(word)?)))
}

/// What kind of abbreviation `word` is when a dot follows it, if it is one.
pub(in crate::text) fn abbreviation(word: &str) -> Option<Abbreviation> {
    let is_initial = |part: &str| part.chars().count() == 1;
    let is_initials = word != "I"
        && word.split('.').all(is_initial)
        && (word.contains('.') || word.starts_with(char::is_uppercase));
    let by_shape =
        is_initials.then_some(Anywhere).or(names::is_short(word).then_some(BeforeNumber));
    look_up(word).map(|(kind, _)| kind).or(by_shape)
}

/// Whether `text` starts with a number, as `5`, `II` and the date `Dec. 5` do.
pub(in crate::text) fn starts_with_number(text: &str) -> bool {
    let mut c = Cursor::new(text.trim_start());
    let word = c.word();
    roman::is_long_numeral(word) || names::is_short(word) || word.is_empty() && c.before_number()
}

/// Whether a `no.` between these is the word, and not short for "number" as in `room no. 5`.
pub(in crate::text) fn is_answer(before: &str, after: &str) -> bool {
    static SAYING: Table = Table::new(
        "say says said saying answered replied voted means meant or but me him them us you oh Oh",
    );
    static LINKING: Table = Table::new("is was be been still always");
    static PERIODS: Table = Table::new("seconds minutes hours days weeks months years");
    static AFTER_RANK: Table = Table::new("in on at for with and");
    let before = before.trim_end();
    let previous = before.rsplit(' ').next().unwrap_or_default();
    let mut c = Cursor::new(after);
    c.digits(1..);
    let next = c.next_word();
    // It was no. 1 in May.
    let is_rank = next.is_empty() || AFTER_RANK.has(next);
    SAYING.has(previous)
        || PERIODS.has(next)
        || (LINKING.has(previous) || before.ends_with([',', ':'])) && !is_rank
}

/// An abbreviation that has one reading.
pub(super) fn expand(c: &mut Cursor) -> Option<String> {
    let word = c.one_of(&["e.g", "E.g", "i.e", "I.e"]).unwrap_or_else(|| c.word());
    let (kind, reading) = look_up(word)?;
    let has_dot = c.rest().starts_with('.');
    c.boundary().filter(|()| has_dot || DOT_IS_OPTIONAL.has(word))?;
    c.skip_dot();
    let fits = match kind {
        BeforeNumber => starts_with_number(c.rest()),
        // Not a file name or a path: Gen.rs, /etc/hosts.
        _ => !c.rest().starts_with(|c: char| c.is_lowercase() || c == '/'),
    };
    (fits && !reading.is_empty()).then(|| reading.to_owned())
}

/// `Dr.` and `St.`, which come before a person's name and after a street's.
pub(super) fn street_or_title(c: &mut Cursor) -> Option<String> {
    let start = *c;
    let word = c.word();
    let (title, street) = TITLES_OR_STREETS.get(word)?.split_once('/')?;
    c.boundary().filter(|()| word != "DR" || c.rest().starts_with('.'))?;
    c.skip_dot();
    let previous = start.previous_word();
    let after_name = previous.starts_with(|c: char| c.is_uppercase() || c.is_ascii_digit())
        && !opens_sentence(previous);
    let next = c.next_word();
    let before_name = next.starts_with(char::is_uppercase) && !AFTER_STREET.has(next);
    Some(if after_name && !before_name { street } else { title }.into())
}
