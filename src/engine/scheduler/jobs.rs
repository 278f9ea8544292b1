//! A job on its way to the scheduler, and the two ends of the channel that carries its outputs.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError, TrySendError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam_utils::sync::Unparker;
use tracing::Span;

use crate::engine::waking;
use crate::families::{Job, JobOutput};
use crate::options::Cancel;
use crate::runtime::Interrupt;

pub const THREAD_STOPPED: &str = "the model's thread has stopped";

/// An output, the end of the job (`None`), or its failure.
type Message = Result<Option<JobOutput>>;

/// Which jobs start first, from the last to the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A pass for a live turn's partials. Any turn's own pass cancels it.
    Partial,
    /// A file's window, or speech.
    #[default]
    Normal,
    /// A live turn whose speaker has paused, but may go on.
    Early,
    /// A live turn that has ended.
    Final,
}

impl Priority {
    pub fn is_live(self) -> bool {
        self > Self::Normal
    }
}

/// How a transcription's jobs are queued.
#[derive(Clone)]
pub struct Submission {
    pub priority: Priority,
    /// Woken when a job has something to read.
    pub reader: Unparker,
}

/// What can be changed about a job after it is submitted, from any thread.
#[derive(Default)]
pub struct Control {
    /// The priority, and when it was last changed.
    priority: Mutex<(Priority, Option<Instant>)>,
    cancelled: Cancel,
    /// Stops the job's own encoder pass.
    pub interrupt: Interrupt,
}

impl Control {
    pub fn priority(&self) -> Priority {
        self.priority.lock().unwrap_or_else(PoisonError::into_inner).0
    }

    /// How long a transcription's job has had its present priority.
    pub fn waited(&self) -> Option<Duration> {
        self.priority.lock().unwrap_or_else(PoisonError::into_inner).1.map(|since| since.elapsed())
    }

    pub fn set_priority(&self, priority: Priority) {
        *self.priority.lock().unwrap_or_else(PoisonError::into_inner) =
            (priority, Some(Instant::now()));
    }

    pub fn cancel(&self) {
        self.cancelled.set();
        self.interrupt.raise();
    }
}

pub struct QueuedJob {
    pub job: Job,
    pub outbox: Outbox,
    /// The span in which the job was submitted. The scheduler enters it for this job's own work.
    pub span: Span,
    /// A clone of the worker's counter, whose reference count is the number of unfinished jobs.
    pub in_flight: Arc<()>,
}

impl QueuedJob {
    /// The job pauses when `max_unread` outputs are waiting for the handle to read them.
    pub fn new(
        job: Job,
        max_unread: usize,
        reader: Option<Unparker>,
        in_flight: Arc<()>,
    ) -> (Self, JobHandle) {
        let (sender, receiver) = waking::channel(max_unread, reader);
        let cancelled = match &job {
            Job::Transcribe(job) => job.options.cancel.clone(),
            Job::Speak(job) => job.options.cancel.clone(),
            Job::Utterance(job) => job.cancel.clone(),
        };
        let handle = JobHandle { receiver, control: Arc::default() };
        let outbox = Outbox {
            sender,
            cancelled,
            control: Arc::clone(&handle.control),
            unsent: VecDeque::new(),
            blocked_since: None,
        };
        (Self { job, outbox, span: Span::current(), in_flight }, handle)
    }
}

/// The scheduler's end of a job's channel. It never blocks: what doesn't fit waits in `unsent`.
pub struct Outbox {
    sender: waking::Sender<Message>,
    /// Set through the request's options, from any thread.
    cancelled: Cancel,
    pub control: Arc<Control>,
    unsent: VecDeque<Message>,
    /// When the channel was first found full, unless something has been sent since.
    blocked_since: Option<Instant>,
}

impl Outbox {
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.is_set() || self.control.cancelled.is_set()
    }

    /// Whether everything has been sent, so that the job may produce more.
    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Whether the channel has been full for this long, with nothing read.
    pub fn is_blocked_for(&self, time: Duration) -> bool {
        self.blocked_since.is_some_and(|since| since.elapsed() >= time)
    }

    pub fn push(&mut self, outputs: Vec<JobOutput>) {
        self.unsent.extend(outputs.into_iter().map(|output| Ok(Some(output))));
    }

    /// Adds the job's last message.
    pub fn close(&mut self, outcome: Result<()>) {
        self.unsent.push_back(outcome.map(|()| None));
    }

    /// Ends a job that has only one output.
    pub fn answer(mut self, outcome: Result<JobOutput>) {
        self.unsent.push_back(outcome.map(Some));
        self.flush();
    }

    /// Sends as much as the channel has room for.
    pub fn flush(&mut self) {
        while let Some(message) = self.unsent.pop_front() {
            if let Err(TrySendError::Full(message)) = self.sender.try_send(message) {
                self.unsent.push_front(message);
                self.blocked_since.get_or_insert_with(Instant::now);
                return;
            }
            self.blocked_since = None;
        }
    }
}

/// The caller's end of a job's channel. Dropping it cancels the job.
pub struct JobHandle {
    receiver: Receiver<Message>,
    control: Arc<Control>,
}

impl JobHandle {
    pub fn set_priority(&self, priority: Priority) {
        self.control.set_priority(priority);
    }

    pub fn control(&self) -> Weak<Control> {
        Arc::downgrade(&self.control)
    }

    /// Waits for the next output; `None` when the job has finished.
    pub fn wait(&self) -> Result<Option<JobOutput>> {
        self.receiver.recv().context(THREAD_STOPPED)?
    }

    /// Like [`Self::wait`], or `None` if that would have to wait.
    pub fn poll(&self) -> Option<Result<Option<JobOutput>>> {
        match self.receiver.try_recv() {
            Ok(message) => Some(message),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err(anyhow!(THREAD_STOPPED))),
        }
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        self.control.cancel();
    }
}
