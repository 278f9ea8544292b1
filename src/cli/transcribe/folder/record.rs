//! Which recording a name's results were made from.
//!
//! The record of `call.srt` and `call.json` is `.voxlet/call.source` beside them. It is also the
//! lock that a run holds while it works on them, so it is changed in place and never removed.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::cli::output_file::{try_lock, with_suffix};
use crate::cli::terminal::shown;
use crate::cli::transcribe::interrupt::is_stream;
use crate::cli::transcribe::layout::TranscriptFormat;
use crate::cli::transcribe::recordings::normalized;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// From the results' folder, so that it stays true when a folder that holds both is moved.
    recording: StoredPath,
    /// A stream has none.
    pub version: Option<Version>,
    /// The formats whose files were not made from this version, or aren't known to have been.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stale: BTreeSet<TranscriptFormat>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    NotUtf8(Vec<u8>),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version {
    bytes: u64,
    /// Seconds and nanoseconds since 1970.
    modified: (i64, i64),
    crc32: u32,
}

impl Record {
    /// Both paths are absolute, and have no `..`.
    pub fn new(stem: &Path, location: &Path, version: Option<Version>) -> Self {
        let folder = stem.parent().unwrap_or(stem);
        let shared = folder.iter().zip(location).take_while(|(a, b)| a == b).count();
        let up = folder.iter().skip(shared).map(|_| OsStr::new(".."));
        let path = PathBuf::from_iter(up.chain(location.iter().skip(shared))).into_os_string();
        let recording = (path.into_string())
            .map_or_else(|path| StoredPath::NotUtf8(path.as_bytes().into()), StoredPath::Text);
        Self { recording, version, stale: BTreeSet::new() }
    }

    pub fn read(stem: &Path) -> Option<Self> {
        // A writer that was killed may have left the end of a longer record after the first line.
        let line = BufReader::new(File::open(path_of(stem)).ok()?).lines().next()?.ok()?;
        serde_json::from_str(&line).ok()
    }

    /// Where the recording was.
    pub fn location(&self, stem: &Path) -> PathBuf {
        let path = match &self.recording {
            StoredPath::Text(text) => text.as_bytes(),
            StoredPath::NotUtf8(bytes) => bytes,
        };
        normalized(&stem.with_file_name(OsStr::from_bytes(path)))
    }
}

fn path_of(stem: &Path) -> PathBuf {
    let name = stem.file_name().unwrap_or_default();
    with_suffix(&stem.with_file_name(".voxlet").join(name), "source")
}

/// The sole right to write a record and its results.
pub struct RecordLock {
    file: File,
    path: PathBuf,
}

impl RecordLock {
    /// Makes the folders on the way. Gives `None` if the lock is held already.
    pub fn try_acquire(stem: &Path) -> Result<Option<Self>> {
        let path = path_of(stem);
        let open = || {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            File::options().create(true).write(true).truncate(false).open(&path)
        };
        let file = open().with_context(|| format!("can't write {}", shown(&path)))?;
        Ok(try_lock(&file).then_some(Self { file, path }))
    }

    pub fn write(&self, record: &Record) -> Result<()> {
        let line = serde_json::to_string(record)? + "\n";
        let write = || {
            self.file.write_all_at(line.as_bytes(), 0)?;
            self.file.set_len(line.len() as u64)?;
            self.file.sync_data()
        };
        write().with_context(|| format!("can't write {}", shown(&self.path)))
    }
}

/// A recording as it is now. It is read only if its size and time leave a question open.
pub struct Content {
    /// `None` for a stream.
    file: Option<(File, fs::Metadata)>,
    crc32: OnceCell<u32>,
}

impl Content {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || File::open(path).and_then(|file| file.metadata().map(|facts| (file, facts)));
        let file = (!is_stream(path)).then(open).transpose();
        let file = file.with_context(|| format!("can't open {}", shown(path)))?;
        Ok(Self { file, crc32: OnceCell::new() })
    }

    /// `earlier` is a version from the same path, whose checksum holds if the rest of it does.
    pub fn version(&self, earlier: Option<Version>) -> Result<Option<Version>> {
        let Some((file, facts)) = &self.file else { return Ok(None) };
        let (bytes, modified) = (facts.len(), (facts.mtime(), facts.mtime_nsec()));
        let unchanged = earlier.filter(|it| (it.bytes, it.modified) == (bytes, modified));
        let crc32 = match self.crc32.get().copied().or(unchanged.map(|it| it.crc32)) {
            Some(known) => known,
            None => checksum(file).context("reading the audio")?,
        };
        Ok(Some(Version { bytes, modified, crc32: *self.crc32.get_or_init(|| crc32) }))
    }

    /// Whether it has the bytes that `version` had. A stream never has.
    pub fn equals(&self, version: Option<Version>, is_same_path: bool) -> Result<bool> {
        let (Some((_, facts)), Some(then)) = (&self.file, version) else { return Ok(false) };
        Ok(facts.len() == then.bytes
            && (self.version(version.filter(|_| is_same_path))?)
                .is_some_and(|now| now.crc32 == then.crc32))
    }
}

fn checksum(file: &File) -> io::Result<u32> {
    let (mut reader, mut hasher) =
        (BufReader::with_capacity(1 << 20, file), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    Ok(hasher.finalize())
}
