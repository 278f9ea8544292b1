//! Who spoke when, apart from what was said.

use serde::{Deserialize, Serialize};

use super::{Transcript, to_the_millisecond};

/// A span of one person's speech. Those of people who talk at once overlap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SpeakerTurn {
    /// Seconds from the start of the recording to the start of the turn.
    #[serde(serialize_with = "to_the_millisecond")]
    pub start: f64,
    /// Seconds from the start of the recording to the end of the turn.
    #[serde(serialize_with = "to_the_millisecond")]
    pub end: f64,
    /// A known speaker's name, or else `A`, `B` and so on, in order of first speech.
    pub speaker: String,
}

/// `A` to `Z`, and then `AA`, for the speaker at `index`.
pub fn speaker_letters(index: usize) -> String {
    let earlier = if index < 26 { String::new() } else { speaker_letters(index / 26 - 1) };
    format!("{earlier}{}", char::from(b'A' + (index % 26) as u8))
}

impl Transcript {
    /// The speaker turns in NIST's RTTM format, a line for each, under this name for the recording.
    /// Spaces part its fields, so those in a name become `_`.
    pub fn rttm(&self, recording: &str) -> String {
        rttm(recording, &self.speaker_turns)
    }
}

fn rttm(recording: &str, turns: &[SpeakerTurn]) -> String {
    let field = |text: &str| text.replace(char::is_whitespace, "_");
    let line = |SpeakerTurn { start, end, speaker }: &SpeakerTurn| {
        let [start, end] = [start, end].map(|seconds| (seconds * 1000.0).round() / 1000.0);
        let (recording, duration, speaker) = (field(recording), end - start, field(speaker));
        format!("SPEAKER {recording} 1 {start:.3} {duration:.3} <NA> <NA> {speaker} <NA> <NA>\n")
    };
    turns.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_speaker_has_their_own_letters() {
        assert_eq!([0, 1, 25, 26, 63].map(speaker_letters), ["A", "B", "Z", "AA", "BL"]);
    }

    #[test]
    fn a_line_of_rttm_has_ten_fields_whatever_the_names() {
        let turn = SpeakerTurn { start: 1.0004, end: 3.5, speaker: "Ann Lee".into() };
        assert_eq!(
            rttm("my\ntalk", &[turn]),
            "SPEAKER my_talk 1 1.000 2.500 <NA> <NA> Ann_Lee <NA> <NA>\n"
        );
    }
}
