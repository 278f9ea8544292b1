//! Where transcripts in one format are written.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::layout::TranscriptFormat;
use crate::cli::output_file::OutputFile;
use crate::cli::terminal;

pub struct Destination {
    pub format: TranscriptFormat,
    sink: Sink,
}

enum Sink {
    Stdout,
    /// A file that is opened with its first text.
    Unopened(PathBuf),
    File(OutputFile),
}

impl Destination {
    /// Opens `file`, or else standard output.
    pub fn open(file: Option<&Path>, format: TranscriptFormat) -> Result<Self> {
        let sink = file.map(OutputFile::open).transpose()?.map_or(Sink::Stdout, Sink::File);
        Ok(Self { format, sink })
    }

    pub fn unopened(file: PathBuf, format: TranscriptFormat) -> Self {
        Self { format, sink: Sink::Unopened(file) }
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.sink, Sink::Stdout)
    }

    pub fn is_terminal(&self) -> bool {
        self.is_stdout() && io::stdout().is_terminal()
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        if let Sink::Unopened(file) = &self.sink {
            self.sink = Sink::File(OutputFile::open(file)?);
        }
        match &mut self.sink {
            Sink::File(file) => file.write(text),
            _ => terminal::print(text),
        }
    }

    pub fn would_replace(&self) -> bool {
        matches!(&self.sink, Sink::File(file) if file.would_replace())
    }

    /// Gives a file its name. Without this, its text stays in `NAME.partial`.
    pub fn publish(mut self) -> Result<()> {
        // Audio with no speech still gets its file.
        self.write("")?;
        if let Sink::File(file) = self.sink { file.publish() } else { Ok(()) }
    }
}
