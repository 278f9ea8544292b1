//! How many live sessions a model can give their finals on time, judged by its latest turns.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MEDIAN_TURNS: usize = 15;
/// A caller is taken to end a turn this often, or as often as the turn's length allows.
const TURN_SECONDS: f64 = 5.0;
/// The share of the model's time that finals may need. Callers don't take turns with each other, so
/// above this they would often find one another's in the queue.
const BUSY_SHARE: f64 = 0.5;
/// A final that waits this long for the model is late.
const LATE: Duration = Duration::from_secs(1);
/// For this long after a late final, there is no room for another session.
const RECOVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct TurnLoad {
    /// The share of the model's time that one caller needs, by each of the latest turns.
    shares: VecDeque<f64>,
    pub estimate: SessionEstimate,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SessionEstimate {
    limit: Option<usize>,
    last_late: Option<Instant>,
}

impl TurnLoad {
    /// Notes how long a final waited before it started.
    pub fn record_wait(&mut self, waited: Duration) {
        if waited >= LATE {
            self.estimate.last_late = Some(Instant::now());
        }
    }

    /// Notes a turn's length, and its part of the time of the prompts and steps that it was in.
    pub fn record_turn(&mut self, seconds: f64, spent: Duration) {
        if self.shares.len() == MEDIAN_TURNS {
            self.shares.pop_front();
        }
        self.shares.push_back(spent.as_secs_f64() / seconds.max(TURN_SECONDS));
        let mut sorted = Vec::from(self.shares.clone());
        sorted.sort_by(f64::total_cmp);
        self.estimate.limit = Some((BUSY_SHARE / sorted[(sorted.len() - 1) / 2]) as usize);
    }
}

impl SessionEstimate {
    /// `None` until a turn has been timed. At least 1, since a machine that is too slow for one
    /// session should still serve it.
    pub fn limit(&self) -> Option<usize> {
        let is_late = self.last_late.is_some_and(|time| time.elapsed() < RECOVERY);
        self.limit.map(|limit| if is_late { 1 } else { limit.max(1) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_follows_the_latest_turns_and_closes_after_a_late_one() {
        let mut load = TurnLoad::default();
        assert_eq!(load.estimate.limit(), None);
        for (seconds, spent, sessions) in
            [(3.0, 800, 3), (30.0, 900, 16), (5.0, 9000, 1), (1.0, 60, 41)]
        {
            (0..8).for_each(|_| load.record_turn(seconds, Duration::from_millis(spent)));
            assert_eq!(load.estimate.limit(), Some(sessions));
        }
        load.record_wait(LATE / 2);
        assert_eq!(load.estimate.limit(), Some(41));
        load.record_wait(LATE);
        assert_eq!(load.estimate.limit(), Some(1));
    }
}
