//! The thread that owns a model, and the tickets through which callers reach it.

use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::pace::Pace;
use super::scheduler::{Event, Request, Scheduler};
use crate::families::{Capabilities, Job, JobOutput, Model};
use crate::options::Cancel;
use crate::plan::Plan;

/// Outputs that may wait for a reader before their request pauses: ten seconds or more of speech.
const UNREAD_OUTPUTS: usize = 512;
const STOPPED: &str = "the model's thread has stopped";

/// What the loop is doing, and running totals of what it has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub busy_slots: usize,
    pub waiting: usize,
    pub cached_positions: usize,
    /// Speech streams that the latest steps would keep in real time; `None` with no such steps.
    pub stream_limit: Option<usize>,
    pub device_lost: bool,
    pub steps: u64,
    /// One for each slot in each step.
    pub tokens: u64,
    /// In steps, sampling included.
    pub step_time: Duration,
    /// In starting requests: encoders and prompts.
    pub prefill_time: Duration,
}

pub struct Worker {
    /// `None` only while dropping.
    running: Option<(Sender<Request>, JoinHandle<()>)>,
    activity: Arc<Mutex<Activity>>,
    slots: usize,
    /// Each job that is queued or running holds a clone.
    census: Arc<()>,
}

impl Worker {
    /// Loads a model on a new thread, which then serves it until the worker is dropped.
    pub fn spawn(
        plan: &Plan,
        pace: Option<Pace>,
        load: impl FnOnce() -> Result<(Box<dyn Model>, Capabilities)> + Send + 'static,
    ) -> Result<(Self, Capabilities)> {
        // Each caller keeps a bounded number of requests in flight, which bounds this queue.
        let (requests, inbox) = channel();
        let (report, loaded) = sync_channel(1);
        let activity = Arc::new(Mutex::new(Activity::default()));
        let (slots, shared) = (plan.slots, Arc::clone(&activity));
        let thread =
            std::thread::Builder::new().name("model".to_owned()).spawn(move || match load() {
                Ok((model, capabilities)) => {
                    let _ = report.send(Ok(capabilities));
                    Scheduler::new(model, slots, pace, shared).serve(&inbox);
                }
                Err(error) => drop(report.send(Err(error))),
            })?;
        let worker =
            Self { running: Some((requests, thread)), activity, slots, census: Arc::default() };
        Ok((worker, loaded.recv().context(STOPPED)??))
    }

    pub fn submit(&self, job: Job) -> Result<JobHandle> {
        let (request, ticket) = JobHandle::for_job(job, UNREAD_OUTPUTS);
        let (requests, _) = self.running.as_ref().context(STOPPED)?;
        requests.send(request.counted_in(&self.census)).ok().context(STOPPED)?;
        Ok(ticket)
    }

    /// Whether another job would have to wait for a slot.
    pub fn is_full(&self) -> bool {
        Arc::strong_count(&self.census) > self.slots
    }

    pub fn has_failed(&self) -> bool {
        let stopped = self.running.as_ref().is_none_or(|(_, thread)| thread.is_finished());
        stopped || self.activity().device_lost
    }

    pub fn activity(&self) -> Activity {
        *self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting frees the graphs before the process unloads the libraries beneath them.
        if let Some((requests, thread)) = self.running.take() {
            drop(requests);
            let _ = thread.join();
        }
    }
}

/// A claim on one job's outputs. Dropping it cancels the job.
pub struct JobHandle {
    events: Receiver<Event>,
    dropped: Cancel,
}

impl JobHandle {
    pub(super) fn for_job(job: Job, unread_outputs: usize) -> (Request, Self) {
        let (sender, events) = sync_channel(unread_outputs);
        let dropped = Cancel::default();
        (Request::new(job, sender, dropped.clone()), Self { events, dropped })
    }

    /// Waits for the next output; `None` when the job has finished.
    pub fn wait(&self) -> Result<Option<JobOutput>> {
        self.events.recv().context(STOPPED)?
    }

    /// Like [`Self::wait`], or `None` if that would have to wait.
    pub fn poll(&self) -> Option<Result<Option<JobOutput>>> {
        match self.events.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(anyhow!(STOPPED))),
        }
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        self.dropped.set();
    }
}
