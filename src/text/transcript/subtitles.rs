//! SRT and WebVTT, written as segments arrive.

use std::collections::BTreeMap;
use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use crate::text::Segment;
use crate::text::clean::single_spaced;
use crate::text::script::{Gap, is_closer, is_stop, width};
use crate::text::sentences::leads_into;

const LINE_COLUMNS: usize = 42;
/// The columns that a Chinese, Japanese or Korean character takes.
const WIDE_COLUMNS: usize = 2;
const MAX_CUE_MS: u64 = 7000;
/// A briefer cue flashes by unread, so it stays on for this long unless the next one is due.
pub(super) const MIN_CUE_MS: u64 = 1000;
/// How long a cue is shown when its own times give it no length and the next one is due.
const FALLBACK_CUE_MS: u64 = 100;
/// A silence between words that always ends a cue.
pub(super) const LONG_PAUSE_MS: u64 = 1500;

/// A subtitle file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubtitleFormat {
    /// SubRip (`.srt`).
    Srt,
    /// WebVTT (`.vtt`).
    Vtt,
}

/// Turns segments into cues of at most two lines of 42 columns and 7 seconds.
///
/// A file is the [`header`](Self::header), then what [`write`](Self::write) gives for each cue.
#[derive(Clone, Debug)]
pub struct Subtitles {
    format: SubtitleFormat,
    cues: u64,
    /// When each speaker's last cue ends, in milliseconds.
    shown_until: BTreeMap<Option<String>, u64>,
}

/// A cue that has no number yet. Its times are in milliseconds.
pub struct Cue {
    pub start: u64,
    end: u64,
    /// Each ends in a newline.
    lines: String,
}

impl Subtitles {
    /// Starts a file.
    pub fn new(format: SubtitleFormat) -> Self {
        Self { format, cues: 0, shown_until: BTreeMap::new() }
    }

    /// What comes before the first cue.
    pub fn header(&self) -> &'static str {
        match self.format {
            SubtitleFormat::Srt => "",
            SubtitleFormat::Vtt => "WEBVTT\n\n",
        }
    }

    /// The cues of the next segment. Its speaker says nothing else before the millisecond
    /// `free_until`.
    pub fn lay_out(&mut self, segment: &Segment, free_until: u64) -> Vec<Cue> {
        let text = single_spaced(&segment.text);
        let line_columns = LINE_COLUMNS - segment.label().chars().count().min(LINE_COLUMNS / 2);
        let units = units(&text, segment, line_columns);
        let mut cues = Vec::new();
        for mut rest in units.chunk_by(|unit, next| next.start <= unit.end + LONG_PAUSE_MS) {
            while !rest.is_empty() {
                let cue;
                (cue, rest) = rest.split_at(cue_length(rest, line_columns));
                cues.push(cue);
            }
        }
        let next_starts = cues.iter().skip(1).map(|cue| cue[0].start).chain([free_until]);
        let cue = |(units, next): (&&[Unit], u64)| {
            let (start, end) = self.times(&segment.speaker, units, next);
            let lines = self.escape(&segment.label()) + &self.lines(&text, units, line_columns);
            Cue { start, end, lines }
        };
        cues.iter().zip(next_starts).map(cue).collect()
    }

    /// The cue with the next number, followed by a blank line.
    pub fn write(&mut self, cue: Cue) -> String {
        self.cues += 1;
        format!(
            "{}\n{} --> {}\n{}\n",
            self.cues,
            self.time(cue.start),
            self.time(cue.end),
            cue.lines
        )
    }

    fn times(&mut self, speaker: &Option<String>, units: &[Unit], next_start: u64) -> (u64, u64) {
        let shown_until = self.shown_until.entry(speaker.clone()).or_default();
        let start = units[0].start.max(*shown_until);
        let earliest_end = next_start.clamp(start, start + MIN_CUE_MS);
        let end = units[units.len() - 1].end.clamp(earliest_end, start + MAX_CUE_MS);
        *shown_until = if end > start { end } else { start + FALLBACK_CUE_MS };
        (start, *shown_until)
    }

    fn lines(&self, text: &str, units: &[Unit], line_columns: usize) -> String {
        let mut lines = String::new();
        let (first, second) =
            units.split_at(line_break(units, line_columns).unwrap_or(units.len()));
        for line in [first, second] {
            if let (Some(first), Some(last)) = (line.first(), line.last()) {
                lines += &self.escape(&text[first.bytes.start..last.bytes.end]);
                lines.push('\n');
            }
        }
        lines
    }

    fn time(&self, ms: u64) -> String {
        let point = if self.format == SubtitleFormat::Srt { ',' } else { '.' };
        let (hours, minutes, seconds) = (ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60);
        format!("{hours:02}:{minutes:02}:{seconds:02}{point}{:03}", ms % 1000)
    }

    fn escape(&self, line: &str) -> String {
        match self.format {
            // SRT has no escapes, and an arrow would pass for a line of times.
            SubtitleFormat::Srt => line.replace("-->", "→"),
            SubtitleFormat::Vtt => {
                line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
            }
        }
    }
}

