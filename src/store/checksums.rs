//! Checksums of a folder's files, which catch a damaged copy.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{disk, verified};
use crate::error::{ErrorKind, reject};

/// The list of a folder that has no manifest.
pub const LIST: &str = "checksums.json";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Checksum {
    pub bytes: u64,
    pub crc32: u32,
}

/// By file name.
pub type Checksums = BTreeMap<String, Checksum>;

/// Writes the list of the files that lie directly in `dir`, as the file `list`.
/// It appears whole or not at all.
pub fn seal(dir: &Path, list: &str) -> Result<()> {
    let mut checksums = Checksums::new();
    for path in disk::entries(dir).filter(|path| path.is_file()) {
        let name = disk::file_name(&path);
        if name != list && !name.starts_with('.') {
            let checksum = Checksum { bytes: path.metadata()?.len(), crc32: crc32(&path)? };
            checksums.insert(name.into(), checksum);
        }
    }
    disk::FolderLock::acquire(dir)?.write(list, &serde_json::to_vec_pretty(&checksums)?)
}

/// What [`seal`] wrote.
pub fn read(dir: &Path, list: &str) -> Result<Checksums> {
    let path = dir.join(list);
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
    read().with_context(|| format!("can't read {}", path.display()))
}

/// Reads every listed file and compares it with its checksum.
pub fn verify(dir: &Path, list: &Checksums) -> Result<()> {
    list.iter().try_for_each(|(name, expected)| verify_file(&dir.join(name), expected))
}

/// Like [`verify`], but skips each file that has passed before and was not written to since.
pub fn verify_once(dir: &Path, list: &Checksums) -> Result<()> {
    let files = list.iter().map(|(name, expected)| (name.as_str(), expected));
    verified::check_once(dir, files, verify_file)
}

/// Checks that the file is there at its full size, without reading it.
pub fn verify_size(path: &Path, expected: &Checksum) -> Result<()> {
    let found = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            reject!(InvalidInput, "{} is missing", path.display())
        }
        other => other.with_context(|| format!("can't read {}", path.display()))?.len(),
    };
    if found != expected.bytes {
        let (path, bytes) = (path.display(), expected.bytes);
        reject!(InvalidInput, "{path} has {found} bytes and should have {bytes}");
    }
    Ok(())
}

pub fn verify_file(path: &Path, expected: &Checksum) -> Result<()> {
    verify_size(path, expected)?;
    if crc32(path)? != expected.crc32 {
        reject!(InvalidInput, "{} is damaged (wrong checksum)", path.display());
    }
    Ok(())
}

/// The error for `damage` that voxlet can't repair, followed by what the user can do.
pub fn with_remedy(damage: &anyhow::Error, remedy: impl Display) -> anyhow::Error {
    ErrorKind::InvalidInput.error(format!("{damage:#}; {remedy}"))
}

fn crc32(path: &Path) -> Result<u32> {
    let read = || -> io::Result<u32> {
        let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
        let mut hasher = crc32fast::Hasher::new();
        loop {
            let chunk = reader.fill_buf()?;
            if chunk.is_empty() {
                return Ok(hasher.finalize());
            }
            hasher.update(chunk);
            let read = chunk.len();
            reader.consume(read);
        }
    };
    read().with_context(|| format!("can't read {}", path.display()))
}
