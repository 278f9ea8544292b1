//! File operations that are safe between processes and under `kill -9`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Starts the name of anything half made or half removed.
const PARTIAL: &str = ".partial-";

/// An exclusive lock on a folder, held until it is dropped or the process dies.
pub struct FolderLock {
    dir: PathBuf,
    _file: File,
}

impl FolderLock {
    /// Creates `dir`, waits for its lock, and clears what a killed holder left behind.
    pub fn acquire(dir: &Path) -> Result<Self> {
        let file = lock(&dir.join(".lock"))?;
        for path in entries(dir).filter(|path| file_name(path).starts_with(PARTIAL)) {
            // A leftover that can't be removed is harmless, and the lock's next holder tries again.
            let _ = remove(&path);
        }
        Ok(Self { dir: dir.to_owned(), _file: file })
    }

    /// Creates or replaces the file `name`. Readers see the old bytes or the new, never a mix.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.dir.join(name);
        let write = || {
            let mut file = tempfile::Builder::new()
                .prefix(PARTIAL)
                .make_in(&self.dir, |path| File::create_new(path))?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            io::Result::Ok(())
        };
        write().with_context(|| format!("can't write {}", path.display()))?;
        self.sync();
        Ok(())
    }

    /// Removes the file or folder `name` so that no part of it stays visible.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.dir.join(name);
        let bin = self.scratch()?;
        fs::rename(&path, bin.path().join("removed"))
            .with_context(|| format!("can't remove {}", path.display()))?;
        self.sync();
        Ok(())
    }

    /// Makes the folder's latest renames outlast a power cut, on file systems that can.
    pub fn sync(&self) {
        let _ = File::open(&self.dir).and_then(|dir| dir.sync_all());
    }

    fn scratch(&self) -> Result<tempfile::TempDir> {
        let scratch = tempfile::Builder::new().prefix(PARTIAL).tempdir_in(&self.dir);
        scratch.with_context(|| format!("can't write to {}", self.dir.display()))
    }
}

/// Waits for the lock file at `path`, which is held until the returned file is closed.
pub fn lock(path: &Path) -> Result<File> {
    let dir = path.parent().unwrap_or(path);
    let open = || {
        fs::create_dir_all(dir)?;
        File::options().create(true).append(true).open(path)
    };
    let file = open().with_context(|| {
        format!("can't write to {} (VOXLET_HOME moves voxlet's files)", dir.display())
    })?;
    let locked = match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            tracing::info!("waiting for other work in {} to finish", dir.display());
            file.lock()
        }
        other => other.map_err(io::Error::from),
    };
    locked.with_context(|| format!("can't lock {}", path.display()))?;
    Ok(file)
}

/// Makes the folder `dir` unless it exists. It appears complete or not at all.
///
/// `fill` is given the folder to fill, and a scratch folder on the same disk.
pub fn create_once(dir: &Path, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<()> {
    if dir.is_dir() { Ok(()) } else { replace_unless(dir, || dir.is_dir(), fill) }
}

/// Like [`create_once`], but replaces what is at `dir`, which stays there if `fill` fails.
///
/// `is_done` is asked once the lock is held, since another process may have just done the work.
pub fn replace_unless(
    dir: &Path,
    is_done: impl FnOnce() -> bool,
    fill: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<()> {
    let lock = FolderLock::acquire(dir.parent().unwrap_or(dir))?;
    if is_done() {
        return Ok(());
    }
    let scratch = lock.scratch()?;
    let staged = scratch.path().join("staged");
    fs::create_dir(&staged)?;
    fill(&staged, scratch.path())?;
    if dir.exists() {
        lock.remove(file_name(dir))?;
    }
    fs::rename(&staged, dir).with_context(|| format!("can't create {}", dir.display()))?;
    lock.sync();
    Ok(())
}

/// Removes a file or a folder. A link is removed, not followed.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

/// What `dir` holds, in order of name; nothing if it can't be read.
pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listing = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths: Vec<_> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter()
}

/// Every file and link at or under `path`, without following links.
pub fn files(path: &Path) -> Vec<PathBuf> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => entries(path).flat_map(|entry| files(&entry)).collect(),
        Ok(_) => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

/// The bytes that removing `path` would free.
pub fn size(path: &Path) -> u64 {
    files(path).iter().filter_map(|file| file.symlink_metadata().ok()).map(|file| file.len()).sum()
}

/// The last part of `path`; empty if it has none or isn't Unicode.
pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Sixteen hex digits that stand for `parts` on every machine and in every release (FNV-1a).
pub fn fingerprint(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for part in parts {
        let part = part.as_ref();
        for byte in part.iter().chain(&(part.len() as u64).to_le_bytes()) {
            hash = (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    format!("{hash:016x}")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn names(dir: &Path) -> Vec<String> {
        entries(dir).map(|path| file_name(&path).to_owned()).collect()
    }

    #[test]
    fn a_failed_fill_leaves_nothing_and_old_litter_is_cleared() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join(".partial-killed/staged")).unwrap();
        let failed = create_once(&root.path().join("thing"), |dir, _| {
            fs::write(dir.join("half"), "x")?;
            anyhow::bail!("disk full")
        });
        assert_eq!(failed.unwrap_err().to_string(), "disk full");
        assert_eq!(names(root.path()), [".lock"]);
    }

    #[test]
    fn racing_creators_fill_once_and_all_see_the_whole() {
        let root = tempfile::tempdir().unwrap();
        let (thing, fills) = (root.path().join("thing"), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    create_once(&thing, |dir, _| {
                        fills.fetch_add(1, Ordering::Relaxed);
                        Ok(fs::write(dir.join("file"), "whole")?)
                    })
                    .unwrap();
                    assert_eq!(fs::read(thing.join("file")).unwrap(), b"whole");
                });
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn a_fingerprint_depends_on_where_parts_end() {
        assert_ne!(fingerprint(["ab", "c"]), fingerprint(["a", "bc"]));
    }
}
