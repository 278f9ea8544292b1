//! Where transcripts are written.
//!
//! Text reaches a file as it is made, so an interrupted run keeps it. A file that is already there
//! is replaced only by a whole result, which gathers in `NAME.partial` until then.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::is_dash;
use super::layout::TranscriptFormat;
use crate::cli::inputs::InputFiles;
use crate::cli::terminal;

/// Extensions of audio and video files. An output with one of them is refused.
const MEDIA_EXTENSIONS: &str = "3gp aac ac3 aif aifc aiff amr ape au avi caf flac flv m4a m4b m4v mka \
                                mkv mov mp2 mp3 mp4 mpeg mpg oga ogg ogv opus pcm raw w64 wav wave \
                                webm wma wmv wv";

pub struct Destination {
    format: TranscriptFormat,
    place: OutputTarget,
    open: Option<OutputFile>,
    /// How many of the recordings that belong in `open` were transcribed whole, and how many
    /// weren't.
    whole: usize,
    broken_off: usize,
}

enum OutputTarget {
    Stdout,
    OneFile(PathBuf),
    FileEach(Vec<PathBuf>),
}

struct OutputFile {
    file: File,
    path: PathBuf,
    /// The earlier file that `path` is to replace.
    replaces: Option<PathBuf>,
}

impl Destination {
    /// Checks all that can be checked before the work begins.
    pub fn new(
        output: Option<&Path>,
        inputs: &[PathBuf],
        format: TranscriptFormat,
    ) -> Result<Self> {
        let place = match output.filter(|path| !is_dash(path)) {
            Some(dir) if dir.is_dir() || dir.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                fs::create_dir_all(dir).with_context(|| format!("can't make {}", dir.display()))?;
                OutputTarget::FileEach(
                    names(inputs, format)?.iter().map(|name| dir.join(name)).collect(),
                )
            }
            _ if inputs.len() > 1
                && matches!(format, TranscriptFormat::Srt | TranscriptFormat::Vtt) =>
            {
                bail!(
                    "each recording needs its own subtitles: give -o a folder, such as subtitles/"
                )
            }
            Some(file) => OutputTarget::OneFile(file.to_owned()),
            None => OutputTarget::Stdout,
        };
        let inputs = InputFiles::new(inputs);
        for target in place.files() {
            let (shown, folder) =
                (target.display(), std::path::absolute(target)?.with_file_name(""));
            inputs.check_output(target)?;
            if is_named_as_media(target) || holds_binary_data(target) {
                bail!(
                    "{shown} looks like a recording; give -o a name for the text, such as talk.txt"
                );
            } else if !folder.is_dir() {
                bail!("can't write {shown}: there is no folder {}", folder.display());
            }
        }
        Ok(Self { format, place, open: None, whole: 0, broken_off: 0 })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.place, OutputTarget::Stdout) && io::stdout().is_terminal()
    }

    /// Appends text of the recording at `index`.
    pub fn write(&mut self, index: usize, text: &str) -> Result<()> {
        let target = match &self.place {
            OutputTarget::Stdout => return terminal::print(text),
            OutputTarget::OneFile(file) => file,
            OutputTarget::FileEach(files) => &files[index],
        };
        let output = match &mut self.open {
            Some(output) => output,
            empty => empty.insert(OutputFile::create(target)?),
        };
        let written = output.file.write_all(text.as_bytes());
        written.with_context(|| format!("can't write {}", output.path.display()))
    }

    /// Notes a recording that failed with no text at all.
    pub fn skip_file(&mut self) -> Result<()> {
        let shares_lines = self.format == TranscriptFormat::Text
            && !matches!(self.place, OutputTarget::FileEach(_));
        if shares_lines {
            self.write(0, "\n")?;
        }
        self.end_file(false)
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
        } else if let Some(OutputFile { file, path, replaces: Some(target) }) = self.open.take() {
            let replace = || file.sync_all().and_then(|()| fs::rename(&path, &target));
            replace().with_context(|| format!("can't replace {}", target.display()))?;
        }
        Ok(())
    }

    /// Closes the open file, and leaves any earlier one as it was.
    pub fn abandon(&mut self) {
        let Some(OutputFile { path, replaces, .. }) = self.open.take() else { return };
        let kept = replaces.map(|old| format!("; {} is unchanged", old.display()));
        tracing::warn!("The text so far is in {}{}", path.display(), kept.unwrap_or_default());
    }
}

impl OutputTarget {
    fn files(&self) -> &[PathBuf] {
        match self {
            Self::Stdout => &[],
            Self::OneFile(file) => std::slice::from_ref(file),
            Self::FileEach(files) => files,
        }
    }
}

impl OutputFile {
    fn create(target: &Path) -> Result<Self> {
        let has_content = fs::metadata(target).is_ok_and(|old| old.is_file() && old.len() > 0);
        let is_device = target.starts_with("/dev") && !target.starts_with("/dev/shm");
        let replaces = (has_content && !is_device).then(|| target.canonicalize()).transpose()?;
        let path =
            replaces.as_ref().map_or(target.to_owned(), |old| old.with_added_extension("partial"));
        let open = || {
            let mut options = File::options();
            let file = options
                .create(true)
                .write(true)
                .append(is_device)
                .truncate(!is_device)
                .open(&path)?;
            if let Some(old) = &replaces {
                file.set_permissions(fs::metadata(old)?.permissions())?;
            }
            io::Result::Ok(file)
        };
        let file = open().with_context(|| format!("can't write {}", path.display()))?;
        Ok(Self { file, path, replaces })
    }
}

fn is_named_as_media(file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    MEDIA_EXTENSIONS.split(' ').any(|media| extension.eq_ignore_ascii_case(media))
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

/// `talk.srt` for `talk.wav`, or `talk.wav.srt` if some recordings differ only in extension.
fn names(inputs: &[PathBuf], format: TranscriptFormat) -> Result<Vec<PathBuf>> {
    let name = |input: &PathBuf| {
        PathBuf::from(input.file_name().filter(|_| !is_dash(input)).unwrap_or("stdin".as_ref()))
    };
    let repeated = |names: &[PathBuf]| {
        let mut seen = HashSet::new();
        names.iter().find(|name| !seen.insert(*name)).cloned()
    };
    let extension = format.extension();
    let short: Vec<_> = inputs.iter().map(|input| name(input).with_extension(extension)).collect();
    if repeated(&short).is_none() {
        return Ok(short);
    }
    let long: Vec<_> =
        inputs.iter().map(|input| name(input).with_added_extension(extension)).collect();
    if let Some(name) = repeated(&long) {
        bail!(
            "two recordings would both be written to {}; give them different names",
            name.display()
        );
    }
    Ok(long)
}
