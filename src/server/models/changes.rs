//! Wakes the tasks that wait on the models: for room, for memory, or for a failure.

use tokio::sync::watch;

/// Clones share their listeners. Dropping one announces a change, so as the last field of a value it
/// tells that the value has gone.
#[derive(Clone, Default)]
pub struct Changes(watch::Sender<()>);

impl Changes {
    /// Has every waiting task look again. It never blocks, and any thread may call it.
    pub fn announce(&self) {
        self.0.send_replace(());
    }

    /// Tells of the changes from now on.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.subscribe()
    }

    /// Tries `check` now and after each change, until it gives a value.
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        let mut changes = self.subscribe();
        loop {
            match check() {
                Some(value) => return value,
                None => _ = changes.changed().await,
            }
        }
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.announce();
    }
}
