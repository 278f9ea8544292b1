//! The part of a recording that `/api/asr` is asked to transcribe.

use std::ops::Range;

use anyhow::Result;

use crate::audio::{Audio, Reader};
use crate::error::reject;
use crate::families::ASR_SAMPLE_RATE;
use crate::options::Cancel;

/// An excerpt is held in memory, unlike a whole recording.
const MAX_SECONDS: f64 = 300.0;

/// The seconds to transcribe, or `None` for all. A negative value is the same as none.
pub fn span(begin: Option<f64>, end: Option<f64>, most: Option<f64>) -> Result<Option<Range<f64>>> {
    let given = |seconds: Option<f64>, default| seconds.filter(|s| *s >= 0.0).unwrap_or(default);
    let begin = given(begin, 0.0);
    let end = given(end, f64::INFINITY).min(begin + given(most, f64::INFINITY));
    if end <= begin {
        reject!(InvalidInput, "there is no audio from {begin} s to {end} s");
    }
    Ok((begin > 0.0 || end.is_finite()).then_some(begin..end))
}

/// Cuts `seconds` out of `whole`, of which it reads at most `max_seconds`. The excerpt has the
/// models' sample rate, so that it isn't resampled twice.
pub fn cut(whole: Audio, seconds: Range<f64>, max_seconds: f64, cancel: &Cancel) -> Result<Audio> {
    let sample = |seconds: f64| (seconds * f64::from(ASR_SAMPLE_RATE)) as usize;
    let (begin, end) = (sample(seconds.start), sample(seconds.end));
    let warnings = whole.warnings.clone();
    let (mut reader, mut read, mut samples) =
        (Reader::open(whole, ASR_SAMPLE_RATE)?, 0, Vec::new());
    while read < end
        && let Some(block) = reader.read()?
    {
        cancel.check()?;
        samples.extend(block.iter().take(end - read).skip(begin.saturating_sub(read)));
        read += block.len();
        if read > sample(max_seconds) {
            reject!(InvalidInput, "the recording is longer than the limit of {max_seconds} s");
        }
        if samples.len() > sample(MAX_SECONDS) {
            reject!(InvalidInput, "an excerpt is at most {MAX_SECONDS} s; send it without times");
        }
    }
    Ok(Audio::samples(samples, ASR_SAMPLE_RATE).reporting_to(&warnings))
}
