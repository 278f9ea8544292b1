//! Tells the tasks of slow and idle clients that another caller needs their memory or connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

/// How long a client may be idle or behind while another waits for its room.
pub const CROWDED_GRACE: Duration = Duration::from_secs(1);

/// Each caller who needs room holds a clone.
#[derive(Default)]
pub struct Crowding(Arc<Notify>);

impl Crowding {
    /// Takes `count` permits, asking for room for as long as there are too few.
    pub async fn acquire(&self, room: &Arc<Semaphore>, count: u32) -> OwnedSemaphorePermit {
        if let Ok(permit) = Arc::clone(room).try_acquire_many_owned(count) {
            return permit;
        }
        let _asking = self.ask();
        Arc::clone(room).acquire_many_owned(count).await.expect("no semaphore is ever closed")
    }

    /// Asks for room until the result is dropped.
    pub fn ask(&self) -> Arc<Notify> {
        let asking = Arc::clone(&self.0);
        asking.notify_waiters();
        asking
    }

    /// Waits until a caller needs room, at `earliest` or later.
    pub async fn after(&self, earliest: Instant) {
        sleep_until(earliest).await;
        let asked = self.0.notified();
        if Arc::strong_count(&self.0) == 1 {
            asked.await;
        }
    }
}
