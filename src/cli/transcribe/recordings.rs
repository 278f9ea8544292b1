//! The recordings that the arguments name, and those that are found in folders.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use walkdir::{DirEntry, WalkDir};

use crate::audio::has_media_signature;
use crate::cli::inputs::InputFiles;
use crate::cli::is_dash;
use crate::cli::terminal::shown;

/// Extensions of audio and video files. `ts` and `mts` are left to the content, since TypeScript
/// has them too.
const MEDIA_EXTENSIONS: &str = "3gp aac ac3 aif aifc aiff amr ape asf au avi caf dss dts eac3 ec3 flac \
                                flv m2ts m4a m4b m4v mka mkv mov mp2 mp3 mp4 mpc mpeg mpg mpga oga ogg \
                                ogv opus sph vob w64 wav wave webm wma wmv wv";
const RAW_EXTENSIONS: &str = "alaw pcm raw sln ulaw";
/// Photographs that start as MP4 files do.
const PHOTO_EXTENSIONS: &str = "avif cr3 heic heif";

pub struct InputRecording {
    pub path: PathBuf,
    /// Its place in a folder of results, still with its own extension.
    pub name: PathBuf,
    /// Its path from the root, which is the same however its folder was reached.
    pub location: PathBuf,
}

impl InputRecording {
    fn new(path: PathBuf, name: PathBuf) -> Result<Self> {
        let whole =
            std::path::absolute(if is_dash(&path) { Path::new("/dev/stdin") } else { &path })?;
        let real = || Some(whole.parent()?.canonicalize().ok()?.join(whole.file_name()?));
        Ok(Self { location: real().unwrap_or_else(|| normalized(&whole)), path, name })
    }
}

/// An absolute path with each `..` applied, whether or not its folders exist.
pub fn normalized(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    plain
}

pub struct Recordings {
    pub list: Vec<InputRecording>,
    /// Whether some argument is a folder.
    pub from_folder: bool,
}

impl Recordings {
    /// `is_raw` says that the recordings are headerless PCM.
    pub fn find(arguments: &[PathBuf], is_raw: bool) -> Result<Self> {
        if arguments.iter().filter(|file| is_dash(file)).count() > 1 {
            bail!("standard input (-) can be read only once");
        }
        let mut found = Self { list: Vec::new(), from_folder: false };
        for path in arguments {
            if is_dash(path) || !path.is_dir() {
                let name = path.file_name().filter(|_| !is_dash(path)).unwrap_or("stdin".as_ref());
                found.list.push(InputRecording::new(path.clone(), name.into())?);
            } else if arguments.len() == 1 {
                found.walk(path, Path::new(""), is_raw)?;
            } else {
                // Beside other arguments, a folder keeps its own name in the results.
                let whole = std::path::absolute(path)?;
                found.walk(path, whole.file_name().unwrap_or_default().as_ref(), is_raw)?;
            }
        }
        if found.list.is_empty() {
            bail!("there are no recordings in {}", shown(&arguments[0]));
        }
        Ok(found)
    }

    pub fn files(&self) -> InputFiles {
        InputFiles::new(self.list.iter().map(|recording| &recording.path))
    }

    fn walk(&mut self, folder: &Path, prefix: &Path, is_raw: bool) -> Result<()> {
        self.from_folder = true;
        let is_hidden = |entry: &DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
        let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry)) {
            let path = match entry {
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) if entry.file_type().is_file() && is_recording(entry.path(), is_raw) => {
                    entry.into_path()
                }
                Ok(entry) => {
                    tracing::debug!("{} is not a recording", shown(entry.path()));
                    continue;
                }
                // A link to a folder that is being walked leads to nothing new.
                Err(error) if error.loop_ancestor().is_some() => continue,
                // It fails later, as any file does that can't be opened.
                Err(error) => error.path().unwrap_or(folder).to_owned(),
            };
            let name = prefix.join(path.strip_prefix(folder)?);
            self.list.push(InputRecording::new(path, name)?);
        }
        Ok(())
    }
}

fn is_recording(file: &Path, is_raw: bool) -> bool {
    if is_raw {
        return has_extension(file, RAW_EXTENSIONS);
    }
    // Text can start like a recording: "The free" does, as an MP4 file.
    has_extension(file, MEDIA_EXTENSIONS)
        || !has_extension(file, PHOTO_EXTENSIONS)
            && holds_binary_data(file)
            && has_media_signature(file)
}

/// Whether writing text to `file` might cost a recording.
pub fn looks_like_recording(file: &Path) -> bool {
    has_extension(file, MEDIA_EXTENSIONS)
        || has_extension(file, RAW_EXTENSIONS)
        || holds_binary_data(file)
}

fn has_extension(file: &Path, extensions: &str) -> bool {
    let extension = file.extension().unwrap_or_default();
    extensions.split(' ').any(|listed| extension.eq_ignore_ascii_case(listed))
}

/// Audio has zero bytes early on, even headerless or in a format that can't be decoded. Text has
/// them only as UTF-16, after a byte order mark.
fn holds_binary_data(file: &Path) -> bool {
    let mut head = Vec::new();
    file.is_file()
        && File::open(file).and_then(|file| file.take(4096).read_to_end(&mut head)).is_ok()
        && head.contains(&0)
        && !matches!(head[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..])
}
