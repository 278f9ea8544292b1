//! Tells every connection that the server is stopping, and waits for them to end.

use tokio::sync::watch;

#[derive(Default)]
pub struct Drain(watch::Sender<bool>);

/// [`Drain::finish`] waits until all of these are dropped.
pub struct InFlight {
    _receiver: watch::Receiver<bool>,
}

impl Drain {
    pub fn in_flight(&self) -> InFlight {
        InFlight { _receiver: self.0.subscribe() }
    }

    pub async fn begun(&self) {
        let _ = self.0.subscribe().wait_for(|has_begun| *has_begun).await;
    }

    /// Takes no more requests, and waits for those in flight.
    pub async fn finish(&self) {
        self.0.send_replace(true);
        self.0.closed().await;
    }
}
