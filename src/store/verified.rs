//! Notes of the files that have passed a slow check, so that a start with unchanged files skips it.

use std::fmt::Debug;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{disk, home, path_variable};

/// Runs `check` on each file of `dir` that hasn't passed it, or was written to since it did.
///
/// Each file comes by name, with what it is checked against.
pub fn check_once<'a, T: Debug>(
    dir: &Path,
    files: impl IntoIterator<Item = (&'a str, T)>,
    check: impl Fn(&Path, T) -> Result<()>,
) -> Result<()> {
    let name = disk::fingerprint([dir.as_os_str().as_encoded_bytes()]);
    let notes = Vec::from_iter(note_folders().map(|folder| folder.join(&name)));
    check_noting(&notes, dir, files, check)
}

/// The home, and for a home that is read-only, the user's cache.
fn note_folders() -> impl Iterator<Item = PathBuf> {
    let cache = path_variable("XDG_CACHE_HOME").filter(|dir| dir.is_absolute());
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let folders = home().into_iter().chain(cache.map(|cache| cache.join("voxlet")));
    folders.map(|folder| folder.join("verified"))
}

/// A note has one stamp for each file that passed. All of `notes` are read, and one is written.
fn check_noting<'a, T: Debug>(
    notes: &[PathBuf],
    dir: &Path,
    files: impl IntoIterator<Item = (&'a str, T)>,
    check: impl Fn(&Path, T) -> Result<()>,
) -> Result<()> {
    let known = String::from_iter(notes.iter().flat_map(fs::read_to_string));
    let (mut passed, mut has_news) = (String::new(), false);
    let outcome = files.into_iter().try_for_each(|(name, expected)| {
        let path = dir.join(name);
        // Every write moves the change time, which unlike the modification time can't be set back.
        let state =
            path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        let stamp = disk::fingerprint([format!("{name} {expected:?} {state:?}")]) + "\n";
        if !known.contains(&stamp) {
            check(&path, expected)?;
            has_news = true;
        }
        passed += &stamp;
        Ok(())
    });
    // A torn or lost note only costs another check, so this needs no lock and may fail.
    let write = |note: &PathBuf| {
        note.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(note, &passed))
    };
    if has_news && !notes.iter().any(|note| write(note).is_ok()) {
        tracing::debug!("with no folder for notes, every start checks {}", dir.display());
    }
    outcome
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// The names of the files that were read. One passes if it holds the `expected` text.
    fn checked(notes: &[PathBuf], dir: &Path, expected: &str) -> (String, bool) {
        let read = RefCell::new(String::new());
        let outcome = check_noting(notes, dir, [("a", expected), ("b", expected)], |path, text| {
            read.borrow_mut().push_str(disk::file_name(path));
            anyhow::ensure!(fs::read_to_string(path)? == text);
            Ok(())
        });
        (read.take(), outcome.is_ok())
    }

    #[test]
    fn only_what_has_changed_or_has_never_passed_is_read() {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        // No folder can be made under a file, so the second note is the one in use.
        let notes = [dir.join("a/verified/note"), dir.join("cache/note")];
        ["a", "b"].into_iter().for_each(|name| fs::write(dir.join(name), "good").unwrap());
        assert_eq!(checked(&notes, dir, "good"), ("ab".into(), true));
        assert_eq!(checked(&notes, dir, "good"), ("".into(), true));
        assert_eq!(checked(&notes, dir, "best"), ("a".into(), false));

        fs::write(dir.join("new"), "evil").unwrap();
        fs::rename(dir.join("new"), dir.join("b")).unwrap();
        assert_eq!(checked(&notes, dir, "good"), ("b".into(), false));
        assert_eq!(checked(&notes, dir, "good"), ("b".into(), false));
    }
}
