//! The audio that a recogniser takes at once, and the way from its times back to the recording's.

use std::ops::Range;

use super::detect::FRAME;

/// A word doesn't reach across a pause of this many samples: 1 s.
const WORD_BREAK: usize = 16_000;
/// The shortest pause between two turns of a conversation: about 0.5 s.
pub(super) const TURN_BREAK: usize = 31 * FRAME;

/// A part of a 16 kHz recording, with its long pauses cut out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpeechWindow {
    /// The offset of the first sample in the recording.
    pub start: u64,
    pub samples: Vec<f32>,
    /// Where in `samples` speech was detected, in order. Empty without detection.
    pub speech: Vec<Range<usize>>,
    /// How many samples before its detection speech may begin.
    pub lag: usize,
    /// In order. The audio between two splices, or between one and an end, is a *piece*.
    pub splices: Vec<Splice>,
}

/// How many samples of a span lie in these stretches of `speech`.
pub fn speech_in(speech: &[Range<usize>], span: &Range<usize>) -> usize {
    speech.iter().map(|it| (it.start.max(span.start)..it.end.min(span.end)).len()).sum()
}

/// A place where a pause was cut out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Splice {
    /// The first sample after it, in the window.
    pub at: usize,
    /// That sample's offset in the recording.
    pub resumes: u64,
}

impl SpeechWindow {
    /// Its samples, after this many of silence.
    pub fn samples_after(&self, lead_in: usize) -> Vec<f32> {
        [&vec![0.0; lead_in][..], &self.samples].concat()
    }

    /// The part from `sample` on.
    pub fn rest(&self, sample: usize) -> Option<Self> {
        (sample <= self.samples.len()).then(|| self.part(sample..self.samples.len()))
    }

    /// The parts between the pauses where a speaker or a language may change.
    pub fn turns(&self) -> Vec<Self> {
        let breaks = self.pauses().filter(|pause| pause.len() >= TURN_BREAK);
        self.split(breaks.map(|pause| self.cut_in(&pause)))
    }

    /// The spans between its stretches of detected speech.
    pub fn pauses(&self) -> impl Iterator<Item = Range<usize>> {
        self.speech.windows(2).map(|pair| pair[0].end..pair[1].start)
    }

    /// The sample at which to cut one of its pauses.
    pub fn cut_in(&self, pause: &Range<usize>) -> usize {
        let splice = self.splices.iter().find(|splice| pause.contains(&splice.at));
        splice.map_or(pause.start.midpoint(pause.end), |splice| splice.at)
    }

    /// The parts between `cuts`, which are samples in rising order. None is empty.
    pub fn split(&self, cuts: impl IntoIterator<Item = usize>) -> Vec<Self> {
        let mut bounds = Vec::from_iter([0].into_iter().chain(cuts).chain([self.samples.len()]));
        bounds.dedup();
        bounds.windows(2).map(|pair| self.part(pair[0]..pair[1])).collect()
    }

    /// The parts between `cuts`, which are offsets in the recording, in rising order.
    pub fn split_at_offsets(&self, cuts: &[u64]) -> Vec<Self> {
        let end = self.offset_of(self.samples.len());
        let within = cuts[cuts.partition_point(|cut| *cut <= self.start)..].iter();
        self.split(within.take_while(|cut| **cut < end).map(|&cut| {
            let index = self.splices.partition_point(|splice| splice.resumes <= cut);
            let piece = self.piece(index);
            // A cut in a pause that was cut out falls on its splice.
            piece.end.min(piece.start + (cut - self.offset_of(piece.start)) as usize)
        }))
    }

    /// How many samples of a span were detected as speech.
    pub fn speech_in(&self, span: &Range<usize>) -> usize {
        speech_in(&self.speech, span)
    }

    pub fn part(&self, Range { start, end }: Range<usize>) -> Self {
        let speech = self.speech.iter().filter(|it| it.end > start && it.start < end);
        let splices = self.splices.iter().filter(|it| it.at > start && it.at < end);
        Self {
            start: self.offset_of(start),
            samples: self.samples[start..end].to_vec(),
            speech: speech.map(|it| it.start.max(start) - start..it.end.min(end) - start).collect(),
            lag: self.lag,
            splices: splices.map(|it| Splice { at: it.at - start, ..*it }).collect(),
        }
    }

    /// The index of the piece that holds a sample.
    pub fn piece_at(&self, sample: usize) -> usize {
        self.splices.partition_point(|splice| splice.at <= sample)
    }

    /// Where a span lies in the recording. Models count the pause before some text as part of it,
    /// so the start moves up to where speech was detected.
    pub fn in_recording(&self, span: Range<usize>) -> Range<u64> {
        let start = self.offset_of(self.onset(&span).unwrap_or(span.start));
        // A span that ends at a splice ends before the pause.
        let end = span.end.checked_sub(1).map_or(self.start, |last| self.offset_of(last) + 1);
        start..end.max(start)
    }

