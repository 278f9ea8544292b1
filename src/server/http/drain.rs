//! Tells every connection that the server is stopping, and waits for them to end.

use tokio::sync::watch;
use tokio::time::Instant;

/// When it began, if it has.
#[derive(Default)]
pub struct Drain(watch::Sender<Option<Instant>>);

/// [`Drain::finish`] waits until all of these are dropped.
pub struct InFlight {
    _receiver: watch::Receiver<Option<Instant>>,
}

impl Drain {
    pub fn in_flight(&self) -> InFlight {
        InFlight { _receiver: self.0.subscribe() }
    }

    pub async fn begun(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// The same, and gives the time at which it began.
    pub async fn since(&self) -> Instant {
        self.begun().await;
        self.0.borrow().unwrap_or_else(Instant::now)
    }

    pub fn has_begun(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Takes no more requests, and waits for those in flight.
    pub async fn finish(&self) {
        self.0.send_replace(Some(Instant::now()));
        self.0.closed().await;
    }
}
