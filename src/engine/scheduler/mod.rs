//! The loop that decides all of a model's work. It sees no tensor.
//!
//! Each round runs at most one prompt, and then one step for all the jobs that are decoding. A prompt
//! either starts queued jobs, or is a prefill that a running job has asked for.
//!
//! - Queued jobs start by [`Priority`], and in order of arrival within one. A job gets all the slots
//!   that it needs at once, and none of its priority takes them first, so it can't starve.
//! - The job at the front of the queue shares its prompt with those that add the least padding to it,
//!   if the model can join them and the jobs that they pass will still find slots.
//! - Such jobs start in *waves*, since a prompt costs as much as dozens of steps however small it is.
//!   Once a round has had no prompt, the next waits for those that are decoding, and others gather
//!   behind it. An idle model never waits for a batch to fill, and nor does a live turn's final.
//! - A job that asks for a prompt keeps its slot, and sits out the steps until that has run. Such
//!   prompts run in the order that they were asked for, and alternate with those of queued jobs.
//! - A stream's *lead* is how far its audio is ahead of real time. A queued job's prompt is held back
//!   while some stream has no lead, and a running job's while some lead is under [`SAFE_LEAD`] and
//!   smaller than its own.
//! - A reader that falls behind pauses only its own job.

pub mod activity;
pub mod jobs;
mod passes;
mod slots;
pub mod vitals;
pub mod worker;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tracing::Span;

use self::activity::Activity;
use self::jobs::{Outbox, Priority, QueuedJob};
use self::slots::Slots;
use self::vitals::Vitals;
use crate::error::ErrorKind;
use crate::families::{ASR_SAMPLE_RATE, Job, Model, NewJob, Next, StepResult};
use crate::runtime::Interrupt;

/// How long a job whose reader has stopped may keep its slot while others wait for one.
const READER_TIMEOUT: Duration = Duration::from_secs(30);
/// While a stream is short of audio, each prompt is followed by steps alone, for this many times
/// the prompt's duration.
const CATCH_UP: u32 = 3;
/// A stream that is this far ahead of real time is not short of audio. Codecs render in blocks, so a
/// listener runs out before the lead does.
const SAFE_LEAD: Duration = Duration::from_secs(2);
/// The longest that a window is held back for live turns that are already decoding.
const LONGEST_YIELD: Duration = Duration::from_secs(5);
/// How often blocked readers are checked when there is nothing else to do.
const IDLE_POLL: Duration = Duration::from_millis(5);

/// A job that has its slots.
struct Running {
    slots: Vec<usize>,
    outbox: Outbox,
    span: Span,
    _in_flight: Vec<Arc<()>>,
    /// When it asked for a prefill that it hasn't had yet.
    wants_prefill: Option<Instant>,
    /// For speech: when its first prompt ended, which is the earliest that playback can start.
    playback_start: Option<Instant>,
    steps: u32,
    /// For a window: its length.
    audio: Option<Duration>,
    /// Its part of the time of the prompts and steps that it has been in.
    spent: Duration,
}

impl Running {
    fn priority(&self) -> Priority {
        self.outbox.control.priority()
    }

    fn can_step(&self) -> bool {
        self.wants_prefill.is_none() && self.outbox.is_empty()
    }

    /// For speech, how far its audio is ahead of a listener who plays it in real time. Zero if it is
    /// behind.
    fn lead(&self, token_time: Option<Duration>) -> Option<Duration> {
        Some(token_time?.saturating_mul(self.steps).saturating_sub(self.playback_start?.elapsed()))
    }
}

#[derive(Clone, Copy)]
enum Prompt {
    /// The first prompt of the job at the front of the queue, and of any that can join it.
    Start,
    /// The prefill that this slot's job asked for.
    Prefill(usize),
}

pub struct Scheduler {
    model: Box<dyn Model>,
    slots: Slots,
    queue: VecDeque<QueuedJob>,
    /// By first slot.
    running: BTreeMap<usize, Running>,
    /// The outboxes of jobs that have ended, until their readers have taken everything.
    draining: Vec<Outbox>,
    reader_timeout: Duration,
    /// How long a step's speech plays for. `None` unless the model speaks a token a step.
    token_time: Option<Duration>,
    vitals: Arc<Vitals>,
    last_prompt: Prompt,
    /// The last round had no prompt.
    wave_is_closed: bool,
    /// Until this time, steps for a stream that is short of audio go before prompts.
    catch_up_until: Instant,
    totals: Activity,
    published: Arc<Mutex<Activity>>,
}

