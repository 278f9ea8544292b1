//! Checksums of a folder's files, which catch a damaged copy.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{disk, home};
use crate::error::reject;

/// The list of a folder that has no manifest.
pub const LIST: &str = "checksums.json";

#[derive(Debug, Deserialize, Serialize)]
pub struct Checksum {
    pub bytes: u64,
    pub crc32: u32,
}

/// By file name.
pub type Checksums = BTreeMap<String, Checksum>;

/// Lists the files that lie directly in `dir`. The list appears whole or not at all.
pub fn seal(dir: &Path) -> Result<()> {
    let mut list = Checksums::new();
    for path in disk::entries(dir).filter(|path| path.is_file()) {
        let name = disk::file_name(&path);
        if name != LIST && !name.starts_with('.') {
            list.insert(
                name.into(),
                Checksum { bytes: path.metadata()?.len(), crc32: crc32(&path)? },
            );
        }
    }
    disk::FolderLock::acquire(dir)?.write(LIST, &serde_json::to_vec_pretty(&list)?)
}

/// What [`seal`] wrote.
pub fn read(dir: &Path) -> Result<Checksums> {
    let path = dir.join(LIST);
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
    read().with_context(|| format!("can't read {}", path.display()))
}

/// Reads every listed file and compares it with its checksum.
pub fn verify(dir: &Path, list: &Checksums, cure: &str) -> Result<()> {
    for (name, expected) in list {
        let path = dir.join(name);
        if !path.try_exists().unwrap_or(true) {
            reject!(InvalidInput, "{} is missing; {cure}", path.display());
        }
        if crc32(&path)? != expected.crc32 {
            reject!(InvalidInput, "{} is damaged (wrong checksum); {cure}", path.display());
        }
    }
    Ok(())
}

/// Like [`verify`], unless these very files have passed before and were not written to since.
pub fn verify_once(dir: &Path, list: &Checksums, cure: &str) -> Result<()> {
    let state = |(name, expected): (&String, &Checksum)| {
        let file = dir.join(name).metadata().ok();
        let file = file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        format!("{name} {expected:?} {file:?}")
    };
    let state = disk::fingerprint(list.iter().map(state));
    let notes = home().map(|home| home.join("verified"));
    let name = disk::fingerprint([dir.as_os_str().as_encoded_bytes()]);
    if notes
        .as_ref()
        .is_ok_and(|all| fs::read_to_string(all.join(&name)).is_ok_and(|it| it == state))
    {
        return Ok(());
    }
    verify(dir, list, cure)?;
    // Without a home to write to, every start checks.
    let _ = notes.and_then(|all| disk::FolderLock::acquire(&all)?.write(&name, state.as_bytes()));
    Ok(())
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
