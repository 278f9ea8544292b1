//! Finds speech that got no words, or words in the wrong language, and cuts its window so that it
//! is heard by itself.
//!
//! A model that skips a sentence often garbles its neighbours too, so the whole window is cut into
//! parts. They are always shorter, so this comes to an end.

use std::ops::Range;

use super::rehearing::Heard;
use crate::audio::SpeechWindow;
use crate::families::ASR_SAMPLE_RATE;
use crate::families::coverage::{
    SLOW_PACE, is_thin, letters, needs_word_times, repeat_edges, samples_in,
};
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
const LEAD_IN: usize = samples(300);
/// The detector takes a click or a breath for less speech than this.
const LEAST_WORD: usize = samples(300);
/// One syllable, less the time that it takes to detect it.
const LEAST_REPEAT: usize = samples(200);
/// A part with less speech doesn't show its language.
const LEAST_FOR_LANGUAGE: usize = samples(1000);

/// How to hear a window again.
pub struct Doubt {
    /// Never empty.
    pub parts: Vec<SpeechWindow>,
    /// The samples of silence to put before each.
    pub lead_in: usize,
    /// If not, only its language is in doubt.
    pub lacks_words: bool,
}

impl Doubt {
    /// `None` if the text stands. The model takes `room` samples at once.
    pub fn of(Heard { window, transcript }: &Heard, room: usize) -> Option<Self> {
        let doubt = |parts: Vec<_>, lead_in, lacks_words| {
            (!parts.is_empty()).then_some(Self { parts, lead_in, lacks_words })
        };
        let length = window.samples.len();
        let with_lead_in = || {
            let holds_word = window.speech_in(&(0..length)) >= LEAST_WORD;
            let may_help = transcript.segments.is_empty() && holds_word && length + LEAD_IN <= room;
            doubt(Vec::from_iter(may_help.then(|| window.clone())), LEAD_IN, true)
        };
        let in_own_language = || {
            let span = transcript.maybe_foreign.as_ref()?;
            // The language was chosen with the audio after the point where the model stopped.
            let parts = match transcript.resume_at == Some(length) && span.end == length {
                true => vec![window.clone()],
                false => parts_for_language(window, span),
            };
            doubt(parts, 0, false)
        };
        doubt(parts_for_lost_words(window, &transcript.segments), 0, true)
            .or_else(with_lead_in)
            .or_else(in_own_language)
    }
}

/// Where in the recording the first stretch of speech with no words lies.
pub fn first_missed(Heard { window, transcript }: &Heard) -> Option<Range<u64>> {
    gaps(window, &transcript.segments).into_iter().next().map(|gap| window.in_recording(gap))
}

/// The spans between words, or between one and an end of the window, that hold speech.
fn gaps(window: &SpeechWindow, segments: &[Segment]) -> Vec<Range<usize>> {
    let length = window.samples.len();
    let is_lost = |gap: &Range<usize>| {
        let from = if gap.start == 0 { 0 } else { gap.start + WORD_MARGIN };
        let to = if gap.end == length { length } else { gap.end.saturating_sub(WORD_MARGIN) };
        window.speech_in(&(from..to)) >= LEAST_LOST
    };
    let mut gaps = between(segments.iter().map(|it| samples_in(it.start, it.end)), length);
    gaps.retain(is_lost);
    // A segment may reach over speech that it left out. A model passes over a voice that starts
    // abruptly, as after a splice, and over a sentence that it has just written.
    let may_hide_gap = !window.splices.is_empty() || needs_word_times(segments, &window.speech);
    if !gaps.is_empty() || !may_hide_gap || segments.iter().any(|it| it.words.is_empty()) {
        return gaps;
    }
    // However short a repeated phrase is, each time is a stretch of speech of its own.
    let holds_stretch = |gap: &Range<usize>| {
        let mut stretches = window.speech.iter().filter(|it| it.len() >= LEAST_REPEAT);
        window.speech_in(gap) >= LEAST_REPEAT
            && stretches.any(|it| gap.contains(&it.start.midpoint(it.end)))
    };
    let (edges, words) = (repeat_edges(segments), segments.iter().flat_map(|it| &it.words));
    let gaps = between(words.clone().map(|word| samples_in(word.start, word.end)), length);
    let (mut lost, mut letters_before) = (Vec::new(), 0);
    for (gap, next) in gaps.into_iter().zip(words.map(|word| &*word.text).chain([""])) {
        if is_lost(&gap) || edges.contains(&letters_before) && holds_stretch(&gap) {
            lost.push(gap);
        }
        letters_before += letters(next).count();
    }
    lost
}

/// The spans before, between and after `texts`, in a window of this `length`.
fn between(texts: impl Iterator<Item = Range<usize>>, length: usize) -> Vec<Range<usize>> {
    let edges = texts.flat_map(|text| [text.start, text.end]).map(|edge| edge.min(length));
    let edges = Vec::from_iter([0].into_iter().chain(edges).chain([length]));
    edges.as_chunks().0.iter().map(|&[start, end]| start..end).collect()
}

