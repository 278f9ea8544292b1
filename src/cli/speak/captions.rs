//! The file that `--captions` names.

use std::path::Path;

use anyhow::{Result, bail};

use crate::cli::output_file::OutputFile;
use crate::cli::terminal::shown;
use crate::text::{SubtitleFormat, Transcript};

pub struct CaptionFile {
    file: OutputFile,
    /// `None` for JSON.
    format: Option<SubtitleFormat>,
}

impl CaptionFile {
    /// Refuses a bad name before any speech is made for it.
    pub fn open(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match extension.to_str() {
            Some("srt") => Some(SubtitleFormat::Srt),
            Some("vtt") => Some(SubtitleFormat::Vtt),
            Some("json") => None,
            _ => bail!("the captions' file {} should end in .srt, .vtt or .json", shown(path)),
        };
        Ok(Self { file: OutputFile::open(path)?, format })
    }

    pub fn write(mut self, transcript: &Transcript) -> Result<()> {
        self.file.write(&match self.format {
            Some(format) => transcript.subtitles(format),
            None => serde_json::to_string(transcript)? + "\n",
        })?;
        self.file.publish()
    }
}
