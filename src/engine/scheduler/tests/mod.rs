//! The order in which the scheduler calls a model.

mod harness;

use self::harness::{HOUR, Harness, ModelCall, start, step};
use super::*;
use crate::options::SpeakOptions;

#[test]
fn more_jobs_than_slots_all_get_their_own_results() {
    let mut harness = Harness::new(2);
    let texts = ["ab|cd", "e|", "f||g", "hij"];
    let handles = texts.map(|text| harness.submit(text));
    for (text, handle) in texts.iter().zip(&handles) {
        assert_eq!(harness.collect(handle).unwrap(), text.replace('|', ""));
    }
    assert_eq!((harness.totals().tokens, harness.totals().busy_slots), (10, 0));
    assert!(harness.totals().steps < 10, "steps were shared");
}

#[test]
fn two_prompts_never_fall_between_two_steps() {
    let mut harness = Harness::new(5);
    let _stream = harness.submit(&"s".repeat(60));
    // The first three reach the ends of their first pieces in the same step.
    let texts = ["aaa|a|a", "bb|b||b", "c|c|c|", "d|d", "e|e", "f"];
    let _others = texts.map(|text| harness.submit(text));
    harness.rounds(60);
    assert_eq!(harness.totals().busy_slots, 0);

    let calls = harness.take_calls();
    let is_prompt = |call: &ModelCall| !matches!(call, ModelCall::Step(_));
    assert_eq!(calls.iter().filter(|call| is_prompt(call)).count(), 7 + 10);
    assert!(!calls.windows(2).any(|pair| pair.iter().all(is_prompt)), "{calls:?}");
    assert!(calls.iter().all(|call| !matches!(call, ModelCall::Step(slots) if slots[0] != 0)));
}

#[test]
fn prefills_run_in_the_order_that_they_were_asked_for() {
    let mut harness = Harness::new(2);
    let _handles = ["aa|||a", "b||b"].map(|text| harness.submit(text));
    harness.rounds(9);
    let mut calls = harness.take_calls();
    calls.retain(|call| matches!(call, ModelCall::Prefill(_)));
    assert_eq!(calls, [0, 1, 0, 1, 0].map(ModelCall::Prefill));
}

#[test]
fn new_jobs_and_prefills_alternate() {
    let mut harness = Harness::new(3);
    let _handles = ["a|a|a|a", "bbbbb", "ccccc"].map(|text| harness.submit(text));
    harness.rounds(6);
    let mut calls = harness.take_calls();
    calls.retain(|call| !matches!(call, ModelCall::Step(_)));
    let prefill = || ModelCall::Prefill(0);
    assert_eq!(calls, [start(0), prefill(), start(1), prefill(), start(2), prefill()]);
}

#[test]
fn two_alternating_voices_both_keep_their_kv() {
    let mut harness = Harness::new(8);
    for voice in ["ann", "bob"].repeat(20) {
        let handle = harness.submit_with("hi", SpeakOptions::new().speaker(voice), 64);
        harness.collect(&handle).unwrap();
    }
    let reused = harness.take_calls().into_iter().filter_map(|call| match call {
        ModelCall::Start { reused_voice, .. } => Some(reused_voice),
        _ => None,
    });
    assert_eq!(Vec::from_iter(reused), [[false; 2].as_slice(), &[true; 38]].concat());
}

#[test]
fn a_late_stream_goes_before_a_new_job() {
    let mut harness = Harness::new(2);
    let _stream = harness.submit("aaaaa");
    harness.rounds(1);
    harness.take_calls();
    harness.make_late(&[0]);
    let _new = harness.submit("bbb");
    harness.rounds(2);
    assert_eq!(harness.take_calls(), [step(&[0]), start(1), step(&[0, 1])]);
}

