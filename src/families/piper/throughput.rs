//! How many streams a voice can keep in real time. They take turns on its one thread.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The weight that earlier runs keep at each new one.
const DECAY: f64 = 0.9;
/// The share of the thread's time that streams may need. The rest is for espeak-ng.
const BUSY_SHARE: f64 = 0.85;

/// Decaying sums of the seconds of audio made, and of the seconds that it took.
#[derive(Default)]
pub struct Throughput(Mutex<(f64, f64)>);

impl Throughput {
    pub fn record(&self, audio_seconds: f64, took: Duration) {
        let mut sums = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *sums = (sums.0 * DECAY + audio_seconds, sums.1 * DECAY + took.as_secs_f64());
    }

    /// At least 1, since a machine that is too slow for one stream should still finish it.
    pub fn stream_limit(&self) -> usize {
        let (audio, work) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        ((BUSY_SHARE * audio / work) as usize).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_follows_the_latest_runs() {
        let throughput = Throughput::default();
        assert_eq!(throughput.stream_limit(), 1);
        for (milliseconds, streams) in [(100, 8), (375, 2), (3000, 1), (20, 42)] {
            (0..200).for_each(|_| throughput.record(1.0, Duration::from_millis(milliseconds)));
            assert_eq!(throughput.stream_limit(), streams);
        }
    }
}
