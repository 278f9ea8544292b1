//! Stops a graph that is running on the CPU, from another thread.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use ort::logging::LogLevel;
use ort::session::RunOptions;

thread_local! {
    static CURRENT: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

/// Once it is raised, the CPU's runs in its [scope](Self::scope) fail at their next node. A GPU's
/// runs are left alone, since they are short and their nodes are queued all at once.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_raised: bool,
    /// Those of the latest run.
    options: Option<Arc<RunOptions>>,
}

impl Interrupt {
    /// Makes it apply to the graphs that `work` runs on this thread.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self.clone()));
        let result = work();
        CURRENT.set(outer);
        result
    }

    pub fn raise(&self) {
        let mut state = self.state();
        state.is_raised = true;
        // If this fails, the run only goes on to its end.
        let _ = state.options.as_deref().map(RunOptions::terminate);
    }

    /// The options for a run on this thread, if it is in a scope.
    pub(super) fn run_options() -> Result<Option<Arc<RunOptions>>> {
        let Some(interrupt) = CURRENT.with_borrow(Clone::clone) else { return Ok(None) };
        let mut state = interrupt.state();
        ensure!(!state.is_raised, "the run was interrupted");
        let mut options = RunOptions::new()?;
        // The runtime would log the interruption as a fault. A real fault is still returned.
        options.set_log_level(LogLevel::Fatal)?;
        state.options = Some(Arc::new(options));
        Ok(state.options.clone())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
