//! What Kokoro-FastAPI's clients write in a request for speech, in voxlet's own terms.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// `[pause:1.5s]` or `[word](/phonemes/)`. Phonemes have one of IPA's own signs, so a Markdown link
/// such as `[docs](/docs/)` stays a link.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let any = r#"[^/()\[\]"<>\n]*"#;
    let phonemes = format!(r"\[([^\[\]\n]*)\]\(/({any}[\u0250-\u02FFæðŋθᵊᵻ]{any})/\)");
    Regex::new(&format!(r"(?i:\[pause:([0-9]+(?:\.[0-9]+)?)s\])|{phonemes}"))
        .expect("the pattern is valid")
});

/// The text with its pauses and phonemes as SSML.
pub fn with_ssml(text: &str) -> String {
    let ssml = |tag: &Captures| match tag.get(1) {
        Some(seconds) => format!(r#"<break time="{}s"/>"#, seconds.as_str()),
        None => format!(r#"<phoneme ph="{}">{}</phoneme>"#, ipa(&tag[3]), &tag[2]),
    };
    TAG.replace_all(text, ssml).into_owned()
}

/// Kokoro's alphabet has one sign for each diphthong and affricate.
fn ipa(phonemes: &str) -> String {
    let spelled = |sign| match sign {
        "A" => "eɪ",
        "I" => "aɪ",
        "O" => "oʊ",
        "Q" => "əʊ",
        "W" => "aʊ",
        "Y" => "ɔɪ",
        "T" => "ɾ",
        "S" => "ss",
        "ʤ" => "dʒ",
        "ʧ" => "tʃ",
        other => other,
    };
    phonemes.split("").map(spelled).collect()
}

/// The language of a `lang_code`, which is the first letter of that language's voices, or a tag.
pub fn language(code: &str) -> &str {
    match code {
        "a" => "en-us",
        "b" => "en-gb",
        "e" => "es",
        "f" => "fr",
        "h" => "hi",
        "i" => "it",
        "j" => "ja",
        "p" => "pt-br",
        "z" => "zh",
        tag => tag,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_and_phonemes_become_ssml_and_other_brackets_stay() {
        assert_eq!(
            with_ssml("[Kokoro](/kˈOkəɹO/)'s [PAUSE:1.5s] [a jet](/ə ʤˈɛt/)[pause:2s]"),
            "<phoneme ph=\"kˈoʊkəɹoʊ\">Kokoro</phoneme>'s <break time=\"1.5s\"/> \
             <phoneme ph=\"ə dʒˈɛt\">a jet</phoneme><break time=\"2s\"/>"
        );
        let other = "[docs](/docs/) [pause] [pause:-1s] [a](/ə\"><b/) [über](/über/)";
        assert_eq!(with_ssml(other), other);
    }
}
