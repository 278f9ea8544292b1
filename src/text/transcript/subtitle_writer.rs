//! A subtitle file whose cues don't suffer from where a model happened to end its segments.

use super::subtitles::{Cue, LONG_PAUSE_MS, MIN_CUE_MS, Subtitles, milliseconds};
use crate::text::script::joiner;
use crate::text::sentences::leads_into;
use crate::text::{Segment, SubtitleFormat, Word};

/// Holds each segment back until the next is known. The two are then laid out as one if either is
/// too brief to read, or if a title would be parted from its name. Each speaker's segments are
/// laid out apart, so the cues of people who talk at once overlap.
pub struct SubtitleWriter {
    /// Empty once it has been written.
    header: &'static str,
    cues: Subtitles,
    /// At most one for each speaker, in the order that they start.
    held: Vec<Segment>,
    /// Cues that a held segment may still come before.
    waiting: Vec<Cue>,
}

impl SubtitleWriter {
    pub fn new(format: SubtitleFormat) -> Self {
        let cues = Subtitles::new(format);
        Self { header: cues.header(), cues, held: Vec::new(), waiting: Vec::new() }
    }

    /// The part of the file that this segment settles.
    pub fn push(&mut self, mut segment: Segment) -> String {
        if segment.words.is_empty() {
            // As one long word, it keeps its own times when it is joined to another.
            let (start, end, text) = (segment.start, segment.end, segment.text.clone());
            segment.words.push(Word::new(start, end, text, 1.0));
        }
        if let Some(held) = self.held.iter_mut().find(|held| belong_together(held, &segment)) {
            held.text.extend([joiner(&held.text, &segment.text), &segment.text]);
            held.words.append(&mut segment.words);
            held.end = segment.end;
            return String::new();
        }
        let is_over = |held: &mut Segment| {
            held.speaker == segment.speaker
                || milliseconds(segment.start - held.end) > LONG_PAUSE_MS
        };
        for held in self.held.extract_if(.., is_over) {
            self.waiting.extend(self.cues.lay_out(&held, milliseconds(segment.start)));
        }
        self.held.push(segment);
        self.write_until(milliseconds(self.held[0].start))
    }

    /// The rest of the file, for a recording of `duration` seconds.
    pub fn finish(mut self, duration: f64) -> String {
        for held in &self.held {
            self.waiting.extend(self.cues.lay_out(held, milliseconds(duration)));
        }
        self.write_until(u64::MAX)
    }

    /// Writes the cues that start by this millisecond.
    fn write_until(&mut self, time: u64) -> String {
        self.waiting.sort_by_key(|cue| cue.start);
        let count = self.waiting.partition_point(|cue| cue.start <= time);
        let cues: String = self.waiting.drain(..count).map(|cue| self.cues.write(cue)).collect();
        std::mem::take(&mut self.header).to_owned() + &cues
    }
}

fn belong_together(first: &Segment, second: &Segment) -> bool {
    let is_brief = |from: f64, to: f64| milliseconds(to - from) < MIN_CUE_MS;
    first.speaker == second.speaker
        && milliseconds(second.start - first.end) <= LONG_PAUSE_MS
        && (is_brief(first.start, second.start)
            || is_brief(second.start, second.end)
            || leads_into(&first.text, &second.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each cue of a recording of 20 s, as its seconds and its text.
    fn cues(segments: &[(f64, f64, &str)]) -> Vec<String> {
        let mut writer = SubtitleWriter::new(SubtitleFormat::Srt);
        let segments = segments.iter().map(|it| Segment::new(it.0, it.1, it.2.into()));
        let file = segments.map(|it| writer.push(it)).collect::<String>() + &writer.finish(20.0);
        let cue = |cue: &str| cue.lines().skip(1).collect::<Vec<_>>().join(" ");
        file.replace("00:00:", "").split_terminator("\n\n").map(cue).collect()
    }

    #[test]
    fn a_leftover_word_or_a_title_joins_its_neighbour() {
        assert_eq!(
            cues(&[(0.0, 2.0, "We all went"), (2.0, 2.3, "home."), (2.5, 4.0, "It rained.")]),
            ["00,000 --> 02,300 We all went home.", "02,500 --> 04,000 It rained."]
        );
        assert_eq!(
            cues(&[(0.0, 0.0, "So"), (0.2, 2.0, "be it.")]),
            ["00,000 --> 02,000 So be it."]
        );
        assert_eq!(
            cues(&[(0.0, 2.0, "I met Mr."), (2.0, 4.0, "Hale there.")]),
            ["00,000 --> 04,000 I met Mr. Hale there."]
        );
    }

    #[test]
    fn a_lone_word_stays_for_a_second_but_not_past_the_end() {
        assert_eq!(
            cues(&[(1.0, 1.2, "Yes."), (9.0, 9.0, "No."), (19.5, 19.7, "Stop.")]),
            ["01,000 --> 02,000 Yes.", "09,000 --> 10,000 No.", "19,500 --> 20,000 Stop."]
        );
    }

    #[test]
    fn speakers_are_named_and_keep_their_own_times() {
        let long =
            "This is a sentence that goes on for some time. And here is another that does too.";
        let mut writer = SubtitleWriter::new(SubtitleFormat::Srt);
        let mut file = String::new();
        for (speaker, start, end, text) in [("A", 0.0, 9.9, long), ("B", 2.0, 2.3, "Yes.")] {
            let speaker = Some(speaker.into());
            file += &writer.push(Segment { speaker, ..Segment::new(start, end, text.into()) });
        }
        file += &writer.finish(20.0);
        let cues: Vec<Vec<_>> =
            file.split_terminator("\n\n").map(|it| it.lines().collect()).collect();
        let starts: Vec<_> = cues.iter().map(|cue| (cue[0], &cue[2][..6])).collect();
        assert_eq!(starts, [("1", "A: Thi"), ("2", "B: Yes"), ("3", "A: And")]);
        assert_eq!(cues[1][1], "00:00:02,000 --> 00:00:03,000");
        assert!(file.lines().all(|line| line.len() <= 42), "{file}");
    }

    #[test]
    fn a_file_without_speech_still_has_its_header() {
        assert_eq!(SubtitleWriter::new(SubtitleFormat::Vtt).finish(1.0), "WEBVTT\n\n");
    }
}
