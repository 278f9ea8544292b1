//! Moves a window's segments to their times in the recording.

use std::ops::Range;

use crate::audio::SpeechWindow;
use crate::families::{ASR_SAMPLE_RATE, WindowTranscript};
use crate::text::Segment;

const RATE: f64 = ASR_SAMPLE_RATE as f64;
/// Samples of detected speech: 1 s.
const SURELY_A_WORD: usize = ASR_SAMPLE_RATE as usize;

/// A segment whose words lie on both sides of a pause that was cut out becomes one for each side.
/// The model heard `lead_in` samples of silence before the window.
pub fn place(window: &SpeechWindow, lead_in: usize, mut segment: Segment) -> Vec<Segment> {
    let sample = |time: f64| {
        ((time * RATE).round() as usize).saturating_sub(lead_in).min(window.samples.len())
    };
    let seconds = |span: Range<usize>| {
        let Range { start, end } = window.in_recording(span);
        (start as f64 / RATE, end as f64 / RATE)
    };
    segment.seek = window.start * 100 / u64::from(ASR_SAMPLE_RATE);
    (segment.start, segment.end) = seconds(sample(segment.start)..sample(segment.end));

    let mut pieces = Vec::new();
    for word in &mut segment.words {
        let span = window.narrow_to_speech(sample(word.start)..sample(word.end));
        pieces.push(window.piece_at(span.start));
        (word.start, word.end) = seconds(span);
    }
    let splits = (1..pieces.len()).rev().filter(|&word| pieces[word] != pieces[word - 1]);
    let mut parts: Vec<Segment> = splits.map(|word| split_off(&mut segment, word)).collect();
    parts.push(segment);
    parts.reverse();
    for part in &mut parts {
        if let (Some(first), Some(last)) = (part.words.first(), part.words.last()) {
            (part.start, part.end) = (first.start, last.end);
        }
    }
    parts
}

/// The first piece of a spliced window that holds speech and got no word. A model sometimes passes
/// over a voice that starts so abruptly.
pub fn skipped_piece(window: &SpeechWindow, transcript: &WindowTranscript) -> Option<Range<usize>> {
    if window.splices.is_empty() || transcript.cut_short {
        return None;
    }
    let words = transcript.segments.iter().flat_map(|segment| &segment.words);
    let middles = Vec::from_iter(words.map(|word| (word.start.midpoint(word.end) * RATE) as usize));
    (0..=window.splices.len()).map(|index| window.piece(index)).find(|piece| {
        transcript.resume_at.is_none_or(|sample| piece.end <= sample)
            && window.speech_in(piece) >= SURELY_A_WORD
            && !middles.iter().any(|middle| piece.contains(middle))
    })
}

/// Takes the words from index `word` on, with their text and tokens.
fn split_off(segment: &mut Segment, word: usize) -> Segment {
    let mut words = segment.words.split_off(word);
    let first_token = words[0].first_token;
    words.iter_mut().for_each(|word| word.first_token -= first_token);
    let tokens = segment.tokens.split_off(first_token);

    // The words and the text have the same characters, apart from spaces.
    let kept = segment.words.iter().flat_map(|word| word.text.chars());
    let kept = kept.filter(|c| !c.is_whitespace()).count();
    let next = segment.text.char_indices().filter(|(_, c)| !c.is_whitespace()).nth(kept);
    let text = segment.text.split_off(next.map_or(segment.text.len(), |(at, _)| at));
    segment.text.truncate(segment.text.trim_end().len());
    Segment { text, words, tokens, ..segment.clone() }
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
    fn a_piece_without_words_was_skipped_unless_it_is_still_to_come() {
        let skipped = |starts: &[f64], resume_at| {
            let mut segment = Segment::new(0.0, 4.0, String::new());
            segment.words.extend(starts.iter().map(|&at| Word::certain(at, at + 0.5, "word")));
            let segments = vec![segment];
            skipped_piece(
                &window(),
                &WindowTranscript { segments, resume_at, ..Default::default() },
            )
        };
        assert_eq!(skipped(&[0.5, 3.0], None), None);
        assert_eq!(skipped(&[3.0], None), Some(0..32_000));
        assert_eq!(skipped(&[0.5], None), Some(32_000..64_000));
        assert_eq!(skipped(&[0.5], Some(24_000)), None);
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
        let parts = place(&window(), 0, segment);
        let parts = parts.iter().map(|it| (it.start, it.end, &*it.text, &*it.tokens, it.seek));
        assert_eq!(
            Vec::from_iter(parts),
            [(1.0, 2.25, "Él dijo,", &[1, 2, 3][..], 100), (10.5, 11.5, "adiós", &[4, 5], 100)]
        );
    }
}