impl Scheduler {
    pub fn new(
        model: Box<dyn Model>,
        slots: usize,
        token_time: Option<Duration>,
        vitals: Arc<Vitals>,
        published: Arc<Mutex<Activity>>,
    ) -> Self {
        Self {
            model,
            slots: Slots::new(slots),
            queue: VecDeque::new(),
            running: BTreeMap::new(),
            draining: Vec::new(),
            reader_timeout: READER_TIMEOUT,
            token_time,
            vitals,
            last_prompt: Prompt::Start,
            wave_is_closed: false,
            catch_up_until: Instant::now(),
            totals: Activity::default(),
            published,
        }
    }

    /// Runs until the inbox is closed.
    pub fn serve(mut self, inbox: &Receiver<QueuedJob>) {
        loop {
            inbox.try_iter().for_each(|request| self.enqueue(request));
            if self.round() {
                continue;
            }
            let has_readers = !self.draining.is_empty() || !self.running.is_empty();
            match inbox.recv_timeout(if has_readers { IDLE_POLL } else { Duration::MAX }) {
                Ok(request) => self.enqueue(request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Refuses a job that could never start, since it would hold up the queue for ever.
    fn enqueue(&mut self, mut request: QueuedJob) {
        let (needed, count) = (self.model.slots_needed(&request.job).get(), self.slots.count());
        if needed <= count {
            return self.queue.push_back(request);
        }
        let cause = format!("the request needs {needed} slots, and `slots` is {count}");
        request.outbox.close(Err(ErrorKind::InvalidInput.error(cause)));
        self.draining.push(request.outbox);
    }

    /// Says whether the model had anything to do.
    fn round(&mut self) -> bool {
        // The sort is stable, so jobs of one priority keep their order of arrival.
        let by_priority = |request: &QueuedJob| Reverse(request.outbox.control.priority());
        self.queue.make_contiguous().sort_by_cached_key(by_priority);
        self.end_abandoned_jobs();
        let prompt = self.choose_prompt();
        self.wave_is_closed = prompt.is_none();
        if let Some(prompt) = prompt {
            self.run_prompt(prompt);
        }
        let stepped = self.step();
        // Totals go out before results, so that a caller who has its result finds it counted.
        self.publish();
        self.running.values_mut().for_each(|job| job.outbox.flush());
        self.draining.iter_mut().for_each(Outbox::flush);
        self.draining.retain(|outbox| !outbox.is_empty());
        prompt.is_some() || stepped
    }

    fn end_abandoned_jobs(&mut self) {
        self.queue.retain(|request| !request.outbox.is_cancelled());
        for slot in Vec::from_iter(self.running.keys().copied()) {
            let is_slot_wanted = !self.queue.is_empty() && !self.next_job_fits();
            let Some(Running { outbox, .. }) = self.running.get_mut(&slot) else { continue };
            outbox.flush();
            if outbox.is_cancelled() {
                self.end(slot, Err(anyhow!("the request was cancelled")));
            } else if is_slot_wanted && outbox.is_blocked_for(self.reader_timeout) {
                let cause = "the result was not read while other requests waited for its slot";
                self.end(slot, Err(ErrorKind::Busy.error(cause)));
            }
        }
    }

    /// Running jobs get their prefills in the order that they asked. When a queued job could start
    /// too, the two kinds alternate, so that neither can starve the other.
    fn choose_prompt(&self) -> Option<Prompt> {
        let lead = |job: &Running| job.lead(self.token_time).unwrap_or(SAFE_LEAD).min(SAFE_LEAD);
        let is_catching_up = Instant::now() < self.catch_up_until;
        let decoding = self.running.values().filter(|job| is_catching_up && job.can_step());
        let least_lead = decoding.map(lead).min().unwrap_or(SAFE_LEAD);

        // A prefill is held back only for a stream that has less audio buffered than its own.
        let may_prefill = |job: &Running| job.outbox.is_empty() && lead(job) <= least_lead;
        let asking = self.running.iter().filter(|(_, job)| may_prefill(job));
        let earliest = asking.filter_map(|(&slot, job)| Some((job.wants_prefill?, slot))).min();
        let prefill = earliest.map(|(_, slot)| Prompt::Prefill(slot));

        // A queued job has no audio at all, so it waits only for a stream that is behind.
        let waits = least_lead.is_zero() || self.next_job_yields() || self.next_job_awaits_wave();
        let may_start = !waits && self.next_job_fits();
        let start = may_start.then_some(Prompt::Start);
        match self.last_prompt {
            Prompt::Start => prefill.or(start),
            Prompt::Prefill(_) => start.or(prefill),
        }
    }

    fn run_prompt(&mut self, prompt: Prompt) {
        let began = Instant::now();
        let reports = match prompt {
            Prompt::Start => self.start_next_jobs(),
            Prompt::Prefill(slot) => {
                vec![(slot, self.running[&slot].span.in_scope(|| self.model.prefill(slot)))]
            }
        };
        let took = began.elapsed();
        self.totals.prefill_time += took;
        self.catch_up_until = Instant::now() + took * CATCH_UP;
        self.last_prompt = prompt;
        self.share_out(took, Vec::from_iter(reports.iter().map(|(slot, _)| *slot)).as_slice());
        for (slot, report) in reports {
            self.running[&slot].span.in_scope(|| tracing::debug!(slot, ?took, "Ran a prompt"));
            self.record(slot, report);
        }
    }

    /// Whether the first job in the queue has all its slots free. No later job may pass it, or one
    /// that needs several slots might never find them free together.
    fn next_job_fits(&self) -> bool {
        let needed = |next: &QueuedJob| self.model.slots_needed(&next.job).get();
        self.queue.front().is_some_and(|next| needed(next) <= self.slots.free_count())
    }

    /// Whether the first job in the queue is a window whose encoder pass would hold up the steps of
    /// a live turn that is more urgent.
    fn next_job_yields(&self) -> bool {
        let Some(next) = self.queue.front().map(|next| &next.outbox.control) else { return false };
        let outranks = |job: &Running| job.priority().is_live() && job.priority() > next.priority();
        next.waited().is_some_and(|waited| waited < LONGEST_YIELD)
            && self.running.values().any(outranks)
    }

    /// Whether the first job in the queue could share a prompt, and has missed a wave that is still
    /// decoding.
    fn next_job_awaits_wave(&self) -> bool {
        let is_for_waves = |next: &QueuedJob| {
            next.outbox.control.priority() == Priority::Normal
                && self.model.padding_to_join(&[], &next.job).is_some()
        };
        self.wave_is_closed
            && self.queue.front().is_some_and(is_for_waves)
            && self.running.values().any(|job| job.priority() == Priority::Normal && job.can_step())
    }

    /// Divides the time of a prompt or a step among the jobs in these slots.
    fn share_out(&mut self, took: Duration, slots: &[usize]) {
        for (_, job) in self.running.iter_mut().filter(|(slot, _)| slots.contains(slot)) {
            job.spent += took / slots.len() as u32;
        }
    }

    /// Runs one prompt that starts the first job in the queue, and others that can join it.
    fn start_next_jobs(&mut self) -> Vec<(usize, Result<StepResult>)> {
        let mut batch = Vec::new();
        while let Some(new) = self.best_to_join(&batch).and_then(|place| self.admit(place)) {
            batch.push(new);
        }
        let first_slots = Vec::from_iter(batch.iter().map(|new| new.slots[0]));
        // A prompt that serves several requests runs in no one's span.
        let span = match first_slots[..] {
            [only] => self.running[&only].span.clone(),
            _ => Span::none(),
        };
        // A window that is alone in its encoder pass stops it when it is cancelled.
        let interrupt = match first_slots[..] {
            [only] if self.running[&only].audio.is_some() => {
                self.running[&only].outbox.control.interrupt.clone()
            }
            _ => Interrupt::default(),
        };
        let started = span.in_scope(|| interrupt.scope(|| self.model.start_batch(batch)));
        for (_, job) in self.running.iter_mut().filter(|(slot, _)| first_slots.contains(slot)) {
            job.playback_start = job.playback_start.map(|_| Instant::now());
        }
        let ready = |()| StepResult::without_output(Next::Step);
        first_slots.into_iter().zip(started.into_iter().map(|it| it.map(ready))).collect()
    }

    /// The place in the queue of the earliest job that adds the least padding to `batch`, among those
    /// that the free slots would reach in order.
    fn best_to_join(&self, batch: &[NewJob]) -> Option<usize> {
        let Some(first) = batch.first() else { return Some(0) };
        // A longer pass would make a live turn wait for a file.
        let is_live = self.running[&first.slots[0]].priority().is_live();
        let mut free = Some(self.slots.free_count());
        let queued = self.queue.iter().enumerate().take_while(|(_, it)| {
            free = free.and_then(|free| free.checked_sub(self.model.slots_needed(&it.job).get()));
            free.is_some()
        });
        let alike = queued.filter(|(_, it)| it.outbox.control.priority().is_live() == is_live);
        let paddings =
            alike.filter_map(|(at, it)| Some((self.model.padding_to_join(batch, &it.job)?, at)));
        paddings.min().map(|(_, place)| place)
    }

    /// Gives the job at this place in the queue its slots, if they are free.
    fn admit(&mut self, place: usize) -> Option<NewJob> {
        let next = &self.queue.get(place)?.job;
        let count = self.model.slots_needed(next).get();
        let slots = self.slots.acquire_all(count, self.model.prefix_key(next))?;
        let QueuedJob { job, outbox, span, in_flight } = self.queue.remove(place)?;
        let audio = match &job {
            Job::Transcribe(window) => {
                Some(Duration::from_secs(window.sample_count as u64) / ASR_SAMPLE_RATE)
            }
            _ => None,
        };
        let running = Running {
            slots: slots.clone(),
            outbox,
            span,
            _in_flight: vec![in_flight; count],
            wants_prefill: None,
            playback_start: matches!(job, Job::Speak(_)).then(Instant::now),
            steps: 0,
            audio,
            spent: Duration::ZERO,
        };
        self.running.insert(slots[0], running);
        Some(NewJob { slots, job })
    }

    /// Says whether any job was ready. A step serves many requests, so it runs in no one's span.
    fn step(&mut self) -> bool {
        let mut batch = Vec::new();
        for (&slot, job) in self.running.iter_mut().filter(|(_, job)| job.can_step()) {
            job.steps += 1;
            batch.push(slot);
        }
        if batch.is_empty() {
            return false;
        }
        let began = Instant::now();
        let reports = self.model.step(&batch).unwrap_or_else(|error| {
            batch.iter().map(|_| Err(ErrorKind::of(&error).error(format!("{error:#}")))).collect()
        });
        let took = began.elapsed();
        if let Some(plays) = self.token_time {
            self.vitals.record_step(batch.len(), plays, took);
        }
        self.share_out(took, &batch);
        self.totals.step_time += took;
        self.totals.steps += 1;
        self.totals.tokens += batch.len() as u64;
        batch.into_iter().zip(reports).for_each(|(slot, report)| self.record(slot, report));
        true
    }

    /// Passes the outputs of a prompt or a step to the job's reader, and notes what it needs next.
    fn record(&mut self, slot: usize, report: Result<StepResult>) {
        let Some(job) = self.running.get_mut(&slot) else { return };
        match report {
            Ok(StepResult { outputs, next }) => {
                job.outbox.push(outputs);
                match next {
                    Next::Step => job.wants_prefill = None,
                    Next::Prefill => job.wants_prefill = Some(Instant::now()),
                    Next::Done => {
                        if let Some(length) = job.audio.filter(|_| job.priority().is_live()) {
                            self.vitals.record_turn(length, job.spent);
                        }
                        self.end(slot, Ok(()));
                    }
                }
            }
            Err(error) => self.end(slot, Err(error)),
        }
    }

    /// Frees a job's slots. Its reader can still take the outputs that are left.
    fn end(&mut self, slot: usize, outcome: Result<()>) {
        let Some(Running { slots, mut outbox, span, steps, .. }) = self.running.remove(&slot)
        else {
            return;
        };
        let _entered = span.enter();
        let mut released = Ok(());
        for slot in slots {
            released = released.and(self.model.release(slot));
            self.slots.release(slot);
        }
        let errors = [outcome.as_ref().err(), released.as_ref().err()];
        if errors.into_iter().flatten().any(|error| ErrorKind::of(error) == ErrorKind::DeviceLost) {
            self.vitals.fail();
        }
        tracing::debug!(slot, steps, "Released a slot");
        outbox.close(outcome.and(released));
        self.draining.push(outbox);
    }

    fn publish(&mut self) {
        self.totals.busy_slots = self.slots.count() - self.slots.free_count();
        self.totals.waiting = self.queue.len();
        self.totals.cached_positions = self.model.cached_positions();
        *self.published.lock().unwrap_or_else(PoisonError::into_inner) = self.totals;
    }
}

#[cfg(test)]
mod tests;
