//! Bytes from a file or a pipe, with look-ahead.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource, SeekBuffered};

use crate::error::reject;

pub type Source = MediaSourceStream<'static>;

pub fn new(bytes: impl MediaSource + 'static) -> Source {
    Source::new(Box::new(bytes), Default::default())
}

pub fn open(path: &Path) -> Result<Source> {
    match File::open(path) {
        Err(error) => reject!(InvalidInput, "can't open {}: {error}", path.display()),
        Ok(_) if path.is_dir() => {
            reject!(InvalidInput, "{} is a folder, not an audio file", path.display())
        }
        Ok(file) => Ok(if file.is_seekable() { new(file) } else { pipe(file) }),
    }
}

pub fn pipe(reader: impl Read + Send + 'static) -> Source {
    new(ReadOnlySource::new(Pipe(Mutex::new(reader))))
}

/// Copies the rest of a pipe to a temporary file, for a reader that has to seek.
pub fn seekable(mut source: Source) -> Result<Source> {
    if source.is_seekable() {
        return Ok(source);
    }
    let mut file = tempfile::tempfile().context("creating a temporary file for the audio")?;
    io::copy(&mut source, &mut file).context("copying the audio to a temporary file")?;
    file.rewind()?;
    Ok(new(file))
}

/// Reads that come up short at the end of the input, where Symphonia's own fail.
pub trait ReadUpTo: Read + SeekBuffered + Sized {
    fn read_up_to(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(count);
        self.take(count as u64).read_to_end(&mut bytes).context("reading the audio")?;
        Ok(bytes)
    }

    /// Reads at most 32 KiB without consuming them.
    fn peek(&mut self, count: usize) -> Result<Vec<u8>> {
        self.read_up_to(count).inspect(|bytes| self.seek_buffered_rev(bytes.len()))
    }

    fn skip(&mut self, count: u64) -> Result<u64> {
        io::copy(&mut self.take(count), &mut io::sink()).context("reading the audio")
    }
}

impl ReadUpTo for Source {}

/// The mutex is never locked; it supplies the `Sync` that Symphonia asks for.
struct Pipe<R>(Mutex<R>);

impl<R: Read> Read for Pipe<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.get_mut().unwrap_or_else(PoisonError::into_inner).read(into) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // Symphonia would take a broken upload for the end of the input.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Err(io::Error::other(error));
                }
                result => return result,
            }
        }
    }
}
