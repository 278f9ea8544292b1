//! Takes keywords into a window's text without costing it a word.
//!
//! A model that is steered towards keywords also skips speech, and writes names that nobody said.
//! So a window is decoded twice: once plainly, and once *hinted*. The plain text stands, and a
//! keyword in the hinted text only replaces plain words in the same place that sound like it.

use std::collections::HashMap;
use std::ops::Range;

use deunicode::deunicode;

use super::coverage;

/// The likeness that it takes to replace words of probability 0, and words of probability 1.
const LEAST_LIKENESS: Range<f32> = 0.4..0.6;
/// A phrase is replaced whole only at this likeness, since one word that was said makes all of it
/// look alike. Below it, each of its words is judged alone.
const PHRASE_LIKENESS: f32 = 0.85;
/// One word of a phrase never replaces a word of this probability whose [`sound`] has so few letters.
/// Many first names sound like common words, or like each other.
const SURE: f32 = 0.6;
const COMMON_WORD: usize = 5;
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
        let place = |(term, kind): (Range<usize>, Term)| {
            let pairs = hinted.with_short_neighbours(term, next_hinted).flat_map(|new| {
                let runs = plain.runs(next_plain, new.len() + MOST_EXTRA_WORDS);
                runs.map(move |old| (old, new.clone()))
            });
            let in_place = pairs.filter(|(old, new)| {
                let (of_old, of_new) = (plain.neighbours(old), hinted.neighbours(new));
                let follows_last = (old.start, new.start) == (next_plain, next_hinted);
                (follows_last || of_old[0] == of_new[0] || of_old[1] == of_new[1])
                    && !plain.takes_in(old, of_new)
                    && !hinted.takes_in(new, of_old)
            });
            let scored = in_place.filter_map(|(old, new)| {
                Some((plain.likeness(&old, &hinted.sounds[new.clone()], kind)?, old, new))
            });
            // The first of the best, which is the shortest.
            scored.min_by(|a, b| b.0.total_cmp(&a.0))
        };
        let best = terms.at(hinted.words, start).into_iter().rev().find_map(place);
        if let Some((_, words, term)) = best {
            (next_plain, next_hinted) = (words.end, term.end);
            found.push(Respelling { plain: plain.tokens(words), hinted: hinted.tokens(term) });
        }
    }
    found
}

#[derive(Clone, Copy, PartialEq)]
enum Term {
    /// A keyword of one word.
    Word,
    Phrase,
    /// One word of a phrase.
    Part,
}

/// The [`letters`] of each keyword and of each of its words.
struct Terms {
    kinds: HashMap<String, Term>,
    /// In bytes.
    longest: usize,
}

impl Terms {
    fn new(keywords: &[String]) -> Self {
        // Alone, a phrase's "of" or "the" is no keyword.
        let is_term = |word: &&str| word.len() > 3 || !word.chars().all(char::is_lowercase);
        let parts = keywords.iter().flat_map(|phrase| phrase.split(' ').filter(is_term));
        let kind = |keyword: &str| if keyword.contains(' ') { Term::Phrase } else { Term::Word };
        let wholes = keywords.iter().map(|keyword| (letters(keyword), kind(keyword)));
        let kinds = HashMap::from_iter(parts.map(|part| (letters(part), Term::Part)).chain(wholes));
        Self { longest: kinds.keys().map(String::len).max().unwrap_or(0), kinds }
    }

