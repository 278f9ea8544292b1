//! The limit on live connections. At the limit, the one that has been idle longest makes room.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::runtime::release_free_memory;
use crate::server::error::{ApiError, Result};

/// For each of WebSockets and Wyoming. It is a fifth of the HTTP connections, so that sessions can
/// never crowd out requests and probes.
pub const MAX_SESSIONS: usize = 256;
/// A caller who sends audio as it is spoken is never idle for this long.
const LEAST_IDLE: Duration = Duration::from_secs(1);
/// How long a new caller waits for a dismissed one to get its last text and go.
const HANDOVER: Duration = Duration::from_secs(5);
/// Long-lived connections leave holes in the heap as they come and go. Their pages are given back to
/// the system once for this many.
const RELEASE_EVERY: usize = 64;

pub struct SessionLimit {
    permits: Arc<Semaphore>,
    taken: Mutex<Vec<Weak<SessionPermit>>>,
    arrivals: AtomicUsize,
}

/// One live connection's share of the limit, and how it has been used.
pub struct SessionPermit {
    usage: watch::Sender<Usage>,
    _permit: OwnedSemaphorePermit,
}

#[derive(Clone, Copy)]
struct Usage {
    last_active: Instant,
    /// The turns and utterances that hold a model or wait for one.
    at_work: usize,
    is_dismissed: bool,
}

/// Its session is not idle until it is dropped.
pub struct AtWork(Arc<SessionPermit>);

impl SessionLimit {
    pub fn new(count: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(count)),
            taken: Mutex::default(),
            arrivals: AtomicUsize::new(1),
        }
    }

    pub async fn take(&self) -> Result<Arc<SessionPermit>> {
        let make_room = async {
            let mut is_coming = self.dismiss_idlest();
            if !is_coming {
                sleep(LEAST_IDLE).await;
                is_coming = self.dismiss_idlest();
            }
            sleep(if is_coming { HANDOVER } else { Duration::ZERO }).await;
        };
        let permit = tokio::select! {
            biased;
            Ok(permit) = Arc::clone(&self.permits).acquire_owned() => permit,
            () = make_room => {
                let cause = "the server has its limit of live connections, and none is idle";
                return Err(ApiError::busy(cause));
            }
        };
        let usage = Usage { last_active: Instant::now(), at_work: 0, is_dismissed: false };
        let permit = Arc::new(SessionPermit { usage: watch::Sender::new(usage), _permit: permit });
        self.taken().push(Arc::downgrade(&permit));
        if self.arrivals.fetch_add(1, Ordering::Relaxed).is_multiple_of(RELEASE_EVERY) {
            spawn_blocking(release_free_memory);
        }
        Ok(permit)
    }

    /// Says whether one had been idle for long enough.
    fn dismiss_idlest(&self) -> bool {
        let taken = self.taken();
        let idle = taken.iter().filter_map(Weak::upgrade).filter_map(|permit| {
            let Usage { last_active, at_work, is_dismissed } = *permit.usage.borrow();
            let may_go = at_work == 0 && !is_dismissed && last_active.elapsed() >= LEAST_IDLE;
            may_go.then_some((last_active, permit))
        });
        let idlest = idle.min_by_key(|(last_active, _)| *last_active);
        idlest
            .map(|(_, permit)| permit.usage.send_modify(|usage| usage.is_dismissed = true))
            .is_some()
    }

    fn taken(&self) -> MutexGuard<'_, Vec<Weak<SessionPermit>>> {
        let mut taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        taken.retain(|permit| permit.strong_count() > 0);
        taken
    }
}

impl SessionPermit {
    /// Notes that audio or text has passed, either way. Pings and empty messages don't count.
    pub fn touch(&self) {
        // Nobody is woken, since those who wait for idleness look again when their time is up.
        self.usage.send_if_modified(|usage| {
            usage.last_active = Instant::now();
            false
        });
    }

    pub fn work(self: &Arc<Self>) -> AtWork {
        self.usage.send_modify(|usage| usage.at_work += 1);
        AtWork(Arc::clone(self))
    }

    /// Waits until it has no work, and nothing has passed for this long.
    pub async fn idle_for(&self, time: Duration) {
        let mut usage = self.usage.subscribe();
        while let Ok(since) = usage.wait_for(|it| it.at_work == 0).await.map(|it| it.last_active) {
            if since.elapsed() >= time {
                return;
            }
            sleep(time.saturating_sub(since.elapsed())).await;
        }
    }

    /// Waits until a new caller needs it.
    pub async fn dismissed(&self) {
        let _ = self.usage.subscribe().wait_for(|usage| usage.is_dismissed).await;
    }
}

impl Drop for AtWork {
    fn drop(&mut self) {
        self.0.usage.send_modify(|usage| usage.at_work -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_longest_idle_makes_room_and_one_at_work_never_does() {
        let sessions = SessionLimit::new(3);
        let mut taken = Vec::new();
        for _ in 0..3 {
            taken.push(sessions.take().await.unwrap());
        }
        let mut at_work = vec![taken[0].work()];
        taken[1].touch();
        let idlest = taken.pop().unwrap();
        let (newcomer, ()) = tokio::join!(sessions.take(), async move { idlest.dismissed().await });
        assert!(taken.iter().all(|permit| permit.dismissed().now_or_never().is_none()));

        at_work.extend([taken[1].work(), newcomer.unwrap().work()]);
        assert_eq!(sessions.take().await.err().unwrap().status, 429);
    }
}
