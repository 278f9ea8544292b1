//! The counters that the scheduler publishes after each round, for metrics.

use std::time::Duration;

/// What the scheduler is doing, and running totals of what it has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub busy_slots: usize,
    /// Jobs that have no slot yet.
    pub waiting: usize,
    /// KV positions that running jobs hold.
    pub cached_positions: usize,
    /// Steps, or the passes of a voice that has none.
    pub steps: u64,
    /// Tokens decoded: one for each job in each step or pass.
    pub tokens: u64,
    /// Time in steps, sampling included.
    pub step_time: Duration,
    /// Time in prompts: encoders, each piece of text's prefill, and word alignment.
    pub prefill_time: Duration,
}