/// Text that stays on one line: a word, a name with its title, or a character of an unspaced
/// script.
struct Unit {
    bytes: Range<usize>,
    /// Its columns, if the whole segment were on one line.
    columns: Range<usize>,
    /// Milliseconds.
    start: u64,
    end: u64,
    gap_after: Gap,
    ends_sentence: bool,
}

/// The columns that `units` take on one line.
fn columns(units: &[Unit]) -> usize {
    units
        .first()
        .zip(units.last())
        .map_or(0, |(first, last)| last.columns.end - first.columns.start)
}

/// The milliseconds that `units` take to say.
fn duration(units: &[Unit]) -> u64 {
    units.first().zip(units.last()).map_or(0, |(first, last)| last.end.saturating_sub(first.start))
}

fn units(text: &str, segment: &Segment, line_columns: usize) -> Vec<Unit> {
    let clock = Clock::new(segment, letters(text));
    let mut units: Vec<Unit> = Vec::new();
    let (mut column, mut said) = (0, 0);
    for (at, grapheme) in text.grapheme_indices(true) {
        let (from, said_before) = (column, said);
        column += width(grapheme, WIDE_COLUMNS);
        said += letters(grapheme);
        if grapheme == " " {
            continue;
        }
        let after = at + grapheme.len();
        let (start, end) = (clock.start_of(said_before), clock.end_of(said));
        let gap_after = match text[after..].strip_prefix(' ') {
            Some(rest) if leads_into(&text[..after], rest) => Gap::Inside,
            _ => Gap::at(text, after),
        };
        let mark = text[..after].chars().rev().take(4).find(|&c| !is_closer(c));
        let ends_sentence = gap_after == Gap::Punctuation && mark.is_some_and(is_stop);
        match units.last_mut() {
            Some(unit)
                if unit.gap_after == Gap::Inside
                    && column - unit.columns.start <= line_columns
                    && (unit.bytes.end == at || start <= unit.end + LONG_PAUSE_MS) =>
            {
                (unit.bytes.end, unit.columns.end) = (after, column);
                (unit.end, unit.gap_after, unit.ends_sentence) = (end, gap_after, ends_sentence);
            }
            _ => {
                let (bytes, columns) = (at..after, from..column);
                units.push(Unit { bytes, columns, start, end, gap_after, ends_sentence });
            }
        }
    }
    units
}

/// How many of `units` go into the next cue: at least one.
fn cue_length(units: &[Unit], line_columns: usize) -> usize {
    let mut most = 1;
    while let Some(next) = units.get(most) {
        if next.end > units[0].start + MAX_CUE_MS
            || line_break(&units[..=most], line_columns).is_none()
        {
            let scrap = columns(&units[..most]) / 3;
            let score = |&count: &usize| {
                let (cue, rest) = units.split_at(count);
                let can_be_read = duration(cue).min(duration(rest)) >= MIN_CUE_MS;
                let leaves_no_scrap = columns(cue).min(columns(rest)) >= scrap;
                let last = &cue[count - 1];
                (can_be_read, leaves_no_scrap, last.ends_sentence, last.gap_after)
            };
            return (1..=most).max_by_key(score).unwrap_or(most);
        }
        most += 1;
    }
    most
}

