//! Whether a text is in the script of a voice's language. espeak-ng names the letters of most
//! others, one by one, instead of reading them.

use anyhow::Result;
use regex::Regex;

/// Unicode's scripts, and the languages of espeak-ng that are written in them. The rest are Latin.
#[rustfmt::skip]
const SCRIPTS: &[(&str, &str)] = &[
    ("Cyrillic", "ba be bg cv kk ky mk mn nog ru tt uk"), ("Cyrillic Latin", "sr uz"),
    ("Arabic", "ar fa ps sd ur"), ("Arabic Latin", "ku ug"), ("Hebrew", "he"), ("Greek", "el grc"),
    ("Armenian", "hy hyw"), ("Georgian", "ka"), ("Ethiopic", "am ti"), ("Cherokee Latin", "chr"),
    ("Devanagari", "hi kok mr ne"), ("Bengali", "as bn bpy"), ("Gujarati", "gu"), ("Gurmukhi", "pa"),
    ("Kannada", "kn"), ("Malayalam", "ml"), ("Oriya", "or"), ("Sinhala", "si"), ("Tamil", "ta"),
    ("Telugu", "te"), ("Thai", "th"), ("Myanmar", "my shn"), ("Hangul", "ko"),
    ("Han Latin", "cmn hak yue zh"), ("Han Hiragana Katakana", "ja"),
];

pub struct Alphabet {
    pub language: String,
    letter: Regex,
}

impl Alphabet {
    /// `espeak_voice` is such as `de`, `en-us` or `gmw/en`.
    pub fn of(espeak_voice: &str) -> Result<Self> {
        let name = espeak_voice.rsplit('/').next().unwrap_or_default();
        let language = name.split(['-', '_', '+']).next().unwrap_or_default().to_lowercase();
        let entry = SCRIPTS.iter().find(|(_, codes)| codes.split(' ').any(|code| code == language));
        let scripts = entry.map_or("Latin", |(scripts, _)| scripts).split(' ');
        let classes: String = scripts.map(|script| format!(r"\p{{{script}}}")).collect();
        Ok(Self { language, letter: Regex::new(&format!("[{classes}]"))? })
    }

    /// Whether at least half of the letters are in the language's scripts.
    pub fn suits<'a>(&self, texts: impl IntoIterator<Item = &'a String>) -> bool {
        let letters = texts.into_iter().flat_map(|text| text.matches(char::is_alphabetic));
        letters.map(|letter| if self.letter.is_match(letter) { 1 } else { -1 }).sum::<i64>() >= 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn most_letters_must_be_of_the_language() {
        for (voice, text, expected) in [
            ("en-us", "你好世界", false),
            ("en-us", "Say 你好 to Zoë, 123456789.", true),
            ("zle/ru", "Привет, Bob", true),
            ("ru", "Hello", false),
            ("cmn", "你好世界", true),
            ("de", "42", true),
        ] {
            assert_eq!(Alphabet::of(voice).unwrap().suits([&text.to_owned()]), expected, "{text}");
        }
        for (_, codes) in SCRIPTS {
            Alphabet::of(codes.split(' ').next().unwrap()).unwrap();
        }
    }
}
