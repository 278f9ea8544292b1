//! Whether a segment has enough text for the speech that it spans.

use std::ops::Range;

use super::capabilities::ASR_SAMPLE_RATE;
use crate::audio::speech_in;
use crate::text::{Segment, spoken_length};

/// Characters for each second of detected speech, in the usual run of talk. Read speech has 14 to
/// 22, and a sentence that is said twice and written once has half of that.
pub const USUAL_PACE: f64 = 16.0;
/// Few speakers are this slow.
pub const SLOW_PACE: f64 = 10.0;
/// Seconds of speech that any segment may have beyond its text's.
const SLACK: f64 = 0.3;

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
