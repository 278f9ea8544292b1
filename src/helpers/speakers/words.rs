//! Gives a transcript's words their speakers, and ends a segment wherever the speaker changes.

use std::collections::BTreeMap;
use std::ops::Range;

use ndarray::Array2;

use super::chain::{best, in_context};
use crate::text::{Segment, SpeakerTurn, speaker_letters};

/// A word's score for a speaker is the seconds that they share. Word times and turns are each off by
/// a little, so a change within a phrase costs this much, and one after punctuation next to nothing.
const CHANGE_COST: f32 = 0.25;
const CHANGE_COST_AT_PUNCTUATION: f32 = 0.02;
/// Where a speaker is silent the score nears minus this, so a word in a pause goes to the nearest.
const FARTHEST: f64 = 0.05;
/// A recogniser with no word times gets no window of its own for a turn that is shorter than this.
const SHORTEST_WINDOW: f64 = 0.3;

/// Each speaker, with the seconds in which they speak, in order.
pub struct Speakers(Vec<(String, Vec<Range<f64>>)>);

impl Speakers {
    pub fn new(turns: &[SpeakerTurn]) -> Self {
        let mut spans = BTreeMap::<_, Vec<_>>::new();
        for turn in turns {
            spans.entry(turn.speaker.clone()).or_default().push(turn.start..turn.end);
        }
        // The recogniser may find words where the segmenter found nobody.
        if spans.is_empty() {
            spans.insert(speaker_letters(0), Vec::new());
        }
        Self(spans.into_iter().collect())
    }

    /// A segment without words stays whole.
    pub fn label(&self, mut segment: Segment) -> Vec<Segment> {
        let mut spans = Vec::from_iter(segment.words.iter().map(|word| word.start..word.end));
        spans.extend(spans.is_empty().then_some(segment.start..segment.end));
        let scores = Array2::from_shape_fn((spans.len(), self.0.len()), |(word, speaker)| {
            score(&spans[word], &self.0[speaker].1)
        });
        let totals = in_context(&scores, |word| {
            let runs_on = segment.words[word].text.ends_with(char::is_alphanumeric);
            if runs_on { CHANGE_COST } else { CHANGE_COST_AT_PUNCTUATION }
        });
        let speakers = Vec::from_iter(totals.rows().into_iter().map(|row| &self.0[best(row)].0));
        for (word, &speaker) in segment.words.iter_mut().zip(&speakers) {
            word.speaker = Some(speaker.clone());
        }
        let labelled = |part: Segment| {
            let speaker = part.words.first().map_or(Some(speakers[0]), |it| it.speaker.as_ref());
            Segment { speaker: speaker.cloned(), ..part }
        };
        segment.split_by(&speakers).into_iter().map(labelled).collect()
    }
}

fn score(word: &Range<f64>, speech: &[Range<f64>]) -> f32 {
    // The spans that it touches, and one more on each side.
    let first = speech.partition_point(|span| span.end < word.start).saturating_sub(1);
    let last = speech.partition_point(|span| span.start <= word.end);
    let near = speech.iter().take(last + 1).skip(first);
    let overlaps = near.map(|span| span.end.min(word.end) - span.start.max(word.start));
    let shared: f64 = overlaps.clone().map(|overlap| overlap.max(0.0)).sum();
    let gap = overlaps.map(|overlap| (-overlap).max(0.0)).fold(f64::INFINITY, f64::min);
    (shared - FARTHEST * (1.0 - 1.0 / (1.0 + gap))) as f32
}

/// The seconds at which one speaker takes over from another: midway through the pause or the overlap
/// between them. Someone who only speaks while another goes on takes nothing over.
pub fn handovers(turns: &[SpeakerTurn]) -> Vec<f64> {
    let (mut times, mut current) = (Vec::new(), None::<&SpeakerTurn>);
    for turn in turns.iter().filter(|turn| turn.end - turn.start >= SHORTEST_WINDOW) {
        if current.is_none_or(|current| turn.end > current.end) {
            let earlier = current.replace(turn).filter(|earlier| earlier.speaker != turn.speaker);
            times.extend(earlier.map(|earlier| earlier.end.midpoint(turn.start)));
        }
    }
    times
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Word;

    fn turns(turns: &[(f64, f64, &str)]) -> Vec<SpeakerTurn> {
        let turn = |&(start, end, speaker): &(_, _, &str)| SpeakerTurn {
            start,
            end,
            speaker: speaker.into(),
        };
        turns.iter().map(turn).collect()
    }

    /// Each word takes 0.4 s.
    fn labelled(text: &str, spoken: &[(f64, f64, &str)]) -> Vec<String> {
        let mut segment = Segment::new(0.0, 9.0, text.into());
        for (index, word) in text.split(' ').enumerate() {
            segment.words.push(Word::certain(0.4 * index as f64, 0.4 * (index + 1) as f64, word));
        }
        let parts = Speakers::new(&turns(spoken)).label(segment);
        assert!(parts.iter().all(|it| it.words.iter().all(|word| word.speaker == it.speaker)));
        parts.iter().map(|part| part.label() + &part.text).collect()
    }

    #[test]
    fn a_change_moves_to_nearby_punctuation_and_otherwise_stays() {
        let spoken = [(0.0, 1.05, "A"), (1.05, 3.0, "B")];
        assert_eq!(labelled("Is it? Yes it is", &spoken), ["A: Is it?", "B: Yes it is"]);
        assert_eq!(
            labelled("one two three four five", &spoken),
            ["A: one two three", "B: four five"]
        );
    }

    #[test]
    fn talk_in_the_background_takes_no_word_and_a_pause_goes_to_the_nearest() {
        assert_eq!(labelled("a b c d", &[(0.0, 1.6, "B"), (0.4, 1.2, "A")]), ["B: a b c d"]);
        assert_eq!(labelled("Hm.", &[(3.0, 4.0, "B"), (5.0, 6.0, "A")]), ["B: Hm."]);
        assert_eq!(labelled("Hm.", &[]), ["A: Hm."]);
    }

    #[test]
    fn only_a_speaker_who_outlasts_the_last_takes_over() {
        let spoken =
            [(0.0, 5.0, "A"), (1.0, 2.0, "B"), (6.0, 8.0, "B"), (7.0, 9.0, "A"), (11.0, 12.0, "A")];
        assert_eq!(handovers(&turns(&spoken)), [5.5, 7.5]);
    }
}
