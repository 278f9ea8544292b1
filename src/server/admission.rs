//! Decides when a request may begin on a model.
//!
//! A model holds as many requests as it has slots, plus the queue's length, and refuses the rest.
//! Recordings begin at once, and share the slots a window at a time. Speech waits its turn, in
//! order, until one more stream would leave them all in real time. Live transcriptions can't wait,
//! so they are counted apart, and one too many is refused.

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
    sessions: Counter,
    /// Held by the first waiting stream. Tokio's mutex is fair, so streams start in order of arrival.
    queue: Mutex<()>,
}

/// Counts a request as in flight, and speech also as a stream, until it is dropped.
pub struct Permit {
    _place: Place,
    stream: Option<Place>,
}

impl Admission {
    pub fn new(capacity: usize, queue_timeout: Duration) -> Self {
        let [in_flight, waiting, streams, sessions] = Default::default();
        Self {
            capacity,
            queue_timeout,
            in_flight,
            waiting,
            streams,
            sessions,
            queue: Mutex::new(()),
        }
    }

    pub fn admit(&self) -> Result<Permit> {
        let full = || ApiError::busy("the model's queue is full; try again shortly");
        Ok(Permit { _place: self.in_flight.claim(self.capacity).ok_or_else(full)?, stream: None })
    }

    pub fn admit_session(&self, limit: usize) -> Result<Place> {
        self.sessions.claim(limit).ok_or_else(|| {
            ApiError::busy(format!(
                "the model has as many live sessions as it can keep on time ({limit}); try again later"
            ))
        })
    }

    /// Waits until `permit` can count as a stream. `limit` gives the streams that may run now.
    pub async fn start_stream(&self, permit: &mut Permit, limit: impl Fn() -> usize) -> Result<()> {
        permit.stream = Some(self.wait_for_stream(limit).await?);
        Ok(())
    }

    /// The same, for a request that is a stream only now and then.
    pub async fn wait_for_stream(&self, limit: impl Fn() -> usize) -> Result<Place> {
        let _waiting = self.waiting.claim(usize::MAX);
        let turn = async {
            let _first = self.queue.lock().await;
            loop {
                if let Some(stream) = self.streams.claim(limit()) {
                    return stream;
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

    pub fn sessions(&self) -> usize {
        self.sessions.get()
    }

    pub fn streams(&self) -> usize {
        self.streams.get()
    }
}

/// Counts the [`Place`]s that are alive.
#[derive(Default)]
struct Counter(Arc<AtomicUsize>);

pub struct Place(Arc<AtomicUsize>);

impl Counter {
    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    fn claim(&self, limit: usize) -> Option<Place> {
        let one_more = |count| (count < limit).then_some(count + 1);
        let claimed = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
        claimed.ok().map(|_| Place(Arc::clone(&self.0)))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    async fn stream(admission: &Admission, limit: usize) -> Result<Permit> {
        let mut permit = admission.admit()?;
        admission.start_stream(&mut permit, || limit).await.map(|()| permit)
    }

    #[tokio::test]
    async fn streams_wait_in_order_and_the_rest_are_refused() {
        let admission = Admission::new(3, Duration::from_secs(3600));
        let running = stream(&admission, 1).await.unwrap();
        let (mut second, mut third) = (pin!(stream(&admission, 1)), pin!(stream(&admission, 1)));
        assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());
        assert_eq!(admission.admit().err().unwrap().status, 429);

        drop(running);
        assert!((&mut third).now_or_never().is_none());
        drop(second.await.unwrap());
        drop(third.await.unwrap());
        assert_eq!((admission.in_flight(), admission.waiting(), admission.streams()), (0, 0, 0));
    }

    #[tokio::test]
    async fn a_stream_that_waits_too_long_gives_up_its_place() {
        let admission = Admission::new(1, Duration::ZERO);
        assert_eq!(stream(&admission, 0).await.err().unwrap().status, 429);
        assert!(admission.admit().is_ok());
    }
}
