//! Takes keywords into a window's text without costing it a word.
//!
//! A model that is steered towards keywords also skips speech, and writes names that nobody said.
//! So a window is decoded twice: once plainly, and once *hinted*. The plain text stands, and a
//! keyword in the hinted text only replaces plain words in the same place that sound like it.

use std::collections::HashMap;
use std::ops::Range;

use deunicode::deunicode;

/// The likeness that it takes to replace words of probability 0, and words of probability 1.
const LEAST_LIKENESS: Range<f32> = 0.45..0.7;
/// A phrase is replaced whole only at this likeness, since one word that was said makes all of it
/// look alike. Below it, each of its words is judged alone.
const PHRASE_LIKENESS: f32 = 0.85;
/// A keyword may be followed by this many letters, as in a possessive or a case ending.
const LONGEST_ENDING: usize = 2;
/// A keyword may have been heard as this many more words than it has.
const MOST_EXTRA_WORDS: usize = 2;
/// The most letters in the [`sound`] of a short word.
const SHORT_WORD: usize = 3;

/// A word of a window's text.
pub struct DecodedWord {
    pub text: String,
    /// The indices of its tokens, without the punctuation after it.
    pub tokens: Range<usize>,
    pub probability: f32,
}

/// Tokens of the plain text, and the tokens of the hinted text that take their place.
#[derive(Debug, PartialEq)]
pub struct Respelling {
    pub plain: Range<usize>,
    pub hinted: Range<usize>,
}

/// In the order of the text. None overlaps another.
pub fn respellings(
    plain: &[DecodedWord],
    hinted: &[DecodedWord],
    keywords: &[String],
) -> Vec<Respelling> {
    let (terms, plain, hinted) = (Terms::new(keywords), Text::new(plain), Text::new(hinted));
    // The first words of each text that no respelling has passed.
    let (mut next_plain, mut next_hinted, mut found) = (0, 0, Vec::new());
    for start in 0..hinted.words.len() {
        if start < next_hinted {
            continue;
        }
        let place = |(term, least): (Range<usize>, f32)| {
            let matches = hinted.with_short_neighbours(term, next_hinted).flat_map(|new| {
                let (plain, hinted) = (&plain, &hinted);
                let runs = plain.runs(next_plain, new.len() + MOST_EXTRA_WORDS);
                runs.map(move |old| (old, new.clone())).filter(move |(old, new)| {
                    (old.start, new.start) == (next_plain, next_hinted)
                        || plain.sound_before(old.start) == hinted.sound_before(new.start)
                        || plain.sounds.get(old.end) == hinted.sounds.get(new.end)
                })
            });
            let scored = matches.filter_map(|(old, new)| {
                Some((plain.likeness(&old, &hinted.sounds[new.clone()], least)?, old, new))
            });
            // The first of the best, which is the shortest.
            scored.min_by(|a, b| b.0.total_cmp(&a.0))
        };
        if let Some((_, words, term)) =
            terms.at(hinted.words, start).into_iter().rev().find_map(place)
        {
            (next_plain, next_hinted) = (words.end, term.end);
            found.push(Respelling { plain: plain.tokens(words), hinted: hinted.tokens(term) });
        }
    }
    found
}

/// The [`letters`] of each keyword and of each of its words, with the least likeness for each.
struct Terms {
    least_likeness: HashMap<String, f32>,
    /// In bytes.
    longest: usize,
}

impl Terms {
    fn new(keywords: &[String]) -> Self {
        let phrases = keywords.iter().map(|phrase| (letters(phrase), PHRASE_LIKENESS));
        // Alone, a phrase's "of" or "the" is no keyword.
        let is_term = |word: &&str| word.len() > 3 || !word.chars().all(char::is_lowercase);
        let words = keywords.iter().flat_map(|phrase| {
            phrase.split(' ').filter(move |word| word == phrase || is_term(word))
        });
        let least_likeness =
            HashMap::from_iter(phrases.chain(words.map(|word| (letters(word), 0.0))));
        Self { longest: least_likeness.keys().map(String::len).max().unwrap_or(0), least_likeness }
    }

