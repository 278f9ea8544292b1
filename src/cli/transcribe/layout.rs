//! One transcript as text, JSON or subtitles, written a segment at a time.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::text::{self, Segment, SubtitleFormat, SubtitleWriter, Transcript};

#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum TranscriptFormat {
    #[default]
    #[value(alias = "txt")]
    Text,
    #[value(alias = "jsonl")]
    Json,
    Srt,
    Vtt,
    Rttm,
}

impl TranscriptFormat {
    pub fn of(path: &Path) -> Option<Self> {
        Self::from_str(path.extension()?.to_str()?, true).ok()
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Text => "txt",
            Self::Json => "json",
            Self::Srt => "srt",
            Self::Vtt => "vtt",
            Self::Rttm => "rttm",
        }
    }
}

pub enum TranscriptLayout {
    /// `last` is the latest segment, which decides what joins it to the next.
    Line {
        last: Option<Segment>,
    },
    /// For a long recording on a terminal, where the progress bar needs a line of its own.
    LinePerSegment,
    Json(Vec<Segment>),
    Subtitles(Box<SubtitleWriter>),
    Rttm,
}

impl TranscriptLayout {
    pub fn new(format: TranscriptFormat, above_progress_bar: bool) -> Self {
        let subtitles = |format| Self::Subtitles(Box::new(SubtitleWriter::new(format)));
        match format {
            TranscriptFormat::Text if above_progress_bar => Self::LinePerSegment,
            TranscriptFormat::Text => Self::Line { last: None },
            TranscriptFormat::Json => Self::Json(Vec::new()),
            TranscriptFormat::Srt => subtitles(SubtitleFormat::Srt),
            TranscriptFormat::Vtt => subtitles(SubtitleFormat::Vtt),
            TranscriptFormat::Rttm => Self::Rttm,
        }
    }

    /// Whether [`Self::push`] leaves the cursor in the middle of a line.
    pub fn writes_partial_lines(&self) -> bool {
        matches!(self, Self::Line { .. })
    }

    /// Whether the text has a line for each speaker's turn, and so not one for each file.
    pub fn has_speakers(&self) -> bool {
        matches!(self, Self::Line { last: Some(Segment { speaker: Some(_), .. }) })
    }

    /// What can be written now that this segment is known.
    pub fn push(&mut self, segment: Segment) -> String {
        match self {
            Self::Line { last } => {
                let text =
                    segment.separator(last.as_ref()) + &segment.text.replace(['\n', '\r'], " ");
                *last = Some(segment);
                text
            }
            Self::LinePerSegment => segment.label() + &segment.text + "\n",
            Self::Json(segments) => {
                segments.push(segment);
                String::new()
            }
            Self::Subtitles(writer) => writer.push(segment),
            Self::Rttm => String::new(),
        }
    }

    /// The text that is still to be written, given the recording's `metadata` and the `error` that
    /// ended it, if one did.
    pub fn finish(
        self,
        file: &Path,
        metadata: Transcript,
        error: Option<&anyhow::Error>,
    ) -> Result<String> {
        #[derive(Serialize)]
        struct NamedTranscript {
            file: String,
            #[serde(flatten)]
            transcript: Transcript,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<String>,
        }

        Ok(match self {
            Self::Line { .. } => "\n".to_owned(),
            Self::LinePerSegment => String::new(),
            Self::Json(segments) => {
                let transcript = Transcript { text: text::joined(&segments), segments, ..metadata };
                serde_json::to_string(&NamedTranscript {
                    file: file.display().to_string(),
                    transcript,
                    error: error.map(|error| format!("{error:#}")),
                })? + "\n"
            }
            Self::Subtitles(writer) => writer.finish(metadata.duration),
            Self::Rttm => metadata.rttm(&file.file_stem().unwrap_or_default().to_string_lossy()),
        })
    }
}

/// The JSON of a file that failed before any text.
pub fn failure_line(file: &Path, error: &anyhow::Error) -> String {
    let line = serde_json::json!({ "file": file.to_string_lossy(), "error": format!("{error:#}") });
    format!("{line}\n")
}
