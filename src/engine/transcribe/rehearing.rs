//! A window whose text is in doubt is heard again in parts, and the better account is kept.
//!
//! The parts lack each other as context, so they must gain something to replace the first text.

use super::timeline;
use crate::audio::SpeechWindow;
use crate::families::WindowTranscript;
use crate::text::{Segment, spoken_length};

/// Text with a lower mean log probability is as likely made up as heard.
const TRUSTED: f32 = -1.0;
/// No part is cut further once the model has heard this many, which bounds the work for noise. A
/// short sentence that fills a window by repeating takes two for each time that it is said.
const MOST_PARTS: usize = 40;

/// A window, and the text that a model gave for all of it.
pub struct Heard {
    pub window: SpeechWindow,
    pub transcript: WindowTranscript,
}

impl Heard {
    /// The segments at their times in the recording.
    pub fn placed(&self) -> impl Iterator<Item = Segment> {
        self.transcript.segments.iter().flat_map(|it| timeline::place(&self.window, it.clone()))
    }

    fn is_trusted(&self) -> bool {
        self.transcript.segments.first().is_some_and(|segment| segment.avg_logprob >= TRUSTED)
    }

    fn trusted_length(&self) -> usize {
        let texts = self.transcript.segments.iter().map(|segment| spoken_length(&segment.text) + 1);
        if self.is_trusted() { texts.sum() } else { 0 }
    }
}

pub struct Rehearing {
    first: Heard,
    /// Whether the first text left some speech out. If not, only its language is in doubt.
    lacks_words: bool,
    parts: Vec<Heard>,
    /// Those that were cut further count too.
    parts_heard: usize,
}

impl Rehearing {
    pub fn new(first: Heard, lacks_words: bool) -> Self {
        Self { first, lacks_words, parts: Vec::new(), parts_heard: 0 }
    }

    /// The window's offset in the recording.
    pub fn start(&self) -> u64 {
        self.first.window.start
    }

    /// Counts a part that has been heard, and says whether they are too many to cut it further.
    pub fn count_part(&mut self) -> bool {
        self.parts_heard += 1;
        self.parts_heard >= MOST_PARTS
    }

    pub fn add(&mut self, part: Heard) {
        self.parts.push(part);
    }

    /// The parts, if they found another language or more words, and otherwise the first text.
    pub fn better_account(self) -> Vec<Heard> {
        let Self { first, lacks_words, mut parts, .. } = self;
        let found_language = parts
            .iter()
            .any(|part| part.is_trusted() && part.transcript.language != first.transcript.language);
        let length: usize = parts.iter().map(Heard::trusted_length).sum();
        if !(found_language || lacks_words && length > first.trusted_length()) {
            return vec![first];
        }
        // Laughter and noise get words too when they are heard alone, but improbable ones.
        let written = Vec::from_iter(first.placed().map(|segment| segment.start..segment.end));
        let had_words =
            |new: Segment| written.iter().any(|old| old.contains(&new.start.midpoint(new.end)));
        for part in parts.iter_mut().filter(|it| !it.is_trusted() && !it.placed().any(had_words)) {
            part.transcript.segments.clear();
            part.transcript.language = None;
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A window of 4 s at this second, whose text fills its first half.
    fn heard(second: u64, language: &str, text: &str, avg_logprob: f32) -> Heard {
        let samples = vec![0.0; 64_000];
        let segments = vec![Segment { avg_logprob, ..Segment::new(0.0, 2.0, text.into()) }];
        let language = Some(language.into());
        Heard {
            window: SpeechWindow { start: second * 16_000, samples, ..SpeechWindow::default() },
            transcript: WindowTranscript { segments, language, ..WindowTranscript::default() },
        }
    }

    fn kept(lacks_words: bool, parts: impl IntoIterator<Item = Heard>) -> String {
        let mut rehearing = Rehearing::new(heard(0, "en", "one two", -0.3), lacks_words);
        parts.into_iter().for_each(|part| rehearing.add(part));
        let account = rehearing.better_account();
        Vec::from_iter(account.iter().flat_map(Heard::placed).map(|it| it.text)).join("|")
    }

    #[test]
    fn parts_are_kept_only_for_more_words_or_another_language() {
        let parts =
            |language, score| [heard(0, "en", "won too", -0.3), heard(4, language, "drei", score)];
        assert_eq!(kept(true, parts("en", -0.3)), "won too|drei");
        assert_eq!(kept(false, parts("de", -0.3)), "won too|drei");
        assert_eq!(kept(false, parts("en", -0.3)), "one two");
        assert_eq!(kept(true, parts("de", -1.5)), "one two");
    }

    #[test]
    fn improbable_words_are_not_added_where_there_were_none() {
        let parts = [(0, "wun", -1.5), (4, "three four", -0.3), (8, "ha", -1.5)];
        let parts = parts.map(|(second, text, score)| heard(second, "en", text, score));
        assert_eq!(kept(true, parts), "wun|three four");
    }
}
