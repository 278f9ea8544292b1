//! What was said in a recording, and when.

pub mod agreement;
pub mod speakers;
pub mod subtitle_writer;
pub mod subtitles;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Serialize, Serializer};

use self::speakers::SpeakerTurn;
use crate::text::{SubtitleFormat, SubtitleWriter};
use crate::warning::Warning;

/// One word and the time it was spoken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Word {
    /// Seconds from the start of the recording to the start of the word.
    #[serde(serialize_with = "to_the_millisecond")]
    pub start: f64,
    /// Seconds from the start of the recording to the end of the word.
    #[serde(serialize_with = "to_the_millisecond")]
    pub end: f64,
    /// The word with its punctuation, and no space around it.
    pub text: String,
    /// The mean probability of the word's tokens, from 0 to 1.
    pub probability: f32,
    /// Who said it, when speakers are told apart by their voices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speaker: Option<String>,
    /// The index of the word's first token in its segment's `tokens`.
    #[serde(skip)]
    pub(crate) first_token: usize,
}

/// A stretch of speech: usually a phrase or a sentence.
///
/// A recording is decoded in windows of up to 30 s. The fields from `seek` on describe a window, so
/// its segments share them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Segment {
    /// Seconds from the start of the recording to the start of the segment.
    #[serde(serialize_with = "to_the_millisecond")]
    pub start: f64,
    /// Seconds from the start of the recording to the end of the segment.
    #[serde(serialize_with = "to_the_millisecond")]
    pub end: f64,
    /// What was said, with no space around it.
    pub text: String,
    /// Who said it, as in [`SpeakerTurn`]. With split channels, `A` is the first channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speaker: Option<String>,
    /// The segment word by word; empty unless word timestamps were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub words: Vec<Word>,
    /// The spoken language as a code such as `es`, when it is known.
    pub language: Option<String>,
    /// The model's ids of the text's tokens, without timestamps.
    pub tokens: Vec<u32>,
    /// Where the window starts in the recording, in hundredths of a second.
    pub seek: u64,
    /// The temperature that the text was decoded at.
    pub temperature: f32,
    /// The mean log probability of the window's tokens. Below -1 the text is doubtful.
    pub avg_logprob: f32,
    /// How many times smaller zlib makes the window's text. Above 2.4 the text repeats itself.
    pub compression_ratio: f32,
    /// The model's probability that the window holds no speech; 0 from a model that has none.
    pub no_speech_prob: f32,
}

impl Segment {
    /// A segment whose words, language and scores are still to be filled in.
    pub(crate) fn new(start: f64, end: f64, text: String) -> Self {
        Self {
            start,
            end,
            text,
            speaker: None,
            words: Vec::new(),
            language: None,
            tokens: Vec::new(),
            seek: 0,
            temperature: 0.0,
            avg_logprob: 0.0,
            compression_ratio: 0.0,
            no_speech_prob: 0.0,
        }
    }

    /// A segment for each run of words with the same key. Each lasts as long as its words do.
    pub(crate) fn split_by(mut self, keys: &[impl PartialEq]) -> Vec<Self> {
        let splits = (1..keys.len()).rev().filter(|&word| keys[word] != keys[word - 1]);
        let mut parts = Vec::from_iter(splits.map(|word| self.split_off(word)));
        parts.push(self);
        parts.reverse();
        for part in &mut parts {
            if let (Some(first), Some(last)) = (part.words.first(), part.words.last()) {
                (part.start, part.end) = (first.start, last.end);
            }
        }
        parts
    }

    /// Takes the words from index `word` on, with their text and tokens.
    fn split_off(&mut self, word: usize) -> Self {
        let mut words = self.words.split_off(word);
        let first_token = words[0].first_token;
        words.iter_mut().for_each(|word| word.first_token -= first_token);
        let tokens = self.tokens.split_off(first_token);

        // The words and the text have the same characters, apart from spaces.
        let kept = self.words.iter().flat_map(|word| word.text.chars());
        let kept = kept.filter(|c| !c.is_whitespace()).count();
        let next = self.text.char_indices().filter(|(_, c)| !c.is_whitespace()).nth(kept);
        let text = self.text.split_off(next.map_or(self.text.len(), |(at, _)| at));
        self.text.truncate(self.text.trim_end().len());
        Self { text, words, tokens, ..self.clone() }
    }

