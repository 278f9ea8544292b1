//! The loop that decides the work of a model which speaks a sentence in one pass. It sees no tensor.
//!
//! Each pass takes the utterance that is due first, and as many others as can join it. It never
//! waits for a batch to fill.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tracing::Span;

use super::activity::Activity;
use super::jobs::{Outbox, QueuedJob};
use super::vitals::Vitals;
use crate::error::ErrorKind;
use crate::families::{Job, JobOutput, OnePassModel, Utterance, UtteranceJob};
use crate::runtime::Interrupt;

/// An utterance is due this much later for each of its text's that comes before it. So a text's
/// first passes those that are made in advance, and yet none can starve.
const DELAY_PER_RANK: Duration = Duration::from_millis(500);

struct Waiting {
    due: Instant,
    /// Its listener has heard nothing yet.
    is_first: bool,
    utterance: Utterance,
    outbox: Outbox,
    span: Span,
}

pub struct PassScheduler {
    model: Box<dyn OnePassModel>,
    max_batch: usize,
    sample_rate: u32,
    /// In the order that they are due.
    queue: Vec<Waiting>,
    vitals: Arc<Vitals>,
    totals: Activity,
    published: Arc<Mutex<Activity>>,
}

impl PassScheduler {
    pub fn new(
        model: Box<dyn OnePassModel>,
        max_batch: usize,
        sample_rate: u32,
        vitals: Arc<Vitals>,
        published: Arc<Mutex<Activity>>,
    ) -> Self {
        let (queue, totals) = (Vec::new(), Activity::default());
        Self { model, max_batch, sample_rate, queue, vitals, totals, published }
    }

    /// Runs until the inbox is closed.
    pub fn serve(mut self, inbox: &Receiver<QueuedJob>) {
        while let Ok(request) = inbox.recv() {
            self.enqueue(request);
            while !self.queue.is_empty() {
                inbox.try_iter().for_each(|request| self.enqueue(request));
                self.run_pass();
            }
        }
    }

    fn enqueue(&mut self, QueuedJob { job, outbox, span, .. }: QueuedJob) {
        let Job::Utterance(UtteranceJob { utterance, rank, .. }) = job else {
            return outbox.answer(Err(anyhow!("the model takes only utterances")));
        };
        let due = Instant::now() + DELAY_PER_RANK * rank;
        let place = self.queue.partition_point(|other| other.due <= due);
        self.queue.insert(place, Waiting { due, is_first: rank == 0, utterance, outbox, span });
    }

    /// A first utterance runs only beside other firsts, since a longer pass would delay its audio.
    fn take_batch(&mut self) -> (Vec<Utterance>, Vec<(Outbox, Span)>) {
        let (mut batch, mut readers, mut has_first) = (Vec::new(), Vec::new(), false);
        for next in std::mem::take(&mut self.queue) {
            let joins = || {
                batch.len() < self.max_batch
                    && next.is_first == has_first
                    && self.model.can_join(&batch, &next.utterance)
            };
            if next.outbox.is_cancelled() {
                next.outbox.answer(Err(anyhow!("the request was cancelled")));
            } else if batch.is_empty() || joins() {
                has_first = next.is_first;
                batch.push(next.utterance);
                readers.push((next.outbox, next.span));
            } else {
                self.queue.push(next);
            }
        }
        (batch, readers)
    }

    fn run_pass(&mut self) {
        let (batch, readers) = self.take_batch();
        self.publish(batch.len());
        // A pass for several requests runs in no one's span, and no one can stop it.
        let (span, interrupt) = match &readers[..] {
            [] => return,
            [(outbox, span)] => (span.clone(), outbox.control.interrupt.clone()),
            _ => (Span::none(), Interrupt::default()),
        };
        let began = Instant::now();
        let outcome = span.in_scope(|| interrupt.scope(|| self.model.run(&batch)));
        let took = began.elapsed();
        span.in_scope(|| tracing::debug!(utterances = batch.len(), ?took, "Ran a pass"));
        self.totals.step_time += took;
        self.totals.steps += 1;
        self.totals.tokens += batch.len() as u64;
        // Totals go out before results, so that a caller who has its result finds it counted.
        self.publish(0);
        let outboxes = readers.into_iter().map(|(outbox, _)| outbox);
        match outcome {
            Ok(spoken) => {
                let samples: usize = spoken.iter().map(|spoken| spoken.samples.len()).sum();
                let plays = Duration::from_secs(samples as u64) / self.sample_rate;
                self.vitals.record_pass(plays, took);
                outboxes.zip(spoken).for_each(|(to, it)| to.answer(Ok(JobOutput::Spoken(it))));
            }
            Err(error) => {
                let copy = || ErrorKind::of(&error).error(format!("{error:#}"));
                outboxes.for_each(|outbox| outbox.answer(Err(copy())));
            }
        }
    }

