//! A folder of results, which any number of runs may share, one after another or at once.
//!
//! Each name belongs to one recording, which its [`Record`] gives. A recording gets the name that
//! it has already, or else the best of its [`names`] that is free.

mod names;
mod record;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

pub use self::names::first_choices;
use self::record::{Content, Record, RecordLock};
use super::destination::Destination;
use super::layout::TranscriptFormat;
use super::recordings::InputRecording;
use super::target::check_output;
use crate::cli::inputs::InputFiles;
use crate::cli::output_file::{partial_of, with_suffix};
use crate::cli::terminal::shown;

pub struct ResultFolder {
    /// Absolute, and with no link in it.
    root: PathBuf,
    formats: Vec<TranscriptFormat>,
    skips_existing: bool,
    inputs: InputFiles,
}

/// A recording that this run is to see done.
pub struct Request {
    pub recording: InputRecording,
    /// The rank of the best stem that it may take.
    pub first_choice: usize,
    /// The results that were there when the run began, and that it is to replace.
    pub outdated: Vec<FileStamp>,
}

/// An inode and its time, which tell a file from the one that replaces it.
type FileStamp = (u64, i64, i64);

/// What a first look at a recording's results shows.
pub struct Review {
    pub is_done: bool,
    /// A result that is taken for the recording's by its name alone.
    pub adopted: Option<PathBuf>,
}

pub enum Attempt {
    Claimed(Claim),
    /// Its results are all there.
    Done,
    /// Another run is at work on its name.
    Busy,
}

/// The name that a recording gets, and what is under that name now.
struct Location {
    stem: PathBuf,
    is_first_choice: bool,
    /// `None` if the name is free, or if its results have no record.
    record: Option<Record>,
    is_same_path: bool,
    /// The formats whose files were made from the recording as it is now.
    current: BTreeSet<TranscriptFormat>,
}

impl ResultFolder {
    pub fn create(
        folder: &Path,
        formats: Vec<TranscriptFormat>,
        skips_existing: bool,
        inputs: InputFiles,
    ) -> Result<Self> {
        let root = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
        let root = root.with_context(|| format!("can't make {}", shown(folder)))?;
        Ok(Self { root, formats, skips_existing, inputs })
    }

    /// Looks at a recording's results before any model is loaded.
    pub fn review(&self, request: &mut Request) -> Result<Review> {
        let content = Content::open(&request.recording.path)?;
        let location = self.location(request, &content)?;
        let results = location.current.iter().map(|&format| result_of(&location.stem, format));
        if !self.skips_existing {
            request.outdated = results.clone().filter_map(|result| stamp(&result)).collect();
        }
        let mut is_done = self.wanted(request, &location).is_empty();
        if is_done && Some(location.renewed(request, &content)?) != location.record {
            // This only brings the record up to date, which a read-only folder may refuse.
            is_done = matches!(
                self.claim_at(&location.stem, request, &content),
                Ok(Attempt::Done) | Err(_)
            );
        }
        Ok(Review { is_done, adopted: results.take(1).find(|_| location.record.is_none()) })
    }

    pub fn claim(&self, request: &Request) -> Result<Attempt> {
        let content = Content::open(&request.recording.path)?;
        self.claim_at(&self.location(request, &content)?.stem, request, &content)
    }

    fn claim_at(&self, stem: &Path, request: &Request, content: &Content) -> Result<Attempt> {
        let Some(lock) = RecordLock::try_acquire(stem)? else { return Ok(Attempt::Busy) };
        // Another run may have finished with this name since it was chosen.
        let location = self.location(request, content)?;
        if location.stem != stem {
            drop(lock);
            return self.claim_at(&location.stem, request, content);
        }
        let (wanted, record) =
            (self.wanted(request, &location), location.renewed(request, content)?);
        let results = wanted.iter().map(|&format| (result_of(stem, format), format));
        results.clone().try_for_each(|(result, _)| check_output(&result, &self.inputs))?;
        if location.record.as_ref() != Some(&record) {
            lock.write(&record)?;
        }
        let Some(&format) = wanted.first() else { return Ok(Attempt::Done) };
        if !location.is_first_choice && location.record.is_none() {
            let (file, result) = (shown(&request.recording.path), shown(&result_of(stem, format)));
            tracing::warn!("{file}: another recording has its name, so its result is {result}");
        }
        let destinations =
            results.map(|(file, format)| Destination::unopened(file, format)).collect();
        let (stem, keeps_replaced) = (location.stem, self.skips_existing);
        Ok(Attempt::Claimed(Claim { destinations, stem, record, keeps_replaced, lock }))
    }

