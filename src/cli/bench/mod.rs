//! `voxlet bench`.

mod http;
mod live;
mod report;
mod work;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::value_parser;

use self::report::{BenchReport, Percentiles};
use super::settings::{DecodingArgs, ModelArgs};
use super::{DEFAULT_RECOGNISER, terminal};
use crate::engine::Engine;
use crate::load::Host;
use crate::measure::{GpuMemoryMonitor, Timing, cpu_seconds, peak_host_bytes};
use crate::plan::{self, Task, Workload};
use crate::store::ResolvedModel;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings to transcribe [default: a built-in one]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What to measure: transcribe or speak [default: speak if the model can and no FILE is given]
    #[arg(long)]
    task: Option<Task>,
    /// Load every task, as a server does, and run each once, so that the peak memory covers them
    /// all
    #[arg(long)]
    load_all: bool,
    /// Turn voice activity detection off: the model gets all the audio, silence included
    #[arg(long)]
    no_vad: bool,
    /// The spoken language, as a code such as es [default: detected]
    #[arg(short, long, value_name = "CODE")]
    language: Option<String>,
    /// Search with this many beams [default: greedy]
    #[arg(long, value_name = "N")]
    beam_size: Option<usize>,
    /// The text to speak [default: a built-in one, of about 10 s]
    #[arg(long)]
    text: Option<String>,
    /// The voice to clone [default: a built-in one, of 10 s]
    #[arg(long, value_name = "AUDIO")]
    reference: Option<PathBuf>,
    /// Decode exactly this many tokens, whatever the model says [default for speech: 10 s of them]
    #[arg(long, value_name = "N", conflicts_with = "max_new_tokens")]
    tokens: Option<usize>,
    /// Requests in flight at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    streams: u16,
    /// Timed passes, after one that warms up
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure speech from a running server, such as http://127.0.0.1:8080; -m names one of its models
    #[arg(long, conflicts_with_all = ["files", "load_all", "sms"])]
    url: Option<String>,
    /// Speak the recordings in real time, as live callers, and time each turn's final text
    #[arg(long, conflicts_with_all = ["url", "task", "no_vad", "load_all"])]
    live: bool,
    /// With --live, transcribe this recording again and again meanwhile
    #[arg(long, value_name = "FILE", requires = "live")]
    beside: Option<PathBuf>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    decoding: DecodingArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        if let Some(url) = &self.url {
            return terminal::print_report(&http::measure(&self, url)?, self.json);
        }
        let (name, config) = self.model.resolve(DEFAULT_RECOGNISER)?;
        let model = ResolvedModel::resolve(&name, config.offline)?;
        let footprint = model.footprint();
        let hears = self.live || !self.files.is_empty();
        let speaks = footprint.speaks() && !hears;
        let task = self.task.unwrap_or(if speaks { Task::Speak } else { Task::Transcribe });
        let token_rate = footprint.speech_token_rate();
        let (work, streams) =
            (work::requested(&self, task, token_rate)?, usize::from(self.streams));

        let mut gpu = GpuMemoryMonitor::start(&config);
        let host = Host::for_running(&config, &[footprint])?;
        let tasks = if self.load_all { Vec::new() } else { vec![task] };
        // A live turn's final pass can start while the pass for its partials is being stopped.
        let jobs = streams + usize::from(self.live);
        let plan = plan::plan(
            &config,
            &host.machine,
            footprint,
            &Workload { tasks, wanted_slots: jobs.saturating_mul(self.beam_size.unwrap_or(1)) },
        )?;
        // Exporting and building engines are not part of the load time.
        host.loader(&model, plan.clone(), &config)?.build_engines()?;
        let began = Instant::now();
        let engine = Engine::start(&model, plan, &host, &config)?;
        let load_seconds = began.elapsed().as_secs_f64();

        for &other in engine.plan().tasks.iter().filter(|other| **other != task) {
            work::requested(&self, other, token_rate)?.request(&engine, 0)?;
        }
        let request = |index| work.request(&engine, index);
        run_requests(streams, streams, request)?;
        gpu.iter_mut().for_each(GpuMemoryMonitor::stop_polling);
        if self.live {
            return terminal::print_report(&live::measure(&self, &engine, &work)?, self.json);
        }
        let (before, cpu_before, began) = (engine.activity(), cpu_seconds(), Instant::now());
        let requests = usize::from(self.runs) * work.inputs().max(streams);
        let timings = run_requests(requests, streams, request)?;
        let (seconds, after) = (began.elapsed().as_secs_f64(), engine.activity());

        let audio_seconds: f64 = timings.iter().map(|timing| timing.audio).sum();
        let milliseconds =
            |time: std::time::Duration, count: u64| 1e3 * time.as_secs_f64() / count as f64;
        let report = BenchReport {
            model: model.name().to_owned(),
            task,
            card: gpu.as_ref().map(|gpu| gpu.name.clone()),
            sms: self.model.engine.sms,
            threads: crate::runtime::Runtime::loaded().map_or(0, |runtime| runtime.threads()),
            streams,
            requests,
            load_seconds,
            seconds,
            audio_seconds,
            real_time_factor: seconds / audio_seconds,
            request_real_time_factor: Percentiles::of(timings.iter().map(Timing::real_time_factor)),
            request_ms: Percentiles::of(timings.iter().map(Timing::total_ms)),
            first_output_ms: Percentiles::of(timings.iter().map(Timing::first_output_ms)),
            start_ms: milliseconds(after.prefill_time - before.prefill_time, requests as u64),
            step_ms: milliseconds(after.step_time - before.step_time, after.steps - before.steps),
            tokens_per_second: (after.tokens - before.tokens) as f64 / seconds,
            busy_cores: cpu_seconds().zip(cpu_before).map(|(now, then)| (now - then) / seconds),
            peak_gpu_bytes: gpu.map(GpuMemoryMonitor::finish),
            peak_host_bytes: peak_host_bytes(),
            plan: engine.plan().clone(),
        };
        terminal::print_report(&report, self.json)
    }
}

/// Makes `count` requests, `streams` at a time.
fn run_requests<T: Send>(
    count: usize,
    streams: usize,
    request: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let stream = || -> Result<Vec<T>> {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.take_while(|index| *index < count).map(&request).collect()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..streams).map(|_| scope.spawn(stream)).collect();
        let joined =
            threads.into_iter().map(|thread| thread.join().ok().context("a stream stopped")?);
        Ok(joined.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}