#[test]
fn a_late_stream_goes_before_a_prefill_unless_that_job_is_late_too() {
    for (late, first_call) in [(&[0][..], step(&[0])), (&[0, 1], ModelCall::Prefill(1))] {
        let mut harness = Harness::new(2);
        let _handles = ["aaaaa", "b|b"].map(|text| harness.submit(text));
        harness.rounds(2);
        harness.take_calls();
        harness.make_late(late);
        harness.rounds(1);
        assert_eq!(harness.take_calls()[0], first_call);
    }
}

#[test]
fn a_stream_with_a_small_lead_goes_before_the_prefill_of_one_that_is_far_ahead() {
    for (lead_seconds, first_call) in [(1, step(&[0])), (1000, ModelCall::Prefill(1))] {
        let mut harness = Harness::new(2);
        let _handles = ["aaaaa", "b|b"].map(|text| harness.submit(text));
        harness.rounds(2);
        harness.take_calls();
        harness.scheduler.token_time = Some(Duration::from_secs(1));
        harness.scheduler.catch_up_until = Instant::now() + HOUR;
        for (job, steps) in harness.scheduler.running.values_mut().zip([lead_seconds, 2000]) {
            job.steps = steps;
        }
        harness.rounds(1);
        assert_eq!(harness.take_calls()[0], first_call);
    }
}

#[test]
fn a_prefill_is_counted_as_a_prompt_and_not_as_a_step() {
    let mut harness = Harness::new(1);
    let _handle = harness.submit("a||a");
    harness.rounds(1);
    let before = harness.totals();
    harness.rounds(1);
    let after = harness.totals();
    assert!(after.prefill_time > before.prefill_time);
    assert_eq!((after.steps, after.step_time), (before.steps, before.step_time));
}

#[test]
fn prompts_run_in_the_span_that_their_job_was_submitted_in() {
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let mut harness = Harness::new(2);
    let _first = tracing::error_span!("first").in_scope(|| harness.submit("a|a"));
    let _second = tracing::error_span!("second").in_scope(|| harness.submit("b"));
    harness.rounds(3);
    let spans = Vec::from_iter(harness.calls.take().into_iter().map(|(_, span)| span));
    assert_eq!(spans, [Some("first"), None, Some("first"), None, Some("second"), None]);
}

#[test]
fn a_failed_job_fails_alone() {
    for (text, cause) in [("x!x", "bad token"), ("x|?", "bad prompt")] {
        let mut harness = Harness::new(2);
        let (good, bad) = (harness.submit("abcde"), harness.submit(text));
        assert_eq!(harness.collect(&bad).unwrap_err().to_string(), cause);
        assert_eq!(harness.collect(&good).unwrap(), "abcde");
        assert_eq!(
            (harness.scheduler.vitals.has_failed(), harness.totals().busy_slots),
            (false, 0)
        );
    }
}

#[test]
fn a_lost_device_is_published() {
    let mut harness = Harness::new(1);
    let _handle = harness.submit("#");
    harness.rounds(1);
    assert!(harness.scheduler.vitals.has_failed());
}

#[test]
fn cancelling_a_job_wakes_its_reader_with_an_error() {
    let (mut harness, options) = (Harness::new(1), SpeakOptions::new());
    let handle = harness.submit_with("aaaaa", options.clone(), 64);
    harness.rounds(1);
    options.cancel.set();
    assert!(harness.collect(&handle).unwrap_err().to_string().contains("cancelled"));
    assert_eq!(harness.totals().tokens, 1);
}

#[test]
fn dropping_a_handle_stops_its_job_before_the_next_step_or_prefill() {
    for text in ["aaaaa", "a|aaa"] {
        let mut harness = Harness::new(1);
        let (running, queued) = (harness.submit(text), harness.submit("b"));
        harness.rounds(1);
        drop((running, queued));
        assert!(!harness.scheduler.round());
        assert_eq!((harness.totals().tokens, harness.totals().busy_slots), (1, 0));
    }
}

