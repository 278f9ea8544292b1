//! Groups a window's words into segments.

use std::ops::Range;

use anyhow::Result;

use super::config::FRAME_SECONDS;
use super::search::TimedToken;
use super::words::SpokenWord;
use crate::text::{Segment, Word, compression_ratio, sentences};

/// A pause of this many seconds ends a segment, even inside a sentence.
const LONG_PAUSE: f64 = 1.0;
/// A sentence of more seconds is split, since subtitles have to guess at the times inside a segment.
const LONGEST_SEGMENT: f64 = 7.0;
/// In choosing where to split, a comma counts as a pause of this many seconds.
const COMMA_PAUSE: f64 = 0.5;

/// One segment for each sentence, or for each part of a long one. The `words` are those of `tokens`.
pub fn segments(words: &[SpokenWord], tokens: &[TimedToken]) -> Result<Vec<Segment>> {
    let text = text_of(words);
    let total: f32 = tokens.iter().map(|token| token.log_probability).sum();
    let scores = (total / tokens.len() as f32, compression_ratio(&text)?);

    let (mut segments, mut first) = (Vec::new(), 0);
    for sentence in sentences(&text) {
        let end = words.len().min(first + sentence.split(' ').count());
        for part in split(words, first..end) {
            segments.push(segment(&words[part], scores));
        }
        first = end;
    }
    Ok(segments)
}

/// Splits a sentence at its long pauses, and then at its best breaks until no part is too long.
fn split(words: &[SpokenWord], part: Range<usize>) -> Vec<Range<usize>> {
    if part.is_empty() {
        return Vec::new();
    }
    let (start, end) = (words[part.start].word.start, words[part.end - 1].word.end);
    let pause = |at: usize| words[at].word.start - words[at - 1].word.end;
    let merit = |at: usize| {
        let comma = if words[at - 1].word.text.ends_with([',', ':']) { COMMA_PAUSE } else { 0.0 };
        // A break near the middle leaves the fewest parts.
        let time = words[at].word.start;
        (pause(at) + comma + FRAME_SECONDS) * (time - start).min(end - time)
    };
    let breaks = part.start + 1..part.end;
    let long_pause = breaks.clone().find(|&at| pause(at) >= LONG_PAUSE);
    let best = breaks.max_by(|&a, &b| merit(a).total_cmp(&merit(b)));
    match long_pause.or(best.filter(|_| end - start > LONGEST_SEGMENT)) {
        Some(at) => [split(words, part.start..at), split(words, at..part.end)].concat(),
        None => vec![part],
    }
}

fn segment(words: &[SpokenWord], (avg_logprob, compression_ratio): (f32, f32)) -> Segment {
    let (start, end) = (words[0].word.start, words[words.len() - 1].word.end);
    let mut segment =
        Segment { avg_logprob, compression_ratio, ..Segment::new(start, end, text_of(words)) };
    for SpokenWord { word, ids, .. } in words {
        segment.words.push(Word { first_token: segment.tokens.len(), ..word.clone() });
        segment.tokens.extend(ids);
    }
    segment
}

fn text_of(words: &[SpokenWord]) -> String {
    Vec::from_iter(words.iter().map(|spoken| spoken.word.text.as_str())).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::families::parakeet::words::words;

    /// Each piece has its first frame and its duration.
    fn segments_of(pieces: &[(&str, usize, usize)], seconds: f64) -> Vec<Segment> {
        let token = |(id, &(_, frame, duration))| TimedToken {
            id: id as u32,
            frame,
            duration,
            log_probability: -0.5,
        };
        let tokens = Vec::from_iter(pieces.iter().enumerate().map(token));
        let spell = |id: u32| Some(pieces[id as usize].0.to_owned());
        segments(&words(&tokens, spell, seconds, None), &tokens).unwrap()
    }

    fn texts(segments: &[Segment]) -> Vec<&str> {
        segments.iter().map(|segment| segment.text.as_str()).collect()
    }

    #[test]
    fn digits_are_kept_controls_are_dropped_and_punctuation_takes_no_time() {
        let pieces = [
            ("<|en|>", 0, 0),
            ("▁Mr", 1, 2),
            (".", 3, 1),
            ("▁Li", 4, 1),
            ("<pad>", 5, 0),
            ("▁is", 5, 1),
            ("▁", 6, 1),
            ("4", 7, 1),
            ("2", 8, 2),
            (".", 10, 4),
            ("▁Go", 14, 4),
            ("▁", 18, 1),
        ];
        let segments = segments_of(&pieces, 1.25);
        assert_eq!(texts(&segments), ["Mr. Li is 42.", "Go"]);
        let number = &segments[0].words[3];
        assert_eq!((&*number.text, number.start, number.end), ("42.", 0.48, 0.8));
        assert_eq!(segments[0].tokens[number.first_token..], [6, 7, 8, 9]);
        assert_eq!(
            (segments[1].start, segments[1].end, segments[1].avg_logprob),
            (1.12, 1.25, -0.5)
        );
        assert_eq!(texts(&segments_of(&[("▁Zo", 0, 1), ("<unk>", 1, 1)], 1.0)), ["Zo\u{FFFD}"]);
    }

    #[test]
    fn a_sentence_is_split_at_a_long_pause_and_a_long_one_at_a_comma() {
        let paused = [("▁Well", 0, 4), ("▁then", 20, 4), ("▁go", 30, 4)];
        assert_eq!(texts(&segments_of(&paused, 30.0)), ["Well", "then go"]);

        let mut long = Vec::from_iter((0..25).map(|word| ("▁la", 4 * word, 4)));
        long[8].0 = "▁so,";
        let lengths = Vec::from_iter(segments_of(&long, 30.0).iter().map(|it| it.words.len()));
        assert_eq!(lengths, [9, 16]);
    }
}
