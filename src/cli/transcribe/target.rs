//! What `--output` means.

use std::path::Path;

use anyhow::{Result, bail};

use super::layout::TranscriptFormat;
use super::recordings::{Recordings, looks_like_recording};
use crate::audio::regular_target;
use crate::cli::inputs::InputFiles;
use crate::cli::is_dash;
use crate::cli::output_file::partial_of;
use crate::cli::terminal::shown;

#[derive(Clone, Copy)]
pub enum OutputTarget<'a> {
    /// One file for all the recordings, or else standard output.
    Shared(Option<&'a Path>),
    /// A file for each recording and format.
    Folder(&'a Path),
}

impl<'a> OutputTarget<'a> {
    /// This checks all that can be checked before the work begins.
    pub fn of(
        output: Option<&'a Path>,
        recordings: &Recordings,
        formats: &[TranscriptFormat],
        skips_existing: bool,
    ) -> Result<Self> {
        let output = output.filter(|path| !is_dash(path));
        let folder = output.filter(|path| {
            let wants_folder = recordings.from_folder || formats.len() > 1;
            path.is_dir()
                || path.as_os_str().as_encoded_bytes().ends_with(b"/")
                || wants_folder && path.extension().is_none() && !path.exists()
        });
        let is_one = recordings.list.len() == 1;
        match (folder, formats) {
            (Some(folder), _) => return Ok(Self::Folder(folder)),
            (_, [_, _, ..]) => {
                bail!("each format needs its own file: give -o a folder, such as out/")
            }
            (_, [TranscriptFormat::Srt | TranscriptFormat::Vtt]) if !is_one => bail!(
                "each recording needs its own subtitles: give -o a folder, such as subtitles/"
            ),
            _ if skips_existing && !(is_one && output.is_some()) => bail!(
                "--skip-existing needs a file for each recording: give -o a folder, such as out/"
            ),
            _ => {}
        }
        if let Some(file) = output {
            check_output(file, &recordings.files())?;
            let parent = std::path::absolute(file)?.with_file_name("");
            if !parent.is_dir() {
                bail!("can't write {}: there is no folder {}", shown(file), shown(&parent));
            }
        }
        Ok(Self::Shared(output))
    }
}

/// Refuses to put text where that might cost a recording.
pub fn check_output(file: &Path, inputs: &InputFiles) -> Result<()> {
    inputs.check_output(file)?;
    if let Ok(Some(target)) = regular_target(file) {
        inputs.check_output(&partial_of(&target))?;
    }
    if looks_like_recording(file) {
        bail!(
            "{} looks like a recording; give -o a name for the text, such as talk.txt",
            shown(file)
        );
    }
    Ok(())
}
