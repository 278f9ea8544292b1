//! Warnings about a text. Each kind is logged once, with its first example.

use std::collections::HashSet;

/// How much of the text a warning quotes.
const EXAMPLE_CHARS: usize = 40;

#[derive(Debug, Default)]
pub(crate) struct Warnings {
    logged: HashSet<&'static str>,
}

impl Warnings {
    pub(super) fn no_phonemes(&mut self, example: &str) {
        self.log("This model takes no phonemes, so it reads the written word, if any", example);
    }

    pub(super) fn other_alphabet(&mut self, alphabet: &str) {
        self.log(
            "Phonemes must be in IPA, so the written word is read in place of others",
            alphabet,
        );
    }

    pub(super) fn ignored_tag(&mut self, name: &str) {
        self.log("Some SSML tags have no effect, and only their text is read", name);
    }

    pub fn skipped_script(&mut self, example: &str) {
        let message = "Text in a script that this voice can't read is skipped; respell it in a \
                       lexicon, or choose a model for its language";
        self.log(message, example);
    }

    pub fn misread_script(&mut self, example: &str) {
        let message = "Text in a script that this model wasn't trained on will be misread; respell \
                       it in a lexicon, or choose a model for its language";
        self.log(message, example);
    }

    fn log(&mut self, message: &'static str, example: &str) {
        if self.logged.insert(message) {
            let example: String = example.chars().take(EXAMPLE_CHARS).collect();
            tracing::warn!("{message} (first: {example:?})");
        }
    }

    #[cfg(test)]
    pub fn mention(&self, words: &str) -> bool {
        self.logged.iter().any(|message| message.contains(words))
    }
}
