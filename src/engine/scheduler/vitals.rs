//! How many callers a model can keep in real time, judged by its latest work, and whether it still
//! runs. The server keeps these while the model is unloaded.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// A limit is the median of this many estimates, so that a few slow runs, such as the steps that
/// capture a CUDA graph, don't count.
const MEDIAN_RUNS: usize = 15;
/// The share of its playing time that speech may take to make. The rest is for prompts.
const SPEECH_SHARE: f64 = 0.85;
/// The share of the model's time that finals may need. Callers don't wait for each other, so
/// above this they would often find one another's in the queue.
const TURN_SHARE: f64 = 0.5;
/// A caller is taken to end a turn this often, or as often as the turn's length allows.
const USUAL_TURN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Vitals {
    pub streams: Capacity,
    pub turns: Capacity,
    has_failed: AtomicBool,
    on_change: Option<Box<dyn Fn() + Send + Sync>>,
}

/// The callers that each of the latest runs would have kept in real time.
#[derive(Default)]
pub struct Capacity(Mutex<VecDeque<usize>>);

impl Vitals {
    /// `on_change` is called when a limit changes or the model fails, on any thread.
    pub fn watched(on_change: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_change: Some(Box::new(on_change)), ..Self::default() }
    }

    /// Notes a step that gave each of `batch` streams a token that `plays` for so long.
    pub(super) fn record_step(&self, batch: usize, plays: Duration, took: Duration) {
        let headroom = SPEECH_SHARE * plays.div_duration_f64(took);
        // A step's time grows at most in proportion to its batch, and usually far less. So while
        // there is headroom, allow one more stream and measure.
        let probe = if headroom >= 1.0 { batch + 1 } else { 0 };
        self.record(&self.streams, probe.max((batch as f64 * headroom) as usize));
    }

    /// Notes speech that was made in one pass, while the other streams waited.
    pub(crate) fn record_pass(&self, plays: Duration, took: Duration) {
        self.record(&self.streams, (SPEECH_SHARE * plays.div_duration_f64(took)) as usize);
    }

    /// Notes a live turn, and its part of the time of the prompts and steps that it was in.
    pub(super) fn record_turn(&self, length: Duration, took: Duration) {
        let callers = TURN_SHARE * length.max(USUAL_TURN).div_duration_f64(took);
        self.record(&self.turns, callers as usize);
    }

    fn record(&self, capacity: &Capacity, callers: usize) {
        let before = capacity.limit();
        let mut estimates = capacity.0.lock().unwrap_or_else(PoisonError::into_inner);
        estimates.truncate(MEDIAN_RUNS - 1);
        estimates.push_front(callers);
        drop(estimates);
        self.on_change.iter().filter(|_| capacity.limit() != before).for_each(|call| call());
    }

    /// Notes that the GPU is lost or that a thread has died. Only a new process recovers.
    pub fn fail(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
        self.on_change.iter().for_each(|call| call());
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }
}

impl Capacity {
    /// At least 1, since a machine that is too slow for one caller should still serve it.
    pub fn limit(&self) -> usize {
        let mut sorted = Vec::from(self.0.lock().unwrap_or_else(PoisonError::into_inner).clone());
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).map_or(1, |&median| median.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(milliseconds: f64) -> Duration {
        Duration::from_secs_f64(milliseconds / 1e3)
    }

    /// The limit that a model of 50 tokens a second settles at, if callers are always waiting.
    fn settled(step_ms: impl Fn(usize, usize) -> f64) -> usize {
        let (vitals, mut streams) = (Vitals::default(), 1);
        for step in 0..500 {
            vitals.record_step(streams, ms(20.0), ms(step_ms(step, streams)));
            streams = streams.max(vitals.streams.limit().min(64));
        }
        streams
    }

    #[test]
    fn streams_are_added_until_real_time_is_at_risk_and_a_few_slow_steps_do_not_count() {
        // 28 streams take the 17 ms that are allowed, and 40 all of a token's 20 ms.
        assert!((28..=29).contains(&settled(|_, streams| 10.0 + 0.25 * streams as f64)));
        assert_eq!(settled(|_, _| 90.0), 1);
        assert_eq!(settled(|step, _| if step % 10 < 3 { 200.0 } else { 3.0 }), 64);
    }

    #[test]
    fn the_limits_follow_the_latest_runs_and_each_change_is_announced() {
        let (announce, changes) = std::sync::mpsc::channel();
        let vitals = Vitals::watched(move || announce.send(()).unwrap());
        for (length, took, limits) in
            [(3.0, 0.3, (8, 8)), (30.0, 0.9, (28, 16)), (5.0, 9.0, (1, 1)), (1.0, 0.06, (14, 41))]
        {
            for _ in 0..8 {
                vitals.record_pass(ms(1e3 * length), ms(1e3 * took));
                vitals.record_turn(ms(1e3 * length), ms(1e3 * took));
            }
            assert_eq!((vitals.streams.limit(), vitals.turns.limit()), limits);
            assert!(changes.try_iter().count() >= 2);
        }
        (0..8).for_each(|_| vitals.record_step(16, ms(20.0), ms(33.0)));
        assert_eq!(vitals.streams.limit(), 8);
    }
}
