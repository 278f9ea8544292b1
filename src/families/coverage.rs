//! The signs that a window's text has passed over some of its speech.

use std::ops::Range;

use super::capabilities::ASR_SAMPLE_RATE;
use crate::audio::speech_in;
use crate::text::{Segment, spoken_length};

/// Characters for each second of detected speech, in the usual run of talk. Read speech has 14 to
/// 22, and a sentence that is said twice and written once has half of that.
const USUAL_PACE: f64 = 16.0;
/// Few speakers are this slow.
pub const SLOW_PACE: f64 = 10.0;
/// Seconds of speech that any segment may have beyond its text's.
const SLACK: f64 = 0.3;
/// The fewest letters in a phrase that repeats. Fewer are often two syllables of one word.
const SHORTEST_PHRASE: usize = 4;

/// Whether only the times of its words can show that the text covers a window's `speech`.
pub fn needs_word_times(segments: &[Segment], speech: &[Range<usize>]) -> bool {
    !speech.is_empty()
        && (segments.iter().any(|it| is_thin(it, speech, USUAL_PACE)) || repeats(segments))
}

/// Whether some phrase comes twice in a row. A model loses count of those.
pub fn repeats(segments: &[Segment]) -> bool {
    let letters = segments.iter().flat_map(|it| it.text.chars()).filter(|c| c.is_alphanumeric());
    let letters = Vec::from_iter(letters.flat_map(char::to_lowercase));
    (SHORTEST_PHRASE..=letters.len() / 2)
        .any(|period| letters.windows(2 * period).any(|pair| pair[..period] == pair[period..]))
}

/// Whether the segment spans more of a window's `speech` than its text takes to say at `pace`.
pub fn is_thin(segment: &Segment, speech: &[Range<usize>], pace: f64) -> bool {
    let seconds = spoken_length(&segment.text) as f64 / pace + SLACK;
    speech_in(speech, &samples_in(segment.start, segment.end)) > sample_at(seconds)
}

pub fn samples_in(start: f64, end: f64) -> Range<usize> {
    sample_at(start)..sample_at(end)
}

fn sample_at(seconds: f64) -> usize {
    (seconds * f64::from(ASR_SAMPLE_RATE)) as usize
}
