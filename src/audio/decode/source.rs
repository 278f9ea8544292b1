//! Bytes from a file or a pipe, with look-ahead.

use std::io::{self, ErrorKind, Read};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource, SeekBuffered};

pub type Source = MediaSourceStream<'static>;

pub fn new(bytes: impl MediaSource + 'static) -> Source {
    Source::new(Box::new(bytes), Default::default())
}

pub fn pipe(reader: impl Read + Send + 'static) -> Source {
    new(ReadOnlySource::new(Pipe(Mutex::new(reader))))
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
