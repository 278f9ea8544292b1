//! The counters that the scheduler publishes after each turn, for metrics and admission.

use std::time::Duration;

use super::turn_load::SessionEstimate;

/// What the scheduler is doing, and running totals of what it has done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub busy_slots: usize,
    /// Jobs that have no slot yet.
    pub waiting: usize,
    /// KV positions that running jobs hold.
    pub cached_positions: usize,
    /// How many speech streams would stay in real time, judged by the latest steps. `None` for a
    /// model that doesn't speak a token a step.
    pub stream_limit: Option<usize>,
    /// How many live sessions would get their finals on time.
    pub sessions: SessionEstimate,
    pub device_lost: bool,
    pub steps: u64,
    /// Tokens decoded: one for each job in each step.
    pub tokens: u64,
    /// Time in steps, sampling included.
    pub step_time: Duration,
    /// Time in prompts: encoders, each piece of text's prefill, and word alignment.
    pub prefill_time: Duration,
}