    /// The runs of `words` from `start` that spell a term, the shortest first.
    fn at(&self, words: &[DecodedWord], start: usize) -> Vec<(Range<usize>, Term)> {
        let (mut spelt, mut found) = (String::new(), Vec::new());
        for (index, word) in words.iter().enumerate().skip(start) {
            let before = spelt.len();
            if before >= self.longest {
                break;
            }
            spelt += &letters(&word.text);
            let endings = spelt.char_indices().rev().take(LONGEST_ENDING).map(|(at, _)| at);
            let mut stems = [spelt.len()].into_iter().chain(endings).filter(|end| *end > before);
            let kind = stems.find_map(|end| self.kinds.get(&spelt[..end]));
            found.extend(kind.map(|&kind| (start..index + 1, kind)));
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

    /// The sounds of the words before and after a run.
    fn neighbours(&self, run: &Range<usize>) -> [Option<&String>; 2] {
        [self.sounds[..run.start].last(), self.sounds.get(run.end)]
    }

    /// Whether a run ends in a word that is only a neighbour in the other text. Replacing the one
    /// with the other would lose that word, or double it.
    fn takes_in(&self, run: &Range<usize>, others: [Option<&String>; 2]) -> bool {
        let ends = [run.start, run.end - 1].map(|at| self.sounds.get(at));
        (0..2).any(|side| ends[side] == others[side] && self.neighbours(run)[side] != others[side])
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
        let is_long = self.sounds[run.clone()].concat().len() > SHORT_WORD + 1;
        let is_short = |word: &usize| {
            is_long && self.sounds.get(*word).is_some_and(|it| it.len() <= SHORT_WORD)
        };
        let before = run.start.checked_sub(1).filter(|word| *word >= from).filter(is_short);
        let after = Some(run.end).filter(is_short);
        [Some(run.clone()), before.map(|word| word..run.end), after.map(|word| run.start..word + 1)]
            .into_iter()
            .flatten()
    }

    /// How alike a run and other words' `sounds` are, from 0 to 1, if they are alike enough.
    fn likeness(&self, run: &Range<usize>, mut sounds: &[String], term: Term) -> Option<f32> {
        // A word that both have would make the rest look alike.
        let mut own = &self.sounds[run.clone()];
        while !own.is_empty() && own.first() == sounds.first() {
            (own, sounds) = (&own[1..], &sounds[1..]);
        }
        while !own.is_empty() && own.last() == sounds.last() {
            (own, sounds) = (&own[..own.len() - 1], &sounds[..sounds.len() - 1]);
        }
        // Most short words are one letter from each other, and that is often a vowel.
        let spelt = blurred(sounds);
        if own.is_empty() || spelt.len().max(blurred(own).len()) <= SHORT_WORD {
            return (own.concat() == sounds.concat()).then_some(1.0);
        }

        let probabilities = self.words[run.clone()].iter().map(|word| word.probability);
        let probability = probabilities.sum::<f32>() / run.len() as f32;
        let Range { start: if_unsure, end: if_sure } = LEAST_LIKENESS;
        let needed = match term {
            Term::Phrase => PHRASE_LIKENESS,
            Term::Part if probability >= SURE && own.concat().len() <= COMMON_WORD => return None,
            Term::Part | Term::Word => if_unsure + (if_sure - if_unsure) * probability,
        };
        let likeness_of = |words| strsim::normalized_levenshtein(&blurred(words), &spelt) as f32;
        let likeness = likeness_of(own);
        // A word at either end that adds nothing to the likeness was said beside the keyword.
        let needs_all =
            || [&own[1..], &own[..own.len() - 1]].into_iter().all(|it| likeness_of(it) < likeness);
        (likeness >= needed && needs_all()).then_some(likeness)
    }

    fn tokens(&self, run: Range<usize>) -> Range<usize> {
        self.words[run.start].tokens.start..self.words[run.end - 1].tokens.end
    }
}

fn letters(text: &str) -> String {
    coverage::letters(text).collect()
}

/// Roughly how a word in any script sounds: in Latin letters, with one letter for those that are
/// often confused, and none doubled.
fn sound(word: &str) -> String {
    let latin = letters(&deunicode(word)).replace("ph", "f").replace('x', "ks");
    let class = |(index, letter)| match letter {
        'h' if index > 0 => None,
        'y' => Some('i'),
        'c' | 'q' => Some('k'),
        'z' => Some('s'),
        'w' | 'v' => Some('f'),
        other => Some(other),
    };
    let mut classes = Vec::from_iter(latin.chars().enumerate().filter_map(class));
    classes.dedup();
    String::from_iter(classes)
}

/// Words' sounds run together, with one letter for any run of vowels. Spelling says little of those.
fn blurred(sounds: &[String]) -> String {
    let mut classes = Vec::from_iter(sounds.concat().replace(['e', 'i', 'o', 'u'], "a").chars());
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
            ("ask Sheela Montgummery now", "ask Sheila Montgomery now", "Sheila Montgomery"),
            ("ask Dr. Quenelle now", "ask Dr. Quennell now", "Tobias Quennell"),
            ("купил айфон вчера", "купил iPhone вчера", "iPhone"),
            ("我 叫 章 维 啊", "我 叫 张 伟 啊", "张伟"),
            ("give anemetic now", "give an emetic now", "emetic"),
            ("ask Jon now", "ask John now", "John"),
            ("Dr. O'Connor will see", "Dr. Okonkwo will see", "Okonkwo"),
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
        assert_eq!(respelt("oh well then", "oh Will then", &["Will"]), "oh well then");
        assert_eq!(respelt("so carry it", "so Carrie it", &["Carrie Hill"]), "so carry it");
        // A word that sounds like it somewhere else is another word.
        assert_eq!(respelt("a b orlo c d e", "a b c d Orla", &keywords), "a b orlo c d e");
    }
}
