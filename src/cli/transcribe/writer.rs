//! Writes one recording's transcript as it arrives, in each format.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};

use super::batch::BatchEvent;
use super::destination::Destination;
use super::interrupt::{Interrupt, is_stream};
use super::layout::{TranscriptFormat, TranscriptLayout, failure_line};
use crate::cli::terminal::{self, one_line, shown};
use crate::engine::TranscriptUpdate;
use crate::text::Segment;

pub const SIGNAL_POLL: Duration = Duration::from_millis(50);

pub struct FileWriter<'a> {
    pub file: &'a Path,
    /// For the progress bar.
    pub label: String,
    /// Whether a terminal gets a line for each segment, above the progress bar.
    pub is_long: bool,
    /// Whether other recordings are written to the same destination.
    pub is_shared: bool,
    pub destinations: &'a mut [Destination],
}

/// How the work on one file ended.
pub enum Outcome {
    Done,
    Skipped,
    Failed(anyhow::Error),
    /// Holds the signal's number.
    Interrupted(i32),
}

impl FileWriter<'_> {
    /// An error is one in writing.
    pub fn follow(self, events: &Receiver<BatchEvent>, interrupt: &Interrupt) -> Result<Outcome> {
        let Self { file, label, is_long, is_shared, destinations } = self;
        let layout =
            |to: &Destination| TranscriptLayout::new(to.format, is_long && to.is_terminal());
        let mut renderings: Vec<_> = destinations.iter_mut().map(|to| (layout(to), to)).collect();
        let bar = terminal::progress_bar(None, "{prefix} {wide_bar} {pos}/{len} s, {eta} left")?;
        if renderings.iter().any(|(layout, to)| to.is_terminal() && layout.writes_partial_lines()) {
            // The bar would be drawn over the text.
            bar.finish_and_clear();
        }
        bar.set_prefix(label);
        let mut write = |segment: &Segment| {
            renderings
                .iter_mut()
                .try_for_each(|(layout, to)| to.write(&layout.push(segment.clone())))
        };
        let (mut so_far, mut ended_by, mut drafts) = (None, None, Vec::new());
        let outcome = loop {
            if let Some(signal) = interrupt.take() {
                if !is_stream(file) || ended_by.replace(signal).is_some() {
                    break Outcome::Interrupted(signal);
                }
                interrupt.end_streams();
                tracing::info!("Finishing the audio that has arrived; Ctrl-C again stops at once");
            }
            match events.recv_timeout(SIGNAL_POLL) {
                Ok(BatchEvent::Progress { reached, length }) => {
                    bar.set_length(length.unwrap_or(reached) as u64);
                    bar.set_position(bar.position().max(reached as u64));
                }
                Ok(BatchEvent::Text(update, metadata)) => {
                    match update {
                        TranscriptUpdate::Draft(segment) => drafts.push(segment),
                        TranscriptUpdate::Segment(segment) => {
                            drafts.clear();
                            write(&segment)?;
                        }
                    }
                    so_far = Some(metadata);
                }
                Ok(BatchEvent::End(metadata)) => {
                    so_far = Some(metadata);
                    break Outcome::Done;
                }
                Ok(BatchEvent::Failure(error)) => break Outcome::Failed(error.into()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("a transcribing thread has stopped"),
            }
        };
        bar.finish_and_clear();
        if let Outcome::Interrupted(_) = outcome {
            // The text is kept, though its speakers were never found.
            drafts.iter().try_for_each(write)?;
        }
        let is_whole = matches!(outcome, Outcome::Done) && ended_by.is_none();
        let error = if let Outcome::Failed(error) = &outcome { Some(error) } else { None };
        for (layout, destination) in renderings {
            if let Some(mut metadata) = so_far.clone() {
                metadata.cut_short |= !is_whole;
                let needs_break = is_shared && layout.has_speakers();
                destination.write(&layout.finish(file, metadata, error)?)?;
                if needs_break {
                    destination.write("\n")?;
                }
            } else if let Some(error) = error {
                write_failure(destination, is_shared, file, error)?;
            }
        }
        // Only now has the text's line ended, which a terminal shares with the warnings.
        for warning in so_far.iter().flat_map(|metadata| &metadata.warnings) {
            tracing::warn!("{}: {}", shown(file), one_line(warning));
        }
        if let (Some(_), Some(error)) = (ended_by, error) {
            tracing::error!("{}", about(file, error));
        }
        Ok(ended_by.map_or(outcome, Outcome::Interrupted))
    }
}

/// Gives a file that failed before any text its line, so that line N of the output is still file N.
/// A recording's own file is not made.
pub fn write_failure(
    destination: &mut Destination,
    is_shared: bool,
    file: &Path,
    error: &anyhow::Error,
) -> Result<()> {
    match destination.format {
        TranscriptFormat::Json if is_shared || destination.is_stdout() => {
            destination.write(&failure_line(file, error))
        }
        TranscriptFormat::Text if is_shared => destination.write("\n"),
        _ => Ok(()),
    }
}

/// The message for a file that failed.
pub fn about(file: &Path, error: &anyhow::Error) -> String {
    one_line(format_args!("{}: {error:#}", file.display()))
}
