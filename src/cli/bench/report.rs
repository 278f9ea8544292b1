//! What a benchmark found.

use std::fmt;

use serde::Serialize;

use crate::config::ByteSize;
use crate::plan::{Plan, Task};

#[derive(Serialize)]
pub struct BenchReport {
    pub model: String,
    pub task: Task,
    /// The GPU that ran the benchmark, even if the plan assumed another.
    pub card: Option<String>,
    /// The multiprocessors that it was confined to.
    pub sms: Option<u32>,
    pub threads: usize,
    pub streams: usize,
    pub requests: usize,
    pub load_seconds: f64,
    pub seconds: f64,
    pub audio_seconds: f64,
    /// Seconds taken for each second of audio, over all streams.
    pub real_time_factor: f64,
    pub request_real_time_factor: Percentiles,
    pub request_ms: Percentiles,
    pub first_output_ms: Percentiles,
    /// The time for a request's encoder pass and prefill.
    pub start_ms: f64,
    /// The time for a decode step, which gives each running request one token. It includes
    /// sampling.
    pub step_ms: f64,
    pub tokens_per_second: f64,
    /// The CPU time of the timed passes, for each of their seconds.
    pub busy_cores: Option<f64>,
    /// Peak GPU memory, not counting an idle CUDA context.
    pub peak_gpu_bytes: Option<u64>,
    pub peak_host_bytes: Option<u64>,
    pub plan: Plan,
}

#[derive(Serialize)]
pub struct Percentiles {
    p50: f64,
    p99: f64,
    max: f64,
}

impl Percentiles {
    /// Computes the percentiles by the nearest-rank method.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let percentile = |percent: usize| {
            let rank = (values.len() * percent).div_ceil(100);
            values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
        };
        Self { p50: percentile(50), p99: percentile(99), max: percentile(100) }
    }
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        write!(f, "p50 {:.digits$}, p99 {:.digits$}", self.p50, self.p99)
    }
}

impl fmt::Display for BenchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, task, streams, requests, plan, .. } = self;
        let machine = self.card.clone().unwrap_or_else(|| format!("{} CPU threads", self.threads));
        let slice = self.sms.map(|count| format!("{count} SMs of ")).unwrap_or_default();
        let Plan { dtype, quantize, kernels, attention, .. } = plan;
        writeln!(
            f,
            "{model} on {slice}{machine}: {dtype}, quantize {quantize}, attention {attention}, \
             {kernels} kernels"
        )?;
        writeln!(f, "{requests} requests to {task}, {streams} at a time\n")?;
        writeln!(f, "load              {:.2} s", self.load_seconds)?;
        writeln!(f, "audio             {:.1} s in {:.2} s", self.audio_seconds, self.seconds)?;
        let each = &self.request_real_time_factor;
        writeln!(f, "real-time factor  {:.4} (each request: {each:.4})", self.real_time_factor)?;
        writeln!(f, "request           {} ms", self.request_ms)?;
        writeln!(f, "first output      {} ms", self.first_output_ms)?;
        if plan.bytes_per_step > 0 {
            writeln!(f, "encoder, prompt   {:.1} ms", self.start_ms)?;
            let read = ByteSize(plan.bytes_per_step);
            writeln!(f, "step              {:.2} ms, reading {read}", self.step_ms)?;
            writeln!(f, "tokens            {:.1} a second", self.tokens_per_second)?;
        }
        if let Some(cores) = self.busy_cores {
            writeln!(f, "CPU               {cores:.2} cores")?;
        }
        let peak = self.peak_gpu_bytes.or(self.peak_host_bytes).unwrap_or_default();
        write!(f, "peak memory       {} (planned: {})", ByteSize(peak), ByteSize(plan.total_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_values_that_occurred() {
        let spread = Percentiles::of((1..=200).rev().map(f64::from));
        assert_eq!((spread.p50, spread.p99, spread.max), (100.0, 198.0, 200.0));
        assert_eq!(Percentiles::of([7.0]).p99, 7.0);
    }
}
