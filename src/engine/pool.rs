//! The threads that prepare recordings for a GPU, which would otherwise wait for one core.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, TryRecvError};

use anyhow::{Result, bail};
use crossbeam_utils::sync::Unparker;
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use tracing::Span;

use super::waking;
use crate::runtime;

/// These prepare audio faster than any GPU takes it.
const MAX_THREADS: usize = 16;

/// One request's way to the pool. No task waits for another, so any number of threads will do.
#[derive(Clone)]
pub struct Pool {
    threads: Option<&'static ThreadPool>,
    /// Woken as each task ends.
    reader: Unparker,
}

/// Work that has been given to the pool. Dropping it discards the result.
pub struct Pending<T>(Receiver<Result<T>>);

impl Pool {
    /// The process's pool. It leaves one hardware thread to the models and to live turns, and gives
    /// way to them on the others.
    pub fn shared(reader: Unparker) -> Self {
        static THREADS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
            let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
            start((allowed - 1).min(MAX_THREADS))
        });
        Self { threads: THREADS.as_ref(), reader }
    }

    /// No threads: each task runs as it is spawned, on the caller's.
    pub fn inline(reader: Unparker) -> Self {
        Self { threads: None, reader }
    }

    #[cfg(test)]
    pub fn with_threads(count: usize, reader: Unparker) -> Self {
        Self { threads: start(count).map(|threads| &*Box::leak(Box::new(threads))), reader }
    }

    pub fn threads(&self) -> usize {
        self.threads.map_or(0, ThreadPool::current_num_threads)
    }

    pub fn reader(&self) -> Unparker {
        self.reader.clone()
    }

    /// Tasks start in the order that they are spawned, in the caller's span.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let ((sender, result), span) = (waking::channel(1, Some(self.reader())), Span::current());
        let run = move || drop(sender.send(span.in_scope(work)));
        match self.threads {
            Some(threads) => threads.spawn_fifo(run),
            None => run(),
        }
        Pending(result)
    }
}

impl<T> Pending<T> {
    /// The result, once it is there. It is given only once.
    pub fn poll(&self) -> Result<Option<T>> {
        match self.0.try_recv() {
            Ok(result) => result.map(Some),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => bail!("a task that prepares the audio has stopped"),
        }
    }
}

/// `None` for no threads, or if the system has none to give.
fn start(count: usize) -> Option<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(count).thread_name(|_| "feed".to_owned());
    let builder = builder.start_handler(|_| runtime::lower_thread_priority());
    // Without a handler, a panic would abort the process. Its task's reader gets an error.
    (count > 0).then(|| builder.panic_handler(drop).build().ok())?
}

#[cfg(test)]
mod tests {
    use crossbeam_utils::sync::Parker;

    use super::*;

    #[test]
    fn a_task_that_panics_gives_an_error_and_the_pool_goes_on() {
        let parker = Parker::new();
        let pool = Pool::with_threads(1, parker.unparker().clone());
        let wait = |task: Pending<u8>| loop {
            match task.poll().transpose() {
                Some(result) => break result,
                None => parker.park(),
            }
        };
        assert!(wait(pool.spawn(|| panic!("on purpose"))).is_err());
        assert_eq!(wait(pool.spawn(|| Ok(7))).unwrap(), 7);
    }
}