#[test]
fn a_slow_reader_pauses_only_its_own_job_and_loses_nothing() {
    let mut harness = Harness::new(2);
    let slow = harness.submit_with("ab|cde", SpeakOptions::new(), 1);
    let quick = harness.submit_with("qqqqqqqqq", SpeakOptions::new(), 1);
    assert_eq!(harness.collect(&quick).unwrap(), "qqqqqqqqq");
    assert_eq!(harness.totals().tokens, 9 + 2);
    assert!(!harness.take_calls().contains(&ModelCall::Prefill(0)));
    assert_eq!(harness.collect(&slow).unwrap(), "abcde");
}

#[test]
fn a_reader_that_has_stopped_gives_up_its_slot_to_a_waiting_job() {
    let mut harness = Harness::new(1);
    harness.scheduler.reader_timeout = Duration::ZERO;
    let stopped = harness.submit_with("aaaaaaaaa", SpeakOptions::new(), 1);
    let waiting = harness.submit("b");
    assert_eq!(harness.collect(&waiting).unwrap(), "b");
    assert_eq!(ErrorKind::of(&harness.collect(&stopped).unwrap_err()), ErrorKind::Busy);
}

#[test]
fn a_job_waits_for_all_its_slots_and_no_later_job_passes_it() {
    let mut harness = Harness::new(3);
    let _handles = ["aaa", "b++", "c"].map(|text| harness.submit(text));
    harness.rounds(4);
    assert_eq!((harness.totals().busy_slots, harness.totals().waiting), (3, 1));
    harness.rounds(3);
    let mut calls = harness.take_calls();
    // Each job runs alone, and a step names it by its first slot.
    calls.retain(|call| *call != step(&[0]));
    assert_eq!(calls, [start(0), ModelCall::StartMany(vec![vec![0, 1, 2]]), start(0)]);
}

#[test]
fn every_slot_of_a_job_is_released_however_it_ends() {
    for text in ["a+", "a+!", "a+|?", "a+$"] {
        let mut harness = Harness::new(2);
        let (_first, second) = (harness.submit(text), harness.submit("b+"));
        assert_eq!(harness.collect(&second).unwrap(), "b+");
        assert_eq!(harness.totals().busy_slots, 0);
    }
}

#[test]
fn a_job_that_needs_more_slots_than_there_are_is_refused_at_once() {
    let mut harness = Harness::new(2);
    let [_running, too_large, next] = ["aaaaa", "b++", "c"].map(|text| harness.submit(text));
    harness.rounds(1);
    let error = too_large.poll().unwrap().err().unwrap();
    assert_eq!(error.to_string(), "the request needs 3 slots, and `slots` is 2");
    assert_eq!(harness.collect(&next).unwrap(), "c");
}

#[test]
fn a_stopped_reader_gives_way_to_a_job_that_needs_more_slots_than_are_free() {
    let mut harness = Harness::new(2);
    harness.scheduler.reader_timeout = Duration::ZERO;
    let _stopped = harness.submit_with("aaaaaaaaa", SpeakOptions::new(), 1);
    let waiting = harness.submit("b+");
    assert_eq!(harness.collect(&waiting).unwrap(), "b+");
}

#[test]
fn queued_jobs_start_as_one_prompt_as_far_as_the_model_and_the_slots_allow() {
    let mut harness = Harness::new(8);
    let texts = ["Aaaaa", "B+bbb", "Ccccc", "Ddddd", "eeeee", "Fffff", "G+ggg"];
    let handles = texts.map(|text| harness.submit(text));
    harness.rounds(4);
    let mut calls = harness.take_calls();
    let batch = ModelCall::StartMany(vec![vec![0], vec![1, 2], vec![3]]);
    assert_eq!(calls[1], step(&[0, 1, 3]));
    calls.retain(|call| !matches!(call, ModelCall::Step(_)));
    assert_eq!(calls, [batch, ModelCall::StartMany(vec![vec![4], vec![5]]), start(6)]);
    for (text, handle) in texts.iter().zip(&handles) {
        assert_eq!(harness.collect(handle).unwrap(), *text);
    }
}

