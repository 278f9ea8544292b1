//! What a caller should know about a result that is not an error.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

/// How many characters of a caller's text a warning quotes.
const EXAMPLE_CHARS: usize = 40;

/// Something that a result lacks, or that was left out of its input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// What a program can act on.
    pub kind: WarningKind,
    /// One line for a person. Its wording may change between releases.
    pub message: String,
}

/// The kinds of [`Warning`]. In JSON they are in snake case, as in `damaged_audio`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarningKind {
    /// A recording is cut off, has a gap, or holds parts that could not be decoded.
    DamagedAudio,
    /// The text or the speech reached a token limit before the model ended it.
    CutShort,
    /// Speech was detected, and the model gave it no plausible words, even when it heard it alone.
    MissedSpeech,
    /// The model can't write some letter, which stands as U+FFFD in the text.
    MissingLetter,
    /// A keyword, a reference or some markup has no effect on this model.
    IgnoredInput,
    /// Some of the text is skipped, or will be misread.
    UnreadText,
}

impl WarningKind {
    pub(crate) fn warning(self, message: impl Into<String>) -> Warning {
        Warning { kind: self, message: message.into() }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// A request's warnings, each once. Clones share the list, so that any thread can add to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Warnings(Arc<Mutex<Vec<Warning>>>);

impl Warnings {
    /// Says whether the warning is new.
    pub fn add(&self, warning: Warning) -> bool {
        let mut all = self.lock();
        let is_new = !all.contains(&warning);
        all.extend(is_new.then_some(warning));
        is_new
    }

    pub fn extend(&self, warnings: impl IntoIterator<Item = Warning>) {
        warnings.into_iter().for_each(|warning| _ = self.add(warning));
    }

    /// Adds a warning that may recur throughout a request, with only its first example.
    pub fn add_first(&self, kind: WarningKind, topic: &str, example: &str) {
        let mut all = self.lock();
        if !all.iter().any(|warning| warning.message.starts_with(topic)) {
            let example = String::from_iter(example.chars().take(EXAMPLE_CHARS));
            all.push(kind.warning(format!("{topic} (first: {example:?})")));
        }
    }

    pub fn to_vec(&self) -> Vec<Warning> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Warning>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(test)]
    pub fn mention(&self, words: &str) -> bool {
        self.lock().iter().any(|warning| warning.message.contains(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_share_a_list_that_holds_each_warning_once() {
        let warnings = Warnings::default();
        let cut = WarningKind::CutShort.warning("cut");
        assert!(warnings.clone().add(cut.clone()) && !warnings.add(cut));
        warnings.add_first(WarningKind::UnreadText, "skipped", "one\nline");
        warnings.add_first(WarningKind::UnreadText, "skipped", "another");
        let expected = serde_json::json!([
            { "kind": "cut_short", "message": "cut" },
            { "kind": "unread_text", "message": r#"skipped (first: "one\nline")"# },
        ]);
        assert_eq!(serde_json::to_value(warnings.to_vec()).unwrap(), expected);
    }
}
