//! From IPA to the makers' notation, which has one symbol for each diphthong and affricate.

use super::language::Language;

/// Replacements, in order. `^` ties the letters of one phoneme.
type Rules = &'static [(&'static str, &'static str)];

#[rustfmt::skip]
const EVERYWHERE: Rules = &[
    ("e^ɪ", "A"), ("a^ɪ", "I"), ("a^ʊ", "W"), ("ɔ^ɪ", "Y"), ("o^ʊ", "O"), ("ə^ʊ", "Q"),
    ("d^ʒ", "ʤ"), ("t^ʃ", "ʧ"),
];
const OTHER_LANGUAGES: Rules = &[("t^s", "ʦ"), ("d^z", "ʣ"), ("s^s", "S"), ("^", ""), ("-", "")];
/// What espeak-ng writes and the lexicons don't.
#[rustfmt::skip]
const ENGLISH: Rules = &[
    ("ə^l", "ᵊl"), ("e^ə", "ɛː"), ("^", ""), ("e", "A"), ("r", "ɹ"), ("ɚɹ", "əɹ"), ("ɚ", "əɹ"),
    ("ʔˌn\u{329}", "ʔn"), ("ʔn\u{329}", "ʔn"), ("n\u{329}", "ᵊn"), ("m\u{329}", "ᵊm"),
    ("l\u{329}", "ᵊl"), ("ʲO", "jO"), ("ʲQ", "jQ"), ("ʲo", "jo"), ("ʲə", "jə"), ("ʲ", ""),
    ("ɐ", "ə"), ("x", "k"), ("ç", "k"), ("ɬ", "l"), ("\u{303}", ""), ("o", "ɔ"),
];
const AMERICAN: Rules = &[("ɜːɹ", "ɜɹ"), ("ɜː", "ɜɹ"), ("ɪə", "iə"), ("ː", "")];
const BRITISH: Rules = &[("iə", "ɪə")];

fn apply(ipa: &str, rules: &[Rules]) -> String {
    rules.concat().iter().fold(ipa.to_owned(), |ipa, (from, to)| ipa.replace(from, to))
}

/// For espeak-ng's tied IPA. English then reads as its lexicons do.
pub fn from_espeak(ipa: &str, language: Language) -> String {
    match language {
        Language::American => apply(ipa, &[EVERYWHERE, ENGLISH, AMERICAN]),
        Language::British => apply(ipa, &[EVERYWHERE, ENGLISH, BRITISH]),
        _ => apply(ipa, &[EVERYWHERE, OTHER_LANGUAGES]),
    }
}

/// For the `[[phonemes]]` of an English text, which are plain IPA or in the makers' notation.
pub fn from_given(ipa: &str) -> String {
    // A full stop inside a word only ends a syllable.
    let words = ipa.split_whitespace().map(|word| word.replace(['\u{361}', '\u{35c}', '.'], ""));
    let untied = Vec::from_iter(words).join(" ").replace('r', "ɹ").replace('ɚ', "əɹ");
    EVERYWHERE.iter().fold(untied, |ipa, (from, to)| ipa.replace(&from.replace('^', ""), to))
}

/// The lexicons have a flap and a glottal stop, which this version of the model writes otherwise.
pub fn english_symbol(symbol: char) -> char {
    match symbol {
        'ɾ' => 'T',
        'ʔ' => 't',
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::Language::*;
    use super::*;

    #[test]
    fn espeaks_phonemes_become_the_makers() {
        for (language, ipa, expected) in [
            (American, "bˈʌʔn̩ bˈɑːɾə^l t^ʃˈɔ^ɪs", "bˈʌʔn bˈɑɾᵊl ʧˈYs"),
            (American, "kəkˈoːɹo^ʊ fˈa^ɪ^ɚɹ bˈɜːd", "kəkˈɔɹO fˈIəɹ bˈɜɹd"),
            (American, "bˈɑːx kwˈɑːsɑ̃ ɐnˈe^ɪ", "bˈɑk kwˈɑsɑ ənˈA"),
            (British, "skwˈe^ə nˌi^ə ɡˈə^ʊt bˈɜːd", "skwˈɛː nˌɪə ɡˈQt bˈɜːd"),
            (French, "lə- vˈɛ̃", "lə vˈɛ̃"),
            (Italian, "d^zˈa^ɪnɪ rˈos^so t^ʃˈao", "ʣˈInɪ rˈoSo ʧˈao"),
        ] {
            assert_eq!(from_espeak(ipa, language), expected);
        }
        assert_eq!(from_given(" ˈt͡ʃeɪn.dʒɚ  kˈOkəɹO "), "ˈʧAnʤəɹ kˈOkəɹO");
    }
}
