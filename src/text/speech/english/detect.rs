//! Telling English from other languages by script and by common words.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::{Cursor, units};
use crate::text::script::{is_wide, width};
use crate::text::speech::tags;

/// Words and their weight: above zero for English, below for French, German, Spanish, Italian,
/// Portuguese and Dutch. Words that both sides use weigh less, or are left out.
const WORDS: [(i32, &str); 4] = [
    (
        2,
        "the and of is are were be been it its this that these with for from by at you your he she \
         we they his their not have had will would can what which there about than then but or my",
    ),
    (1, "to in on was has i"),
    (
        -1,
        "de la le el los las des du die den en un y et con al del di da em um im am se su ai \
          son es van por para il hat",
    ),
    (
        -2,
        "les une est sont je tu nous vous elle ils dans avec sur pas qui que qu ce cette au aux \
          ont été ans avons très à coûte bonjour \
          der das und ist sind nicht ich wir sie ein eine einen mit auf für von zu dem auch wird \
          habe haben hatte uhr jahre kostet \
          una está están hay tengo tiene tenemos años pero muy como más cuesta hola \
          che sono gli della anni è não uma são você tenho anos het een niet ik zijn",
    ),
];
static WEIGHTS: LazyLock<HashMap<&str, i32>> = LazyLock::new(|| {
    WORDS
        .iter()
        .flat_map(|&(weight, words)| words.split(' ').map(move |word| (word, weight)))
        .collect()
});

/// Small words inside names, as in `Juan de la Cruz`.
#[rustfmt::skip]
const PARTICLES: [&str; 17] = [
    "al", "da", "de", "del", "della", "den", "der", "di", "du", "el", "la", "las", "le", "los", "van", "von", "y",
];
/// The longest name in a script without capitals. A CJK character counts as three.
const MAX_NAME_LETTERS: usize = 24;

/// The weight that settles a sentence's language.
const DECISIVE: i32 = 2;
/// How many blocks at the start of a text set the language that is first assumed.
const OPENING_BLOCKS: usize = 8;

/// Follows the language of a text. A sentence that shows none has that of the one before it.
pub(in crate::text) struct EnglishDetector {
    english: bool,
}

impl EnglishDetector {
    pub fn new<'a>(blocks: impl Iterator<Item = &'a str>) -> Self {
        let opening: Vec<_> = blocks.take(OPENING_BLOCKS).collect();
        // With no Latin word around them, words in another script are not names in English text.
        let is_other_script = opening.iter().any(|block| words(block).any(is_in_other_script))
            && !opening.iter().any(|block| words(block).any(is_plain_latin));
        let weight: i32 = opening.into_iter().map(weight).sum();
        Self { english: weight > -DECISIVE && !is_other_script }
    }

    pub fn is_english(&mut self, sentence: &str) -> bool {
        let weight = weight(sentence);
        if weight.abs() >= DECISIVE {
            self.english = weight > 0;
        }
        self.english
    }
}

/// Above zero if `text` looks English. A name says nothing about the sentence around it.
fn weight(text: &str) -> i32 {
    let words: Vec<_> = words(text).collect();
    let is_capitalised = |word: &&str| word.starts_with(char::is_uppercase);
    let is_particle = |word: &&str| PARTICLES.contains(word);
    let uncased_weight =
        if text.is_ascii() || uncased_words_are_names(text) { 0 } else { -DECISIVE };
    let word_weight = |(at, &word): (usize, &&str)| {
        let is_inside_name = || {
            let before = words[..at].iter().rev().take(2).find(|it| !is_particle(it));
            let after = words[at + 1..].iter().take(2).find(|it| !is_particle(it));
            is_particle(&word) && [before, after].iter().all(|it| it.is_some_and(is_capitalised))
        };
        match (word.is_ascii(), is_capitalised(&word)) {
            (false, _) if word.contains(is_uncased) => uncased_weight,
            (false, capitalised) if is_in_other_script(word) => -DECISIVE * i32::from(!capitalised),
            (_, true) if at > 0 => 0,
            _ => match latin_weight(word) {
                ..0 if is_inside_name() => 0,
                weight => weight,
            },
        }
    };
    words.iter().enumerate().map(word_weight).sum()
}

fn latin_weight(word: &str) -> i32 {
    let is_accented =
        !word.is_ascii() && word.chars().all(is_latin) && word.starts_with(char::is_lowercase);
    WEIGHTS.get(word.to_lowercase().as_str()).copied().unwrap_or(-i32::from(is_accented))
}

/// Chinese, Arabic and the like have no capitals to show a name. Their text is taken for names if
/// each stretch of it is short, and there is a Latin word for each. A common English word, such as
/// `and`, may stand between two.
fn uncased_words_are_names(text: &str) -> bool {
    let stretches = text.split(|c: char| c.is_numeric() || c.is_alphabetic() && !is_uncased(c));
    let lengths: Vec<_> =
        stretches.filter(|it| it.contains(is_uncased)).map(|it| width(it.trim(), 3)).collect();
    let room_for_names = |word| if latin_weight(word) > 0 { 2 } else { 1 };
    let most = || words(text).filter(|word| is_plain_latin(word)).map(room_for_names).sum();
    lengths.iter().all(|&length| length <= MAX_NAME_LETTERS)
        && (lengths.len() <= 1 || lengths.len() <= most())
}

/// Phonemes and units such as `µg` are in no language.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let written = tags::split_phonemes(text).map(|(written, _)| written);
    let words = written.flat_map(|it| it.split(|c: char| !c.is_alphabetic()));
    words.filter(|word| !word.is_empty() && (word.is_ascii() || !units::is_next(Cursor::new(word))))
}

fn is_latin(c: char) -> bool {
    c < '\u{370}' || ('\u{1E00}'..='\u{1EFF}').contains(&c)
}

fn is_uncased(c: char) -> bool {
    !is_latin(c) && c.is_alphabetic() && !c.is_lowercase() && !c.is_uppercase()
        // Georgian has capitals, but doesn't start names with them.
        || ('ა'..='ჺ').contains(&c)
}

/// One Greek letter is a symbol.
fn is_in_other_script(word: &str) -> bool {
    word.chars().filter(|&c| !is_latin(c)).count() > 1 || word.contains(is_wide)
}

/// Text in any script has words such as `GPU` and `iPhone`, so those don't count.
fn is_plain_latin(word: &str) -> bool {
    word.len() > 1 && word.chars().all(is_latin) && word.chars().skip(1).all(char::is_lowercase)
}
