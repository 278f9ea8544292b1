//! What the scheduler asks of a family.

use std::num::NonZeroUsize;

use anyhow::{Result, bail};

use super::job::{Job, JobOutput};

/// The part of a family that the scheduler drives. Slots count from 0 to the plan's number.
///
/// Work that is slow and serves one job, such as an encoder pass or a prefill, is a *prompt*. It
/// belongs in [`Self::start`] or [`Self::prefill`], which the scheduler spaces out between steps.
/// Inside [`Self::step`] it would stall every other job.
///
/// A job may hold several slots. [`Self::prefill`] and [`Self::step`] name it by the first.
pub trait Model {
    /// How many slots the job decodes in, such as one for each beam. It gets them all at once.
    fn slots_needed(&self, _job: &Job) -> NonZeroUsize {
        NonZeroUsize::MIN
    }

    /// Identifies the start of the job's prompt, if the model keeps its KV after
    /// [`Self::release`]. A job passes over the slots whose last job had another key.
    ///
    /// The key is only a hint: `start` must check what the slot holds before reusing it.
    fn prefix_key(&self, _job: &Job) -> Option<u64> {
        None
    }

    /// Puts a job in its slots and runs its first prompt, after which it is ready for a step.
    ///
    /// There are [`Self::slots_needed`] of them, and they need not be neighbours.
    fn start(&mut self, slots: &[usize], job: Job) -> Result<()>;

    /// The positions of padding that `job` would add to one prompt with `batch`, such as a pass of an
    /// encoder. `None` if it can't join it. A job that can't join an empty batch always starts alone.
    fn padding_to_join(&self, _batch: &[NewJob], _job: &Job) -> Option<usize> {
        None
    }

    /// Starts jobs as one prompt, and reports on each in the same order. Unless
    /// [`Self::padding_to_join`] allows more, there is one.
    fn start_batch(&mut self, batch: Vec<NewJob>) -> Vec<Result<()>> {
        batch.into_iter().map(|NewJob { slots, job }| self.start(&slots, job)).collect()
    }

    /// Runs the prompt that the slot asked for with [`Next::Prefill`].
    fn prefill(&mut self, slot: usize) -> Result<StepResult> {
        bail!("slot {slot} has no prompt to run")
    }

    /// Advances these slots by one token each, and reports on each in the same order.
    ///
    /// An inner error fails one job, and an outer error fails all of them. A slot that is in use
    /// but not listed is waiting for a prompt or for its reader, and must be left as it is.
    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<StepResult>>>;

    /// Frees a slot whose job has finished, failed (even in `start`) or been cancelled. It is
    /// called for each of the job's slots.
    fn release(&mut self, slot: usize) -> Result<()>;

    /// The KV positions that running jobs hold.
    fn cached_positions(&self) -> usize {
        0
    }
}

/// A job that is about to start, and the slots that it was given.
pub struct NewJob {
    pub slots: Vec<usize>,
    pub job: Job,
}

/// What a step or a prefill gave one job.
pub struct StepResult {
    pub outputs: Vec<JobOutput>,
    pub next: Next,
}

impl StepResult {
    pub fn without_output(next: Next) -> Self {
        Self { outputs: Vec::new(), next }
    }

    pub fn last(output: JobOutput) -> Self {
        Self { outputs: vec![output], next: Next::Done }
    }
}

/// What a job needs from the scheduler next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Step,
    /// A call to [`Model::prefill`]. The job keeps its slot, and sits out the steps until then.
    Prefill,
    Done,
}
