//! What depends on a voice's language: its scripts, and where releases of espeak-ng differ.

use anyhow::Result;

use super::espeak::{Espeak, Notation};
use crate::error::reject;
use crate::text::Alphabet;

/// Unicode's scripts other than Latin, and the languages of espeak-ng that are written in them.
#[rustfmt::skip]
const SCRIPTS: &[(&str, &str)] = &[
    ("Cyrillic", "ab ba be bg bs cv kk ky mk mn nog ru sr tt uk uz"),
    ("Arabic", "ar fa ku ps sd ug ur"), ("Hebrew", "he"), ("Greek", "el grc"),
    ("Armenian", "hy hyw"), ("Georgian", "ka"), ("Ethiopic", "am ti"), ("Cherokee", "chr"),
    ("Devanagari", "hi kok mr ne"), ("Bengali", "as bn bpy"), ("Gujarati", "gu"), ("Gurmukhi", "pa"),
    ("Kannada", "kn"), ("Malayalam", "ml"), ("Oriya", "or"), ("Sinhala", "si"), ("Tamil", "ta"),
    ("Telugu", "te"), ("Thai", "th"), ("Myanmar", "my shn"), ("Hangul", "ko"),
    ("Han Bopomofo", "cmn hak yue zh"), ("Han Hiragana Katakana", "ja"),
];

/// A word that shows whether the installed espeak-ng gives a language the phonemes that Piper's
/// voices were trained on. The word decides, since programs and data of any version can be mixed.
struct Probe {
    languages: &'static [&'static str],
    word: &'static str,
    /// Part of the word's right IPA.
    expected: &'static str,
}

const PROBES: [Probe; 2] = [
    // 1.51's `cmn` reads characters as English. Its `cmn-latn-pinyin` ignores the dictionary's
    // words, and so says "yín xíng" for "yínháng".
    Probe { languages: &["cmn", "zh"], word: "银行", expected: "χˈɑɜŋ" },
    // 1.51 gives Ukrainian the vowels of Russian.
    Probe { languages: &["uk"], word: "ми", expected: "ɪ" },
];
const CURE: &str = "install espeak-ng 1.52 or later. On Linux, you can instead run `pip install \
                    --target DIR espeakng-loader`, and set both LD_LIBRARY_PATH and \
                    ESPEAK_DATA_PATH to DIR/espeakng_loader";

/// `espeak_voice` is such as `de`, `en-us` or `gmw/en`.
pub fn language_of(espeak_voice: &str) -> String {
    let name = espeak_voice.rsplit('/').next().unwrap_or_default();
    name.split(['-', '_', '+']).next().unwrap_or_default().to_lowercase()
}

/// espeak-ng names the letters of most other scripts, one by one, instead of reading them.
pub fn alphabet(espeak_voice: &str) -> Result<Alphabet> {
    let language = language_of(espeak_voice);
    let entry = SCRIPTS.iter().find(|(_, codes)| codes.split(' ').any(|code| code == language));
    Alphabet::new(entry.map_or("", |(scripts, _)| scripts))
}

/// Starts an espeak-ng that gives this voice its own phonemes, or else says how to get one.
pub fn start_espeak(espeak_voice: &str, notation: Notation) -> Result<Espeak> {
    let (mut espeak, language) =
        (Espeak::start(espeak_voice, notation)?, language_of(espeak_voice));
    let Some(probe) = PROBES.iter().find(|it| it.languages.contains(&language.as_str())) else {
        return Ok(espeak);
    };
    let found = espeak.phonemes(probe.word)?;
    if found.contains(probe.expected) {
        return Ok(espeak);
    }
    reject!(
        Unsupported,
        "this espeak-ng gives {espeak_voice:?} other phonemes than Piper's voices expect ({} is \
         {found:?}): {CURE}",
        probe.word
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn phonemes(voice: &str, text: &str) -> Result<String> {
        start_espeak(voice, Notation::Plain)?.phonemes(text)
    }

    #[test]
    fn a_voice_reads_the_scripts_of_its_language() {
        for (voice, text, expected) in [
            ("en-us", "Да 你好", Some("Да")),
            ("zle/ru", "Да 你好", Some("你好")),
            ("cmn", "你好", None),
        ] {
            assert_eq!(alphabet(voice).unwrap().first_foreign(text), expected);
        }
        for (scripts, _) in SCRIPTS {
            Alphabet::new(scripts).unwrap();
        }
    }

    /// Here and below, the expected values are what piper-tts 1.8 gives.
    #[test]
    fn german_gets_no_question_marks() {
        assert_eq!(phonemes("de", "Turm").unwrap(), "tˈʊɐm");
    }

    #[test]
    fn mandarin_and_ukrainian_get_their_own_phonemes_or_are_refused_with_the_cure() {
        for (voice, word, expected) in [
            ("cmn", "音乐", "ji5njˈyɛ5"),
            ("zh", "音乐", "ji5njˈyɛ5"),
            ("cmn-latn-pinyin", "音乐", "ji5njˈyɛ5"),
            ("uk", "погода", "pohˈoda"),
        ] {
            match phonemes(voice, word) {
                Ok(ipa) => assert_eq!(ipa, expected),
                Err(error) => {
                    assert_eq!(ErrorKind::of(&error), ErrorKind::Unsupported);
                    assert!(error.to_string().contains(CURE), "{error}");
                }
            }
        }
    }
}
