//! The signs that a window's text has passed over some of its speech.

use std::collections::BTreeSet;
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
        && (segments.iter().any(|it| is_thin(it, speech, USUAL_PACE))
            || !repeat_edges(segments).is_empty())
}

/// Where each phrase that comes twice in a row starts and ends, counted in the text's [`letters`].
/// A model loses count of such phrases.
pub fn repeat_edges(segments: &[Segment]) -> BTreeSet<usize> {
    let text = Vec::from_iter(segments.iter().flat_map(|segment| letters(&segment.text)));
    let edges = |period: usize| {
        let pairs = text.windows(2 * period).enumerate();
        let repeats = pairs.filter(move |(_, pair)| pair[..period] == pair[period..]);
        repeats.flat_map(move |(start, _)| [start, start + period, start + 2 * period])
    };
    (SHORTEST_PHRASE..=text.len() / 2).flat_map(edges).collect()
}

/// In lower case, without spaces or punctuation.
pub fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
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
