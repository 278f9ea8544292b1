//! The threads that prepare recordings for a GPU, which would otherwise wait for one core.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};

use anyhow::{Result, bail};
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use tracing::Span;

use super::bell::Bell;
use crate::runtime;

/// These prepare audio faster than any GPU takes it.
const MAX_THREADS: usize = 16;

/// One request's way to the pool. No task waits for another, so any number of threads will do.
#[derive(Clone)]
pub struct Pool {
    threads: Option<&'static ThreadPool>,
    /// Rung as each task ends.
    bell: Bell,
}

/// Work that has been given to the pool. Dropping it discards the result.
pub struct Task<T>(Receiver<Result<T>>);

impl Pool {
    /// The process's pool. It leaves one hardware thread to the models and to live turns, and gives
    /// way to them on the others.
    pub fn shared(bell: Bell) -> Self {
        static THREADS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
            let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
            start((allowed - 1).min(MAX_THREADS))
        });
        Self { threads: THREADS.as_ref(), bell }
    }

    /// No threads: each task runs as it is spawned, on the caller's.
    pub fn inline(bell: Bell) -> Self {
        Self { threads: None, bell }
    }

    #[cfg(test)]
    pub fn with_threads(count: usize, bell: Bell) -> Self {
        Self { threads: start(count).map(|threads| &*Box::leak(Box::new(threads))), bell }
    }

    pub fn threads(&self) -> usize {
        self.threads.map_or(0, ThreadPool::current_num_threads)
    }

    pub fn bell(&self) -> Bell {
        self.bell.clone()
    }

    /// Tasks start in the order that they are spawned, in the caller's span.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let ((sender, result), span, bell) = (sync_channel(1), Span::current(), self.bell());
        let run = move || {
            // Locals are dropped in reverse, so the bell rings last, after a panic too.
            let (_bell, sender) = (bell, sender);
            let _ = sender.send(span.in_scope(work));
        };
        match self.threads {
            Some(threads) => threads.spawn_fifo(run),
            None => run(),
        }
        Task(result)
    }
}

impl<T> Task<T> {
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
    use super::*;
    use crate::engine::bell::Listener;

    #[test]
    fn a_task_that_panics_gives_an_error_and_the_pool_goes_on() {
        let listener = Listener::new();
        let pool = Pool::with_threads(1, listener.bell());
        let wait = |task: Task<u8>| loop {
            match task.poll().transpose() {
                Some(result) => break result,
                None => listener.wait(),
            }
        };
        assert!(wait(pool.spawn(|| panic!("on purpose"))).is_err());
        assert_eq!(wait(pool.spawn(|| Ok(7))).unwrap(), 7);
    }
}
