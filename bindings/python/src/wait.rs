//! Blocking work, as Python wants it: without the GIL, stopped by Ctrl-C, and over before exit.
//!
//! Python handles a signal only while its main thread runs Python. So the work gets a thread of its
//! own, and the caller wakes now and then to look for signals.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError, Weak};
use std::time::{Duration, Instant};
use std::{mem, process, thread};

use pyo3::prelude::*;
use voxlet::Cancel;

use crate::error::{InvalidInputError, UnsupportedError, VoxletError, exception};
use crate::logging;

const SIGNAL_POLL: Duration = Duration::from_millis(50);
/// How long an exit waits for cancelled work, which may be stuck in a pipe or a download.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

/// All that may still use a model.
static OPEN: Mutex<Vec<Weak<dyn Closable>>> = Mutex::new(Vec::new());
/// Each call's thread holds a clone.
static RUNNING: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
/// The process that planned or loaded the first model. A fork of it has none of the runtime's threads.
static OWNER: OnceLock<u32> = OnceLock::new();

/// Runs `work`. An exception from a signal's handler sets `cancel`, and is raised at once.
pub fn wait<R: Send + 'static>(
    py: Python<'_>,
    cancel: &Cancel,
    work: impl FnOnce() -> voxlet::Result<R> + Send + 'static,
) -> PyResult<R> {
    Handle::new((), Some(cancel.clone())).call(py, |()| work())
}

/// Like [`wait`], for work that starts the runtime and can't be cancelled.
pub fn load<R: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> voxlet::Result<R> + Send + 'static,
) -> PyResult<R> {
    OWNER.get_or_init(process::id);
    wait(py, &Cancel::new(), work)
}

/// A value of the library that a Python object holds.
pub struct Handle<T: Send + 'static>(Arc<Shared<T>>);

struct Shared<T> {
    /// `None` once it is closed.
    value: Mutex<Option<T>>,
    /// Without one, an interrupted call leaves the value as good as before.
    cancel: Option<Cancel>,
}

impl<T: Send + 'static> Handle<T> {
    pub fn new(value: T, cancel: Option<Cancel>) -> Self {
        let shared = Arc::new(Shared { value: Mutex::new(Some(value)), cancel });
        let mut open = lock(&OPEN);
        // Sweeping only when the list is full keeps this constant on average.
        if open.len() == open.capacity() {
            open.retain(|other| other.strong_count() > 0);
        }
        open.push(Arc::downgrade(&shared) as _);
        Self(shared)
    }

    /// Runs `work` on the value, after any call that another thread has begun.
    pub fn call<R: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> voxlet::Result<R> + Send + 'static,
    ) -> PyResult<R> {
        self.ensure_whole()?;
        outcome(self.run(py, |value| lock(value).as_mut().map(work))?)
    }

    /// Like `call`, but gives `None` if another call is at work, since that one may be waiting for
    /// this caller's own input.
    pub fn call_if_idle<R: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> voxlet::Result<R> + Send + 'static,
    ) -> PyResult<Option<R>> {
        self.ensure_whole()?;
        self.run(py, |value| Some(try_lock(value)?.as_mut().map(work)))?.map(outcome).transpose()
    }

    /// An interrupted call has taken some of the result, so what is left isn't whole.
    fn ensure_whole(&self) -> PyResult<()> {
        match self.0.cancel.as_ref().is_some_and(Cancel::is_set) {
            true => Err(VoxletError::new_err("the request was cancelled")),
            false => Ok(()),
        }
    }

    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Drops the value, and makes any later call an error.
    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, |value| *lock(value) = None)
    }

    fn run<R: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Mutex<Option<T>>) -> R + Send + 'static,
    ) -> PyResult<R> {
        if is_forked() {
            return Err(UnsupportedError::new_err(
                "this process was forked after voxlet had begun to plan or load a model; use threads, which share a \
                 batch, or multiprocessing's \"spawn\"",
            ));
        }
        // Any Python code may run a signal's handler, and `logging` is Python code.
        logging::listen(py).inspect_err(|_| self.cancel())?;
        let ((sender, mut receiver), shared) = (channel(), Arc::clone(&self.0));
        let running = Arc::clone(&RUNNING);
        let thread = thread::Builder::new().name("voxlet".to_owned()).spawn(move || {
            // Locals are dropped in reverse, and an interrupted call may hold a model's last handle.
            let (_running, sender, shared) = (running, sender, shared);
            let _ = sender.send(work(&shared.value));
        })?;
        loop {
            let receiver = &mut receiver;
            let result = py.detach(move || receiver.recv_timeout(SIGNAL_POLL));
            let go_on = logging::deliver(py).and_then(|()| py.check_signals());
            go_on.inspect_err(|_| self.cancel())?;
            match result {
                Ok(result) => {
                    // Once the thread has let go of the value, dropping the handle closes it at once.
                    let _ = py.detach(|| thread.join());
                    return Ok(result);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(_) => return Err(VoxletError::new_err("voxlet's thread has stopped")),
            }
        }
    }
}

impl<T: Send + 'static> Drop for Handle<T> {
    fn drop(&mut self) {
        if is_forked() {
            // Dropping the value would wait for threads that this process doesn't have.
            return mem::forget(Arc::clone(&self.0));
        }
        // Closing a model waits for its thread, which other Python threads need not do.
        Python::try_attach(|py| py.detach(|| self.0.try_close()));
    }
}

trait Closable: Send + Sync {
    fn cancel(&self);

    /// Says whether it was idle, and so could be closed.
    fn try_close(&self) -> bool;
}

impl<T: Send> Closable for Shared<T> {
    fn cancel(&self) {
        self.cancel.iter().for_each(Cancel::set);
    }

    fn try_close(&self) -> bool {
        try_lock(&self.value).map(|mut value| *value = None).is_some()
    }
}

/// Runs at exit, since a model that is at work crashes when its libraries are unloaded.
#[pyfunction]
pub fn close_all(py: Python<'_>) {
    if is_forked() {
        return;
    }
    let (mut open, began) = (mem::take(&mut *lock(&OPEN)), Instant::now());
    py.detach(|| {
        open.iter().filter_map(Weak::upgrade).for_each(|it| it.cancel());
        loop {
            open.retain(|it| it.upgrade().is_some_and(|it| !it.try_close()));
            let is_over = open.is_empty() && Arc::strong_count(&RUNNING) == 1;
            if is_over || began.elapsed() > EXIT_PATIENCE {
                break;
            }
            thread::sleep(SIGNAL_POLL);
        }
    });
}

/// What a call gave, or `None` if its value had been closed.
fn outcome<R>(result: Option<voxlet::Result<R>>) -> PyResult<R> {
    result.ok_or_else(|| InvalidInputError::new_err("it has been closed"))?.map_err(exception)
}

fn is_forked() -> bool {
    OWNER.get().is_some_and(|owner| *owner != process::id())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