    /// The runs of `words` from `start` that spell a term, the shortest first.
    fn at(&self, words: &[DecodedWord], start: usize) -> Vec<(Range<usize>, f32)> {
        let (mut spelt, mut found) = (String::new(), Vec::new());
        for (index, word) in words.iter().enumerate().skip(start) {
            let before = spelt.len();
            if before >= self.longest {
                break;
            }
            spelt += &letters(&word.text);
            let endings = spelt.char_indices().rev().take(LONGEST_ENDING).map(|(at, _)| at);
            let mut stems = [spelt.len()].into_iter().chain(endings).filter(|end| *end > before);
            let least = stems.find_map(|end| self.least_likeness.get(&spelt[..end]));
            found.extend(least.map(|&least| (start..index + 1, least)));
        }
        found
    }
}

struct Text<'a> {
    words: &'a [DecodedWord],
    /// One for each word.
    sounds: Vec<String>,
}

impl<'a> Text<'a> {
    fn new(words: &'a [DecodedWord]) -> Self {
        Self { words, sounds: words.iter().map(|word| sound(&word.text)).collect() }
    }

    fn sound_before(&self, word: usize) -> Option<&String> {
        self.sounds[..word].last()
    }

    /// Every run of up to `longest` words that starts at `from` or later.
    fn runs(&self, from: usize, longest: usize) -> impl Iterator<Item = Range<usize>> {
        let count = self.words.len();
        let starting =
            move |start| (start + 1..=count.min(start + longest)).map(move |it| start..it);
        (from..count).flat_map(starting)
    }

    /// A run, and the same with a short word from `from` on before or after it. A name that is not
    /// known is often heard as one with such a word: "an emetic" as "anemetic".
    fn with_short_neighbours(
        &self,
        run: Range<usize>,
        from: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        let is_short =
            |word: &usize| self.sounds.get(*word).is_some_and(|it| it.len() <= SHORT_WORD);
        let before = run.start.checked_sub(1).filter(|word| *word >= from).filter(is_short);
        let after = Some(run.end).filter(is_short);
        [Some(run.clone()), before.map(|word| word..run.end), after.map(|word| run.start..word + 1)]
            .into_iter()
            .flatten()
    }

    /// How alike a run and other words' `sounds` are, from 0 to 1, if they are alike enough.
    fn likeness(&self, run: &Range<usize>, sounds: &[String], least: f32) -> Option<f32> {
        let own = &self.sounds[run.clone()];
        // A word that both have would make the rest look alike.
        let shares_word =
            sounds.len() > 1 && (own.first() == sounds.first() || own.last() == sounds.last());
        let probabilities = self.words[run.clone()].iter().map(|word| word.probability);
        let probability = probabilities.sum::<f32>() / run.len() as f32;
        let Range { start: if_unsure, end: if_sure } = LEAST_LIKENESS;
        let needed = least.max(if_unsure + (if_sure - if_unsure) * probability);
        let (heard, spelt) = (own.concat(), sounds.concat());
        // Most short words are one letter from each other.
        let is_short = heard.len().max(spelt.len()) <= SHORT_WORD;
        let needed = if shares_word || is_short { needed.max(PHRASE_LIKENESS) } else { needed };
        let likeness_of =
            |words: &[String]| strsim::normalized_levenshtein(&words.concat(), &spelt) as f32;
        let likeness = likeness_of(own);
        // A word at either end that adds nothing to the likeness was said beside the keyword.
        let needs_all =
            || [&own[1..], &own[..own.len() - 1]].map(likeness_of).iter().all(|it| *it < likeness);
        (likeness >= needed && needs_all()).then_some(likeness)
    }

