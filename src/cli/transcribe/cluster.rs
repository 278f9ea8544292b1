//! `voxlet transcribe` in two halves, which `python -m voxlet.ray` runs on different machines.
//!
//! Both read the same arguments. A [`Worker`] sends a recording's events where a thread of the
//! command would, so the [`Coordinator`] names, lays out and counts its results with the same code.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::channel;

use anyhow::{Context, anyhow};
use clap::Parser;
use indicatif::ProgressBar;

use super::batch::{self, BatchEvent};
use super::folder::Request;
use super::interrupt::{Interrupt, is_stream};
use super::models::Models;
use super::queue::Queue;
use super::recordings::Recordings;
use super::report::Report;
use super::{Args, Reading, workload};
use crate::audio::Audio;
use crate::cli::terminal::{self, Verbosity, shown};
use crate::cli::{DEFAULT_RECOGNISER, with_name};
use crate::error::{ErrorKind, Result, reject};
use crate::options::TranscribeOptions;
use crate::store::ResolvedModel;
use crate::{load, runtime};

const NAME: &str = "python -m voxlet.ray";

/// Turn recordings into text on a Ray cluster, whose nodes must all see the same paths
#[derive(Parser)]
#[command(bin_name = NAME, max_term_width = 100, mut_arg("live", |live| live.hide(true)))]
#[command(mut_arg("turn_silence", |silence| silence.hide(true)))]
struct ClusterArgs {
    /// The cluster's head, such as auto or HOST:6379 [default: RAY_ADDRESS, or else a new local Ray]
    #[arg(long)]
    address: Option<String>,
    #[command(flatten)]
    verbosity: Verbosity,
    #[command(flatten)]
    transcribe: Args,
}

/// Lists the recordings that lack a result, and writes each result as it comes.
pub struct Coordinator {
    /// The recordings for the workers.
    pub files: Vec<PathBuf>,
    /// Where the cluster is, if that was given.
    pub address: Option<String>,
    /// Whether the settings let the workers use a GPU.
    pub allows_gpu: bool,
    /// Whether details are wanted in the log.
    pub verbose: bool,
    /// Each is taken from here and claimed only once it has been transcribed.
    requests: BTreeMap<usize, Request>,
    /// Events that wait for those of an earlier recording, in an output that they share.
    early: BTreeMap<usize, Vec<BatchEvent>>,
    queue: Queue,
    report: Report,
    bar: ProgressBar,
}

impl Coordinator {
    /// Starts the log, and refuses all that can be refused without a cluster.
    pub fn start(arguments: Vec<OsString>) -> Result<Self> {
        let ClusterArgs { address, verbosity, transcribe: args } =
            ClusterArgs::parse_from(with_name(NAME, arguments));
        terminal::start_log(&verbosity, false);
        let (model, config) = args.model.resolve(DEFAULT_RECOGNISER)?;
        args.options()?.check()?;
        let recordings = Recordings::find(&args.files, args.raw.is_some())?;
        if args.live {
            reject!(InvalidInput, "--live needs no cluster; use `voxlet transcribe`");
        } else if let Some(stream) = recordings.list.iter().find(|it| is_stream(&it.path)) {
            reject!(InvalidInput, "{} is a stream, and a cluster needs files", shown(&stream.path));
        }
        let (count, is_batch) = (recordings.list.len(), args.is_batch(&recordings));
        let (mut queue, shared) = args.plan(recordings)?;
        let files = Vec::from_iter(queue.files().into_iter().map(PathBuf::from));
        if !files.is_empty() {
            ResolvedModel::look_up(&model, config.offline)?;
        }
        let template = "{wide_bar} {pos}/{len} files, {eta} left";
        Ok(Self {
            address,
            allows_gpu: load::allows_gpu(&config),
            verbose: verbosity.verbose,
            requests: queue.take_waiting().enumerate().collect(),
            early: BTreeMap::new(),
            queue,
            report: Report::new(shared, is_batch, count, files.len()),
            bar: terminal::progress_bar(Some(files.len() as u64), template)?,
            files,
        })
    }

    /// Writes what a worker made of `files[index]`. Outcomes may come in any order, and again.
    pub fn record(&mut self, index: usize, outcome: &[u8]) -> Result<()> {
        let events = rmp_serde::from_slice(outcome)
            .context("can't read a worker's result; every node needs the same release of voxlet")?;
        if self.requests.contains_key(&index) && self.early.insert(index, events).is_none() {
            self.bar.inc(1);
        }
        while let Some((request, events)) = self.next_to_write() {
            let (sender, receiver) = channel();
            events.into_iter().for_each(|event| _ = sender.send(event));
            drop(sender);
            if let Some(job) = self.queue.claim(request) {
                self.report.write(job, &receiver, false, &Interrupt::default())?;
            }
        }
        Ok(())
    }

    fn next_to_write(&mut self) -> Option<(Request, Vec<BatchEvent>)> {
        let index = match self.report.is_shared() {
            true => *self.requests.keys().next()?,
            false => *self.early.keys().next()?,
        };
        let events = self.early.remove(&index)?;
        Some((self.requests.remove(&index)?, events))
    }

    /// Logs the count of results, or gives it as an error if some recording has none.
    pub fn finish(self) -> Result<()> {
        self.bar.finish_and_clear();
        match self.requests.len() {
            0 => Ok(self.report.finish()?),
            left => Err(anyhow!("the cluster gave no result for {left} file(s)").into()),
        }
    }
}

/// The model and the options that the arguments name. Clones share the model.
#[derive(Clone)]
pub struct Worker {
    models: Models,
    options: TranscribeOptions,
    reading: Reading,
}

impl Worker {
    /// `threads` is this worker's share of its machine, unless the settings give a number.
    pub fn load(arguments: Vec<OsString>, threads: usize) -> Result<Self> {
        runtime::set_process_environment();
        let parsed = ClusterArgs::try_parse_from(with_name(NAME, arguments));
        let args = parsed.map_err(anyhow::Error::from)?.transcribe;
        let (model, mut config) = args.model.resolve(DEFAULT_RECOGNISER)?;
        config.threads.get_or_insert(threads);
        let options = args.options()?;
        let workload = workload(usize::MAX, options.beams().get());
        let models = Models::load(&model, &config, &args.formats(), &options, workload)?;
        Ok(Self { models, options, reading: args.reading() })
    }

    /// An outcome for each of a few files, which all run at once. An error is the worker's own.
    pub fn transcribe(&self, files: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(files.iter().map(|file| {
                scope.spawn(|| self.outcome(self.reading.formatted(Audio::file(&*file))))
            }));
            let stopped = |_| Err(anyhow!("a transcribing thread has stopped").into());
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(stopped)).collect()
        })
    }

    fn outcome(&self, audio: Audio) -> Result<Vec<u8>> {
        let (sender, receiver) = channel();
        batch::transcribe(&self.models, audio, &self.options, &sender);
        let events = Vec::from_iter(receiver.try_iter());
        if let Some(BatchEvent::Failure(error)) = events.last()
            && error.kind() == ErrorKind::DeviceLost
        {
            reject!(DeviceLost, "{error}");
        }
        Ok(rmp_serde::to_vec_named(&events).context("can't write the result")?)
    }
}
