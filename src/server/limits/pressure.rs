//! Tells the tasks of slow and idle clients that another caller needs their memory or connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

/// How long a client may be idle or behind while another waits for what it holds.
pub const PRESSED_GRACE: Duration = Duration::from_secs(1);

/// Each waiting caller holds a clone, so the reference count tells whether there are any.
#[derive(Default)]
pub struct Pressure(Arc<Notify>);

impl Pressure {
    /// Takes `count` permits, under pressure for as long as there are too few.
    pub async fn acquire(&self, semaphore: &Arc<Semaphore>, count: u32) -> OwnedSemaphorePermit {
        if let Ok(permit) = Arc::clone(semaphore).try_acquire_many_owned(count) {
            return permit;
        }
        let _asking = self.ask();
        Arc::clone(semaphore).acquire_many_owned(count).await.expect("no semaphore is ever closed")
    }

    /// Puts slow and idle clients under pressure until the result is dropped.
    pub fn ask(&self) -> Arc<Notify> {
        let asking = Arc::clone(&self.0);
        asking.notify_waiters();
        asking
    }

    /// Waits until there is pressure, at `earliest` or later.
    pub async fn after(&self, earliest: Instant) {
        sleep_until(earliest).await;
        let asked = self.0.notified();
        if Arc::strong_count(&self.0) == 1 {
            asked.await;
        }
    }
}