/// How many of `units` go on the first line, or `None` if two lines can't hold them.
fn line_break(units: &[Unit], line_columns: usize) -> Option<usize> {
    if columns(units) <= line_columns {
        return Some(units.len());
    }
    let cost = |count: usize| {
        let (first, second) = (columns(&units[..count]), columns(&units[count..]));
        // Breaking at punctuation is worth some imbalance.
        let penalty = if units[count - 1].gap_after == Gap::Punctuation { 0 } else { 14 };
        (first.max(second) <= line_columns).then_some((first.abs_diff(second) + penalty, count))
    };
    (1..units.len()).filter_map(cost).min().map(|(_, count)| count)
}

fn letters(text: &str) -> usize {
    text.chars().filter(|c| !c.is_whitespace() && !c.is_control()).count()
}

/// When each letter of a segment is said: evenly within each word, or within the whole segment.
struct Clock {
    /// Letters and the seconds they take. Never empty.
    spans: Vec<(Range<f64>, Range<f64>)>,
    /// The ratio of the letters in `spans` to those in the segment's text. It is 1 unless the timed
    /// words are spelled differently from the text.
    scale: f64,
}

impl Clock {
    fn new(segment: &Segment, text_letters: usize) -> Self {
        let mut spans = Vec::new();
        let mut said = 0.0;
        for word in segment.words.iter().filter(|word| letters(&word.text) > 0) {
            let from = said;
            said += letters(&word.text) as f64;
            spans.push((from..said, word.start..word.end));
        }
        if spans.is_empty() {
            said = text_letters as f64;
            spans.push((0.0..said, segment.start..segment.end));
        }
        Self { spans, scale: said / text_letters as f64 }
    }

    /// When the letter after the first `said` begins, in milliseconds.
    fn start_of(&self, said: usize) -> u64 {
        let at = said as f64 * self.scale;
        self.time(self.spans.partition_point(|(letters, _)| letters.end <= at), at)
    }

    /// When the first `said` letters are over, in milliseconds.
    fn end_of(&self, said: usize) -> u64 {
        let at = said as f64 * self.scale;
        self.time(self.spans.partition_point(|(letters, _)| letters.end < at), at)
    }

    fn time(&self, span: usize, at: f64) -> u64 {
        let (letters, seconds) = &self.spans[span.min(self.spans.len() - 1)];
        let share = (at - letters.start) / (letters.end - letters.start);
        milliseconds(seconds.start + share * (seconds.end - seconds.start))
    }
}

