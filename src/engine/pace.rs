//! How many speech streams a model can keep in real time, judged by its latest steps.

use std::collections::VecDeque;
use std::time::Duration;

/// The median is taken over this many steps, so that a few slow ones, such as those that capture a
/// CUDA graph, don't count.
const MEDIAN_STEPS: usize = 15;
/// The share of a token's playing time that a step may take. The rest is for prompts.
const STEP_SHARE: f64 = 0.85;

pub struct Pace {
    /// How long one step's speech plays for.
    token_duration: Duration,
    /// The limit that each of the latest steps suggests.
    estimates: VecDeque<usize>,
}

impl Pace {
    pub fn new(steps_per_second: f64) -> Option<Self> {
        let token_duration = Duration::try_from_secs_f64(steps_per_second.recip()).ok()?;
        Some(Self { token_duration, estimates: VecDeque::new() })
    }

    /// How long the speech of this many steps plays for.
    pub fn playing_time(&self, steps: u32) -> Duration {
        self.token_duration.saturating_mul(steps)
    }

    pub fn record(&mut self, batch: usize, took: Duration) {
        // A step's time grows at most in proportion to its batch, so this many are safe.
        let headroom = STEP_SHARE * self.token_duration.div_duration_f64(took);
        let safe = (batch as f64 * headroom) as usize;
        // It usually grows far less. So while there is headroom, allow one more stream and measure.
        let estimate = if headroom >= 1.0 { safe.max(batch + 1) } else { safe };
        if self.estimates.len() == MEDIAN_STEPS {
            self.estimates.pop_front();
        }
        self.estimates.push_back(estimate);
    }

    /// At least 1, since a machine that is too slow for one stream should still finish it.
    pub fn stream_limit(&self) -> usize {
        let mut sorted = Vec::from(self.estimates.clone());
        sorted.sort_unstable();
        sorted.get(sorted.len() / 2).map_or(1, |&median| median.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stream limit that a model of 50 tokens a second settles at, if callers are always
    /// waiting.
    fn settled(step_ms: impl Fn(usize, usize) -> f64) -> usize {
        let (mut pace, mut streams) = (Pace::new(50.0).unwrap(), 1);
        for step in 0..500 {
            pace.record(streams, Duration::from_secs_f64(step_ms(step, streams) / 1e3));
            streams = streams.max(pace.stream_limit().min(64));
        }
        streams
    }

    #[test]
    fn streams_are_added_until_real_time_is_at_risk() {
        // 28 streams take the 17 ms that are allowed, and 40 all of a token's 20 ms.
        assert!((28..=29).contains(&settled(|_, streams| 10.0 + 0.25 * streams as f64)));
        assert_eq!(settled(|_, _| 3.0), 64);
        assert_eq!(settled(|_, _| 90.0), 1);
    }

    #[test]
    fn a_few_slow_steps_do_not_lower_the_limit() {
        assert_eq!(settled(|step, _| if step % 10 < 3 { 200.0 } else { 3.0 }), 64);
    }

    #[test]
    fn the_limit_falls_when_steps_stay_slow() {
        let mut pace = Pace::new(50.0).unwrap();
        for milliseconds in [10, 33] {
            (0..MEDIAN_STEPS).for_each(|_| pace.record(16, Duration::from_millis(milliseconds)));
        }
        assert_eq!(pace.stream_limit(), 8);
    }
}
