//! Telling English from other languages by script and by common words.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::text::script::is_wide;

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
        Self { english: blocks.take(OPENING_BLOCKS).map(weight).sum::<i32>() > -DECISIVE }
    }

    pub fn is_english(&mut self, sentence: &str) -> bool {
        let weight = weight(sentence);
        if weight.abs() >= DECISIVE {
            self.english = weight > 0;
        }
        self.english
    }
}

fn weight(text: &str) -> i32 {
    let words = text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    words.enumerate().map(|(index, word)| word_weight(word, index == 0)).sum()
}

fn word_weight(word: &str, is_first: bool) -> i32 {
    let is_latin = |c: char| c < '\u{370}' || ('\u{1E00}'..='\u{1EFF}').contains(&c);
    let other_letters = word.chars().filter(|&c| !is_latin(c)).count();
    // One Greek letter is a symbol.
    if other_letters > 1 || word.contains(is_wide) {
        return -DECISIVE;
    }
    // A name says nothing about the sentence around it.
    if !is_first && word.starts_with(char::is_uppercase) {
        return 0;
    }
    let is_accented =
        !word.is_ascii() && other_letters == 0 && word.starts_with(char::is_lowercase);
    WEIGHTS.get(word.to_lowercase().as_str()).copied().unwrap_or(-i32::from(is_accented))
}
