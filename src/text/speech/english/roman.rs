//! Roman numerals.

use std::borrow::Cow;

use super::grammar::{Role, role};
use super::numbers::{cardinal, ordinal};
use super::{Cursor, Table};

/// Words that are numbered, and so make a numeral of even one letter.
static LABELS: Table = Table::new(
    "chapter part book volume vol act scene section episode season appendix annex article title \
     schedule table figure plate canto psalm lesson unit module round bowl war phase stage type \
     class grade level tier division mark",
);
/// Rulers and popes are `the eighth`, and films and ships are `eight`.
static RULERS: Table = Table::new(
    "king queen pope emperor tsar sultan prince alexander alfonso benedict carlos catherine charles \
     christian clement constantine edward elizabeth felipe ferdinand francis frederick george \
     gregory gustav harald henry innocent ivan james john leo leopold louis ludwig mary mehmed \
     napoleon nicholas otto paul peter philip pius ramesses ramses richard robert urban victor \
     wilhelm william",
);
/// Numerals that are initials or names too, and so need a name before them.
static INITIALS: Table = Table::new("I V IV VI XI XV");
/// Numerals that are sizes or letters, even after a name: `Malcolm X`.
static SIZES: Table = Table::new("X XX XXX L XL LI LV LX");
/// Words that show that the `I` or the `IV` beside them is no number.
static NOT_NUMBERED: Table = Table::new(
    "am have think know mean guess want like love said thought read wrote saw bought gave told \
     say went got knew felt heard met yesterday today tonight tomorrow later \
     fluid fluids drip line bag therapy antibiotics access",
);

/// `Chapter IV`, `Rocky II`, `Henry VIII`, and the heading `ADVENTURE I`.
pub(super) fn numeral(c: &mut Cursor) -> Option<String> {
    let start = *c;
    let written = c.word();
    let is_small = written.len() > 1 && written.chars().all(|c| "ivx".contains(c));
    let numeral = &*if is_small { Cow::Owned(written.to_uppercase()) } else { written.into() };
    let value = value_of(numeral).filter(|_| !start.before().ends_with(['.', '/']))?;
    let is_contracted = numeral == "I" && c.rest().starts_with(['\'', '’']);
    c.boundary().filter(|()| !is_contracted && !c.rest().starts_with(['/', '&']))?;

    let (name, next) = (start.previous_word_or_abbreviation(), c.next_word());
    let before_name = start.behind().rsplit(' ').nth(2).unwrap_or_default();
    let is_name = name.starts_with(char::is_uppercase) && role(name).is_none();
    let is_label =
        LABELS.has_in_any_case(name) && (is_name || numeral.len() > 1 || next.is_empty());
    let is_ruler = is_name && [name, before_name].iter().any(|it| RULERS.has_in_any_case(it));
    let is_last = c.rest().is_empty() || c.rest().starts_with(['.', ':']);
    // The numeral is a sentence, or ends one that has only a word in capitals before it.
    let is_heading = is_last
        && start.before().trim_end() == name
        && !name.contains(char::is_lowercase)
        && role(name).is_none();
    let is_numeral = if numeral.contains(['C', 'D', 'M']) || numeral == "L" {
        // These are mostly letters: Part C, Title CD.
        is_label && numeral.len() > 2
    } else if SIZES.has(numeral) {
        is_label || is_ruler || is_heading
    } else if !INITIALS.has(numeral) {
        true
    } else if NOT_NUMBERED.has_in_any_case(next) || NOT_NUMBERED.has_in_any_case(name) {
        false
    } else if numeral == "I" {
        // "The Book I opened" and "Today I left" have the pronoun.
        let is_verb =
            next.ends_with("ed") || matches!(role(next), Some(Role::Be | Role::Have | Role::Modal));
        let is_no_verb =
            next == "is" || matches!(role(next), Some(Role::Preposition | Role::Conjunction));
        is_label && !(is_verb && role(before_name) == Some(Role::Article))
            || is_name && (is_last || is_no_verb)
            || is_heading && c.rest() == "."
    } else {
        is_label || (is_name || is_heading) && !(numeral == "V" && is_before_name(*c))
    };
    let is_regnal = is_ruler && !is_label;
    is_numeral.then(|| if is_regnal { format!("the {}", ordinal(value)) } else { cardinal(value) })
}

/// Whether `word` is a numeral of several letters.
pub(super) fn is_long_numeral(word: &str) -> bool {
    word.len() > 1 && value_of(word).is_some()
}

/// `John V. Smith`, `Roe V Wade`.
fn is_before_name(mut c: Cursor) -> bool {
    c.skip(".");
    c.next_word().starts_with(char::is_uppercase)
}

/// The value of a numeral in its one usual spelling.
fn value_of(numeral: &str) -> Option<u64> {
    const PLACES: [(u64, &str); 4] = [
        (1000, "M MM MMM"),
        (100, "C CC CCC CD D DC DCC DCCC CM"),
        (10, "X XX XXX XL L LX LXX LXXX XC"),
        (1, "I II III IV V VI VII VIII IX"),
    ];
    let (mut rest, mut value) = (numeral, 0);
    for (place, digits) in PLACES {
        let matching = digits.split(' ').zip(1..).filter(|(digit, _)| rest.starts_with(digit));
        if let Some((digit, count)) = matching.last() {
            (rest, value) = (&rest[digit.len()..], value + place * count);
        }
    }
    (rest.is_empty() && value > 0).then_some(value)
}
