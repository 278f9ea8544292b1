//! AIFF and Wave64 that were written to a pipe.
//!
//! Their writer couldn't go back to fill in the sizes, and no reader takes them without. So they
//! are read from a copy whose audio runs to the end of the file.

use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use symphonia::core::io::ReadBytes;

use super::declared::{sound_chunk, wave64_data};
use super::rewind::Rewindable;
use super::{ReadUpTo, Source};

/// Each holds offsets in the file.
#[derive(Clone, Copy)]
pub enum OpenEnded {
    /// Of the two chunks' sizes, which count the bytes after themselves.
    Aiff { form: u64, sound: u64 },
    /// Of the chunk's GUID, which its size follows and counts.
    Wave64 { data: u64 },
}

impl OpenEnded {
    /// `None` for any other file. Consumes nothing.
    pub fn of(source: &mut Source) -> Result<Option<Self>> {
        let (start, head) = (source.pos(), source.peek(8)?);
        Ok(if head == b"FORM\0\0\0\0" {
            let chunk = sound_chunk(source)?.filter(|(_, size)| *size == 0);
            chunk.map(|(body, _)| Self::Aiff { form: start + 4, sound: body - 4 })
        } else if head.starts_with(b"riff") {
            let chunk = wave64_data(&source.peek(1024)?).filter(|it| it.1 >= i64::MAX as u64);
            chunk.map(|(at, _)| Self::Wave64 { data: start + at })
        } else {
            None
        })
    }

    /// A temporary copy of `bytes` that has its sizes.
    pub fn closed(self, bytes: Rewindable) -> Result<Rewindable> {
        let mut reader = bytes.into_reader()?;
        let mut copy = || {
            let mut file = tempfile::tempfile()?;
            let length = io::copy(&mut reader, &mut file)?;
            match self {
                Self::Aiff { form, sound } => [form, sound].into_iter().try_for_each(|at| {
                    let size = u32::try_from(length.saturating_sub(at + 4))
                        .map_err(|_| io::Error::other("AIFF holds at most 4 GiB"))?;
                    file.write_all_at(&size.to_be_bytes(), at)
                }),
                Self::Wave64 { data } => {
                    file.write_all_at(&length.saturating_sub(data).to_le_bytes(), data + 16)
                }
            }?;
            io::Result::Ok(file)
        };
        copy().map(Rewindable::File).context("copying the audio to a temporary file")
    }
}
