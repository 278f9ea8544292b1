//! Decides when work may begin on a model. A caller holds its capacity only while it has work in
//! hand: a request, an utterance of live speech, or a live turn. An open socket holds none.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::server::error::{ApiError, Result};
use crate::server::models::changes::Changes;

/// A fair semaphore whose number of permits follows the model's measured speed, which Tokio's can't.
pub struct Limit {
    limit: Box<dyn Fn() -> usize + Send + Sync>,
    in_use: Arc<AtomicUsize>,
    /// Held by the first in line. Tokio's mutex is fair, so callers enter in order of arrival.
    /// Each who waits holds a clone.
    line: Arc<Mutex<()>>,
    changes: Changes,
}

/// One unit of a [`Limit`], given back when it is dropped.
pub struct Permit(Arc<AtomicUsize>, Changes);

impl Limit {
    /// `changes` must be announced when `limit` rises.
    pub fn new(changes: &Changes, limit: impl Fn() -> usize + Send + Sync + 'static) -> Self {
        let (in_use, line) = Default::default();
        Self { limit: Box::new(limit), in_use, line, changes: changes.clone() }
    }

    pub fn try_acquire(&self) -> Option<Permit> {
        self.acquire_below(self.limit())
    }

    /// For work that can't be refused, and that others should make way for.
    pub fn force_acquire(&self) -> Option<Permit> {
        self.acquire_below(usize::MAX)
    }

    pub async fn acquire(&self, patience: Duration) -> Result<Permit> {
        let entered = async {
            let _first = Arc::clone(&self.line).lock_owned().await;
            self.changes.until(|| self.try_acquire()).await
        };
        let timed_out = |_| ApiError::busy("the model had no room in time; try again shortly");
        timeout(patience, entered).await.map_err(timed_out)
    }

    fn acquire_below(&self, limit: usize) -> Option<Permit> {
        let one_more = |count| (count < limit).then_some(count + 1);
        self.in_use.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
        Some(Permit(Arc::clone(&self.in_use), self.changes.clone()))
    }

    pub fn limit(&self) -> usize {
        (self.limit)()
    }

    pub fn in_use(&self) -> usize {
        self.in_use.load(Ordering::Relaxed)
    }

    pub fn waiting(&self) -> usize {
        Arc::strong_count(&self.line) - 1
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
        self.1.announce();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn callers_enter_in_order_when_a_permit_is_freed_or_the_limit_rises() {
        let (changes, most) = (Changes::default(), Arc::new(AtomicUsize::new(1)));
        let own = Arc::clone(&most);
        let limit = Limit::new(&changes, move || own.load(Ordering::Relaxed));
        let first = limit.try_acquire().unwrap();
        let [mut second, mut third] =
            [3600; 2].map(|s| limit.acquire(Duration::from_secs(s)).boxed());
        assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());
        assert_eq!(limit.acquire(Duration::ZERO).await.err().unwrap().status, 429);
        assert_eq!((limit.in_use(), limit.waiting()), (1, 2));

        drop(first);
        assert!((&mut third).now_or_never().is_none());
        let second = second.now_or_never().unwrap();
        assert!((&mut third).now_or_never().is_none());
        most.store(2, Ordering::Relaxed);
        changes.announce();
        drop((third.now_or_never().unwrap().unwrap(), second));
        assert_eq!((limit.in_use(), limit.waiting()), (0, 0));
    }
}
