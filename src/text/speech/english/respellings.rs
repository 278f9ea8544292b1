//! Nouns that are spelt alike, where the next word shows the rarer one.

use super::{Cursor, Table};

/// The spelling, one that has the rarer noun's sound, and the words that show it by following.
static NOUNS: [(&str, &str, Table); 3] = [
    (
        "lead",
        "led",
        Table::new("pipe pipes piping paint poisoning pencil acid exposure solder ore"),
    ),
    ("tear", "tier", Table::new("gas duct ducts drop drops")),
    ("bow", "beau", Table::new("tie ties string")),
];

/// `a lead pipe`, but not `the lead singer`.
pub(super) fn noun(c: &mut Cursor) -> Option<String> {
    let word = c.word();
    let (_, sound, after) = NOUNS.iter().find(|noun| noun.0.eq_ignore_ascii_case(word))?;
    after.has_in_any_case(c.next_word()).then(|| (*sound).into())
}