pub(super) fn milliseconds(seconds: f64) -> u64 {
    // The bound keeps sums of times from overflowing.
    (seconds.clamp(0.0, 1e12) * 1000.0).round() as u64
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::text::{Word, jumble};

    impl Subtitles {
        fn push(&mut self, segment: &Segment, free_until: u64) -> String {
            self.lay_out(segment, free_until).into_iter().map(|cue| self.write(cue)).collect()
        }
    }

    fn segment(start: f64, end: f64, text: &str) -> Segment {
        Segment::new(start, end, text.into())
    }

    fn srt(segment: &Segment) -> String {
        Subtitles::new(SubtitleFormat::Srt).push(segment, 0)
    }

    #[test]
    fn cues_are_numbered_on_and_never_overlap() {
        let mut file = Subtitles::new(SubtitleFormat::Srt);
        assert_eq!(
            file.push(&segment(0.0, 1.5, "One."), 0),
            "1\n00:00:00,000 --> 00:00:01,500\nOne.\n\n"
        );
        assert_eq!(file.push(&segment(1.5, 2.0, " "), 0), "");
        assert_eq!(
            file.push(&segment(1.0, 1.0, "a --> b"), 0),
            "2\n00:00:01,500 --> 00:00:01,600\na → b\n\n"
        );
    }

    #[test]
    fn vtt_is_escaped_and_counts_hours_past_99() {
        let mut file = Subtitles::new(SubtitleFormat::Vtt);
        assert_eq!(file.header(), "WEBVTT\n\n");
        assert_eq!(
            file.push(&segment(360_000.0, 360_001.0, "<b> &\n\n-->"), 0),
            "1\n100:00:00.000 --> 100:00:01.000\n&lt;b&gt; &amp; --&gt;\n\n"
        );
    }

    #[test]
    fn long_segments_are_split_at_punctuation_into_balanced_lines() {
        let text =
            "The quick brown fox jumps over the lazy old dog, and then it runs all the way home.";
        assert_eq!(
            srt(&segment(0.0, 9.9, text)),
            "1\n00:00:00,000 --> 00:00:05,850\nThe quick brown fox jumps\nover the lazy old dog,\n\n\
             2\n00:00:05,850 --> 00:00:09,900\nand then it runs all the way home.\n\n"
        );
        assert_eq!(
            srt(&segment(0.0, 5.0, "今天的天气非常好，我们一起去附近的公园散步吧。")),
            "1\n00:00:00,000 --> 00:00:05,000\n今天的天气非常好，\n我们一起去附近的公园散步吧。\n\n"
        );
    }

    #[test]
    fn word_times_place_the_cues() {
        let mut segment = segment(0.0, 6.0, "Wait for it");
        let words = [(0.5, 1.0, "Wait"), (4.0, 4.2, "for"), (4.2, 4.75, "it")];
        segment.words = words.map(|(start, end, text)| Word::certain(start, end, text)).into();
        assert_eq!(
            srt(&segment),
            "1\n00:00:00,500 --> 00:00:01,500\nWait\n\n2\n00:00:04,000 --> 00:00:04,750\nfor it\n\n"
        );
    }

    #[test]
    fn no_cue_or_line_ends_between_a_title_and_its_name() {
        for name in ["Mr. Quilter", "Dr. J. Watson", "Mrs Hale", "Sra. Ruiz", "St. Louis"] {
            for words in 0..25 {
                let text = format!("{}{name} {}", "and so ".repeat(words), "went on ".repeat(7));
                let file = srt(&segment(0.0, text.len() as f64 / 15.0, &text));
                assert!(file.contains(name), "{file}");
            }
        }
    }

    #[test]
    fn a_last_word_is_not_left_to_flash_by() {
        let text = "He spoke slowly, so slowly, unquestionably.";
        let mut segment = segment(0.0, 7.3, text);
        let times = [(0.0, 1.4), (1.4, 2.8), (2.8, 4.2), (4.2, 5.6), (5.6, 6.9), (6.9, 7.3)];
        let words = times.into_iter().zip(text.split(' '));
        segment.words = words.map(|((start, end), text)| Word::certain(start, end, text)).collect();
        assert!(srt(&segment).ends_with("04,200 --> 00:00:07,300\nso slowly, unquestionably.\n\n"));
    }

    #[test]
    fn any_segments_give_sound_cues_with_all_their_text() {
        let long = "x".repeat(50);
        let parts =
            ["word", "a", " ", " ", ", ", ".", "\n\n", "語", "。", "-->", "-", "e\u{301}", &long];
        let milliseconds = |time: &str| {
            let fields = time.split([':', ',']).map(|field| field.parse::<u64>().unwrap());
            fields.zip([3_600_000, 60_000, 1000, 1]).map(|(n, unit)| n * unit).sum::<u64>()
        };
        let mut rng = ChaCha8Rng::seed_from_u64(5);
        let time = |rng: &mut ChaCha8Rng| match rng.random_range(0..50) {
            0 => f64::NAN,
            1 => f64::INFINITY,
            _ => rng.random_range(-1.0..40.0),
        };
        for _ in 0..200 {
            let (mut file, mut shown_until) = (Subtitles::new(SubtitleFormat::Srt), 0);
            for _ in 0..3 {
                let mut segment =
                    segment(time(&mut rng), time(&mut rng), &jumble(&mut rng, &parts, 60));
                for text in segment.text.split(' ').take(rng.random_range(0..2) * 9) {
                    segment.words.push(Word::certain(time(&mut rng), time(&mut rng), text));
                }
                let mut shown = String::new();
                for cue in file.push(&segment, 0).split_terminator("\n\n") {
                    let lines: Vec<_> = cue.lines().collect();
                    let (start, end) = lines[1].split_once(" --> ").unwrap();
                    let (start, end) = (milliseconds(start), milliseconds(end));
                    assert!(
                        shown_until <= start && start < end && end - start <= MAX_CUE_MS,
                        "{cue}"
                    );
                    shown_until = end;
                    assert!(matches!(lines.len(), 3 | 4), "{cue}");
                    for line in &lines[2..] {
                        assert!(width(line, WIDE_COLUMNS) <= LINE_COLUMNS && !line.contains("-->"));
                        shown += &line.replace('→', "-->");
                    }
                }
                assert_eq!(shown.replace(' ', ""), segment.text.replace([' ', '\n'], ""));
            }
        }
    }
}
