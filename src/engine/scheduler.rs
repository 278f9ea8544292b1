//! The one loop: admit a request, step every live slot, deliver. It sees no tensor.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::pace::Pace;
use super::worker::Activity;
use crate::error::ErrorKind;
use crate::families::{Job, JobOutput, Model};
use crate::options::Cancel;

/// How long a request whose reader has stopped may keep its slot while others wait for one.
const PATIENCE: Duration = Duration::from_secs(30);
/// While a stream is behind real time, steps get this many times a prompt's time before the next.
const CATCH_UP: u32 = 3;
/// How often the loop looks at readers when it has nothing else to do.
const IDLE_POLL: Duration = Duration::from_millis(5);

/// An output, the end of the job (`None`), or its failure.
pub type Event = Result<Option<JobOutput>>;

pub struct Request {
    job: Job,
    client: Client,
}

impl Request {
    pub fn new(job: Job, events: SyncSender<Event>, dropped: Cancel) -> Self {
        let cancelled = match &job {
            Job::Transcribe(listen) => listen.options.cancel.clone(),
            Job::Speak(speak) => speak.options.cancel.clone(),
        };
        let client = Client {
            events,
            stops: [dropped, cancelled],
            census: None,
            unsent: VecDeque::new(),
            stalled_since: None,
            spoken: None,
        };
        Self { job, client }
    }

    /// Holds a clone of `census` until the job is over.
    pub fn counted_in(mut self, census: &Arc<()>) -> Self {
        self.client.census = Some(Arc::clone(census));
        self
    }
}

/// The loop's side of a ticket. Sending never blocks: what doesn't fit waits in `unsent`.
struct Client {
    events: SyncSender<Event>,
    /// The ticket's and the request's.
    stops: [Cancel; 2],
    census: Option<Arc<()>>,
    unsent: VecDeque<Event>,
    stalled_since: Option<Instant>,
    /// For speech: when its prompt was done, and its steps since.
    spoken: Option<(Instant, u32)>,
}

impl Client {
    fn has_left(&self) -> bool {
        self.stops.iter().any(Cancel::is_set)
    }

    /// Whether a listener would have run out of this stream's audio.
    fn is_behind(&self, pace: &Pace) -> bool {
        let late = |(began, steps): (Instant, u32)| began.elapsed() > pace.playing_time(steps);
        self.unsent.is_empty() && self.spoken.is_some_and(late)
    }

    /// Sends what it can, and says whether that was everything.
    fn flush(&mut self) -> bool {
        while let Some(event) = self.unsent.pop_front() {
            if let Err(TrySendError::Full(event)) = self.events.try_send(event) {
                self.unsent.push_front(event);
                self.stalled_since.get_or_insert_with(Instant::now);
                return false;
            }
            self.stalled_since = None;
        }
        true
    }
}

pub struct Scheduler {
    model: Box<dyn Model>,
    slots: Vec<Option<Client>>,
    queue: VecDeque<Request>,
    /// Clients whose jobs are over, with events still to read.
    leaving: Vec<Client>,
    patience: Duration,
    /// Absent unless the model speaks a token a step.
    pace: Option<Pace>,
    /// Until then, a stream that is behind goes before any prompt.
    catch_up_until: Instant,
    totals: Activity,
    published: Arc<Mutex<Activity>>,
}

impl Scheduler {
    pub fn new(
        model: Box<dyn Model>,
        slots: usize,
        pace: Option<Pace>,
        published: Arc<Mutex<Activity>>,
    ) -> Self {
        Self {
            model,
            slots: (0..slots).map(|_| None).collect(),
            queue: VecDeque::new(),
            leaving: Vec::new(),
            patience: PATIENCE,
            pace,
            catch_up_until: Instant::now(),
            totals: Activity::default(),
            published,
        }
    }

