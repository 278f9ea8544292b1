//! A recording's bytes, kept so that a second decoder can start over when the first refuses them.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use symphonia::core::io::MediaSource;
use tempfile::SpooledTempFile;

use super::{Source, source};
use crate::error::reject;

/// More of a pipe's start than this is kept in a temporary file.
const MAX_KEPT_IN_MEMORY: usize = 1 << 20;

pub enum Rewindable {
    File(File),
    Bytes(Arc<[u8]>),
    Pipe(RecordedPipe),
}

impl Rewindable {
    pub fn open(path: &Path) -> Result<Self> {
        match File::open(path) {
            Err(error) => reject!(InvalidInput, "can't open {}: {error}", path.display()),
            Ok(_) if path.is_dir() => {
                reject!(InvalidInput, "{} is a folder, not an audio file", path.display())
            }
            Ok(file) => Ok(if file.is_seekable() { Self::File(file) } else { Self::pipe(file) }),
        }
    }

    pub fn pipe(reader: impl Read + Send + 'static) -> Self {
        let start = Some(SpooledTempFile::new(MAX_KEPT_IN_MEMORY));
        let state = PipeState { reader: Box::new(reader), start };
        Self::Pipe(RecordedPipe { state: Arc::new(Mutex::new(state)), size: Arc::default() })
    }

    /// The count of bytes, which for a pipe grows as they are read.
    pub fn size(&self) -> Result<Arc<AtomicU64>> {
        Ok(match self {
            Self::File(file) => Arc::new(file.metadata()?.len().into()),
            Self::Bytes(bytes) => Arc::new((bytes.len() as u64).into()),
            Self::Pipe(pipe) => Arc::clone(&pipe.size),
        })
    }

    /// All the bytes, from the first.
    pub fn into_reader(self) -> Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Pipe(pipe) => Box::new(pipe.replay()?),
            seekable => Box::new(seekable.source()?),
        })
    }

    /// A pipe goes on from where it is. Anything else starts over.
    pub fn source(&self) -> Result<Source> {
        Ok(match self {
            Self::File(file) => {
                let mut file = file.try_clone()?;
                file.rewind()?;
                source::new(file)
            }
            Self::Bytes(bytes) => source::new(Cursor::new(Arc::clone(bytes))),
            Self::Pipe(pipe) => source::pipe(pipe.clone()),
        })
    }

    /// All the bytes as a file, which is a temporary one unless they were in a file already.
    pub fn into_file(self) -> Result<File> {
        let mut bytes = match self {
            Self::File(file) => return Ok(file),
            other => other.into_reader()?,
        };
        let mut file = tempfile::tempfile().context("creating a temporary file for the audio")?;
        io::copy(&mut bytes, &mut file).context("copying the audio to a temporary file")?;
        Ok(file)
    }

    /// Stops keeping what is read, now that a decoder has accepted it.
    pub fn release(self) {
        if let Self::Pipe(pipe) = self {
            pipe.state().start = None;
        }
    }
}

/// Clones share the pipe.
#[derive(Clone)]
pub struct RecordedPipe {
    state: Arc<Mutex<PipeState>>,
    size: Arc<AtomicU64>,
}

struct PipeState {
    reader: Box<dyn Read + Send>,
    /// All that has been read, for as long as it is kept.
    start: Option<SpooledTempFile>,
}

impl RecordedPipe {
    /// What has been read, and then the rest.
    fn replay(self) -> Result<impl Read + Send> {
        let mut start = self.state().start.take().context("the pipe's start wasn't kept")?;
        start.rewind()?;
        Ok(start.chain(self))
    }

    fn state(&self) -> MutexGuard<'_, PipeState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Read for RecordedPipe {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state();
        let count = state.reader.read(into)?;
        self.size.fetch_add(count as u64, Ordering::Relaxed);
        if let Some(start) = &mut state.start {
            start.write_all(&into[..count])?;
        }
        Ok(count)
    }
}