    /// `A: ` or the like, or nothing if there is no speaker.
    pub(crate) fn label(&self) -> String {
        self.speaker.as_ref().map(|speaker| format!("{speaker}: ")).unwrap_or_default()
    }

    /// What goes before this segment's text in a transcript. Each speaker's turn is a line.
    pub(crate) fn separator(&self, previous: Option<&Self>) -> String {
        match previous {
            None => self.label(),
            Some(previous) if previous.speaker != self.speaker => format!("\n{}", self.label()),
            Some(previous) => super::joiner(&previous.text, &self.text).into(),
        }
    }
}

impl Word {
    pub(crate) fn new(start: f64, end: f64, text: String, probability: f32) -> Self {
        Self { start, end, text, probability, speaker: None, first_token: 0 }
    }

    pub(crate) fn certain(start: f64, end: f64, text: &str) -> Self {
        Self::new(start, end, text.into(), 1.0)
    }
}

/// Everything that was said in a recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transcript {
    /// The text of all segments, joined. With speakers, each turn is a line such as `A: Hello.`
    pub text: String,
    /// The language of most of the text, as a code such as `es`, when it is known.
    pub language: Option<String>,
    /// The length of the recording in seconds.
    #[serde(serialize_with = "to_the_millisecond")]
    pub duration: f64,
    /// The stretches of speech, in order.
    pub segments: Vec<Segment>,
    /// Who spoke when, in order of start; empty unless speakers were told apart by their voices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub speaker_turns: Vec<SpeakerTurn>,
    /// Whether some speech may be missing because a limit was reached.
    pub cut_short: bool,
    /// What the text lacks, and why. It is empty for a sound recording that was heard whole.
    pub warnings: Vec<Warning>,
}

impl Transcript {
    /// A whole subtitle file. Its cues are best timed if the words have times of their own.
    pub fn subtitles(&self, format: SubtitleFormat) -> String {
        let mut writer = SubtitleWriter::new(format);
        let file: String = self.segments.iter().map(|it| writer.push(it.clone())).collect();
        file + &writer.finish(self.duration)
    }
}

/// The segments' text, run together as their script wants.
pub fn joined(segments: &[Segment]) -> String {
    let previous = [None].into_iter().chain(segments.iter().map(Some));
    let part = |(segment, previous): (&Segment, _)| segment.separator(previous) + &segment.text;
    segments.iter().zip(previous).map(part).collect()
}

/// How many times smaller zlib makes `text`.
pub fn compression_ratio(text: &str) -> io::Result<f32> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes())?;
    Ok(text.len() as f32 / encoder.finish()?.len() as f32)
}

/// A binary format keeps the time as it is, so that a transcript comes back the same.
pub fn to_the_millisecond<S: Serializer>(seconds: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    let is_rounded = serializer.is_human_readable();
    serializer.serialize_f64(if is_rounded {
        (seconds * 1000.0).round() / 1000.0
    } else {
        *seconds
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_millisecond_times_and_words_only_when_there_are_some() {
        let mut segment = Segment::new(0.1 + 0.2, 1.23456, "Hi".into());
        let json = |segment: &Segment| serde_json::to_string(segment).unwrap();
        assert!(json(&segment).starts_with(r#"{"start":0.3,"end":1.235,"text":"Hi","language":"#));

        segment.words.push(Word::certain(0.3004, 1.0, "Hi"));
        let words = r#""words":[{"start":0.3,"end":1.0,"text":"Hi","probability":1.0}]"#;
        assert!(json(&segment).contains(words));
    }
}
