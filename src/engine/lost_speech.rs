//! Finds detected speech that got no words, and cuts its window so that it is heard by itself.
//!
//! A model that skips a sentence, as one in another language, often garbles its neighbours too. So
//! every part of the window is transcribed again. Parts are always shorter, so this comes to an end.

use std::ops::Range;

use crate::audio::SpeechWindow;
use crate::families::ASR_SAMPLE_RATE;
use crate::text::Segment;

const fn samples(milliseconds: usize) -> usize {
    milliseconds * ASR_SAMPLE_RATE as usize / 1000
}

/// Speech this near to a word belongs to it, since neither's times are exact.
const WORD_MARGIN: usize = samples(300);
/// With less speech than this between two words, it is a breath or a filler that was left out.
const LEAST_LOST: usize = samples(600);
/// A cut goes into a pause, if one is this near to where the words stop or start again.
const PAUSE_REACH: usize = samples(600);
/// A window that got no words at all, and has no pause, is halved if it is longer than this.
const LONGEST_WORDLESS: usize = samples(8000);
/// A part with less speech holds no word.
const LEAST_SPEECH: usize = samples(100);
/// With this much silence first, the model found words in 17 of 21 clips of a second or two that had
/// been cut off in mid-sentence and got none. Silence after them found 13, and invented more.
pub const LEAD_IN: usize = samples(300);
/// The detector takes a click or a breath for less speech than this.
const LEAST_WORD: usize = samples(300);

/// Whether a window that can't be cut any further should be heard again after [`LEAD_IN`].
pub fn needs_lead_in(window: &SpeechWindow, segments: &[Segment]) -> bool {
    segments.is_empty() && window.speech_in(&(0..window.samples.len())) >= LEAST_WORD
}

/// The parts to transcribe in place of a window; none if its `segments` cover its speech.
pub fn parts_to_repeat(window: &SpeechWindow, segments: &[Segment]) -> Vec<SpeechWindow> {
    let length = window.samples.len();
    let sample = |time: f64| ((time * f64::from(ASR_SAMPLE_RATE)) as usize).min(length);
    let words = segments.iter().flat_map(|segment| &segment.words);
    let words = Vec::from_iter(words.map(|word| sample(word.start)..sample(word.end)));
    let mut cuts = match words.is_empty() {
        true => Vec::from_iter(cut_in_wordless(window)),
        false => cuts_around_gaps(window, &words),
    };
    cuts.retain(|cut| (1..length).contains(cut));
    if cuts.is_empty() {
        return Vec::new();
    }
    cuts.sort_unstable();
    let mut parts = window.split(cuts);
    parts.retain(|part| part.speech_in(&(0..part.samples.len())) >= LEAST_SPEECH);
    parts
}

fn cuts_around_gaps(window: &SpeechWindow, words: &[Range<usize>]) -> Vec<usize> {
    let ends = [None].into_iter().chain(words.iter().map(|word| Some(word.end)));
    let starts = words.iter().map(|word| Some(word.start)).chain([None]);
    let is_lost = |(end, start): &(Option<usize>, Option<usize>)| {
        let from = end.map_or(0, |end| end + WORD_MARGIN);
        let to = start.map_or(window.samples.len(), |start| start.saturating_sub(WORD_MARGIN));
        window.speech_in(&(from..to)) >= LEAST_LOST
    };
    let edges = ends.zip(starts).filter(is_lost).flat_map(|(end, start)| [end, start]).flatten();
    edges.map(|edge| cut_near(window, edge)).collect()
}

fn cut_near(window: &SpeechWindow, edge: usize) -> usize {
    let distance = |pause: &Range<usize>| edge.abs_diff(edge.clamp(pause.start, pause.end));
    let nearest = window.pauses().min_by_key(distance).filter(|it| distance(it) <= PAUSE_REACH);
    nearest.map_or(edge, |pause| window.cut_in(&pause))
}

/// The same audio would get no words again, so it is cut at its longest pause.
fn cut_in_wordless(window: &SpeechWindow) -> Option<usize> {
    let speech = window.speech_in(&(0..window.samples.len()));
    let longest = window.pauses().max_by_key(|pause| pause.len()).filter(|_| speech >= LEAST_LOST);
    let middle = (speech > LONGEST_WORDLESS).then_some(window.samples.len() / 2);
    longest.map(|pause| window.cut_in(&pause)).or(middle)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Word;

    /// A window of 20 s. All times are in milliseconds.
    fn parts(speech: &[(usize, usize)], words: &[(usize, usize)]) -> Vec<(usize, usize)> {
        let window = SpeechWindow {
            samples: vec![0.0; samples(20_000)],
            speech: speech.iter().map(|&(start, end)| samples(start)..samples(end)).collect(),
            ..SpeechWindow::default()
        };
        let word = |&(start, end)| Word::certain(start as f64 / 1e3, end as f64 / 1e3, "word");
        let mut segment = Segment::new(0.0, 20.0, String::new());
        segment.words = words.iter().map(word).collect();
        let span = |part: SpeechWindow| {
            (part.start as usize / 16, (part.start as usize + part.samples.len()) / 16)
        };
        parts_to_repeat(&window, &[segment]).into_iter().map(span).collect()
    }

    const TURNS: [(usize, usize); 3] = [(0, 5000), (6000, 12_000), (13_000, 20_000)];

    #[test]
    fn words_that_nearly_cover_the_speech_stand() {
        assert_eq!(parts(&TURNS, &[(500, 4500), (6500, 8000), (9000, 19_500)]), []);
        // Without detection, nothing is known to be speech.
        assert_eq!(parts(&[], &[]), []);
    }

    #[test]
    fn a_turn_without_words_is_cut_out_at_its_pauses() {
        let around = [(0, 4750), (13_250, 20_000)];
        assert_eq!(parts(&TURNS, &around), [(0, 5500), (5500, 12_500), (12_500, 20_000)]);
        assert_eq!(parts(&TURNS, &around[..1]), [(0, 5500), (5500, 20_000)]);
        assert_eq!(parts(&TURNS, &around[1..]), [(0, 12_500), (12_500, 20_000)]);
    }

    #[test]
    fn with_no_pause_near_the_cuts_are_where_the_words_stop_and_start() {
        let words = [(0, 8000), (10_000, 20_000)];
        assert_eq!(parts(&TURNS, &words), [(0, 8000), (8000, 10_000), (10_000, 20_000)]);
    }

    #[test]
    fn a_window_without_words_is_split_until_it_is_one_short_stretch() {
        assert_eq!(
            parts(&[(0, 2000), (2500, 4000), (6000, 7000)], &[]),
            [(0, 5000), (5000, 20_000)]
        );
        assert_eq!(parts(&[(0, 20_000)], &[]), [(0, 10_000), (10_000, 20_000)]);
        assert_eq!(parts(&[(0, 8000)], &[]), []);
    }
}
