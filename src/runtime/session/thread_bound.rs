//! A value that lives on a thread of its own, so that any thread can use the graphs inside it.

use std::sync::mpsc::{Sender, channel, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};

use crate::error::ErrorKind;

type BoxedCall<T> = Box<dyn FnOnce(&mut T) + Send>;

const STOPPED: &str = "a model's thread has stopped";

pub struct ThreadBound<T> {
    /// `None` only while dropping.
    running: Option<(Sender<BoxedCall<T>>, JoinHandle<()>)>,
}

impl<T: 'static> ThreadBound<T> {
    /// Makes the value on its new thread, and waits for it.
    pub fn spawn(name: &str, make: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        // Callers wait for their turn, so this holds at most one item for each of them.
        let (sender, inbox) = channel::<BoxedCall<T>>();
        let (report, made) = sync_channel(1);
        let thread =
            std::thread::Builder::new().name(name.to_owned()).spawn(move || match make() {
                Ok(mut value) => {
                    let _ = report.send(Ok(()));
                    inbox.into_iter().for_each(|work| work(&mut value));
                }
                Err(error) => drop(report.send(Err(error))),
            })?;
        let bound = Self { running: Some((sender, thread)) };
        made.recv().context(STOPPED)??;
        Ok(bound)
    }

    /// Runs `work` on the value's thread, after earlier callers' work, and waits for it.
    /// It runs in the caller's tracing span.
    pub fn with<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (reply, result) = sync_channel(1);
        let (sender, _) = self.running.as_ref().context(STOPPED)?;
        let span = tracing::Span::current();
        let run = move |value: &mut T| drop(reply.send(span.in_scope(|| work(value))));
        // If the thread has died, the call is dropped unanswered.
        drop(sender.send(Box::new(run)));
        result.recv().map_err(|_| ErrorKind::DeviceLost.error(STOPPED))?
    }
}

impl<T> Drop for ThreadBound<T> {
    fn drop(&mut self) {
        // Waiting frees the graphs before the process unloads the libraries beneath them.
        if let Some((sender, thread)) = self.running.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

/// Does two parts of a load at once. Only `here`, which runs on this thread, may give graphs that
/// are not inside a [`ThreadBound`].
pub fn side_by_side<A, B: Send>(
    here: impl FnOnce() -> Result<A>,
    elsewhere: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new().spawn_scoped(scope, elsewhere)?;
        let (first, second) = (here(), other.join());
        Ok((first?, second.ok().context(STOPPED)??))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_dies_is_a_fatal_error_for_that_call_and_for_later_ones() {
        let bound = ThreadBound::spawn("doomed", || Ok(())).unwrap();
        for error in [bound.with::<()>(|()| panic!("on purpose")), bound.with(|()| Ok(()))] {
            assert_eq!(ErrorKind::of(&error.unwrap_err()), ErrorKind::DeviceLost);
        }
    }
}
