//! Whether a hyphen at a line's end only divides a word.

use super::Table;

/// Words that start compounds, and few longer words.
static FIRST_PARTS: Table = Table::new(
    "all best cross first full good half high ill large left long low middle much near non old \
     one open real right second self short small third top well world year two three four five six \
     seven eight nine twenty thirty forty fifty sixty seventy eighty ninety e x",
);
/// Words that end compounds, and few longer words.
static LAST_PARTS: Table = Table::new(
    "based built class driven effective efficient free friendly hour known level \
     looking made making minute month off only oriented owned profit quality range \
     related scale sized specific term week year",
);
/// These are no words, so they end the longer words that a first part starts: `high-er`.
static ENDINGS: Table = Table::new(
    "age ary ed een er ers est ic ical ics ing ings ism istic ity ization ize ized ly ness teen \
     th ty",
);

/// With the first parts, these may wait for a later word: `pre- and post-war`, but `col-or`.
static PREFIXES: Table =
    Table::new("anti in inter intra macro micro mid over post pre pro sub under up");

/// What goes between a line that ends in `first` and a hyphen, and one that starts with `last`. A
/// compound that is wrongly joined still sounds nearly right, and half a word doesn't. So the hyphen
/// stays only if something shows that it belongs.
pub(in crate::text) fn joint(first: &str, last: &str) -> &'static str {
    let is_in_capitals =
        [first, last].iter().all(|it| it.len() > 1 && !it.contains(char::is_lowercase));
    let goes_on = first.ends_with(char::is_alphabetic)
        && last.starts_with(if is_in_capitals { char::is_alphabetic } else { char::is_lowercase });
    // Typesetters divide a compound only at its hyphens, and leave at least two letters.
    let is_compound = first.contains('-') || last.contains('-') || first.chars().count() < 2;
    let is_ending = ENDINGS.has_in_any_case(last);
    let has_part = FIRST_PARTS.has_in_any_case(first) && !is_ending
        || LAST_PARTS.has_in_any_case(last) && first.len() > 3;
    let may_wait = !goes_on || [&FIRST_PARTS, &PREFIXES].iter().any(|it| it.has_in_any_case(first));
    if matches!(last, "and" | "or") && may_wait {
        "- "
    } else if goes_on && !is_compound && !has_part {
        ""
    } else {
        "-"
    }
}
