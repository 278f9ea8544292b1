//! Waits for the GPU without spending a core on it, since a T4's host may have only two.
//!
//! A thread that the driver wakes is about 0.1 ms late, which is a tenth of a small model's step.
//! So a wait polls for a moment before it blocks, and one whose length is known sleeps until
//! just before its end.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Cuda, Status};

const NOT_READY: Status = 600;
/// How long a wait polls before it blocks.
const POLLING: Duration = Duration::from_micros(300);
/// How long before the forecast end a sleep stops. It covers the lateness of the system's timer.
const EARLY: Duration = Duration::from_micros(250);

impl Cuda {
    /// Waits for this thread's stream.
    pub(in crate::runtime) fn finish(&self) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < POLLING {
            if self.is_idle()? {
                return Ok(());
            }
        }
        // SAFETY: the stream is live.
        self.queue(|api, stream| unsafe { (api.finish_stream)(stream) })
    }

    /// Like [`Self::finish`], for work that is done again and again.
    pub(in crate::runtime) fn finish_as_forecast(&self, forecast: &mut Forecast) -> Result<()> {
        let (began, sleep) = (Instant::now(), forecast.sleep());
        std::thread::sleep(sleep);
        let overslept = !sleep.is_zero() && self.is_idle()?;
        self.finish()?;
        forecast.record(began.elapsed(), overslept);
        Ok(())
    }

    fn is_idle(&self) -> Result<bool> {
        let mut status = 0;
        self.queue(|api, stream| {
            // SAFETY: the stream is live.
            status = unsafe { (api.poll_stream)(stream) };
            if status == NOT_READY { 0 } else { status }
        })?;
        Ok(status == 0)
    }
}

/// The latest waits for one kind of work. The next is taken to last as long as the shortest, since
/// to wake early costs little, and to wake late holds up the GPU.
#[derive(Default)]
pub struct Forecast([Duration; 8]);

impl Forecast {
    fn sleep(&self) -> Duration {
        self.0.into_iter().min().unwrap_or_default().saturating_sub(EARLY)
    }

    /// If the thread `overslept`, the work took some unknown part of the wait.
    fn record(&mut self, waited: Duration, overslept: bool) {
        let took = if overslept { self.sleep() / 2 } else { waited };
        self.0.rotate_left(1);
        self.0[0] = took;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sleep before each of these pieces of work, in microseconds.
    fn sleeps(work: impl IntoIterator<Item = u64>) -> Vec<u128> {
        let mut forecast = Forecast::default();
        let wait = |took: Duration| {
            let sleep = forecast.sleep();
            forecast.record(took.max(sleep), sleep >= took);
            sleep.as_micros()
        };
        work.into_iter().map(Duration::from_micros).map(wait).collect()
    }

    #[test]
    fn a_steady_wait_is_slept_through_and_a_slow_one_changes_nothing() {
        let steady = sleeps((0..30).map(|at| if at == 20 { 90_000 } else { 2000 }));
        assert_eq!((&steady[..8], &steady[8..]), (&[0; 8][..], &[1750; 22][..]));
        assert_eq!(sleeps([200; 30]), [0; 30]);
    }

    #[test]
    fn work_that_becomes_much_faster_is_overslept_only_a_few_times() {
        let sleeps = sleeps([20_000; 10].into_iter().chain([1000; 40]));
        assert_eq!(sleeps.iter().skip(10).filter(|&&sleep| sleep >= 1000).count(), 4);
        assert_eq!(sleeps.last(), Some(&750));
    }
}