    fn wanted(&self, request: &Request, location: &Location) -> Vec<TranscriptFormat> {
        let is_done = |format: &TranscriptFormat| {
            let stamp = stamp(&result_of(&location.stem, *format));
            location.current.contains(format)
                && stamp.is_some_and(|it| !request.outdated.contains(&it))
        };
        self.formats.iter().copied().filter(|format| !is_done(format)).collect()
    }

    fn location(&self, request: &Request, content: &Content) -> Result<Location> {
        let location = &request.recording.location;
        let stems = names::stems(&request.recording).into_iter().map(|stem| self.root.join(stem));
        let all: Vec<_> = stems.map(|stem| (Record::read(&stem), stem)).collect();
        let owner = |rank: usize| Some(all[rank].0.as_ref()?.location(&all[rank].1));
        let at = |rank: usize, record: Option<&Record>, current| Location {
            stem: all[rank].1.clone(),
            is_first_choice: rank == request.first_choice,
            record: record.cloned(),
            is_same_path: owner(rank).as_ref() == Some(location),
            current,
        };
        // A name is the recording's if it was given to this path, or to the same bytes at a path
        // that is gone. The longest goes first, since copies of one recording may have moved together.
        for is_same_path in [true, false] {
            for (rank, (record, stem)) in all.iter().enumerate().rev() {
                let (Some(record), Some(owner)) = (record, owner(rank)) else { continue };
                if if is_same_path { owner != *location } else { owner.exists() } {
                    continue;
                } else if content.equals(record.version, is_same_path)? {
                    return Ok(at(rank, Some(record), &existing(stem) - &record.stale));
                } else if is_same_path {
                    return Ok(at(rank, Some(record), BTreeSet::new()));
                }
            }
        }
        for (rank, (record, stem)) in all.iter().enumerate().skip(request.first_choice) {
            let is_first = rank == request.first_choice;
            // An extension can't tell it from a recording that has the same one.
            let is_pointless = names::has_extension(rank)
                && !is_first
                && owner(rank - 1).is_some_and(|rival| rival.extension() == location.extension());
            let results = existing(stem);
            if record.is_none() && is_first {
                // An earlier release kept no records, and a user may have copied the results alone.
                return Ok(at(
                    rank,
                    None,
                    if self.skips_existing { results } else { BTreeSet::new() },
                ));
            } else if !is_pointless && results.is_empty() && !has_partial(stem) {
                return Ok(at(rank, None, results));
            }
        }
        bail!("other recordings have all the names that it could get in {}", shown(&self.root))
    }
}

impl Location {
    /// The record that is true now.
    fn renewed(&self, request: &Request, content: &Content) -> Result<Record> {
        let earlier = self.record.as_ref().filter(|_| self.is_same_path).and_then(|it| it.version);
        let mut record =
            Record::new(&self.stem, &request.recording.location, content.version(earlier)?);
        record.stale = &existing(&self.stem) - &self.current;
        Ok(record)
    }
}

/// The sole right to write one recording's results, until it is dropped or the process dies.
pub struct Claim {
    pub destinations: Vec<Destination>,
    stem: PathBuf,
    record: Record,
    /// Whether a stale result is renamed and not lost, because the user asked to keep what exists.
    keeps_replaced: bool,
    lock: RecordLock,
}

impl Claim {
    pub fn publish(mut self) -> Result<()> {
        for destination in self.destinations.drain(..) {
            let result = result_of(&self.stem, destination.format);
            let is_stale = self.record.stale.remove(&destination.format);
            if is_stale && result.exists() {
                let fate = match self.keeps_replaced {
                    true => format!("is now {}", shown(&set_aside(&result)?)),
                    false => "is replaced".to_owned(),
                };
                let result = shown(&result);
                tracing::warn!("{result} has no record of the recording as it is now, and {fate}");
            }
            destination.publish()?;
            if is_stale {
                self.lock.write(&self.record)?;
            }
        }
        Ok(())
    }
}

/// Renames a file as `mv --backup=numbered` does.
fn set_aside(file: &Path) -> Result<PathBuf> {
    let mut names = (1..u32::MAX).map(|number| with_suffix(file, &format!("~{number}~")));
    let name = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
    fs::rename(file, &name).with_context(|| format!("can't rename {}", shown(file)))?;
    Ok(name)
}

fn result_of(stem: &Path, format: TranscriptFormat) -> PathBuf {
    with_suffix(stem, format.extension())
}

/// The formats that `stem` has a result in.
fn existing(stem: &Path) -> BTreeSet<TranscriptFormat> {
    let all = TranscriptFormat::value_variants().iter().copied();
    all.filter(|&format| result_of(stem, format).is_file()).collect()
}

fn has_partial(stem: &Path) -> bool {
    let mut all = TranscriptFormat::value_variants().iter();
    all.any(|&format| partial_of(&result_of(stem, format)).exists())
}

fn stamp(file: &Path) -> Option<FileStamp> {
    file.metadata().ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec()))
}
