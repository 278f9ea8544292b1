//! Lists of words and their readings, written as text so that they read as data.

use std::collections::HashMap;
use std::sync::OnceLock;

/// Rows with commas between them. A row is words with spaces between them, and then perhaps the
/// reading that they share: `"lb lbs: pound~, oz: ounce~"`.
pub(in crate::text) struct Table {
    rows: &'static str,
    readings: OnceLock<HashMap<&'static str, &'static str>>,
}

impl Table {
    pub const fn new(rows: &'static str) -> Self {
        Self { rows, readings: OnceLock::new() }
    }

    pub fn get(&self, word: &str) -> Option<&'static str> {
        let entries = |row: &'static str| {
            let (words, reading) = row.split_once(": ").unwrap_or((row, ""));
            words.split_whitespace().map(move |word| (word, reading))
        };
        let all = || self.rows.split(", ").flat_map(entries).collect();
        self.readings.get_or_init(all).get(word).copied()
    }

    pub fn has(&self, word: &str) -> bool {
        self.get(word).is_some()
    }

    /// For a table in lower case.
    pub fn has_in_any_case(&self, word: &str) -> bool {
        self.has(&word.to_lowercase())
    }
}

/// The singular or the plural of a `noun` such as `light year~`, or `foot|feet`.
pub(super) fn inflect(noun: &str, is_one: bool) -> String {
    let (one, many) = noun.split_once('|').unwrap_or((noun, noun));
    if is_one { one.replace('~', "") } else { many.replace('~', "s") }
}
