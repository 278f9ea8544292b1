//! Tells the tasks of slow and idle clients that another caller needs their memory or connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

/// How long a client may be idle or behind while another waits for its room.
pub const CROWDED_GRACE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Crowding(Notify);

impl Crowding {
    /// Takes `count` permits, asking for room for as long as there are too few.
    pub async fn acquire(&self, room: &Arc<Semaphore>, count: u32) -> OwnedSemaphorePermit {
        loop {
            if let Ok(permit) = Arc::clone(room).try_acquire_many_owned(count) {
                return permit;
            }
            self.ask();
            sleep(POLL).await;
        }
    }

    pub async fn ask_while(&self, is_crowded: impl Fn() -> bool) {
        while is_crowded() {
            self.ask();
            sleep(POLL).await;
        }
    }

    pub fn ask(&self) {
        self.0.notify_waiters();
    }

    /// Waits until a caller needs room, at `earliest` or later.
    pub async fn after(&self, earliest: Instant) {
        sleep_until(earliest).await;
        self.0.notified().await;
    }
}
