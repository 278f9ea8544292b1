//! Audio files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{AudioFormat, Encoder, Ending};
use crate::error::reject;

/// Linux gives up on a chain of symbolic links at this length.
const MAX_LINKS: usize = 40;

/// An audio file being written.
///
/// The audio gathers in a nameless file beside the target and takes the target's place in
/// [`finish`](Self::finish), so a run that fails or is killed leaves the folder as it was.
/// Devices and named pipes are written to directly.
pub struct AudioFile {
    encoder: Encoder,
    file: File,
    path: PathBuf,
    /// The regular file to replace; `None` when `file` is the destination itself.
    target: Option<PathBuf>,
}

impl AudioFile {
    /// The rates are as for [`Encoder::new`].
    pub fn create(
        path: impl AsRef<Path>,
        format: AudioFormat,
        input_rate: u32,
        output_rate: Option<u32>,
    ) -> Result<Self> {
        let encoder = Encoder::new(format, input_rate, output_rate)?;
        let path = path.as_ref().to_owned();
        match open(&path) {
            Ok((file, target)) => Ok(Self { encoder, file, path, target }),
            Err(error) => reject!(InvalidInput, "can't write {}: {error}", path.display()),
        }
    }

    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        let bytes = self.encoder.push(samples)?;
        self.file.write_all(&bytes).with_context(|| format!("writing {}", self.path.display()))
    }

    pub fn finish(self) -> Result<()> {
        complete(self.file, self.encoder.finish()?, self.target.as_deref())
            .with_context(|| format!("writing {}", self.path.display()))
    }
}

fn open(path: &Path) -> io::Result<(File, Option<PathBuf>)> {
    let Some(target) = regular_target(path)? else {
        return Ok((File::options().append(true).open(path)?, None));
    };
    if fs::metadata(&target).is_ok_and(|old| old.permissions().readonly()) {
        return Err(io::Error::other("the file is read-only"));
    }
    Ok((tempfile::tempfile_in(folder(&target))?, Some(target)))
}

/// Follows links to the regular file that `path` names or would create, if it is one.
pub fn regular_target(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        // `/dev/stdout` leads here, and on to the file that the shell has opened.
        if path.starts_with("/proc") || path.starts_with("/dev/fd") {
            return Ok(None);
        }
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_symlink() => path = folder(&path).join(fs::read_link(&path)?),
            Ok(found) => return Ok(found.is_file().then_some(path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

fn complete(mut file: File, ending: Ending, target: Option<&Path>) -> io::Result<()> {
    file.write_all(&ending.tail)?;
    let Some(target) = target else { return Ok(()) };
    file.rewind()?;
    file.write_all(&ending.header.unwrap_or_default())?;
    file.rewind()?;

    // Made with `create_new`, so that it has a new file's ordinary permissions.
    let mut named = tempfile::Builder::new()
        .prefix(".voxlet-")
        .make_in(folder(target), |path| File::create_new(path))?;
    if let Ok(old) = fs::metadata(target) {
        named.as_file().set_permissions(old.permissions())?;
    }
    io::copy(&mut file, named.as_file_mut())?;
    named.as_file().sync_all()?;
    named.persist(target)?;
    Ok(())
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

    use super::*;

    /// A sample of 0.5 as raw PCM.
    const HALF: [u8; 2] = [0, 0x40];

    fn write(path: &Path) -> Result<()> {
        let mut file = AudioFile::create(path, AudioFormat::Pcm, 16_000, None)?;
        file.write(&[0.5])?;
        file.finish()
    }

    #[test]
    fn an_unfinished_file_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("speech.wav");
        fs::write(&path, "good").unwrap();
        let mut file = AudioFile::create(&path, AudioFormat::Wav, 16_000, None).unwrap();
        file.write(&[0.5; 100]).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        drop(file);
        assert_eq!(fs::read(&path).unwrap(), b"good");
    }

    #[test]
    fn permissions_are_those_of_a_new_file_or_of_the_old_one() {
        let folder = tempfile::tempdir().unwrap();
        let [plain, path] = ["plain", "speech.pcm"].map(|name| folder.path().join(name));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        fs::write(&plain, "").unwrap();
        write(&path).unwrap();
        assert_eq!(mode(&path), mode(&plain));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        write(&path).unwrap();
        assert_eq!(mode(&path), 0o640);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o440)).unwrap();
        assert!(write(&path).unwrap_err().to_string().contains("read-only"));
    }

    #[test]
    fn links_are_followed() {
        let folder = tempfile::tempdir().unwrap();
        let [link, real, cycle] = ["link", "real", "cycle"].map(|name| folder.path().join(name));
        symlink("real", &link).unwrap();
        write(&link).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(real).unwrap(), HALF);
        symlink("cycle", &cycle).unwrap();
        assert!(write(&cycle).unwrap_err().to_string().contains("symbolic links"));
    }

    #[test]
    fn pipes_and_open_descriptors_are_written_directly() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
        let received = std::thread::scope(|scope| {
            let reader = scope.spawn(|| fs::read(&fifo).unwrap());
            write(&fifo).unwrap();
            reader.join().unwrap()
        });
        assert_eq!(received, HALF);
        assert!(fs::metadata(&fifo).unwrap().file_type().is_fifo());

        let redirected = File::create(folder.path().join("redirected")).unwrap();
        write(Path::new(&format!("/dev/fd/{}", redirected.as_raw_fd()))).unwrap();
        assert_eq!(redirected.metadata().unwrap().len(), 2);
        assert_eq!(regular_target(Path::new("/dev/null")).unwrap(), None);
    }

    #[test]
    fn an_impossible_path_fails_at_once() {
        let folder = tempfile::tempdir().unwrap();
        for path in [folder.path().to_owned(), folder.path().join("absent/speech.wav")] {
            let error = AudioFile::create(&path, AudioFormat::Wav, 16_000, None).err().unwrap();
            assert!(error.to_string().starts_with(&format!("can't write {}", path.display())));
        }
    }
}
