//! Which words are in scripts that a voice can't read.

use std::borrow::Cow;

use anyhow::Result;
use regex::{Captures, Regex};

/// The scripts that a voice reads. Latin is always among them.
pub(crate) struct Alphabet {
    /// A word in another script.
    foreign: Regex,
}

impl Alphabet {
    /// `scripts` are Unicode's names for them, with spaces between.
    pub fn new(scripts: &str) -> Result<Self> {
        let own = scripts.split_whitespace().chain(["Latin", "Common", "Inherited"]);
        let own: String = own.map(|script| format!(r"\p{{{script}}}")).collect();
        // Japanese's mark of a long vowel is a letter of no script.
        Ok(Self { foreign: Regex::new(&format!(r"[^{own}](?:[^{own}]|[\p{{Inherited}}ー])*"))? })
    }

    pub fn first_foreign<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.foreign.find_iter(text).map(|word| word.as_str()).find(|word| !is_symbol(word))
    }

    pub fn without_foreign<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let kept = |word: &Captures| if is_symbol(&word[0]) { &word[0] } else { " " }.to_owned();
        self.foreign.replace_all(text, kept)
    }
}

/// One Greek letter, such as π, is rightly read by its name.
fn is_symbol(word: &str) -> bool {
    word.chars().count() == 1 && word.starts_with(|c| matches!(c, 'Α'..='ω'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_of_other_scripts_are_found_and_removed() {
        for (scripts, text, first, kept) in [
            ("", "Say 你好 to Zoë, 12.", Some("你好"), "Say   to Zoë, 12."),
            ("", "Γιώργος, コーヒー, नमस्ते", Some("Γιώργος"), " ,  ,  "),
            ("", "2π, 5 μm, Nguyễn’s €3", None, "2π, 5 μm, Nguyễn’s €3"),
            ("Cyrillic", "Привет, Bob", None, "Привет, Bob"),
            ("Han", "你好，Ирина。", Some("Ирина"), "你好， 。"),
        ] {
            let alphabet = Alphabet::new(scripts).unwrap();
            assert_eq!(alphabet.first_foreign(text), first);
            assert_eq!(alphabet.without_foreign(text), kept);
        }
    }
}
