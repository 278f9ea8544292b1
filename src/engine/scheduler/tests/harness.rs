//! A model that needs no graph, and a scheduler over it for the tests to drive.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::rc::Rc;

use anyhow::{bail, ensure};

use crate::engine::scheduler::jobs::JobHandle;
use crate::engine::scheduler::*;
use crate::families::{JobOutput, SpeakJob};
use crate::options::SpeakOptions;
use crate::text::Piece;

/// A step is an hour of speech, so a stream is late only if a test moves its clock.
pub const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub enum ModelCall {
    Start {
        slot: usize,
        reused_voice: bool,
    },
    /// The slots of each job, for a start that takes more than one slot in all.
    StartMany(Vec<Vec<usize>>),
    Prefill(usize),
    Step(Vec<usize>),
}

/// Each call to the model, with the name of the span that it was made in.
pub type CallLog = Rc<RefCell<Vec<(ModelCall, Option<&'static str>)>>>;

/// Speaks a text one character a step, and asks for a prefill at each `|`.
///
/// A step fails on `!`, and loses the device on `#`. A prefill fails if a `?` follows it. Each slot
/// keeps its last job's speaker as a voice.
///
/// A job takes one more slot for each `+` in its text. Up to three jobs whose texts begin with a
/// capital start together, padded by how much their lengths differ from the first's. A start fails on
/// a text that ends in `$`.
struct Fake {
    texts: Vec<VecDeque<char>>,
    voices: Vec<Option<String>>,
    calls: CallLog,
}

impl Fake {
    fn log(&self, call: ModelCall) {
        self.calls.borrow_mut().push((call, Span::current().metadata().map(|span| span.name())));
    }

    fn next(&self, slot: usize) -> Next {
        match self.texts[slot].front() {
            Some('|') => Next::Prefill,
            Some(_) => Next::Step,
            None => Next::Done,
        }
    }
}

fn text_of(job: &Job) -> &str {
    let Job::Speak(job) = job else { panic!("not a test job") };
    &job.pieces[0].text
}

impl Model for Fake {
    fn slots_needed(&self, job: &Job) -> NonZeroUsize {
        NonZeroUsize::MIN.saturating_add(text_of(job).matches('+').count())
    }

    fn padding_to_join(&self, batch: &[NewJob], job: &Job) -> Option<usize> {
        let texts = [batch.first().map_or(job, |first| &first.job), job].map(text_of);
        let are_capital = texts.iter().all(|text| text.starts_with(char::is_uppercase));
        (batch.len() < 3 && are_capital).then(|| texts[0].len().abs_diff(texts[1].len()))
    }

    fn start_batch(&mut self, batch: Vec<NewJob>) -> Vec<Result<()>> {
        let slots = Vec::from_iter(batch.iter().map(|new| new.slots.clone()));
        self.log(match slots.concat()[..] {
            [slot] => {
                let Job::Speak(SpeakJob { options, .. }) = &batch[0].job else { unreachable!() };
                let reused_voice =
                    options.speaker.is_some() && self.voices[slot] == options.speaker;
                ModelCall::Start { slot, reused_voice }
            }
            _ => ModelCall::StartMany(slots),
        });
        batch.into_iter().map(|new| self.start(&new.slots, new.job)).collect()
    }

    fn prefix_key(&self, job: &Job) -> Option<u64> {
        let Job::Speak(job) = job else { return None };
        job.options.speaker.as_ref()?.bytes().next().map(u64::from)
    }

    fn start(&mut self, slots: &[usize], job: Job) -> Result<()> {
        let Job::Speak(SpeakJob { pieces, options, .. }) = job else { bail!("not a test job") };
        for &slot in slots {
            assert!(self.texts[slot].is_empty(), "slot {slot} was not released");
            self.texts[slot] = pieces[0].text.chars().collect();
            self.voices[slot].clone_from(&options.speaker);
        }
        ensure!(!pieces[0].text.ends_with('$'), "bad start");
        Ok(())
    }

    fn prefill(&mut self, slot: usize) -> Result<StepResult> {
        self.log(ModelCall::Prefill(slot));
        assert_eq!(self.texts[slot].pop_front(), Some('|'), "slot {slot} asked for no prefill");
        ensure!(self.texts[slot].front() != Some(&'?'), "bad prompt");
        Ok(StepResult::without_output(self.next(slot)))
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<StepResult>>> {
        self.log(ModelCall::Step(slots.to_vec()));
        let advance = |&slot: &usize| match self.texts[slot].pop_front().unwrap() {
            '|' => panic!("slot {slot} was stepped before its prefill"),
            '!' => bail!("bad token"),
            '#' => Err(ErrorKind::DeviceLost.error("lost")),
            token => {
                let outputs = vec![JobOutput::Codes(vec![token as i32])];
                Ok(StepResult { outputs, next: self.next(slot) })
            }
        };
        Ok(slots.iter().map(advance).collect())
    }

    fn release(&mut self, slot: usize) -> Result<()> {
        self.texts[slot].clear();
        Ok(())
    }
}

/// A scheduler over a [`Fake`], whose rounds the test runs by hand.
pub struct Harness {
    pub scheduler: Scheduler,
    pub calls: CallLog,
}

impl Harness {
    pub fn new(slots: usize) -> Self {
        let calls = Rc::default();
        let (texts, voices) = (vec![VecDeque::new(); slots], vec![None; slots]);
        let model = Box::new(Fake { texts, voices, calls: Rc::clone(&calls) });
        Self {
            scheduler: Scheduler::new(model, slots, Some(HOUR), Arc::default(), Arc::default()),
            calls,
        }
    }

    pub fn submit(&mut self, text: &str) -> JobHandle {
        self.submit_with(text, SpeakOptions::new(), 64)
    }

    pub fn submit_with(
        &mut self,
        text: &str,
        options: SpeakOptions,
        max_unread: usize,
    ) -> JobHandle {
        let pieces = vec![Piece::new(text.to_owned())];
        let job = Job::Speak(SpeakJob {
            pieces,
            references: Vec::new(),
            options,
            carryover: Default::default(),
        });
        let (request, handle) = QueuedJob::new(job, max_unread, None, Arc::default());
        self.scheduler.enqueue(request);
        handle
    }

    pub fn rounds(&mut self, count: usize) {
        (0..count).for_each(|_| _ = self.scheduler.round());
    }

    /// Runs the loop until this job is over, and gives what it said.
    pub fn collect(&mut self, handle: &JobHandle) -> Result<String> {
        let mut said = String::new();
        for _ in 0..200 {
            self.scheduler.round();
            match handle.poll().transpose()? {
                Some(Some(JobOutput::Codes(codes))) => said.push(char::from(codes[0] as u8)),
                Some(_) => return Ok(said),
                None => {}
            }
        }
        bail!("the job never finished")
    }

    /// The model's calls since this was last called.
    pub fn take_calls(&self) -> Vec<ModelCall> {
        self.calls.take().into_iter().map(|(call, _)| call).collect()
    }

    /// Leaves these slots' streams behind real time until their next step, just after a slow prompt.
    pub fn make_late(&mut self, slots: &[usize]) {
        for slot in slots {
            let job = self.scheduler.running.get_mut(slot).unwrap();
            (job.playback_start, job.steps) = (Some(Instant::now() - Duration::from_millis(1)), 0);
        }
        self.scheduler.catch_up_until = Instant::now() + HOUR;
    }

    pub fn totals(&self) -> Activity {
        *self.scheduler.published.lock().unwrap()
    }
}

pub fn start(slot: usize) -> ModelCall {
    ModelCall::Start { slot, reused_voice: false }
}

pub fn step(slots: &[usize]) -> ModelCall {
    ModelCall::Step(slots.to_vec())
}
