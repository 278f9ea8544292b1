//! Where transcripts are written.
//!
//! Text reaches a file as it is made, so an interrupted run keeps it. A name that is taken, or that
//! tells a later run that the work is done, goes only to a whole result. That gathers in
//! `NAME.partial` until then.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::layout::TranscriptFormat;
use super::target::{OutputTarget, make_folder};
use crate::cli::terminal;

/// Where the transcripts in one format go.
pub struct Destination {
    pub format: TranscriptFormat,
    place: OutputTarget,
    /// Whether a recording that has its file already is left out.
    skips_existing: bool,
    open: Option<OutputFile>,
    /// How many of the recordings that belong in `open` were transcribed whole, and how many
    /// weren't.
    whole: usize,
    broken_off: usize,
}

struct OutputFile {
    file: File,
    path: PathBuf,
    /// The name that `path` gets once it is whole.
    final_path: Option<PathBuf>,
}

impl Destination {
    /// `count` is the number of recordings.
    pub fn new(
        place: OutputTarget,
        format: TranscriptFormat,
        skips_existing: bool,
        count: usize,
    ) -> Result<Self> {
        let has_file_each = matches!(
            (&place, count),
            (OutputTarget::FileEach(_), _) | (OutputTarget::OneFile(_), 1)
        );
        if skips_existing && !has_file_each {
            bail!(
                "--skip-existing needs a file for each recording: give -o a folder, such as out/"
            );
        }
        Ok(Self { format, place, skips_existing, open: None, whole: 0, broken_off: 0 })
    }

    /// Whether the recording at `index` is still to be written here.
    pub fn wants(&self, index: usize) -> bool {
        !(self.skips_existing && self.place.file(index).is_some_and(Path::is_file))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.place, OutputTarget::Stdout) && io::stdout().is_terminal()
    }

    /// Appends text of the recording at `index`.
    pub fn write(&mut self, index: usize, text: &str) -> Result<()> {
        let Some(target) = self.place.file(index) else { return terminal::print(text) };
        let output = match &mut self.open {
            Some(output) => output,
            empty => {
                let in_folder = matches!(self.place, OutputTarget::FileEach(_));
                target.parent().filter(|_| in_folder).map_or(Ok(()), make_folder)?;
                empty.insert(OutputFile::create(target, in_folder || self.skips_existing)?)
            }
        };
        let written = output.file.write_all(text.as_bytes());
        written.with_context(|| format!("can't write {}", output.path.display()))
    }

    /// Writes an empty line, if this is text that all the recordings share.
    pub fn blank_line(&mut self) -> Result<()> {
        let shares_lines = self.format == TranscriptFormat::Text
            && !matches!(self.place, OutputTarget::FileEach(_));
        if shares_lines { self.write(0, "\n") } else { Ok(()) }
    }

    pub fn end_file(&mut self, whole: bool) -> Result<()> {
        *(if whole { &mut self.whole } else { &mut self.broken_off }) += 1;
        if let OutputTarget::FileEach(_) = self.place { self.finish() } else { Ok(()) }
    }

    /// Closes the open file, and puts it in its place if it holds whole results only.
    pub fn finish(&mut self) -> Result<()> {
        let (whole, broken_off) =
            (std::mem::take(&mut self.whole), std::mem::take(&mut self.broken_off));
        if whole == 0 || broken_off > 0 {
            self.abandon();
        } else if let Some(OutputFile { file, path, final_path: Some(target) }) = self.open.take() {
            let replace = || file.sync_all().and_then(|()| fs::rename(&path, &target));
            replace().with_context(|| format!("can't write {}", target.display()))?;
        }
        Ok(())
    }

    /// Closes the open file, and leaves any earlier one as it was.
    pub fn abandon(&mut self) {
        let Some(OutputFile { path, final_path, .. }) = self.open.take() else { return };
        let kept = final_path
            .filter(|old| old.exists())
            .map(|old| format!("; {} is unchanged", old.display()));
        tracing::warn!("The text so far is in {}{}", path.display(), kept.unwrap_or_default());
    }
}

impl OutputFile {
    /// `only_whole` keeps a part of a result from getting the name `target` even if that is free.
    fn create(target: &Path, only_whole: bool) -> Result<Self> {
        let old = fs::metadata(target).ok();
        let is_device = target.starts_with("/dev") && !target.starts_with("/dev/shm");
        let final_path = match &old {
            _ if is_device => None,
            Some(old) if old.is_file() && (only_whole || old.len() > 0) => {
                Some(target.canonicalize()?)
            }
            None if only_whole => Some(target.to_owned()),
            _ => None,
        };
        let partial = final_path.as_ref().map(|path| path.with_added_extension("partial"));
        let path = partial.unwrap_or_else(|| target.to_owned());
        let open = || {
            let mut options = File::options();
            let file = options
                .create(true)
                .write(true)
                .append(is_device)
                .truncate(!is_device)
                .open(&path)?;
            if let Some(old) = old.filter(|_| final_path.is_some()) {
                file.set_permissions(old.permissions())?;
            }
            io::Result::Ok(file)
        };
        let file = open().with_context(|| format!("can't write {}", path.display()))?;
        Ok(Self { file, path, final_path })
    }
}
