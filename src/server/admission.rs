//! Decides when a request may begin on a model.
//!
//! A model holds as many requests as it has slots, plus the queue's length, and refuses the rest.
//! Recordings begin at once, and share the slots a window at a time. Speech waits its turn, in
//! order, until one more stream would leave them all in real time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::error::{ApiError, Result};

/// How often the first waiting stream checks the limit, which any step of the model may change.
const POLL: Duration = Duration::from_millis(2);

pub struct Admission {
    capacity: usize,
    queue_timeout: Duration,
    in_flight: Counter,
    waiting: Counter,
    streams: Counter,
    /// Held by the first waiting stream. Tokio's mutex is fair, so streams start in order of arrival.
    queue: Mutex<()>,
}

/// Counts a request as in flight, and speech also as a stream, until it is dropped.
pub struct Permit {
    _place: CounterGuard,
    _stream: Option<CounterGuard>,
}

impl Admission {
    pub fn new(capacity: usize, queue_timeout: Duration) -> Self {
        let [in_flight, waiting, streams] = Default::default();
        Self { capacity, queue_timeout, in_flight, waiting, streams, queue: Mutex::new(()) }
    }

    pub fn admit_recording(&self) -> Result<Permit> {
        Ok(Permit { _place: self.take_place()?, _stream: None })
    }

    /// `limit` gives the streams that may run at this moment.
    pub async fn admit_stream(&self, limit: impl Fn() -> usize) -> Result<Permit> {
        let place = self.take_place()?;
        let _waiting = self.waiting.claim(usize::MAX);
        let turn = async {
            let _first = self.queue.lock().await;
            loop {
                if let Some(stream) = self.streams.claim(limit()) {
                    return Permit { _place: place, _stream: Some(stream) };
                }
                sleep(POLL).await;
            }
        };
        let timed_out = |_| ApiError::busy("the model had no room in time; try again shortly");
        timeout(self.queue_timeout, turn).await.map_err(timed_out)
    }

    /// Requests that are running or waiting.
    pub fn in_flight(&self) -> usize {
        self.in_flight.get()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.get()
    }

    pub fn streams(&self) -> usize {
        self.streams.get()
    }

    fn take_place(&self) -> Result<CounterGuard> {
        let full = || ApiError::busy("the model's queue is full; try again shortly");
        self.in_flight.claim(self.capacity).ok_or_else(full)
    }
}

/// Counts the [`CounterGuard`]s that are alive.
#[derive(Default)]
struct Counter(Arc<AtomicUsize>);

struct CounterGuard(Arc<AtomicUsize>);

impl Counter {
    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    fn claim(&self, limit: usize) -> Option<CounterGuard> {
        let one_more = |count| (count < limit).then_some(count + 1);
        let claimed = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
        claimed.ok().map(|_| CounterGuard(Arc::clone(&self.0)))
    }
}

impl Drop for CounterGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn streams_wait_in_order_and_the_rest_are_refused() {
        let admission = Admission::new(3, Duration::from_secs(3600));
        let running = admission.admit_stream(|| 1).await.unwrap();
        let (mut second, mut third) =
            (pin!(admission.admit_stream(|| 1)), pin!(admission.admit_stream(|| 1)));
        assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());
        assert_eq!(admission.admit_recording().err().unwrap().status, 429);

        drop(running);
        assert!((&mut third).now_or_never().is_none());
        drop(second.await.unwrap());
        drop(third.await.unwrap());
        assert_eq!((admission.in_flight(), admission.waiting(), admission.streams()), (0, 0, 0));
    }

    #[tokio::test]
    async fn a_stream_that_waits_too_long_gives_up_its_place() {
        let admission = Admission::new(1, Duration::ZERO);
        assert_eq!(admission.admit_stream(|| 0).await.err().unwrap().status, 429);
        assert!(admission.admit_recording().is_ok());
    }
}
