//! The prompt of each chunk: the references, the chunks so far with their speech, and the new text.
//!
//! Each piece of a prompt is tokenized on its own, because joining them would change the ids.

use std::collections::HashSet;

use anyhow::Result;

use super::chunks;
use super::vocabulary::{Column, Vocabulary};
use crate::families::EncodedReference;

const SYSTEM: &str = "<|im_start|>system\n";
const USER: &str = "<|im_start|>user\n";
const ASSISTANT: &str = "<|im_start|>assistant\n<|voice|>";
const END: &str = "<|im_end|>\n";
const TASK: &str = "convert the provided text to speech";
const TASK_WITH_REFERENCES: &str =
    "convert the provided text to speech reference to the following:\n\nText:\n";
const SPEECH: &str = "\n\nSpeech:\n";

pub struct Conversation {
    /// Control strings in the caller's text become control tokens.
    raw: bool,
    system: Vec<Column>,
    history: Vec<Exchange>,
    /// The speakers who have a voice in the references or the history.
    known_speakers: HashSet<String>,
}

/// One chunk's text, and then its speech.
pub struct Exchange {
    columns: Vec<Column>,
    /// The speakers who first speak here. Without this exchange, the model would lose their voices.
    introduces: Vec<String>,
}

impl Exchange {
    pub fn push(&mut self, frame: Column) {
        self.columns.push(frame);
    }
}

impl Conversation {
    pub fn new(
        vocabulary: &Vocabulary,
        references: &[EncodedReference],
        raw: bool,
    ) -> Result<Self> {
        let system = vocabulary.markup(SYSTEM)?;
        let mut this = Self { raw, system, history: Vec::new(), known_speakers: HashSet::new() };
        if references.is_empty() {
            this.system.extend(vocabulary.markup(TASK)?);
        } else {
            let transcripts = transcripts(references);
            this.known_speakers.extend(chunks::speakers(&transcripts));
            this.system.extend(vocabulary.markup(TASK_WITH_REFERENCES)?);
            this.system.extend(this.tokenize(vocabulary, &transcripts)?);
            this.system.extend(vocabulary.markup(SPEECH)?);
            for EncodedReference { codes, .. } in references {
                let frames = codes.values.len() / codes.rows;
                this.system.extend((0..frames).map(|frame| {
                    let column = codes.values.iter().skip(frame).step_by(frames);
                    vocabulary.ids.speech(column.map(|&code| code as u32).collect())
                }));
            }
        }
        this.system.extend(vocabulary.markup(END)?);
        Ok(this)
    }

    /// What every prompt in this voice begins with.
    pub fn opening(&self) -> &[Column] {
        &self.system
    }

    /// Starts the exchange for a chunk of text.
    pub fn ask(&self, vocabulary: &Vocabulary, text: &str) -> Result<Exchange> {
        let mut columns = vocabulary.markup(USER)?;
        columns.extend(self.tokenize(vocabulary, text)?);
        columns.extend(vocabulary.markup(END)?);
        columns.extend(vocabulary.markup(ASSISTANT)?);
        Ok(Exchange { columns, introduces: chunks::speakers(text) })
    }

    /// Adds a finished exchange to the history.
    pub fn record(&mut self, vocabulary: &Vocabulary, mut exchange: Exchange) -> Result<()> {
        exchange.columns.extend(vocabulary.markup(END)?);
        exchange.introduces.retain(|speaker| self.known_speakers.insert(speaker.clone()));
        self.history.push(exchange);
        Ok(())
    }

    /// The prompt that ends in `next`, with the history trimmed so that `frames` more positions
    /// fit in `capacity` if they can.
    ///
    /// The references always stay. An exchange that introduces a voice stays while half of
    /// `frames` fit, which is still more than ordinary speech takes.
    pub fn prompt(&mut self, next: &Exchange, frames: usize, capacity: usize) -> Vec<Column> {
        let room = capacity.saturating_sub(self.system.len() + next.columns.len());
        self.trim(room.saturating_sub(frames), room.saturating_sub(frames / 2));
        let exchanges = self.history.iter().chain([next]).flat_map(|exchange| &exchange.columns);
        self.system.iter().chain(exchanges).cloned().collect()
    }

