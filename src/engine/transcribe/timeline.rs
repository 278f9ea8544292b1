//! Moves a window's segments to their times in the recording.

use std::ops::Range;

use crate::audio::SpeechWindow;
use crate::families::ASR_SAMPLE_RATE;
use crate::text::Segment;

const RATE: f64 = ASR_SAMPLE_RATE as f64;

/// The time of a sample in the recording.
pub fn seconds(sample: u64) -> f64 {
    sample as f64 / RATE
}

/// A segment whose words lie on both sides of a pause that was cut out becomes one for each side.
pub fn place(window: &SpeechWindow, mut segment: Segment) -> Vec<Segment> {
    let sample = |time: f64| ((time * RATE).round() as usize).min(window.samples.len());
    let times = |span: Range<usize>| {
        let Range { start, end } = window.in_recording(span);
        (seconds(start), seconds(end))
    };
    segment.seek = window.start * 100 / u64::from(ASR_SAMPLE_RATE);
    (segment.start, segment.end) = times(sample(segment.start)..sample(segment.end));

    let mut pieces = Vec::new();
    for word in &mut segment.words {
        let span = window.narrow_to_speech(sample(word.start)..sample(word.end));
        pieces.push(window.piece_at(span.start));
        (word.start, word.end) = times(span);
    }
    segment.split_by(&pieces)
}

/// Moves times later where they must, so that nothing starts before `earliest` or before the word
/// ahead of it. Gives the last start.
pub fn keep_in_order(segment: &mut Segment, mut earliest: f64) -> f64 {
    let words = segment.words.iter_mut().map(|word| (&mut word.start, &mut word.end));
    for (start, end) in [(&mut segment.start, &mut segment.end)].into_iter().chain(words) {
        earliest = earliest.max(*start);
        (*start, *end) = (earliest, end.max(earliest));
    }
    earliest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audio::Splice;
    use crate::text::Word;

    fn window() -> SpeechWindow {
        SpeechWindow {
            start: 16_000,
            samples: vec![0.0; 64_000],
            speech: vec![0..24_000, 40_000..64_000],
            lag: 0,
            splices: vec![Splice { at: 32_000, resumes: 160_000 }],
        }
    }

    #[test]
    fn no_start_comes_before_an_earlier_one() {
        let mut segment = Segment::new(1.0, 4.0, "a b c".into());
        segment.words =
            [(1.0, 1.5), (3.0, 3.5), (2.5, 4.0)].map(|(a, b)| Word::certain(a, b, "")).into();
        assert_eq!(keep_in_order(&mut segment, 2.0), 3.0);
        let times = Vec::from_iter(segment.words.iter().map(|word| (word.start, word.end)));
        assert_eq!((segment.start, times), (2.0, vec![(2.0, 2.0), (3.0, 3.5), (3.0, 4.0)]));
    }

    #[test]
    fn a_segment_is_split_where_a_pause_was_cut_out() {
        let mut segment = Segment::new(0.0, 4.0, "Él dijo, adiós".into());
        segment.tokens = vec![1, 2, 3, 4, 5];
        for (start, end, text, first_token) in
            [(0.0, 1.0, "Él", 0), (1.0, 1.25, "dijo,", 1), (1.25, 3.5, "adiós", 3)]
        {
            segment.words.push(Word { first_token, ..Word::certain(start, end, text) });
        }
        let parts = place(&window(), segment);
        let parts = parts.iter().map(|it| (it.start, it.end, &*it.text, &*it.tokens, it.seek));
        assert_eq!(
            Vec::from_iter(parts),
            [(1.0, 2.25, "Él dijo,", &[1, 2, 3][..], 100), (10.5, 11.5, "adiós", &[4, 5], 100)]
        );
    }
}