    fn tokens(&self, run: Range<usize>) -> Range<usize> {
        self.words[run.start].tokens.start..self.words[run.end - 1].tokens.end
    }
}

/// In lower case, without spaces or punctuation.
fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Roughly how a word in any script sounds: in Latin letters, with one letter for those that are
/// often confused, and none doubled.
fn sound(word: &str) -> String {
    let latin = letters(&deunicode(word)).replace("ph", "f").replace('x', "ks");
    let class = |(index, letter)| match letter {
        'h' if index > 0 => None,
        'a' | 'e' | 'i' | 'o' | 'u' | 'y' => Some('a'),
        'c' | 'q' => Some('k'),
        'z' => Some('s'),
        'w' | 'v' => Some('f'),
        other => Some(other),
    };
    let mut classes = Vec::from_iter(latin.chars().enumerate().filter_map(class));
    classes.dedup();
    String::from_iter(classes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is one token, of probability 0.7.
    fn respelt(plain: &str, hinted: &str, keywords: &[&str]) -> String {
        let decoded = |text: &str| {
            let word = |(at, text): (usize, &str)| DecodedWord {
                text: text.into(),
                tokens: at..at + 1,
                probability: 0.7,
            };
            Vec::from_iter(text.split(' ').enumerate().map(word))
        };
        let keywords = Vec::from_iter(keywords.iter().map(|it| it.to_string()));
        let found = respellings(&decoded(plain), &decoded(hinted), &keywords);
        let (mut words, hinted) =
            (Vec::from_iter(plain.split(' ')), Vec::from_iter(hinted.split(' ')));
        for respelling in found.into_iter().rev() {
            words.splice(respelling.plain, hinted[respelling.hinted].iter().copied());
        }
        words.join(" ")
    }

    #[test]
    fn a_keyword_replaces_the_words_that_sound_like_it() {
        for (plain, hinted, keyword) in [
            ("shops at hell stone today", "shops at Helstone today", "Helstone"),
            ("it was Shivon's turn", "it was Siobhan's turn", "Siobhan"),
            ("signs of rigamortis here", "signs of rigor mortis here", "rigor mortis"),
            ("ask Cheela Montgummery now", "ask Sheila Montgomery now", "Sheila Montgomery"),
            ("ask Dr. Quenelle now", "ask Dr. Quennell now", "Tobias Quennell"),
            ("купил айфон вчера", "купил iPhone вчера", "iPhone"),
            ("我 叫 章 维 啊", "我 叫 张 伟 啊", "张伟"),
            ("give anemetic now", "give an emetic now", "emetic"),
            ("Lidi and Lidi", "Liddy and Liddy", "Liddy"),
        ] {
            assert_eq!(respelt(plain, hinted, &[keyword]), hinted);
        }
    }

    #[test]
    fn nothing_else_that_the_hints_changed_is_taken() {
        let keywords = ["Sheila Montgomery", "Orla Pemberton", "Bank of Helstone"];
        let plain = "I'm Sheila in Texas, originally off the coast";
        for hinted in [
            "I'm Sheila M Texas, originally off the coast",
            "I'm Sheila Montgomery originally of the coast",
            "Orla Pemberton, Sheila Montgomery.",
            "I'm Sheila in Texas, Orla Pemberton originally",
            "the coast",
        ] {
            assert_eq!(respelt(plain, hinted, &keywords), plain);
        }
        // The word beside a keyword stays, though the hinted text lacks it.
        assert_eq!(
            respelt("saw a Helston cart", "saw Helstone cart", &keywords),
            "saw a Helstone cart"
        );
        assert_eq!(respelt("a b Quenelle so", "c Quennell", &["Quennell"]), "a b Quenelle so");
        assert_eq!(respelt("oh well then", "oh Bill then", &["Bill"]), "oh well then");
        // A word that sounds like it somewhere else is another word.
        assert_eq!(respelt("a b orlo c d e", "a b c d Orla", &keywords), "a b orlo c d e");
    }
}