/// The parts in which to look for the words that a window lacks; none if it lacks none.
fn parts_for_lost_words(window: &SpeechWindow, segments: &[Segment]) -> Vec<SpeechWindow> {
    // Text with no word times can't show where it skipped, but only that it is too short.
    let is_sparse = |it: &Segment| it.words.is_empty() && is_thin(it, &window.speech, SLOW_PACE);
    let cuts = match segments.iter().all(is_sparse) {
        true => Vec::from_iter(cut_in_wordless(window)),
        false => gaps(window, segments).iter().flat_map(|gap| cuts_around(window, gap)).collect(),
    };
    let mut parts = split(window, cuts);
    parts.retain(|part| part.speech_in(&(0..part.samples.len())) >= LEAST_SPEECH);
    parts
}

/// The parts that set a `span` of doubtful language apart or, if it is nearly all of the window,
/// that lie on each side of its longest pause. None if there is too little speech to tell.
fn parts_for_language(window: &SpeechWindow, span: &Range<usize>) -> Vec<SpeechWindow> {
    let leaves_enough = |cut: &usize| {
        let sides = [0..*cut, *cut..window.samples.len()];
        sides.iter().all(|side| window.speech_in(side) >= LEAST_FOR_LANGUAGE)
    };
    let mut cuts = Vec::from_iter(cuts_around(window, span).filter(leaves_enough));
    if cuts.is_empty() {
        let pauses = window.pauses().map(|pause| (pause.len(), window.cut_in(&pause)));
        cuts.extend(pauses.filter(|(_, cut)| leaves_enough(cut)).max().map(|(_, cut)| cut));
    }
    split(window, cuts)
}

fn split(window: &SpeechWindow, mut cuts: Vec<usize>) -> Vec<SpeechWindow> {
    cuts.sort_unstable();
    if cuts.is_empty() { Vec::new() } else { window.split(cuts) }
}

/// A cut near each edge of a span that is not an end of the window.
fn cuts_around(window: &SpeechWindow, span: &Range<usize>) -> impl Iterator<Item = usize> {
    let is_inside = |sample: &usize| (1..window.samples.len()).contains(sample);
    [span.start, span.end].into_iter().filter(is_inside).map(|edge| cut_near(window, edge))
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
    fn window(speech: &[(usize, usize)]) -> SpeechWindow {
        SpeechWindow {
            samples: vec![0.0; samples(20_000)],
            speech: speech.iter().map(|&(start, end)| samples(start)..samples(end)).collect(),
            ..SpeechWindow::default()
        }
    }

    fn spans(parts: Vec<SpeechWindow>) -> Vec<(usize, usize)> {
        let span = |part: SpeechWindow| {
            (part.start as usize / 16, (part.start as usize + part.samples.len()) / 16)
        };
        parts.into_iter().map(span).collect()
    }

    /// For one segment that spans the window, with these words and no other text.
    fn parts(speech: &[(usize, usize)], words: &[(usize, usize)]) -> Vec<(usize, usize)> {
        let word = |&(start, end)| Word::certain(start as f64 / 1e3, end as f64 / 1e3, "word");
        let mut segment = Segment::new(0.0, 20.0, String::new());
        segment.words = words.iter().map(word).collect();
        spans(parts_for_lost_words(&window(speech), &[segment]))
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
    fn without_word_times_a_gap_shows_between_segments_or_as_too_little_text() {
        let parts = |segments: &[(f64, f64, usize)]| {
            let segment = |&(start, end, letters)| Segment::new(start, end, "a".repeat(letters));
            let segments = Vec::from_iter(segments.iter().map(segment));
            spans(parts_for_lost_words(&window(&TURNS), &segments))
        };
        assert_eq!(parts(&[(0.0, 5.0, 80), (13.0, 20.0, 110)]).len(), 3);
        assert_eq!(parts(&[(0.0, 20.0, 100)]), [(0, 12_500), (12_500, 20_000)]);
        assert_eq!(parts(&[(0.0, 20.0, 200)]), []);
    }

    #[test]
    fn a_short_stretch_without_words_is_lost_only_if_the_text_repeats() {
        let parts = |text: &str| {
            let mut segment = Segment::new(0.0, 3.0, text.into());
            let word = |(text, at)| Word::certain(at, at + 0.4, text);
            segment.words = text.split(' ').zip([0.0, 2.0]).map(word).collect();
            parts_for_lost_words(&window(&[(0, 300), (1000, 1300), (2000, 2300)]), &[segment]).len()
        };
        assert_eq!(["Stop. Stop.", "Stop. Please."].map(parts), [3, 0]);
    }

    #[test]
    fn a_span_of_doubtful_language_is_set_apart_if_both_sides_have_enough_speech() {
        let parts = |speech, start, end| {
            spans(parts_for_language(&window(speech), &(samples(start)..samples(end))))
        };
        assert_eq!(parts(&TURNS, 200, 5200), [(0, 5500), (5500, 20_000)]);
        let uneven = [(0, 500), (3000, 6000), (6400, 9000), (9200, 12_000)];
        assert_eq!(parts(&uneven, 0, 20_000), [(0, 6200), (6200, 20_000)]);
        assert_eq!(parts(&uneven[..2], 0, 20_000), []);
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
