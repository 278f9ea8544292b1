//! Stored voices: one file each, so that every change is a single atomic rename.

mod format;
mod import;
pub mod names;
mod npy;
#[cfg(test)]
mod tests;
mod voice;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
pub use voice::{Codes, Reference, Voice};

use self::names::{MAX_NAME_BYTES, checked_name, new_name};
use super::disk::{self, FolderLock};
use super::{home, nearest};
use crate::config::Config;
use crate::error::{ErrorKind, Result, reject};
use crate::text::Encoding;

const SUFFIX: &str = ".voice";
/// Holds a folder for each voice, with the codes that models have made of it.
const CACHE: &str = ".cache";

/// A folder of named voices, which any number of processes may share.
#[derive(Clone, Debug)]
pub struct Voices {
    dir: PathBuf,
}

impl Voices {
    /// The voices in voxlet's home folder.
    pub fn open() -> Result<Self> {
        Ok(Self::at(home()?.join("voices")))
    }

    /// The voices that the command and the server use with this config.
    pub fn for_config(config: &Config) -> Result<Self> {
        config.server.voices_dir.as_ref().map_or_else(Self::open, |dir| Ok(Self::at(dir)))
    }

    /// The voices in `dir`, which is created when the first one is added.
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    /// The names of the stored voices, sorted. A damaged voice is listed, so it can be removed.
    pub fn list(&self) -> Result<Vec<String>> {
        let listing = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.with_context(|| format!("can't read {}", self.dir.display()))?,
        };
        let name = |entry: fs::DirEntry| {
            let file = entry.file_name();
            let stem = file.to_str()?.strip_suffix(SUFFIX)?;
            checked_name(stem).ok().filter(|name| name == stem)
        };
        let mut names: Vec<_> = listing.flatten().filter_map(name).collect();
        names.sort();
        Ok(names)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.existing_name(name).is_some()
    }

    /// When the voice's file was written, in seconds of Unix time.
    pub(crate) fn stored_at(&self, name: &str) -> Option<u64> {
        let written = self.file(&checked_name(name).ok()?).metadata().ok()?.modified().ok()?;
        Some(written.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs())
    }

    /// Reads a stored voice.
    pub fn get(&self, name: &str) -> Result<Voice> {
        let name = self.existing(name)?;
        let file = self.file(&name);
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(self.not_found(&name).into());
            }
            other => other.with_context(|| format!("can't read {}", file.display()))?,
        };
        let references = format::decode_voice(&bytes)
            .with_context(|| format!("can't use the voice {name:?} in {}", file.display()))?;
        Ok(self.stored(name, &Voice::from_references(references)))
    }

    /// Stores `voice` and returns it under its new name.
    ///
    /// A name is any text of up to 249 bytes that has no slash, backslash or control character
    /// and doesn't start with a dot. The names of built-in voices, such as `default`, `alloy` and
    /// `piper-ljspeech`, are refused. A taken name is an error unless `overwrite` is set.
    pub fn add(&self, name: &str, voice: &Voice, overwrite: bool) -> Result<Voice> {
        let name = new_name(name)?;
        let lock = FolderLock::acquire(&self.dir)?;
        if !overwrite {
            self.check_free(&name)?;
        }
        self.write(&lock, &name, voice)?;
        Ok(self.stored(name, voice))
    }

    /// Removes a voice, and all that was computed from it.
    pub fn remove(&self, name: &str) -> Result<()> {
        let (lock, name) = self.lock_existing(name)?;
        self.clear_cache(&name);
        Ok(lock.remove(&format!("{name}{SUFFIX}"))?)
    }

    /// Gives a voice a name that is not taken.
    pub fn rename(&self, old: &str, new: &str) -> Result<()> {
        let new = new_name(new)?;
        let (lock, old) = self.lock_existing(old)?;
        self.check_free(&new)?;
        self.clear_cache(&old);
        fs::rename(self.file(&old), self.file(&new))
            .with_context(|| format!("can't rename the voice {old:?}"))?;
        lock.sync();
        Ok(())
    }

    /// Stores the voices that GPA or Fish Speech keep at `path`, and returns their names.
    ///
    /// `path` is a `.npy` file of codes, one voice's folder, or a folder of voices. `name` and
    /// `text` (a transcript) apply to a single voice. If any voice is refused, none is stored.
    pub fn import(
        &self,
        path: impl AsRef<Path>,
        name: Option<&str>,
        text: Option<&str>,
        overwrite: bool,
    ) -> Result<Vec<String>> {
        self.import_encoded(path.as_ref(), name, text, overwrite, Encoding::default())
    }

    /// [`Self::import`], for `.lab` transcripts in any encoding.
    pub(crate) fn import_encoded(
        &self,
        path: &Path,
        name: Option<&str>,
        text: Option<&str>,
        overwrite: bool,
        encoding: Encoding,
    ) -> Result<Vec<String>> {
        let found = import::find(path, name, text, encoding)?;
        let lock = FolderLock::acquire(&self.dir)?;
        if !overwrite {
            found.keys().try_for_each(|name| self.check_free(name))?;
        }
        for (name, voice) in &found {
            self.write(&lock, name, voice)?;
        }
        Ok(found.into_keys().collect())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.join(format!("{name}{SUFFIX}"))
    }

    fn cache(&self, name: &str) -> PathBuf {
        self.dir.join(CACHE).join(name)
    }

    fn stored(&self, name: String, voice: &Voice) -> Voice {
        voice.stored_as(voice::StoredAt { file: self.file(&name), cache: self.cache(&name), name })
    }

    fn write(&self, lock: &FolderLock, name: &str, voice: &Voice) -> anyhow::Result<()> {
        let bytes = format::encode_voice(voice.references())?;
        self.clear_cache(name);
        lock.write(&format!("{name}{SUFFIX}"), &bytes)
    }

    /// Cached codes are keyed by their audio, so any that can't be removed are never used for
    /// another recording.
    fn clear_cache(&self, name: &str) {
        let _ = disk::remove(&self.cache(name));
    }

    fn check_free(&self, name: &str) -> anyhow::Result<()> {
        if self.file(name).exists() {
            reject!(AlreadyExists, "there is already a voice {name:?}; remove or overwrite it");
        }
        Ok(())
    }

    fn existing(&self, name: &str) -> anyhow::Result<String> {
        self.existing_name(name).ok_or_else(|| self.not_found(name))
    }

    fn existing_name(&self, name: &str) -> Option<String> {
        checked_name(name).ok().filter(|name| !matches!(self.file(name).try_exists(), Ok(false)))
    }

    fn lock_existing(&self, name: &str) -> anyhow::Result<(FolderLock, String)> {
        // The name is checked before locking, so that a misspelt one creates no folder, and again
        // under the lock.
        self.existing(name)?;
        Ok((FolderLock::acquire(&self.dir)?, self.existing(name)?))
    }

    fn not_found(&self, name: &str) -> anyhow::Error {
        const SHOWN: usize = 5;
        let name: String = name.chars().take(MAX_NAME_BYTES).collect();
        let names = self.list().unwrap_or_default();
        let near = nearest(&name, names.iter().map(String::as_str));
        let hint = match (near.len(), names.len()) {
            (_, 0) => "none is stored; `voxlet voices add` stores one".to_owned(),
            (0, 1..=SHOWN) => format!("the voices are: {}", names.join(", ")),
            (0, _) => "`voxlet voices list` shows them all".to_owned(),
            (count, _) => format!("the nearest: {}", near[..count.min(SHOWN)].join(", ")),
        };
        ErrorKind::NotFound.error(format!("there is no voice {name:?}; {hint}"))
    }
}
