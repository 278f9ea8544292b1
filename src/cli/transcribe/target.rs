//! Which file each transcript goes to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::layout::TranscriptFormat;
use super::recordings::{Recordings, looks_like_recording};
use crate::cli::inputs::InputFiles;
use crate::cli::is_dash;

pub enum OutputTarget {
    Stdout,
    OneFile(PathBuf),
    /// One for each recording, in their order.
    FileEach(Vec<PathBuf>),
}

impl OutputTarget {
    /// The target of each format. This checks all that can be checked before the work begins.
    pub fn of_formats(
        output: Option<&Path>,
        recordings: &Recordings,
        formats: &[TranscriptFormat],
    ) -> Result<Vec<Self>> {
        let output = output.filter(|path| !is_dash(path));
        let folder = output.filter(|path| {
            let wants_folder = recordings.from_folder || formats.len() > 1;
            path.is_dir()
                || path.as_os_str().as_encoded_bytes().ends_with(b"/")
                || wants_folder && path.extension().is_none() && !path.exists()
        });
        let targets = match (folder, formats) {
            (Some(folder), _) => {
                let each = |&format| Ok(Self::FileEach(files_in(folder, recordings, format)?));
                formats.iter().map(each).collect::<Result<_>>()?
            }
            (None, [_, _, ..]) => {
                bail!("each format needs its own file: give -o a folder, such as out/")
            }
            (None, [TranscriptFormat::Srt | TranscriptFormat::Vtt])
                if recordings.list.len() > 1 =>
            {
                bail!(
                    "each recording needs its own subtitles: give -o a folder, such as subtitles/"
                )
            }
            (None, _) => vec![output.map_or(Self::Stdout, |file| Self::OneFile(file.to_owned()))],
        };
        let inputs = InputFiles::new(recordings.list.iter().map(|recording| &recording.path));
        for file in targets.iter().flat_map(Self::files) {
            let (shown, parent) = (file.display(), std::path::absolute(file)?.with_file_name(""));
            inputs.check_output(file)?;
            if looks_like_recording(file) {
                bail!(
                    "{shown} looks like a recording; give -o a name for the text, such as talk.txt"
                );
            } else if folder.is_none() && !parent.is_dir() {
                bail!("can't write {shown}: there is no folder {}", parent.display());
            }
        }
        if let Some(folder) = folder {
            make_folder(folder)?;
        }
        Ok(targets)
    }

    /// The file of the recording at `index`, or `None` for standard output.
    pub fn file(&self, index: usize) -> Option<&Path> {
        match self {
            Self::Stdout => None,
            Self::OneFile(file) => Some(file),
            Self::FileEach(files) => Some(&files[index]),
        }
    }

    fn files(&self) -> &[PathBuf] {
        match self {
            Self::Stdout => &[],
            Self::OneFile(file) => std::slice::from_ref(file),
            Self::FileEach(files) => files,
        }
    }
}

pub fn make_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("can't make {}", folder.display()))
}

/// `talk.srt` for `talk.wav`, or `talk.wav.srt` if some recordings differ only in extension. In a
/// walked folder only those get the long name, so that a new file doesn't rename all the results.
fn files_in(
    folder: &Path,
    recordings: &Recordings,
    format: TranscriptFormat,
) -> Result<Vec<PathBuf>> {
    let names = || recordings.list.iter().map(|recording| &recording.name);
    let short: Vec<_> = names().map(|name| name.with_extension(format.extension())).collect();
    let clashes = are_repeated(&short);
    let all_are_long = !recordings.from_folder && clashes.contains(&true);
    let file = |((name, short), clashes): ((&PathBuf, PathBuf), bool)| {
        let long = name.with_added_extension(format.extension());
        folder.join(if clashes || all_are_long { long } else { short })
    };
    let files: Vec<_> = names().zip(short).zip(clashes).map(file).collect();
    if let Some(index) = are_repeated(&files).iter().position(|&repeated| repeated) {
        let file = files[index].display();
        bail!("two recordings would both be written to {file}; give them different names");
    }
    Ok(files)
}

fn are_repeated(paths: &[PathBuf]) -> Vec<bool> {
    let mut counts = HashMap::new();
    paths.iter().for_each(|path| *counts.entry(path).or_insert(0) += 1);
    paths.iter().map(|path| counts[path] > 1).collect()
}