#[test]
fn the_first_job_starts_with_those_that_pad_it_least_and_take_no_earlier_jobs_slot() {
    let first_batch = |slots| {
        let mut harness = Harness::new(slots);
        let handles = ["A", "Bbbbb", "Ccc", "D", "Eee", "Ff"].map(|text| harness.submit(text));
        harness.rounds(1);
        Vec::from_iter((0..handles.len()).filter(|at| handles[*at].poll().is_some()))
    };
    assert_eq!([6, 5, 3].map(first_batch), [[0, 3, 5], [0, 2, 3], [0, 1, 2]]);
}

#[test]
fn jobs_that_miss_a_wave_gather_until_it_has_ended() {
    let mut harness = Harness::new(4);
    let mut handles = Vec::new();
    // The second comes while the wave is still open.
    for (text, rounds) in [("Aaaaa", 1), ("Bb", 2), ("C", 1), ("D", 2)] {
        handles.push(harness.submit(text));
        harness.rounds(rounds);
    }
    let wave = [start(0), step(&[0]), start(1), step(&[0, 1]), step(&[0, 1])];
    let next = [ModelCall::StartMany(vec![vec![0], vec![1]]), step(&[0, 1])];
    assert_eq!(harness.take_calls(), [&wave[..], &[step(&[0]), step(&[0])], &next].concat());
}

#[test]
fn only_a_normal_job_that_could_share_a_prompt_waits_for_a_wave() {
    use Priority::{Early, Final, Normal, Partial};
    let starts_beside = |running, (text, priority)| {
        let mut harness = Harness::new(2);
        let first = harness.submit("Aaaaa");
        first.set_priority(running);
        harness.rounds(2);
        let late = harness.submit(text);
        late.set_priority(priority);
        harness.rounds(1);
        late.poll().is_some()
    };
    assert!(!starts_beside(Normal, ("B", Normal)));
    assert!(starts_beside(Partial, ("B", Normal)));
    for late in [("b", Normal), ("B", Partial), ("B", Early), ("B", Final)] {
        assert!(starts_beside(Normal, late), "{late:?}");
    }
}

#[test]
fn a_wave_does_not_wait_for_a_slow_reader() {
    let mut harness = Harness::new(2);
    let _unread = harness.submit_with("Aaaaaaaa", SpeakOptions::new(), 1);
    harness.rounds(3);
    let late = harness.submit("B");
    assert_eq!(harness.collect(&late).unwrap(), "B");
}

#[test]
fn a_job_that_fails_to_start_leaves_the_rest_of_its_batch_running() {
    let mut harness = Harness::new(2);
    let [bad, good] = ["A$", "Bb"].map(|text| harness.submit(text));
    assert_eq!(harness.collect(&bad).unwrap_err().to_string(), "bad start");
    assert_eq!(harness.collect(&good).unwrap(), "Bb");
    assert_eq!(harness.take_calls()[0], ModelCall::StartMany(vec![vec![0], vec![1]]));
}

#[test]
fn live_turns_start_before_files_and_partials_after_them() {
    let mut harness = Harness::new(1);
    let priorities = [Priority::Partial, Priority::Normal, Priority::Early, Priority::Final];
    let handles = priorities.map(|priority| {
        let handle = harness.submit("a");
        handle.set_priority(priority);
        handle
    });
    for next in (0..handles.len()).rev() {
        harness.rounds(1);
        assert!(handles[next].poll().is_some(), "{:?}", priorities[next]);
        assert!(handles[..next].iter().all(|later| later.poll().is_none()));
    }
}

#[test]
fn a_window_neither_joins_nor_holds_up_a_live_turn() {
    let mut harness = Harness::new(2);
    let (window, turn) = (harness.submit("File"), harness.submit("Tur"));
    window.set_priority(Priority::Normal);
    turn.set_priority(Priority::Final);
    harness.rounds(4);
    let expected = [start(0), step(&[0]), step(&[0]), step(&[0]), start(0), step(&[0])];
    assert_eq!(harness.take_calls(), expected);
}
