//! Puts back the punctuation that espeak-ng's phonemes leave out, as voices have it in training:
//! `həlˈəʊ, wˈɜːld!`

use anyhow::Result;

use crate::text;

/// The IPA of one sentence, in as many utterances as it has questions and exclamations.
pub fn phonemize(
    sentence: &str,
    mut phonemes: impl FnMut(&str) -> Result<String>,
) -> Result<Vec<String>> {
    let (mut utterances, mut open) = (Vec::new(), String::new());
    let sentence = sentence.trim();
    let masked = with_phonemes_masked(sentence);
    let mut rest = masked.as_str();
    while !rest.is_empty() {
        let (clause, mark) = first_clause(rest);
        let ipa = phonemes(&sentence[masked.len() - rest.len()..][..clause.len()])?;
        rest = rest[clause.len()..].trim_start();
        if !ipa.is_empty() {
            open.extend([&ipa, mark]);
        }
        if !open.is_empty() && (rest.is_empty() || matches!(mark, "?" | "!")) {
            utterances.push(std::mem::take(&mut open));
        }
    }
    Ok(utterances)
}

/// Turns each `[[phonemes]]` into a word of as many bytes, so that its marks end no clause.
pub fn with_phonemes_masked(sentence: &str) -> String {
    let mask = |ipa: Option<&str>| "x".repeat(ipa.map_or(0, |ipa| ipa.len() + "[[]]".len()));
    text::split_phonemes(sentence).map(|(words, ipa)| words.to_owned() + &mask(ipa)).collect()
}

/// The clause that `text` starts with, and what follows its phonemes.
///
/// As in espeak-ng, marks end a clause only before a space, so `1,000` and `9:30` stay whole. A
/// full stop counts only at the very end, since `text` is one sentence.
fn first_clause(text: &str) -> (&str, &'static str) {
    let is_trailing = |c: char| c == '.' || mark_for(c).is_some() || CLOSERS.contains(c);
    let mut end = 0;
    for word in text.split_inclusive(char::is_whitespace) {
        end += word.len();
        let clause = text[..end].trim_end();
        let stem = word.trim_end().trim_end_matches(is_trailing);
        let marks = &word[stem.len()..];
        if let Some(mark) = marks.chars().find_map(mark_for) {
            return (clause, mark);
        }
        if end == text.len() && marks.matches('.').count() == 1 {
            return (clause, ".");
        }
    }
    // French sets a space before the quotation mark that follows a full stop.
    (text, if text.ends_with(". »") { "." } else { "" })
}

const CLOSERS: &str = "\"'’”“»«)]}";

/// The symbols for a punctuation mark. Chinese and Japanese marks, the danda and the ellipsis have
/// none, since they had none in the voices' training data.
fn mark_for(c: char) -> Option<&'static str> {
    match c {
        ',' | '،' => Some(", "),
        ';' | '؛' | '–' | '—' => Some("; "),
        ':' => Some(": "),
        '?' | '؟' => Some("?"),
        '!' => Some("!"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Stands in for espeak-ng: it keeps the words and drops the punctuation.
    fn words(clause: &str) -> Result<String> {
        let words = clause.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        Ok(words.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn marks_follow_their_clauses() {
        for (sentence, expected) in [
            ("a, b; c: d.", "a, b; c: d."),
            ("\"a,\" b (c) — d!", "a, b c; d!"),
            ("“a?” b.", "a?|b."),
            ("a?! b!!", "a?|b!"),
            ("1,000 at 9:30 a—b", "1 000 at 9 30 a b"),
            ("U.S. Army, e.g., b.)", "U S Army, e g, b."),
            ("a... b...", "a b"),
            ("— a ?", "a?"),
            ("« a. »", "a."),
            ("a, ,", "a, "),
            ("a، b؟", "a, b?"),
        ] {
            assert_eq!(phonemize(sentence, words).unwrap().join("|"), expected, "{sentence}");
        }
    }

    #[test]
    fn no_word_is_lost() {
        let parts = ["a", "é", "語", " ", " ", "\u{a0}", "\n", ",", ".", "?", "—", "”", "»", ")"];
        let letters = |text: &str| text.replace(|c: char| !c.is_alphabetic(), "");
        let mut rng = ChaCha8Rng::seed_from_u64(5);
        for _ in 0..2000 {
            let length = rng.random_range(0..20);
            let text: String =
                (0..length).map(|_| parts[rng.random_range(0..parts.len())]).collect();
            assert_eq!(letters(&phonemize(&text, words).unwrap().concat()), letters(&text));
        }
    }
}
