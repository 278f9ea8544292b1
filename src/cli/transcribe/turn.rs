//! Writes one recording's transcript as it arrives, in each format.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};

use super::batch::BatchEvent;
use super::destination::Destination;
use super::interrupt::{Interrupt, is_stream};
use super::layout::TranscriptLayout;
use crate::cli::terminal;

pub const SIGNAL_POLL: Duration = Duration::from_millis(50);

pub struct FileTurn<'a> {
    /// The recording's place among all of them, skipped ones included.
    pub index: usize,
    pub file: &'a Path,
    /// For the progress bar.
    pub label: String,
    pub is_batch: bool,
    pub renderings: Vec<Rendering<'a>>,
}

/// One format of the transcript that is being written.
pub struct Rendering<'a> {
    pub layout: TranscriptLayout,
    pub destination: &'a mut Destination,
}

/// How one file's turn ended.
pub enum Outcome {
    Done,
    Failed(anyhow::Error),
    /// Holds the signal's number.
    Interrupted(i32),
}

impl FileTurn<'_> {
    pub fn follow(self, events: &Receiver<BatchEvent>, interrupt: &Interrupt) -> Result<Outcome> {
        let Self { index, file, label, is_batch, mut renderings } = self;
        let bar = terminal::progress_bar(None, "{prefix} {wide_bar} {pos}/{len} s, {eta} left")?;
        if renderings
            .iter()
            .any(|it| it.destination.is_terminal() && it.layout.writes_partial_lines())
        {
            // The bar would be drawn over the text.
            bar.finish_and_clear();
        }
        bar.set_prefix(label);
        let (mut so_far, mut ended_by) = (None, None);
        let outcome = loop {
            if let Some(signal) = interrupt.take() {
                if !is_stream(file) || ended_by.replace(signal).is_some() {
                    break Outcome::Interrupted(signal);
                }
                interrupt.end_streams();
                tracing::info!("Finishing the audio that has arrived; Ctrl-C again stops at once");
            }
            match events.recv_timeout(SIGNAL_POLL) {
                Ok(BatchEvent::Segment(segment, status)) => {
                    bar.set_length(status.length.unwrap_or(status.metadata.duration) as u64);
                    bar.set_position(segment.end as u64);
                    for Rendering { layout, destination } in &mut renderings {
                        destination.write(index, &layout.push(segment.clone()))?;
                    }
                    so_far = Some(status.metadata);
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
        if let (Some(_), Outcome::Failed(error)) = (ended_by, &outcome) {
            tracing::error!("{}: {error:#}", file.display());
        }
        let outcome = ended_by.map_or(outcome, Outcome::Interrupted);
        let whole = matches!(outcome, Outcome::Done);
        for warning in so_far.iter().flat_map(|metadata| &metadata.warnings) {
            tracing::warn!("{}: {warning}", file.display());
        }
        for Rendering { layout, destination } in renderings {
            match so_far.clone() {
                Some(mut metadata) => {
                    metadata.cut_short |= !whole;
                    let needs_break = is_batch && layout.has_turns();
                    destination.write(index, &layout.finish(file, metadata)?)?;
                    if needs_break {
                        destination.blank_line()?;
                    }
                    destination.end_file(whole)?;
                }
                // A failed file gets an empty line, so that line N of the output is still file N.
                None if is_batch && matches!(outcome, Outcome::Failed(_)) => {
                    destination.blank_line()?;
                    destination.end_file(false)?;
                }
                None => {}
            }
        }
        Ok(outcome)
    }
}
