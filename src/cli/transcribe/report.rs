//! Writes a batch's results in order, and counts them.

use std::fmt;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};

use anyhow::{Result, bail};

use super::batch::{Batch, BatchEvent};
use super::destination::Destination;
use super::interrupt::Interrupt;
use super::queue::{Action, Job};
use super::writer::{FileWriter, Outcome, SIGNAL_POLL, about, write_failure};

pub struct Report {
    /// Where all the results go, unless each has its own file in a folder.
    shared: Option<Destination>,
    /// Whether a failure is only counted, and doesn't end the command.
    is_batch: bool,
    /// How many recordings were queued.
    queued: usize,
    /// How many of them have been begun.
    begun: usize,
    tally: Tally,
}

struct Tally {
    done: usize,
    skipped: usize,
    failed: usize,
}

impl Report {
    /// Of `count` recordings, those that are not `queued` were skipped.
    pub fn new(shared: Option<Destination>, is_batch: bool, count: usize, queued: usize) -> Self {
        Self {
            shared,
            is_batch,
            queued,
            begun: 0,
            tally: Tally { done: 0, skipped: count - queued, failed: 0 },
        }
    }

    /// Writes every job's results, and gives the signal that stopped it, if one did. `is_long` is as
    /// in [`FileWriter`].
    pub fn follow(
        &mut self,
        batch: &Batch,
        is_long: bool,
        interrupt: &Interrupt,
    ) -> Result<Option<i32>> {
        loop {
            let (job, events) = match batch.jobs.recv_timeout(SIGNAL_POLL) {
                Ok(job) => job,
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => match interrupt.take() {
                    None => continue,
                    signal => return Ok(signal),
                },
            };
            if let Some(signal) = self.write(job, &events, is_long, interrupt)? {
                return Ok(Some(signal));
            }
        }
    }

    /// Like [`Self::follow`], for one job.
    pub fn write(
        &mut self,
        Job { file, action }: Job,
        events: &Receiver<BatchEvent>,
        is_long: bool,
        interrupt: &Interrupt,
    ) -> Result<Option<i32>> {
        self.begun += 1;
        let label = format!("{} of {}", self.begun, self.queued);
        let is_shared = self.is_batch && self.is_shared();
        let destinations = self.shared.as_mut_slice();
        let writer = FileWriter { file: &file, label, is_long, is_shared, destinations };
        match carry_out(action, writer, events, interrupt)? {
            Outcome::Done => self.tally.done += 1,
            Outcome::Skipped => self.tally.skipped += 1,
            Outcome::Failed(error) if !self.is_batch => bail!(about(&file, &error)),
            Outcome::Failed(error) => {
                tracing::error!("{}", about(&file, &error));
                self.tally.failed += 1;
            }
            Outcome::Interrupted(signal) => return Ok(Some(signal)),
        }
        Ok(None)
    }

    /// Whether all the results go to one place, and so must come in order.
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// Ends a command whose only file can't be read.
    pub fn refuse(mut self, file: &Path, error: anyhow::Error) -> Result<()> {
        self.shared.iter_mut().try_for_each(|to| write_failure(to, false, file, &error))?;
        bail!(about(file, &error))
    }

    pub fn interrupted(self) {
        drop(self.shared);
        if self.is_batch {
            tracing::warn!("Interrupted with {}", self.tally);
        }
    }

    /// Logs a batch's count, or gives it as an error if some file failed.
    pub fn finish(self) -> Result<()> {
        let Tally { done, skipped, failed } = self.tally;
        // A file that has every recording's line is whole, but with failures in it, it may be worth
        // less than the one that it would replace.
        if let Some(shared) =
            self.shared.filter(|it| done > 0 && (failed == 0 || !it.would_replace()))
        {
            shared.publish()?;
        }
        if failed > 0 {
            bail!("{failed} of {} files failed: {}", done + skipped + failed, self.tally);
        } else if self.is_batch {
            tracing::info!("{}", self.tally);
        }
        Ok(())
    }
}

/// An error ends the command. One in writing a recording's own files fails only that recording.
fn carry_out(
    action: Action,
    writer: FileWriter,
    events: &Receiver<BatchEvent>,
    interrupt: &Interrupt,
) -> Result<Outcome> {
    Ok(match action {
        Action::Skip => Outcome::Skipped,
        Action::Fail(error) => Outcome::Failed(error),
        Action::Transcribe(None) => writer.follow(events, interrupt)?,
        Action::Transcribe(Some(mut claim)) => {
            match (FileWriter { destinations: &mut claim.destinations, ..writer })
                .follow(events, interrupt)
            {
                Ok(Outcome::Done) => {
                    claim.publish().map_or_else(Outcome::Failed, |()| Outcome::Done)
                }
                outcome => outcome.unwrap_or_else(Outcome::Failed),
            }
        }
    })
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} done, {} skipped, {} failed", self.done, self.skipped, self.failed)
    }
}