    /// Runs until the inbox is closed.
    pub fn serve(mut self, inbox: &Receiver<Request>) {
        loop {
            self.queue.extend(inbox.try_iter());
            if self.turn() {
                continue;
            }
            let has_readers = !self.leaving.is_empty() || self.slots.iter().any(Option::is_some);
            match inbox.recv_timeout(if has_readers { IDLE_POLL } else { Duration::MAX }) {
                Ok(request) => self.queue.push_back(request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// One round; says whether the model had anything to do.
    ///
    /// It admits at most one request, so that live streams get a step between any two prompts.
    fn turn(&mut self) -> bool {
        self.drop_absent_readers();
        let admitted = self.admit();
        let stepped = self.step();
        // Published first, so that a caller who has its result finds it counted.
        self.totals.busy_slots = self.slots.iter().flatten().count();
        self.totals.waiting = self.queue.len();
        self.totals.cached_positions = self.model.cached_positions();
        self.totals.stream_limit = self.pace.as_ref().map(Pace::stream_limit);
        *self.published.lock().unwrap_or_else(PoisonError::into_inner) = self.totals;
        self.slots.iter_mut().flatten().for_each(|client| _ = client.flush());
        self.leaving.retain_mut(|client| !client.flush());
        admitted || stepped
    }

    fn drop_absent_readers(&mut self) {
        self.queue.retain(|request| !request.client.has_left());
        for slot in 0..self.slots.len() {
            let wanted = !self.queue.is_empty() && self.slots.iter().all(Option::is_some);
            let Some(client) = &mut self.slots[slot] else { continue };
            if client.has_left() {
                self.end(slot, Err(anyhow!("the request was cancelled")));
            } else if !client.flush()
                && wanted
                && client.stalled_since.is_some_and(|since| since.elapsed() >= self.patience)
            {
                let cause = "the result was not read while other requests waited for its slot";
                self.end(slot, Err(ErrorKind::Busy.error(cause)));
            }
        }
    }

    fn admit(&mut self) -> bool {
        // The lowest free slot keeps the batch small.
        let Some(slot) = self.slots.iter().position(Option::is_none) else { return false };
        if self.is_catching_up() {
            return false;
        }
        let Some(Request { job, mut client }) = self.queue.pop_front() else { return false };
        let (began, speaks) = (Instant::now(), matches!(job, Job::Speak(_)));
        let started = self.model.start(slot, job);
        let (took, now) = (began.elapsed(), Instant::now());
        self.totals.prefill_time += took;
        self.catch_up_until = now + took * CATCH_UP;
        client.spoken = speaks.then_some((now, 0));
        self.slots[slot] = Some(client);
        if started.is_err() {
            self.end(slot, started);
        }
        true
    }

    fn is_catching_up(&self) -> bool {
        let has_late_stream = |pace| self.slots.iter().flatten().any(|live| live.is_behind(pace));
        Instant::now() < self.catch_up_until && self.pace.as_ref().is_some_and(has_late_stream)
    }

    fn step(&mut self) -> bool {
        let is_read =
            |slot: &usize| self.slots[*slot].as_ref().is_some_and(|c| c.unsent.is_empty());
        let live: Vec<usize> = (0..self.slots.len()).filter(is_read).collect();
        if live.is_empty() {
            return false;
        }
        let began = Instant::now();
        let reports = self.model.step(&live).unwrap_or_else(|error| {
            live.iter().map(|_| Err(ErrorKind::of(&error).error(format!("{error:#}")))).collect()
        });
        let took = began.elapsed();
        if let Some(pace) = &mut self.pace {
            pace.record(live.len(), took);
        }
        self.totals.step_time += took;
        self.totals.steps += 1;
        self.totals.tokens += live.len() as u64;

        for (slot, report) in live.into_iter().zip(reports) {
            match (report, &mut self.slots[slot]) {
                (Ok(progress), Some(client)) => {
                    if let Some((_, steps)) = &mut client.spoken {
                        *steps += 1;
                    }
                    client
                        .unsent
                        .extend(progress.outputs.into_iter().map(|output| Ok(Some(output))));
                    if progress.finished {
                        self.end(slot, Ok(()));
                    }
                }
                (report, _) => self.end(slot, report.map(drop)),
            }
        }
        true
    }

    /// Frees a slot, and leaves its client to collect the rest.
    fn end(&mut self, slot: usize, outcome: Result<()>) {
        let released = self.model.release(slot);
        let errors = [outcome.as_ref().err(), released.as_ref().err()];
        self.totals.device_lost |=
            errors.into_iter().flatten().any(|error| ErrorKind::of(error) == ErrorKind::DeviceLost);
        if let Some(mut client) = self.slots[slot].take() {
            client.census = None;
            client.unsent.push_back(outcome.and(released).map(|()| None));
            self.leaving.push(client);
        }
    }
}

#[cfg(test)]
mod tests;
