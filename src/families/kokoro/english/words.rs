//! One word's phonemes, from the lexicon and the word's neighbours.

use super::lexicon::Lexicon;
use super::sounds::{self, Ending};
use crate::text::WordClass;

/// Capitals that the lexicon lacks are spelled out up to this length. espeak-ng judges longer ones.
const LONGEST_INITIALISM: usize = 3;
/// The lexicons spell these out as nouns, but in capitals they are far more often words with emphasis.
const EMPHATIC: [&str; 12] =
    ["ADD", "AH", "AS", "BE", "HE", "HI", "HMM", "IN", "IS", "ME", "OH", "OR"];
/// After these, "used to" tells a purpose and not a habit.
const PASSIVE: [&str; 8] = ["be", "is", "are", "was", "were", "been", "being", "often"];

/// Where a word stands.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The words on each side of it; empty at a mark.
    pub previous: &'a str,
    pub next: &'a str,
    /// Whether a vowel follows; `None` before a pause.
    pub before_vowel: Option<bool>,
    pub class: &'a dyn Fn() -> Option<WordClass>,
}

/// `None` if the lexicon has neither the word, nor its stem, nor all its parts.
pub fn phonemes(lexicon: &Lexicon, word: &str, context: Context) -> Option<String> {
    let unquoted = word.trim_matches(|c| matches!(c, '\'' | '-' | '_' | '*'));
    let simple = |word| simple(lexicon, word, context);
    simple(word).or_else(|| simple(unquoted)).or_else(|| compound(lexicon, unquoted, context))
}

fn simple(lexicon: &Lexicon, word: &str, context: Context) -> Option<String> {
    if let Some(phonemes) = by_next_sound(lexicon, word, context) {
        return Some(phonemes.to_owned());
    }
    let phonemes = listed(lexicon, word, context).or_else(|| {
        let (ending, stems) = Ending::of(word)?;
        // A stem's form before a pause is not for it, since its ending follows.
        let context = Context { before_vowel: Some(false), ..context };
        let stem = stems.iter().find_map(|stem| listed(lexicon, stem, context))?;
        ending.added_to(&stem, lexicon.british)
    })?;
    Some(if word.starts_with(char::is_uppercase) { sounds::stressed(&phonemes) } else { phonemes })
}

/// The words whose sound depends on what follows them.
fn by_next_sound<'a>(lexicon: &'a Lexicon, word: &str, context: Context) -> Option<&'a str> {
    let Context { previous, next, before_vowel, .. } = context;
    let is_letter = |word: &str| word.len() == 1 && word.starts_with(char::is_uppercase);
    let is_article = previous.is_empty() && !is_letter(next);
    let is_passive = PASSIVE.iter().any(|form| form.eq_ignore_ascii_case(previous));
    Some(match (word, before_vowel) {
        ("a", Some(_)) => "ɐ",
        ("A", Some(_)) if is_article => "ɐ",
        ("a", None) => "ˈA",
        ("am", Some(_)) => "ɐm",
        ("an" | "An", _) => "ɐn",
        ("I", Some(_)) if !is_letter(previous) => "ˌI",
        ("to" | "To", Some(true)) => "tʊ",
        ("to" | "To", Some(false)) => "tə",
        ("in" | "In", Some(_)) => "ɪn",
        ("in" | "In", None) => "ˈɪn",
        ("the" | "The", Some(true)) => "ði",
        ("the" | "The", _) => "ðə",
        ("used" | "Used", _) => {
            let is_habit = next == "to" && !is_passive;
            lexicon.exact("used")?.phonemes(if is_habit { &["VBD"] } else { &[] })
        }
        // The lexicons' "Mobile" is the town.
        ("Mobile", Some(_)) => lexicon.exact("mobile")?.phonemes(&[]),
        _ => return None,
    })
}

fn listed(lexicon: &Lexicon, word: &str, context: Context) -> Option<String> {
    let is_dotted = word.contains('.') && word.split('.').all(|letter| letter.len() == 1);
    if is_dotted {
        return spelled(lexicon, &word.replace('.', ""));
    }
    if word.len() > 1 && word.bytes().all(|letter| letter.is_ascii_uppercase()) {
        return capitals(lexicon, word, context);
    }
    let entry = lexicon.find(word)?;
    let by_class: &[&str] = match entry.varies().then(context.class).flatten() {
        Some(WordClass::Noun) => &["NOUN"],
        Some(WordClass::Adjective) => &["ADJ"],
        Some(WordClass::Verb) => &["VERB"],
        Some(WordClass::Past) => &["VBD", "VBN", "VERB"],
        None => &[],
    };
    // The makers' `None` is the form before a pause, and `DT` that of a pronoun "that".
    let by_place: &[&str] = if context.before_vowel.is_none() { &["None", "DT"] } else { &[] };
    match entry.phonemes(&[by_place, by_class].concat()) {
        "" => spelled(lexicon, word),
        phonemes => Some(phonemes.to_owned()),
    }
}

/// An acronym, an initialism, or a word with emphasis.
fn capitals(lexicon: &Lexicon, word: &str, context: Context) -> Option<String> {
    let as_word = || listed(lexicon, &word.to_lowercase(), context);
    let tags: &[&str] = if EMPHATIC.contains(&word) { &[] } else { &["NOUN"] };
    let found = lexicon.exact(word).map(|entry| entry.phonemes(tags).to_owned());
    match found.or_else(|| as_word().filter(|_| word.len() > 2)) {
        Some(phonemes) if phonemes.is_empty() => spelled(lexicon, word),
        Some(phonemes) => Some(sounds::emphasised(&phonemes)),
        // espeak-ng tells "NO" from "AI".
        None if word.len() > LONGEST_INITIALISM || as_word().is_some() => None,
        None => spelled(lexicon, word),
    }
}

fn spelled(lexicon: &Lexicon, word: &str) -> Option<String> {
    let name =
        |letter: char| Some(lexicon.exact(&letter.to_uppercase().to_string())?.phonemes(&[]));
    Some(sounds::initialism(&word.chars().map(name).collect::<Option<Vec<_>>>()?))
}

/// A word of hyphens, or in camel case.
fn compound(lexicon: &Lexicon, word: &str, context: Context) -> Option<String> {
    let mut spaced = String::new();
    for letter in word.chars() {
        let starts_part = letter.is_uppercase() && spaced.ends_with(char::is_lowercase);
        spaced.extend(starts_part.then_some('-').into_iter().chain([letter]));
    }
    let parts = Vec::from_iter(spaced.split(['-', '_']).filter(|part| !part.is_empty()));
    let inside = Context { previous: word, before_vowel: Some(false), class: &|| None, ..context };
    let parts = (parts.len() > 1).then_some(parts)?.into_iter();
    parts.map(|part| simple(lexicon, part, inside)).collect::<Option<_>>().map(sounds::compound)
}
