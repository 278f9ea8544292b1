//! Lets one thread wait for news from several channels at once.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

/// Whoever sends on one of the channels rings afterwards. A bell also rings when it is dropped, so a
/// sender that is dropped before its bell is noticed.
#[derive(Clone)]
pub struct Bell(SyncSender<()>);

pub struct Listener {
    rings: Receiver<()>,
    bell: Bell,
}

impl Bell {
    pub fn ring(&self) {
        // One ring that hasn't been heard is as good as many.
        let _ = self.0.try_send(());
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.ring();
    }
}

impl Listener {
    pub fn new() -> Self {
        let (bell, rings) = sync_channel(1);
        Self { rings, bell: Bell(bell) }
    }

    pub fn bell(&self) -> Bell {
        self.bell.clone()
    }

    /// Returns once a bell has rung since the last call.
    pub fn wait(&self) {
        let _ = self.rings.recv();
    }

    /// The same, or once `most` has passed.
    pub fn wait_at_most(&self, most: Duration) {
        let _ = self.rings.recv_timeout(most);
    }
}