    /// Shortens a history that will have to be prefilled again. A voice with no reference keeps the
    /// exchange that introduced it, and the latest, since the first may be a single word.
    pub fn keep_only_voices(&mut self) {
        let has_own_voices = self.history.iter().any(|past| !past.introduces.is_empty());
        let latest = self.history.pop().filter(|_| has_own_voices);
        self.history.retain(|past| !past.introduces.is_empty());
        self.history.extend(latest);
    }

    fn trim(&mut self, limit: usize, limit_for_voices: usize) {
        if self.history_length() <= limit {
            return;
        }
        // Everything after a dropped exchange must be prefilled again, so trim rarely: down to half
        // of the limit. The latest exchange goes only if the limit itself requires it.
        while let Some(oldest) = self.history.iter().position(|past| past.introduces.is_empty()) {
            let is_latest = oldest + 1 == self.history.len();
            if self.history_length() <= if is_latest { limit } else { limit / 2 } {
                break;
            }
            self.history.remove(oldest);
        }
        while self.history_length() > limit_for_voices
            && let Some(newest) = self.history.pop()
        {
            self.known_speakers.retain(|speaker| !newest.introduces.contains(speaker));
        }
    }

    fn history_length(&self) -> usize {
        self.history.iter().map(|exchange| exchange.columns.len()).sum()
    }

    fn tokenize(&self, vocabulary: &Vocabulary, text: &str) -> Result<Vec<Column>> {
        if self.raw { vocabulary.markup(text) } else { vocabulary.plain(text) }
    }
}

/// A line for each reference. Reference `i` is speaker `i`, unless its text names its speakers.
fn transcripts(references: &[EncodedReference]) -> String {
    let line = |(index, reference): (usize, &EncodedReference)| {
        let text = reference.text.as_deref().unwrap_or_default();
        if chunks::has_tag(text) { text.to_owned() } else { format!("<|speaker:{index}|>{text}") }
    };
    references.iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Exchanges of 10 columns, whose tokens are their numbers; those in `voices` introduce one.
    fn conversation(count: u32, voices: &[u32]) -> Conversation {
        let exchange = |token| Exchange {
            columns: vec![Column { token, codes: Vec::new() }; 10],
            introduces: voices.contains(&token).then(|| token.to_string()).into_iter().collect(),
        };
        let known_speakers = voices.iter().map(u32::to_string).collect();
        Conversation {
            raw: false,
            system: Vec::new(),
            history: (0..count).map(exchange).collect(),
            known_speakers,
        }
    }

    fn kept(conversation: &mut Conversation, frames: usize, capacity: usize) -> Vec<u32> {
        let next = Exchange { columns: Vec::new(), introduces: Vec::new() };
        conversation.prompt(&next, frames, capacity).iter().step_by(10).map(|c| c.token).collect()
    }

    #[test]
    fn trimming_keeps_the_voices_and_the_newest_speech() {
        assert_eq!(kept(&mut conversation(4, &[0]), 60, 100), [0, 1, 2, 3]);
        assert_eq!(kept(&mut conversation(9, &[0, 3]), 20, 100), [0, 3, 7, 8]);
        assert_eq!(kept(&mut conversation(9, &[0, 3]), 70, 100), [0, 3, 8]);
        assert_eq!(kept(&mut conversation(9, &[0, 3]), 150, 100), [0, 3]);
    }

    #[test]
    fn between_jobs_only_what_holds_a_voice_is_kept() {
        for (voices, expected) in [(&[0, 2][..], &[0, 2, 4][..]), (&[4], &[4]), (&[], &[])] {
            let mut conversation = conversation(5, voices);
            conversation.keep_only_voices();
            assert_eq!(kept(&mut conversation, 0, 100), expected);
        }
    }

    #[test]
    fn a_voice_that_cannot_stay_is_introduced_again() {
        let mut crowded = conversation(4, &[0, 3]);
        assert_eq!(kept(&mut crowded, 170, 100), [0]);
        assert_eq!(crowded.known_speakers, HashSet::from(["0".to_owned()]));
    }
}