    fn publish(&mut self, running: usize) {
        (self.totals.busy_slots, self.totals.waiting) = (running, self.queue.len());
        *self.published.lock().unwrap_or_else(PoisonError::into_inner) = self.totals;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use anyhow::{Result, ensure};

    use super::*;
    use crate::families::{Speaker, Spoken};
    use crate::options::Cancel;

    /// An utterance's one id is its audio. Only ids below 100 share a pass, and 13 fails its own.
    struct Echo(Arc<Mutex<Vec<Vec<i64>>>>);

    impl OnePassModel for Echo {
        fn can_join(&self, batch: &[Utterance], next: &Utterance) -> bool {
            batch[0].ids[0].max(next.ids[0]) < 100
        }

        fn run(&mut self, batch: &[Utterance]) -> Result<Vec<Spoken>> {
            let ids = Vec::from_iter(batch.iter().map(|utterance| utterance.ids[0]));
            self.0.lock().unwrap().push(ids.clone());
            ensure!(!ids.contains(&13), "unlucky");
            Ok(ids
                .iter()
                .map(|&id| Spoken { samples: vec![id as f32], durations: vec![] })
                .collect())
        }
    }

    /// Serves utterances of these ids and ranks, and cancels that of id 0. Gives the passes, and
    /// each utterance's sample or error.
    fn serve(utterances: &[(i64, u32)]) -> (Vec<Vec<i64>>, Vec<String>) {
        let ((requests, inbox), passes) = (channel(), Arc::default());
        let submit = |&(id, rank): &(i64, u32)| {
            let (ids, speaker, cancel) = (vec![id], Speaker::Id(0), Cancel::default());
            if id == 0 {
                cancel.set();
            }
            let utterance = Utterance { ids, speaker, speed: 1.0, temperature: 1.0, seed: 0 };
            let job = Job::Utterance(UtteranceJob { utterance, rank, cancel });
            let (request, handle) = QueuedJob::new(job, 1, None, Arc::default());
            requests.send(request).unwrap();
            handle
        };
        let handles = Vec::from_iter(utterances.iter().map(submit));
        drop(requests);
        let model = Box::new(Echo(Arc::clone(&passes)));
        PassScheduler::new(model, 3, 16_000, Arc::default(), Arc::default()).serve(&inbox);
        let results = handles.iter().map(|handle| match handle.wait() {
            Ok(Some(JobOutput::Spoken(spoken))) => spoken.samples[0].to_string(),
            other => other.err().unwrap().to_string(),
        });
        (passes.lock().unwrap().clone(), results.collect())
    }

    #[test]
    fn firsts_go_first_and_apart_and_the_rest_fill_batches_by_rank() {
        let queue = [(1, 20), (2, 40), (3, 60), (100, 20), (4, 20), (5, 0), (6, 0)];
        let (passes, results) = serve(&queue);
        assert_eq!(passes, [&[5, 6][..], &[1, 4, 2], &[100], &[3]]);
        assert_eq!(results, queue.map(|(id, _)| id.to_string()));
    }

    #[test]
    fn a_cancelled_utterance_never_runs_and_a_failure_ends_only_its_own_pass() {
        let (passes, results) = serve(&[(0, 0), (13, 0), (1, 0), (2, 20)]);
        assert_eq!(passes, [&[13, 1][..], &[2]]);
        assert_eq!(results, ["the request was cancelled", "unlucky", "unlucky", "2"]);
    }
}
