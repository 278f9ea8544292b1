//! One loaded graph.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use prost::Message;

use super::binding::describe;
use super::call::{Call, Outputs};
use super::profile::Profile;
use super::replay::Replays;
use super::runner::Runner;
use super::spec::{CPU_PROVIDER, Compiler, SessionSpec};
use crate::runtime::check::observer::Observer;
use crate::runtime::library::messages;
use crate::runtime::library::messages::NodeCounter;
use crate::runtime::memory::{Device, Element};
use crate::runtime::onnx::{GraphProto, ModelProto, ValueInfoProto};

/// A session on one device.
pub struct Graph {
    name: String,
    /// Absent when CUDA graphs are off or have failed.
    replays: Option<Replays>,
    runner: Runner,
    has_cpu_nodes: bool,
    pub(in crate::runtime) profile: Option<Profile>,
    pub(in crate::runtime) even_batches: bool,
    observer: Option<Arc<Observer>>,
}

impl Graph {
    /// Opens an ONNX file. `name` is for messages and for the observer.
    pub fn open(name: &str, path: &Path, spec: &SessionSpec) -> Result<Self> {
        // A graph in memory can name the folder of its weights only in UTF-8.
        let hides_shapes = spec.hides_shapes && path.to_str().is_some();
        Self::create(name, spec, |mut builder| match (spec.as_fp32, hides_shapes) {
            (true, _) => open_edited(builder, path, crate::runtime::onnx::fp32::rewrite),
            (false, true) => open_edited(builder, path, |graph| {
                graph.inputs.iter_mut().for_each(ValueInfoProto::forget_shape);
                Ok(())
            }),
            (false, false) => Ok(builder.commit_from_file(path)?),
        })
    }

    /// Has `commit` make the session: first with every node on the device, and then, if some have
    /// no GPU kernel, with those on the CPU.
    pub(in crate::runtime) fn create(
        name: &str,
        spec: &SessionSpec,
        commit: impl Fn(SessionBuilder) -> Result<Session>,
    ) -> Result<Self> {
        match Self::attempt(name, spec, false, &commit) {
            // The refusal comes before any weight is copied, so a second attempt is cheap.
            Err(error) if messages::needs_cpu_nodes(&error) => {
                let graph = Self::attempt(name, spec, true, &commit)?;
                tracing::warn!(
                    "Graph {name} has nodes that this runtime can't run on the GPU: they run on \
                     the CPU, and it runs without CUDA graphs"
                );
                Ok(graph)
            }
            opened => opened.map_err(messages::explain_rejected_node),
        }
    }

    fn attempt(
        name: &str,
        spec: &SessionSpec,
        cpu_fallback: bool,
        commit: impl Fn(SessionBuilder) -> Result<Session>,
    ) -> Result<Self> {
        let is_plugin = matches!(spec.compiler, Some(Compiler::Plugin(..)));
        let counter = NodeCounter::default();
        let logger = (is_plugin || spec.observer.is_some()).then(|| counter.logger());
        let session = spec.device.enter_for_long(|| commit(spec.builder(cpu_fallback, logger)?))?;
        let runner = Runner::new(session, spec.device)?;
        let nodes = counter.counts();
        ensure!(
            !is_plugin || !nodes.keys().eq([CPU_PROVIDER]),
            "the plugin takes none of its nodes"
        );
        spec.observer.iter().for_each(|observer| observer.note_nodes(name, &nodes));
        Ok(Self {
            name: name.to_owned(),
            replays: (spec.cuda_graphs && !cpu_fallback).then(Replays::default),
            runner,
            has_cpu_nodes: cpu_fallback,
            profile: spec.profile.clone(),
            even_batches: spec.even_batches,
            observer: spec.observer.clone(),
        })
    }

    /// Whether it is on a GPU, but has nodes that run on the CPU.
    pub fn has_cpu_nodes(&self) -> bool {
        self.has_cpu_nodes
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
        match (self.captures(), self.even_batches) {
            (true, _) => rows.next_power_of_two().min(rows.next_multiple_of(8)),
            (false, true) => rows.next_multiple_of(2),
            (false, false) => rows,
        }
    }

    /// Whether a check is comparing this graph's outputs, and so wants more of them fetched.
    pub fn is_observed(&self) -> bool {
        self.observer.as_ref().is_some_and(|observer| observer.is_watching())
    }

    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.runner.inputs().map(|input| input.name())
    }

    pub fn has_output(&self, name: &str) -> bool {
        self.runner.outputs().any(|output| output.name() == name)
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
    /// The second call with a given set runs more than once, so running `call` twice must leave the
    /// same result as running it once. A call that fetches nothing may return while it still runs.
    pub fn replay(&mut self, call: &Call) -> Result<Outputs> {
        let Some(replays) = &mut self.replays else { return self.run(call) };
        match replays.run(&mut self.runner, call) {
            Ok(outputs) => self.observed(call, outputs),
            Err(cause) => {
                // Run it uncaptured. If that fails too, the fault is in the call and not in CUDA
                // graphs.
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
        let mut outputs = outputs.with_device_results(call)?;
        observer.observe(&self.name, &mut outputs);
        outputs.write_back(call).map(|()| outputs)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let error = error.context(format!("graph {} failed", self.name));
        match self.runner.device {
            Device::Cpu => error,
            Device::Cuda(cuda) => cuda.classify(error),
        }
    }
}

/// Opens an edited copy of the graph at `path`, which reads the same weight file.
fn open_edited(
    builder: SessionBuilder,
    path: &Path,
    edit: fn(&mut GraphProto) -> Result<()>,
) -> Result<Session> {
    let mut model =
        ModelProto::decode(&*std::fs::read(path)?).context("it is not an ONNX model")?;
    edit(model.graph.as_mut().context("it has no graph")?)?;
    let weights = path.parent().and_then(Path::to_str).context("its folder's name is not UTF-8")?;
    let builder =
        builder.with_config_entry("session.model_external_initializers_file_folder_path", weights);
    Ok(builder.map_err(ort::Error::<()>::from)?.commit_from_memory(&model.encode_to_vec())?)
}
