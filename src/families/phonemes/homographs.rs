//! Corrects espeak-ng's choice between English words that are spelt alike.
//!
//! It chooses by the word before alone, so `Close the door` gets the adjective. It does know both
//! sounds, in each of its accents, and gives either after the right word: `to close`, `the close`.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::Result;

use super::clauses::with_phonemes_masked;
use super::espeak::Espeak;
use crate::text::{WordClass, word_class};

/// The words whose sound depends on their class. Each may also end in an `s`.
const WORDS: &str = "\
    absent abstract abuse alternate appropriate approximate attribute bow close compound conduct \
    conflict conscript console consort construct content contest contract contrast converse convert \
    convict coordinate defect degenerate deliberate desert digest elaborate escort estimate excuse \
    exploit export extract fragment graduate house implant increase insert live mandate misconduct \
    misuse moderate object overestimate overuse perfect permit pervert present produce progress \
    project read rebel recall record refund refuse remit separate subordinate survey suspect tear \
    torment transfer transport underestimate update upgrade upset use wind wound";

/// Remembers the sounds that it has asked for, so a word delays only its first sentence.
#[derive(Default)]
pub struct Homographs {
    sounds: HashMap<(String, WordClass), String>,
}

impl Homographs {
    /// Gives each such word of `sentence` its right sound in the sentence's `ipa`.
    pub fn correct(&mut self, sentence: &str, ipa: &mut String, espeak: &mut Espeak) -> Result<()> {
        let sentence = with_phonemes_masked(sentence);
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for span in words(&sentence, |c| !c.is_alphanumeric()) {
            let word = sentence[span.clone()].to_lowercase();
            if WORDS.split(' ').any(|it| matches!(word.strip_prefix(it), Some("" | "s"))) {
                classes.entry(word).or_default().push(word_class(&sentence, span));
            }
        }
        for (word, classes) in classes {
            let known = [WordClass::Noun, WordClass::Verb, WordClass::Past];
            let known = known.into_iter().map(|class| self.sound(&word, class, espeak));
            let known = known.collect::<Result<Vec<_>>>()?;
            // A British "transfer" gains an r before a vowel.
            let sound_at = |span: Range<usize>| {
                let is_it =
                    |it: &&String| matches!(ipa[span.clone()].strip_prefix(*it), Some("" | "ɹ"));
                known.iter().find(is_it).map(|sound| span.start..span.start + sound.len())
            };
            let found =
                Vec::from_iter(words(ipa, |c| " \n,;:.?!".contains(c)).filter_map(sound_at));
            // If another word sounds the same, as "red" does, nothing shows which is which.
            if found.len() == classes.len() {
                for (span, class) in found.into_iter().zip(classes).rev() {
                    let Some(class) = class else { continue };
                    ipa.replace_range(span, &self.sound(&word, class, espeak)?);
                }
            }
        }
        Ok(())
    }

    fn sound(&mut self, word: &str, class: WordClass, espeak: &mut Espeak) -> Result<String> {
        let key = (word.to_owned(), class);
        if let Some(sound) = self.sounds.get(&key) {
            return Ok(sound.clone());
        }
        let phrase = match class {
            // espeak-ng lacks this verb.
            WordClass::Verb if word.starts_with("excuse") => word.replace("se", "ze"),
            WordClass::Verb if word.ends_with('s') && !word.ends_with("ss") => format!("he {word}"),
            WordClass::Verb => format!("to {word}"),
            WordClass::Past => format!("has {word}"),
            WordClass::Adjective => format!("is {word}"),
            WordClass::Noun => format!("the {word}"),
        };
        let sound = espeak.phonemes(&phrase)?.rsplit(' ').next().unwrap_or_default().to_owned();
        self.sounds.insert(key, sound.clone());
        Ok(sound)
    }
}

/// The bytes of each word of `text`.
fn words(text: &str, is_gap: fn(char) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    text.split_inclusive(is_gap).map(move |word| {
        let start = end;
        end += word.len();
        start..start + word.trim_end_matches(is_gap).len()
    })
}

#[cfg(test)]
mod tests {
    use crate::families::phonemes::{Notation, Phonemizer};

    #[test]
    fn words_that_are_spelt_alike_get_the_sound_of_their_class() {
        let phonemizer = Phonemizer::start("en", Notation::Plain).unwrap();
        for (sentence, sounds) in [
            ("Close the door, and stay close.", "klˈəʊz klˈəʊs"),
            ("She read the book yesterday.", "ɹˈɛd"),
            ("Wind the clock? The wind is cold!", "wˈaɪnd wˈɪnd"),
            ("Record the record.", "ɹɪkˈɔːd ɹˈɛkɔːd"),
            ("Ann lives in Rome, and is content.", "lˈɪvz kəntˈɛnt"),
            ("Please excuse my use of it.", "ɛkskjˈuːz jˈuːs"),
            ("Read the red book.", "ɹˈiːd ɹˈɛd"),
        ] {
            let ipa = phonemizer.utterances(sentence).unwrap().join(" ");
            let mut words = ipa.split([' ', ',', '.']);
            assert!(sounds.split(' ').all(|sound| words.any(|word| word == sound)), "{ipa}");
        }
    }
}
