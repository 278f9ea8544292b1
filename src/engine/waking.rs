//! Lets one thread wait on several channels: it parks, and each channel's sender unparks it.

use std::sync::mpsc::{Receiver, SendError, SyncSender, TrySendError, sync_channel};

use crossbeam_utils::sync::Unparker;

/// A bounded channel whose `reader`, if it parks, is woken by each message and by the channel's end.
pub fn channel<T>(bound: usize, reader: Option<Unparker>) -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = sync_channel(bound);
    (Sender { sender, reader: Reader(reader) }, receiver)
}

pub struct Sender<T> {
    sender: SyncSender<T>,
    // Dropped after `sender`, so that the reader wakes to find the channel closed.
    reader: Reader,
}

struct Reader(Option<Unparker>);

impl<T> Sender<T> {
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.sender.send(message).map(|()| self.reader.wake())
    }

    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.sender.try_send(message).map(|()| self.reader.wake())
    }
}

impl Reader {
    fn wake(&self) {
        self.0.iter().for_each(Unparker::unpark);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.wake();
    }
}
