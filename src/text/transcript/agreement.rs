//! The words on which successive transcripts of a growing recording agree.
//!
//! This is LocalAgreement-2 (<https://arxiv.org/abs/2307.14743>).

use unicode_segmentation::UnicodeSegmentation;

/// The agreed text only ever grows.
#[derive(Default)]
pub(crate) struct Agreement {
    agreed: String,
    last: String,
}

impl Agreement {
    pub fn text(&self) -> &str {
        &self.agreed
    }

    /// Takes the latest transcript, and says whether the agreed text grew.
    pub fn add(&mut self, transcript: &str) -> bool {
        let (old, new) =
            (rest_after(&self.agreed, &self.last), rest_after(&self.agreed, transcript));
        let same = words(old).zip(words(new)).take_while(|((_, old), (_, new))| old == new);
        // The mark after the last word stays open, since a model ends every transcript with one.
        let end = same.last().map_or(0, |(_, (end, _))| end);
        self.agreed += &new[..end];
        transcript.clone_into(&mut self.last);
        end > 0
    }
}

/// What `transcript` has after the words that were `said`, which it may spell or divide otherwise.
pub(crate) fn rest_after<'a>(said: &str, transcript: &'a str) -> &'a str {
    if let Some(rest) = transcript.strip_prefix(said)
        && (said.is_empty() || words(transcript).any(|(end, _)| end == said.len()))
    {
        return rest;
    }
    // The fewest edits turn `said` into the transcript's words up to the seam.
    let said = Vec::from_iter(words(said).map(|(_, word)| word));
    let mut edits = Vec::from_iter(0..=said.len());
    let mut seam = (said.len(), 0);
    for (end, word) in words(transcript) {
        let mut diagonal = edits[0];
        edits[0] += 1;
        for (index, other) in said.iter().enumerate() {
            let replaced = diagonal + usize::from(word != *other);
            diagonal = edits[index + 1];
            edits[index + 1] = replaced.min(diagonal + 1).min(edits[index] + 1);
        }
        if edits[said.len()] <= seam.0 {
            seam = (edits[said.len()], end);
        }
    }
    &transcript[seam.1..]
}

/// Each word in lower case, with the byte at which it ends. A Chinese character is a word.
fn words(text: &str) -> impl Iterator<Item = (usize, String)> {
    text.unicode_word_indices().map(|(start, word)| (start + word.len(), word.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agreed(transcripts: &[&str]) -> Vec<String> {
        let mut agreement = Agreement::default();
        let add = |it: &&str| agreement.add(it).then(|| agreement.text().to_owned());
        transcripts.iter().filter_map(add).collect()
    }

    #[test]
    fn a_word_is_given_once_two_transcripts_in_a_row_have_it() {
        assert_eq!(
            agreed(&[
                "The quit.",
                "the quick brow",
                "The quick, brown fox.",
                "The quick, brown fox"
            ]),
            ["the", "the quick", "the quick, brown fox"]
        );
        assert_eq!(agreed(&["今天天", "今天天气很", "今天天气真好"]), ["今天天", "今天天气"]);
        assert_eq!(agreed(&["Thank you.", "", "Go", "No"]), [""; 0]);
    }

    #[test]
    fn a_change_of_mind_repeats_no_word_and_skips_none() {
        for (said, transcript, rest) in [
            ("I like ice cream so", "I like icecream so much", " much"),
            ("It is 25 now", "It is twenty five now, Ann", ", Ann"),
            ("so we went", "Um, so we went home.", " home."),
            ("Well, so we went", "So we went home.", " home."),
            ("the cat", "the cats sat", " sat"),
            ("one two three", "one", ""),
            ("", "All of it.", "All of it."),
        ] {
            assert_eq!(rest_after(said, transcript), rest, "{said}");
        }
    }
}
