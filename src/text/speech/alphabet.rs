//! Which words are in scripts that a voice can't read, and their spelling in Latin letters.

use std::borrow::Cow;

use anyhow::Result;
use deunicode::deunicode_char;
use regex::{Captures, Regex};

use crate::text::script::is_wide;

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

    pub fn transliterate<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.foreign.replace_all(text, |word: &Captures| match &word[0] {
            word if is_symbol(word) => word.to_owned(),
            word => format!(" {} ", in_latin(word).trim()),
        })
    }
}

/// A spelling that a voice can say. It is in lower case, since capitals inside a word are spelt out.
fn in_latin(word: &str) -> String {
    let is_consonant = |c: char| c.is_ascii_alphabetic() && !"aeiouy".contains(c);
    let (mut latin, mut lacks_vowel) = (String::new(), false);
    for c in word.chars() {
        // Alef and ayin have no Latin letter, and mostly stand for a vowel.
        let letters = if "اأآعאע".contains(c) { Some("a") } else { deunicode_char(c) };
        let mut letters = letters.unwrap_or_default().to_lowercase();
        letters.retain(|c| c.is_ascii_alphabetic() || c == ' ');
        if is_wide(c) {
            // Pinyin gives these letters other sounds than English does.
            letters = letters.replace('x', "sh").replace('q', "ch").replace("zh", "j");
        }
        latin.extend((lacks_vowel && letters.starts_with(is_consonant)).then_some('a'));
        latin += &letters;
        // Hebrew, Arabic and the scripts of India leave a vowel unwritten after most consonants.
        lacks_vowel = ('\u{590}'..='\u{DFF}').contains(&c) && letters.ends_with(is_consonant);
    }
    latin
}

/// One Greek letter, such as π, is rightly read by its name.
fn is_symbol(word: &str) -> bool {
    word.chars().count() == 1 && word.starts_with(|c| matches!(c, 'Α'..='ω'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::clean::single_spaced;

    #[test]
    fn words_of_other_scripts_are_found_and_transliterated() {
        for (scripts, text, first, kept) in [
            ("", "Say 你好 to Zoë, 12.", Some("你好"), "Say ni hao to Zoë, 12."),
            ("", "Γιώργος, コーヒー, नमस्ते", Some("Γιώργος"), "giorgos , kohi , namaste"),
            ("", "王小明 محمد Ирина", Some("王小明"), "wang shiao ming mahamad irina"),
            ("", "2π, 5 μm, Nguyễn’s €3", None, "2π, 5 μm, Nguyễn’s €3"),
            ("Cyrillic", "Привет, Bob", None, "Привет, Bob"),
            ("Han", "你好，Ирина。", Some("Ирина"), "你好， irina 。"),
        ] {
            let alphabet = Alphabet::new(scripts).unwrap();
            assert_eq!(alphabet.first_foreign(text), first);
            assert_eq!(single_spaced(&alphabet.transliterate(text)), kept);
        }
    }
}
