//! Decides when work may begin on a model. A caller holds its capacity only while it has work in
//! hand: a request, an utterance of live speech, or a live turn. An open socket holds none.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::server::error::{ApiError, Result};
use crate::server::models::changes::Changes;

/// Lets in as many as its limit, which may change.
pub struct Gate {
    limit: Box<dyn Fn() -> usize + Send + Sync>,
    inside: Arc<AtomicUsize>,
    /// Held by the first in line. Tokio's mutex is fair, so callers enter in order of arrival.
    /// Each who waits holds a clone.
    line: Arc<Mutex<()>>,
    changes: Changes,
}

/// Counts its holder as inside a [`Gate`].
pub struct Place(Arc<AtomicUsize>, Changes);

impl Gate {
    /// `changes` must be announced when `limit` rises.
    pub fn new(changes: &Changes, limit: impl Fn() -> usize + Send + Sync + 'static) -> Self {
        let (inside, line) = Default::default();
        Self { limit: Box::new(limit), inside, line, changes: changes.clone() }
    }

    pub fn try_enter(&self) -> Option<Place> {
        self.enter_below(self.limit())
    }

    /// For work that can't be refused, and that others should make way for.
    pub fn enter_anyway(&self) -> Option<Place> {
        self.enter_below(usize::MAX)
    }

    pub async fn enter(&self, patience: Duration) -> Result<Place> {
        let entered = async {
            let _first = Arc::clone(&self.line).lock_owned().await;
            self.changes.until(|| self.try_enter()).await
        };
        let timed_out = |_| ApiError::busy("the model had no room in time; try again shortly");
        timeout(patience, entered).await.map_err(timed_out)
    }

    fn enter_below(&self, limit: usize) -> Option<Place> {
        let one_more = |count| (count < limit).then_some(count + 1);
        self.inside.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
        Some(Place(Arc::clone(&self.inside), self.changes.clone()))
    }

    pub fn limit(&self) -> usize {
        (self.limit)()
    }

    pub fn inside(&self) -> usize {
        self.inside.load(Ordering::Relaxed)
    }

    pub fn waiting(&self) -> usize {
        Arc::strong_count(&self.line) - 1
    }
}

impl Drop for Place {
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
    async fn callers_enter_in_order_when_a_place_is_freed_or_the_limit_rises() {
        let (changes, limit) = (Changes::default(), Arc::new(AtomicUsize::new(1)));
        let own = Arc::clone(&limit);
        let gate = Gate::new(&changes, move || own.load(Ordering::Relaxed));
        let first = gate.try_enter().unwrap();
        let [mut second, mut third] = [3600; 2].map(|s| gate.enter(Duration::from_secs(s)).boxed());
        assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());
        assert_eq!(gate.enter(Duration::ZERO).await.err().unwrap().status, 429);
        assert_eq!((gate.inside(), gate.waiting()), (1, 2));

        drop(first);
        assert!((&mut third).now_or_never().is_none());
        let second = second.now_or_never().unwrap();
        assert!((&mut third).now_or_never().is_none());
        limit.store(2, Ordering::Relaxed);
        changes.announce();
        drop((third.now_or_never().unwrap().unwrap(), second));
        assert_eq!((gate.inside(), gate.waiting()), (0, 0));
    }
}
