//! A file of text that gets its name only when it is whole.
//!
//! The text gathers in `NAME.partial` as it is made, so an interrupted run keeps it. That file is
//! locked, so it has one writer.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::audio::regular_target;
use crate::cli::terminal::shown;

/// The most bytes in a file's name, on the usual file systems.
const MAX_NAME: usize = 255;

pub struct OutputFile {
    file: File,
    path: PathBuf,
    /// The name that `path` is still to get. A device or a pipe is written directly, and has none.
    target: Option<PathBuf>,
    /// Until the first write, the file holds what an interrupted run left.
    is_started: bool,
}

impl OutputFile {
    /// Waits for any other run that is writing `name`.
    pub fn open(name: &Path) -> Result<Self> {
        let open = || {
            let Some(target) = regular_target(name)? else {
                let file = File::options().append(true).open(name)?;
                return Ok(Self { file, path: name.to_owned(), target: None, is_started: true });
            };
            let path = partial_of(&target);
            let file = open_locked(&path)?;
            if let Ok(old) = target.metadata() {
                // The owner must be able to write it again after a kill.
                file.set_permissions(Permissions::from_mode(old.mode() | 0o200))?;
            }
            io::Result::Ok(Self { file, path, target: Some(target), is_started: false })
        };
        open().with_context(|| format!("can't write {}", shown(name)))
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.is_started, true);
        let emptied = if is_first { self.file.set_len(0) } else { Ok(()) };
        let written = emptied.and_then(|()| self.file.write_all(text.as_bytes()));
        written.with_context(|| format!("can't write {}", shown(&self.path)))
    }

    /// Whether [`Self::publish`] would replace earlier text.
    pub fn would_replace(&self) -> bool {
        self.target.as_ref().is_some_and(|old| old.metadata().is_ok_and(|old| old.len() > 0))
    }

    pub fn publish(mut self) -> Result<()> {
        self.write("")?;
        let Some(target) = self.target.take() else { return Ok(()) };
        let rename = || {
            if let Ok(old) = target.metadata() {
                self.file.set_permissions(old.permissions())?;
            }
            self.file.sync_all()?;
            fs::rename(&self.path, &target)
        };
        let failure = || format!("can't rename {} to {}", shown(&self.path), shown(&target));
        rename().with_context(failure)
    }
}

/// Leaves any earlier result as it was.
impl Drop for OutputFile {
    fn drop(&mut self) {
        let Some(target) = &self.target else { return };
        if self.file.metadata().is_ok_and(|file| file.len() == 0) {
            // An empty file that stays does no harm.
            let _ = fs::remove_file(&self.path);
        } else if self.is_started {
            let kept = target.exists().then(|| format!("; {} is unchanged", shown(target)));
            tracing::warn!(
                "The text so far is in {}{}",
                shown(&self.path),
                kept.unwrap_or_default()
            );
        }
    }
}

fn open_locked(path: &Path) -> io::Result<File> {
    loop {
        let file = File::options().create(true).append(true).open(path)?;
        if !try_lock(&file) {
            tracing::info!("Waiting for the run that is writing {}", shown(path));
            file.lock()?;
        }
        // The lock's last holder may have renamed or removed the file.
        let inode = file.metadata()?.ino();
        if path.metadata().is_ok_and(|named| named.ino() == inode) {
            return Ok(file);
        }
    }
}

/// Takes the file's lock, which lasts until it is closed or the process dies, unless another holds
/// it. A file system that has no locks still serves one run at a time.
pub fn try_lock(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

pub fn partial_of(result: &Path) -> PathBuf {
    with_suffix(result, "partial")
}

/// `path`, a dot and `suffix`. A name that would be too long is cut, and gets a checksum of all of
/// it so that it stays distinct.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    if name.len() + 1 + suffix.len() <= MAX_NAME {
        return path.with_added_extension(suffix);
    }
    let ending = format!("~{:08x}.{suffix}", crc32fast::hash(name));
    let is_inside_character = |at: &usize| name[*at] & 0xc0 == 0x80;
    let kept = (0..=MAX_NAME - ending.len()).rfind(|at| !is_inside_character(at)).unwrap_or(0);
    path.with_file_name(OsStr::from_bytes(&[&name[..kept], ending.as_bytes()].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_between_characters_and_stay_distinct() {
        let named = |stem: String| with_suffix(Path::new(&stem), "json").into_os_string();
        assert_eq!(named("a".repeat(250)), *format!("{}.json", "a".repeat(250)));
        let [one, two] = ["1", "2"].map(|end| named("語".repeat(84) + end).into_string().unwrap());
        assert!(one != two && one.len() <= MAX_NAME && one.ends_with(".json"), "{one}");
    }

    #[test]
    fn a_second_writer_waits_and_starts_afresh() {
        let folder = tempfile::tempdir().unwrap();
        let name = folder.path().join("a.txt");
        let mut first = OutputFile::open(&name).unwrap();
        first.write("the first, ").unwrap();
        std::thread::scope(|scope| {
            let second = scope.spawn(|| OutputFile::open(&name).unwrap());
            first.write("whole").unwrap();
            assert!(!name.exists());
            first.publish().unwrap();
            second.join().unwrap().write("a part").unwrap();
        });
        assert_eq!(fs::read_to_string(&name).unwrap(), "the first, whole");
        assert_eq!(fs::read_to_string(partial_of(&name)).unwrap(), "a part");
    }
}
