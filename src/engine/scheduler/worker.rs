//! The thread that owns a model and runs its scheduler.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Scheduler;
use super::activity::Activity;
use super::jobs::{Control, JobHandle, Priority, QueuedJob, Submission, THREAD_STOPPED};
use super::passes::PassScheduler;
use super::vitals::Vitals;
use crate::families::{Capabilities, Job, Network, TranscribeJob};
use crate::plan::Plan;

/// A job pauses when this many of its outputs are unread, which is ten seconds or more of speech.
const MAX_UNREAD_OUTPUTS: usize = 512;

pub struct Worker {
    /// `None` only while dropping.
    running: Option<(Sender<QueuedJob>, JoinHandle<()>)>,
    activity: Arc<Mutex<Activity>>,
    slots: usize,
    /// The most jobs in one step or pass.
    pub max_batch: usize,
    /// Each queued or running job holds a clone, and a running one holds one for each of its slots.
    in_flight: Arc<()>,
    /// The jobs of live sessions.
    live_jobs: Mutex<Vec<Weak<Control>>>,
}

impl Worker {
    /// Loads a model on a new thread, which then serves it until the worker is dropped. This
    /// thread does `meanwhile` as the model loads.
    pub fn spawn<T>(
        plan: &Plan,
        token_time: Option<Duration>,
        vitals: Arc<Vitals>,
        load: impl FnOnce() -> Result<(Network, Capabilities)> + Send + 'static,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(Self, Capabilities, T)> {
        // Each caller keeps a bounded number of requests in flight, which bounds this queue.
        let (requests, inbox) = channel();
        let (report, loaded) = sync_channel(1);
        let activity = Arc::new(Mutex::new(Activity::default()));
        let (slots, shared) = (plan.slots, Arc::clone(&activity));
        let serve = move || {
            let (network, capabilities) = match load() {
                Ok(loaded) => loaded,
                Err(error) => return drop(report.send(Err(error))),
            };
            let rate = capabilities.synthesizer.as_ref().map_or(1, |it| it.sample_rate());
            let max_batch = match &network {
                Network::Stepped(_) => slots,
                Network::OnePass(model) => model.max_batch().min(slots),
            };
            let _ = report.send(Ok((capabilities, max_batch)));
            let own = Arc::clone(&vitals);
            let served = catch_unwind(AssertUnwindSafe(|| match network {
                Network::Stepped(model) => {
                    Scheduler::new(model, slots, token_time, own, shared).serve(&inbox);
                }
                Network::OnePass(model) => {
                    PassScheduler::new(model, max_batch, rate, own, shared).serve(&inbox);
                }
            }));
            if served.is_err() {
                vitals.fail();
            }
        };
        let thread = std::thread::Builder::new().name("model".to_owned()).spawn(serve)?;
        let mut worker = Self {
            running: Some((requests, thread)),
            activity,
            slots,
            max_batch: 1,
            in_flight: Arc::default(),
            live_jobs: Mutex::default(),
        };
        let other = meanwhile();
        let capabilities;
        (capabilities, worker.max_batch) = loaded.recv().context(THREAD_STOPPED)??;
        Ok((worker, capabilities, other?))
    }

    /// Queues a job, which carries the current tracing span with it.
    pub fn submit(&self, job: Job) -> Result<JobHandle> {
        let (request, handle) =
            QueuedJob::new(job, MAX_UNREAD_OUTPUTS, None, Arc::clone(&self.in_flight));
        self.send(request).map(|()| handle)
    }

    /// Like [`Self::submit`], for a window whose reader waits on other channels too.
    pub fn submit_window(&self, job: TranscribeJob, how: Submission) -> Result<JobHandle> {
        let (request, handle) = QueuedJob::new(
            Job::Transcribe(job),
            MAX_UNREAD_OUTPUTS,
            Some(how.reader),
            Arc::clone(&self.in_flight),
        );
        handle.set_priority(how.priority);
        if how.priority != Priority::Normal {
            let mut jobs = self.live_jobs.lock().unwrap_or_else(PoisonError::into_inner);
            jobs.retain(|job| job.strong_count() > 0);
            if how.priority.is_live() {
                let others = jobs.iter().filter_map(Weak::upgrade);
                others
                    .filter(|job| job.priority() == Priority::Partial)
                    .for_each(|job| job.cancel());
            }
            jobs.push(handle.control());
        }
        self.send(request).map(|()| handle)
    }

    fn send(&self, request: QueuedJob) -> Result<()> {
        let (requests, _) = self.running.as_ref().context(THREAD_STOPPED)?;
        requests.send(request).ok().context(THREAD_STOPPED)
    }

    /// Whether a job that nobody needs would keep no other waiting for a slot.
    pub fn has_time_to_spare(&self) -> bool {
        !self.is_full() && self.activity().waiting == 0
    }

    /// Whether another job would have to wait for a slot.
    pub fn is_full(&self) -> bool {
        Arc::strong_count(&self.in_flight) > self.slots
    }

    pub fn activity(&self) -> Activity {
        *self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Joining the thread frees its graphs before the process unloads the libraries they use.
        if let Some((requests, thread)) = self.running.take() {
            drop(requests);
            let _ = thread.join();
        }
    }
}
