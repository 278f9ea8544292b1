use anyhow::{bail, ensure};

use super::*;
use crate::engine::worker::JobHandle;
use crate::families::{Progress, TranscribeJob};

/// Emits the values of a job's mel one a step, and fails on a negative one; on -9, for good.
struct Echo(Vec<VecDeque<f32>>);

impl Model for Echo {
    fn start(&mut self, slot: usize, job: Job) -> Result<()> {
        let Job::Transcribe(listen) = job else { bail!("not a test job") };
        assert!(self.0[slot].is_empty(), "slot {slot} was not released");
        self.0[slot] = listen.mel.into_iter().collect();
        Ok(())
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<Progress>>> {
        let advance = |&slot: &usize| {
            let value = self.0[slot].pop_front().unwrap();
            if value == -9.0 {
                return Err(ErrorKind::DeviceLost.error("lost"));
            }
            ensure!(value >= 0.0, "negative");
            let outputs = vec![JobOutput::Codes(vec![value as i32])];
            Ok(Progress { outputs, finished: self.0[slot].is_empty() })
        };
        Ok(slots.iter().map(advance).collect())
    }

    fn release(&mut self, slot: usize) -> Result<()> {
        self.0[slot].clear();
        Ok(())
    }
}

fn scheduler(slots: usize) -> Scheduler {
    Scheduler::new(Box::new(Echo(vec![VecDeque::new(); slots])), slots, None, Arc::default())
}

fn submit(scheduler: &mut Scheduler, values: &[i32], unread: usize) -> JobHandle {
    let mel = ndarray::Array2::from_shape_fn((1, values.len()), |(_, at)| values[at] as f32);
    let job = Job::Transcribe(TranscribeJob {
        mel,
        sample_count: 0,
        speech_end: None,
        options: Default::default(),
    });
    let (request, ticket) = JobHandle::for_job(job, unread);
    scheduler.queue.push_back(request);
    ticket
}

/// Runs the loop until this ticket's job is over.
fn collect(scheduler: &mut Scheduler, ticket: &JobHandle) -> Result<Vec<i32>> {
    let mut values = Vec::new();
    for _ in 0..100 {
        scheduler.turn();
        match ticket.poll().transpose()? {
            Some(Some(JobOutput::Codes(codes))) => values.extend(codes),
            Some(_) => return Ok(values),
            None => {}
        }
    }
    bail!("the job never finished")
}

#[test]
fn more_requests_than_slots_all_get_their_own_results() {
    let mut scheduler = scheduler(2);
    let jobs: [&[i32]; 4] = [&[1, 2, 3, 4], &[5], &[6, 7], &[8, 9, 10]];
    let tickets = jobs.map(|values| submit(&mut scheduler, values, 16));
    for (values, ticket) in jobs.iter().zip(&tickets) {
        assert_eq!(collect(&mut scheduler, ticket).unwrap(), *values);
    }
    assert_eq!((scheduler.totals.tokens, scheduler.totals.busy_slots), (10, 0));
    assert!(scheduler.totals.steps < 10, "steps were shared");
}

#[test]
fn a_failed_request_fails_alone() {
    let mut scheduler = scheduler(2);
    let (good, bad) =
        (submit(&mut scheduler, &[1, 2, 3], 16), submit(&mut scheduler, &[-1, 4], 16));
    assert_eq!(collect(&mut scheduler, &bad).unwrap_err().to_string(), "negative");
    assert_eq!(collect(&mut scheduler, &good).unwrap(), [1, 2, 3]);
    assert!(!scheduler.totals.device_lost);
}

#[test]
fn a_lost_device_is_published() {
    let mut scheduler = scheduler(1);
    let _ticket = submit(&mut scheduler, &[-9], 16);
    scheduler.turn();
    assert!(scheduler.published.lock().unwrap().device_lost);
}

#[test]
fn cancelling_a_request_wakes_its_reader_with_an_error() {
    let mut scheduler = scheduler(1);
    let ticket = submit(&mut scheduler, &[1; 9], 16);
    let Job::Transcribe(listen) = &scheduler.queue[0].job else { unreachable!() };
    let cancel = listen.options.cancel.clone();
    scheduler.turn();
    cancel.set();
    assert!(collect(&mut scheduler, &ticket).unwrap_err().to_string().contains("cancelled"));
    assert_eq!(scheduler.totals.tokens, 1);
}

#[test]
fn a_stream_that_is_behind_goes_before_a_new_prompt() {
    let mut scheduler = scheduler(2);
    // A step is an hour of speech, so only a stream that has had none is behind.
    scheduler.pace = Pace::new(1.0 / 3600.0);
    let _stream = submit(&mut scheduler, &[1; 9], 16);
    scheduler.turn();
    let now = Instant::now();
    scheduler.slots[0].as_mut().unwrap().spoken = Some((now - Duration::from_millis(1), 0));
    scheduler.catch_up_until = now + Duration::from_secs(3600);
    let _prompt = submit(&mut scheduler, &[2; 9], 16);
    scheduler.turn();
    assert_eq!(scheduler.totals.waiting, 1);
    scheduler.turn();
    assert_eq!(scheduler.totals.waiting, 0);
}

#[test]
fn dropping_a_ticket_stops_its_work_within_a_step() {
    let mut scheduler = scheduler(1);
    let (running, queued) = (submit(&mut scheduler, &[1; 9], 16), submit(&mut scheduler, &[2], 16));
    scheduler.turn();
    drop((running, queued));
    assert!(!scheduler.turn());
    assert_eq!((scheduler.totals.tokens, scheduler.totals.busy_slots), (1, 0));
}

#[test]
fn a_slow_reader_pauses_only_itself_and_loses_nothing() {
    let mut scheduler = scheduler(2);
    let slow = submit(&mut scheduler, &[1, 2, 3, 4, 5], 1);
    let quick = submit(&mut scheduler, &[6; 9], 1);
    assert_eq!(collect(&mut scheduler, &quick).unwrap(), [6; 9]);
    assert_eq!(scheduler.totals.tokens, 9 + 2);
    assert_eq!(collect(&mut scheduler, &slow).unwrap(), [1, 2, 3, 4, 5]);
}

#[test]
fn a_reader_that_has_stopped_gives_up_its_slot_to_a_waiting_request() {
    let mut scheduler = scheduler(1);
    scheduler.patience = Duration::ZERO;
    let (stopped, waiting) = (submit(&mut scheduler, &[1; 9], 1), submit(&mut scheduler, &[2], 4));
    assert_eq!(collect(&mut scheduler, &waiting).unwrap(), [2]);
    assert_eq!(ErrorKind::of(&collect(&mut scheduler, &stopped).unwrap_err()), ErrorKind::Busy);
}
