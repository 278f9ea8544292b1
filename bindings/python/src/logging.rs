//! The library's log, passed to the logger `voxlet`.
//!
//! A model's thread must never wait for the GIL. So records are queued, and whichever Python thread
//! is waiting for voxlet delivers them.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, Once, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

/// More are dropped. Only a live session logs while no call is waiting.
const MAX_QUEUED: usize = 10_000;

/// Each record's level, as Python numbers it, and its message.
static QUEUE: Mutex<Vec<(i32, String)>> = Mutex::new(Vec::new());
static LEAST_LEVEL: AtomicI32 = AtomicI32::new(0);

/// Starts the queue, and notes the logger's present level. Importing the module doesn't do this,
/// because the command has a log of its own.
pub fn listen(py: Python<'_>) -> PyResult<()> {
    static STARTED: Once = Once::new();
    LEAST_LEVEL.store(logger(py)?.call_method0("getEffectiveLevel")?.extract()?, Ordering::Relaxed);
    STARTED.call_once(|| {
        let is_wanted = dynamic_filter_fn(|about, _| {
            about.target().starts_with("voxlet")
                && level(about) >= LEAST_LEVEL.load(Ordering::Relaxed)
        });
        let _ = tracing_subscriber::registry().with(Queue.with_filter(is_wanted)).try_init();
    });
    Ok(())
}

pub fn deliver(py: Python<'_>) -> PyResult<()> {
    let records = std::mem::take(&mut *QUEUE.lock().unwrap_or_else(PoisonError::into_inner));
    records.into_iter().try_for_each(|record| logger(py)?.call_method1("log", record).map(drop))
}

fn logger(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static LOGGER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let get = || py.import("logging")?.call_method1("getLogger", ("voxlet",)).map(Bound::unbind);
    Ok(LOGGER.get_or_try_init(py, get)?.bind(py))
}

fn level(about: &Metadata<'_>) -> i32 {
    match *about.level() {
        Level::ERROR => 40,
        Level::WARN => 30,
        Level::INFO => 20,
        Level::DEBUG => 10,
        Level::TRACE => 5,
    }
}

struct Queue;

impl<S: Subscriber> Layer<S> for Queue {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        let _ = DefaultFields::new().format_fields(Writer::new(&mut message), event);
        let mut queue = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
        if queue.len() < MAX_QUEUED {
            queue.push((level(event.metadata()), message));
        }
    }
}
