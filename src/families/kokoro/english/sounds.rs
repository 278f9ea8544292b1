//! Changes to a word's phonemes: its stress, and the sounds of its endings.

const PRIMARY: char = 'ˈ';
const SECONDARY: char = 'ˌ';
const VOWELS: &str = "AIOQWYaeiouæɐɑɒɔəɛɜɪʊʌᵻ";
/// An American `t` between one of these and a vowel is a flap.
const BEFORE_FLAP: &str = "AIOWYiuæɑəɛɪɹʊʌ";

fn is_vowel(symbol: char) -> bool {
    VOWELS.contains(symbol)
}

/// `None` if it has no sound.
pub fn starts_with_vowel(phonemes: &str) -> Option<bool> {
    phonemes
        .chars()
        .find(|&it| it.is_alphabetic() && ![PRIMARY, SECONDARY].contains(&it))
        .map(is_vowel)
}

/// With at least a secondary stress, which stands just before its vowel.
pub fn stressed(phonemes: &str) -> String {
    match phonemes.find(is_vowel) {
        Some(at) if !phonemes.contains([PRIMARY, SECONDARY]) => {
            format!("{}{SECONDARY}{}", &phonemes[..at], &phonemes[at..])
        }
        _ => phonemes.to_owned(),
    }
}

/// With a primary stress.
pub fn emphasised(phonemes: &str) -> String {
    match phonemes.contains(PRIMARY) {
        true => phonemes.to_owned(),
        false => stressed(phonemes).replace(SECONDARY, "ˈ"),
    }
}

fn weakened(phonemes: &str) -> String {
    match phonemes.contains(PRIMARY) {
        true => phonemes.replace(SECONDARY, "").replace(PRIMARY, "ˌ"),
        false => phonemes.to_owned(),
    }
}

/// Letters' names as one word, whose main stress is on the last.
pub fn initialism(letters: &[&str]) -> String {
    let Some((last, others)) = letters.split_last() else { return String::new() };
    others.iter().map(|letter| weakened(letter)).chain([emphasised(last)]).collect()
}

/// Words as one. If most have a main stress, the shorter half of them lose it.
pub fn compound(mut parts: Vec<String>) -> String {
    if parts.iter().filter(|part| part.contains(PRIMARY)).count() > parts.len().div_ceil(2) {
        let mut by_weight = Vec::from_iter(&mut parts);
        by_weight.sort_by_key(|part| (part.contains(PRIMARY), part.chars().count()));
        let half = by_weight.len() / 2;
        by_weight[..half].iter_mut().for_each(|part| **part = weakened(part));
    }
    parts.concat()
}

#[derive(Clone, Copy)]
pub enum Ending {
    S,
    Ed,
    Ing,
}

impl Ending {
    /// The ending of a word, and what its stem may be, the likeliest first.
    pub fn of(word: &str) -> Option<(Self, Vec<String>)> {
        let undoubled = |stem: &str| match stem.as_bytes() {
            [.., a, b] if a == b && a.is_ascii() => Some(stem[..stem.len() - 1].to_owned()),
            [.., b'c', b'k'] => Some(stem[..stem.len() - 1].to_owned()),
            _ => None,
        };
        let with_y = |stem: &str| stem.strip_suffix('i').map(|stem| format!("{stem}y"));
        let (ending, stems) = if let Some(owner) = word.strip_suffix("'s") {
            return Some((Self::S, vec![owner.to_owned()]));
        } else if let Some(stem) = word.strip_suffix('s').filter(|stem| !stem.ends_with('s')) {
            let shorter = stem.strip_suffix('e');
            (Self::S, vec![Some(stem.into()), shorter.and_then(with_y), shorter.map(String::from)])
        } else if let Some(stem) = word.strip_suffix("ed") {
            (
                Self::Ed,
                vec![Some(format!("{stem}e")), with_y(stem), Some(stem.into()), undoubled(stem)],
            )
        } else {
            let stem = word.strip_suffix("ing")?;
            (Self::Ing, vec![Some(format!("{stem}e")), Some(stem.into()), undoubled(stem)])
        };
        // A short stem is more likely a chance likeness, unless it is an initialism.
        let is_likely =
            |stem: &String| stem.len() > 2 || stem.len() == 2 && !stem.contains(char::is_lowercase);
        Some((ending, stems.into_iter().flatten().filter(is_likely).collect()))
    }

    /// `None` where only the spelling tells whether a British `r` is heard again.
    pub fn added_to(self, stem: &str, british: bool) -> Option<String> {
        let last = stem.chars().next_back()?;
        let weak = if british { 'ɪ' } else { 'ᵻ' };
        let before_t =
            stem.strip_suffix('t').filter(|it| it.ends_with(|c| BEFORE_FLAP.contains(c)));
        let before_vowel = before_t.filter(|_| !british).map_or(stem.into(), |it| format!("{it}ɾ"));
        Some(match (self, last) {
            (Self::S, 'p' | 't' | 'k' | 'f' | 'θ') => format!("{stem}s"),
            (Self::S, 's' | 'z' | 'ʃ' | 'ʒ' | 'ʧ' | 'ʤ') => format!("{stem}{weak}z"),
            (Self::S, _) => format!("{stem}z"),
            (Self::Ed, 'p' | 'k' | 'f' | 'θ' | 'ʃ' | 's' | 'ʧ') => format!("{stem}t"),
            (Self::Ed, 't' | 'd') => format!("{before_vowel}{weak}d"),
            (Self::Ed, _) => format!("{stem}d"),
            (Self::Ing, 'ə' | 'ː') if british => return None,
            (Self::Ing, _) => stressed(&format!("{before_vowel}ɪŋ")),
        })
    }
}
