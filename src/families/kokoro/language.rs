//! The languages that Kokoro speaks here, and how a request names one.

use anyhow::Result;

use crate::error::reject;
use crate::text::primary_language;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    American,
    British,
    Spanish,
    French,
    Hindi,
    Italian,
    Portuguese,
}

/// In the order of [`Language`]: the first letter of its voices' names, and its espeak-ng voice.
pub const LANGUAGES: [(Language, u8, &str); 7] = [
    (Language::American, b'a', "en-us"),
    (Language::British, b'b', "en"),
    (Language::Spanish, b'e', "es"),
    (Language::French, b'f', "fr-fr"),
    (Language::Hindi, b'h', "hi"),
    (Language::Italian, b'i', "it"),
    (Language::Portuguese, b'p', "pt-br"),
];
/// Those whose voices were trained on other phonemes: a letter, a code and a name.
const REFUSED: [(u8, &str, &str); 2] = [(b'j', "ja", "Japanese"), (b'z', "zh", "Mandarin")];
const WHY_REFUSED: &str = "Kokoro was trained on a front end for that language which voxlet \
                           lacks, and espeak-ng's phonemes would give gibberish";

pub fn codes() -> Vec<String> {
    let mut codes = Vec::from(LANGUAGES.map(|(.., voice)| primary_language(voice)));
    codes.dedup();
    codes
}

impl Language {
    /// `bf_emma` is British and female. A name of any other form is American.
    pub fn of_voice(name: &str) -> Result<Self> {
        let [letter, b'f' | b'm', b'_', ..] = *name.as_bytes() else { return Ok(Self::American) };
        if let Some((.., language)) = REFUSED.iter().find(|it| it.0 == letter) {
            reject!(
                Unsupported,
                "{name} is a {language} voice, which can't be used: {WHY_REFUSED}"
            );
        }
        Ok(LANGUAGES.iter().find(|it| it.1 == letter).map_or(Self::American, |it| it.0))
    }

    /// The language of a tag such as `es` or `en-GB`. A bare `en` keeps this dialect.
    pub fn changed_to(self, tag: &str) -> Result<Self> {
        let code = primary_language(tag);
        if let Some((.., language)) = REFUSED.iter().find(|it| it.1 == code) {
            reject!(Unsupported, "{language} can't be spoken: {WHY_REFUSED}");
        }
        let region = tag.split(['-', '_']).nth(1).map(str::to_lowercase);
        let found = LANGUAGES.iter().find(|(.., voice)| primary_language(voice) == code);
        Ok(match (found, region.as_deref()) {
            (Some((Self::American, ..)), None) if self.is_english() => self,
            (Some((Self::American, ..)), Some("gb" | "uk")) => Self::British,
            (Some(&(language, ..)), _) => language,
            (None, _) => reject!(Unsupported, "Kokoro speaks {}, not {tag:?}", codes().join(", ")),
        })
    }

    pub fn is_english(self) -> bool {
        matches!(self, Self::American | Self::British)
    }

    pub fn espeak_voice(self) -> &'static str {
        LANGUAGES[self as usize].2
    }
}

#[cfg(test)]
mod tests {
    use super::Language::*;
    use super::*;

    #[test]
    fn a_tag_overrides_the_voices_language() {
        for (voice, tag, expected) in [
            ("bf_emma", "en", British),
            ("bf_emma", "en-US", American),
            ("mine", "en_GB", British),
            ("ef_dora", "EN", American),
            ("af_heart", "pt", Portuguese),
        ] {
            assert_eq!(Language::of_voice(voice).unwrap().changed_to(tag).unwrap(), expected);
        }
        assert_eq!(Language::of_voice("jane").unwrap(), American);
        assert!(American.changed_to("de").unwrap_err().to_string().contains("en, es, fr, hi"));
        assert!(LANGUAGES.iter().enumerate().all(|(at, it)| it.0 as usize == at));
    }
}
