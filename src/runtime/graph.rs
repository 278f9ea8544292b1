//! One loaded graph.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result};
use ort::logging::LogLevel;
use ort::session::{RunOptions, Session};
use ort::value::Outlet;

use super::binding::{self, describe};
use super::call::{Call, Outputs, Values};
use super::memory::{Device, Element};
use super::observer::Observer;
use super::profile::Profile;
use super::replay::Replays;

/// A session on one device.
pub struct Graph {
    name: String,
    /// Absent when CUDA graphs are off or have failed.
    replays: Option<Replays>,
    runner: Runner,
    /// Only a graph in standard ops has one.
    pub(super) profile: Option<Profile>,
    pub(super) observer: Option<Arc<Observer>>,
    /// The CPU's quantized kernels take rows in pairs, and sum an odd one in another order. An even
    /// batch gives a request the same result whoever shares it.
    pub(super) pairs_rows: bool,
}

/// A session with what an uncaptured run needs.
pub(super) struct Runner {
    /// `None` only while dropping.
    session: Option<Session>,
    pub device: Device,
    uncaptured: RunOptions,
    /// A session runs on its thread's stream, and ONNX Runtime keeps captured graphs by thread.
    _not_send: PhantomData<*const ()>,
}

impl Runner {
    pub fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().context("the session is closed")
    }

    pub fn run(&mut self, call: &Call) -> Result<Vec<(Element, Values)>> {
        let session = self.session.as_mut().context("the session is closed")?;
        // The runtime copies inputs into its arena at once, where a queued replay may be working.
        self.device.finish()?;
        self.device.enter(|| binding::run_once(session, &self.uncaptured, call))
    }

    fn inputs(&self) -> impl Iterator<Item = &Outlet> {
        self.session.iter().flat_map(Session::inputs)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.device.finish();
        // Freeing device memory while another thread captures a graph aborts the process.
        self.device.enter(|| drop(self.session.take()));
    }
}

impl Graph {
    pub(super) fn new(name: &str, session: Session, device: Device, capture: bool) -> Result<Self> {
        let mut uncaptured = RunOptions::new()?;
        uncaptured.set("gpu_graph_id", "-1")?;
        // A run would otherwise log as much as a session whose nodes were counted.
        uncaptured.set_log_level(LogLevel::Warning)?;
        let runner = Runner { session: Some(session), device, uncaptured, _not_send: PhantomData };
        let (name, replays) = (name.to_owned(), capture.then(Replays::default));
        Ok(Self { name, replays, runner, profile: None, observer: None, pairs_rows: false })
    }

    pub fn device(&self) -> Device {
        self.runner.device
    }

    /// Whether [`Self::replay`] uses CUDA graphs, and so wants few distinct shapes.
    pub fn captures(&self) -> bool {
        self.replays.is_some()
    }

    /// The batch size to pad `rows` to for [`Self::replay`]: 1, 2, 4, 8, 16, 24, 32, ...
    pub fn batch_for(&self, rows: usize) -> usize {
        match (self.captures(), self.pairs_rows) {
            (true, _) => rows.next_power_of_two().min(rows.next_multiple_of(8)),
            (false, true) => rows.next_multiple_of(2),
            (false, false) => rows,
        }
    }

    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.runner.inputs().map(|input| input.name())
    }

    /// An input's type and shape, with 0 for a dimension that varies.
    pub fn input(&self, name: &str) -> Result<(Element, Vec<usize>)> {
        let found = self.runner.inputs().find(|input| input.name() == name);
        describe(found.with_context(|| format!("graph {} has no input {name}", self.name))?.dtype())
    }

    pub fn run(&mut self, call: &Call) -> Result<Outputs> {
        let admitted = self.profile.as_ref().map_or(Ok(()), |profile| profile.admit(call));
        let fetched = admitted.and_then(|()| self.runner.run(call));
        let fetched = fetched.map_err(|error| self.explain(error))?;
        self.observed(call, Outputs::of(call, fetched.into_iter().map(|(_, values)| values)))
    }

    /// Like [`Self::run`], through a CUDA graph for each distinct set of shapes and buffers.
    ///
    /// The first calls with a given set run more than once, so running `call` twice must leave the
    /// same result as running it once. A call that fetches nothing may return while it still runs.
    pub fn replay(&mut self, call: &Call) -> Result<Outputs> {
        let Some(replays) = &mut self.replays else { return self.run(call) };
        match replays.run(&mut self.runner, call) {
            Ok(outputs) => self.observed(call, outputs),
            Err(cause) => {
                // A call that fails without capture too is at fault itself.
                let outputs = self.run(call)?;
                tracing::warn!("Running graph {} without CUDA graphs: {cause:#}", self.name);
                self.replays = None;
                Ok(outputs)
            }
        }
    }

    fn observed(&self, call: &Call, outputs: Outputs) -> Result<Outputs> {
        let Some(observer) = self.observer.as_ref().filter(|it| it.is_watching()) else {
            return Ok(outputs);
        };
        let mut outputs = outputs.and_handed(call)?;
        observer.observe(&self.name, &mut outputs);
        outputs.hand_back(call).map(|()| outputs)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let error = error.context(format!("graph {} failed", self.name));
        match self.runner.device {
            Device::Cpu => error,
            Device::Cuda(cuda) => cuda.classify(error),
        }
    }
}
