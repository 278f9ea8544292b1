//! The wording of the warnings about a text to speak.

use crate::warning::WarningKind::{IgnoredInput, UnreadText};
use crate::warning::Warnings;

impl Warnings {
    pub(super) fn no_phonemes(&self, example: &str) {
        let topic = "This model takes no phonemes, so it reads the written word, if any";
        self.add_first(IgnoredInput, topic, example);
    }

    pub(super) fn other_alphabet(&self, alphabet: &str) {
        let topic = "Phonemes must be in IPA, so the written word is read in place of others";
        self.add_first(IgnoredInput, topic, alphabet);
    }

    pub(super) fn ignored_tag(&self, name: &str) {
        let topic = "Some SSML tags have no effect, and only their text is read";
        self.add_first(IgnoredInput, topic, name);
    }

    pub fn skipped_script(&self, example: &str) {
        let topic = "Text in a script that this voice can't read is spoken by its Latin \
                     spelling, or else skipped; respell it in a lexicon, or choose a model for its language";
        self.add_first(UnreadText, topic, example);
    }

    pub fn misread_script(&self, example: &str) {
        let topic = "Text in a script that this model wasn't trained on will be misread; respell \
                     it in a lexicon, or choose a model for its language";
        self.add_first(UnreadText, topic, example);
    }
}