    /// Narrows a word's span to one piece, and to one side of any pause that a word can't hold.
    /// It keeps the side where it has the most speech.
    pub fn narrow_to_speech(&self, word: Range<usize>) -> Range<usize> {
        let clamp = |span: &Range<usize>, to: Range<usize>| {
            span.start.clamp(to.start, to.end)..span.end.clamp(to.start, to.end)
        };
        let held = |phrase: &[Range<usize>]| -> usize {
            phrase.iter().map(|speech| clamp(&word, speech.clone()).len()).sum()
        };
        let phrases = self.speech.chunk_by(|a, b| {
            b.start - a.end < WORD_BREAK && self.piece_at(a.start) == self.piece_at(b.start)
        });
        let best = phrases.filter(|phrase| held(phrase) > 0).max_by_key(|phrase| held(phrase));
        let word = best.map_or(word.clone(), |phrase| {
            let (first, last) = (&phrase[0], &phrase[phrase.len() - 1]);
            let is_first = Some(first) == self.speech.first();
            let start = if is_first { 0 } else { first.start.saturating_sub(self.lag) };
            clamp(&word, start..last.end + self.lag)
        });
        clamp(&word, self.piece(self.piece_at(word.start.midpoint(word.end))))
    }

    fn piece(&self, index: usize) -> Range<usize> {
        let start = self.splices[..index].last().map_or(0, |splice| splice.at);
        start..self.splices.get(index).map_or(self.samples.len(), |splice| splice.at)
    }

    /// A sample's offset in the recording.
    pub(super) fn offset_of(&self, sample: usize) -> u64 {
        match self.splices[..self.piece_at(sample)].last() {
            Some(splice) => splice.resumes + (sample - splice.at) as u64,
            None => self.start + sample as u64,
        }
    }

    /// The earliest sample at which speech may begin, if `span` starts in a pause and holds speech.
    fn onset(&self, span: &Range<usize>) -> Option<usize> {
        let next = self.speech.iter().find(|range| range.end > span.start)?;
        let earliest = next.start.checked_sub(self.lag)?;
        // Digital silence, as before a track that starts late, holds none of it.
        let zeros = self.samples.get(earliest..next.start)?.iter().position(|it| *it != 0.0);
        Some(earliest + zeros.unwrap_or(0)).filter(|onset| span.contains(onset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two pieces, which lie at 100,000 and 500,000 in the recording.
    fn window() -> SpeechWindow {
        SpeechWindow {
            start: 100_000,
            samples: vec![0.0; 80_000],
            speech: vec![8_000..20_000, 36_000..40_000, 60_000..70_000],
            lag: 1_000,
            splices: vec![Splice { at: 28_000, resumes: 500_000 }],
        }
    }

    #[test]
    fn times_skip_the_pause_and_start_with_the_speech() {
        assert_eq!(window().in_recording(10_000..28_000), 110_000..128_000);
        assert_eq!(window().in_recording(22_000..38_000), 507_000..510_000);
        assert_eq!(window().in_recording(28_000..28_000), 500_000..500_000);
        assert_eq!(window().rest(20_000).unwrap().in_recording(2_000..18_000), 507_000..510_000);
        assert_eq!(window().rest(30_000).unwrap().start, 502_000);
    }

    #[test]
    fn speech_does_not_start_in_digital_silence() {
        let mut window = window();
        window.samples[7_600..].fill(0.1);
        assert_eq!(window.in_recording(0..10_000), 107_600..110_000);
    }

    #[test]
    fn turns_end_at_a_splice_or_in_the_middle_of_a_pause() {
        let turns = window().turns();
        let places = turns.iter().map(|it| (it.start, it.samples.len(), it.speech[0].start));
        let expected =
            [(100_000, 28_000, 8_000), (500_000, 22_000, 8_000), (522_000, 30_000, 10_000)];
        assert_eq!(Vec::from_iter(places), expected);
        assert!(turns.iter().all(|turn| turn.splices.is_empty() && turn.turns() == [turn.clone()]));
    }

    #[test]
    fn a_word_stays_on_the_side_of_a_pause_that_has_most_of_it() {
        assert_eq!(window().narrow_to_speech(19_000..39_000), 35_000..39_000);
        assert_eq!(window().narrow_to_speech(15_000..37_000), 15_000..21_000);
        assert_eq!(window().narrow_to_speech(37_000..61_000), 37_000..41_000);
        // A word that the detector missed keeps its place.
        assert_eq!(window().narrow_to_speech(45_000..50_000), 45_000..50_000);
        assert_eq!(window().narrow_to_speech(24_000..29_000), 24_000..28_000);
    }
}
