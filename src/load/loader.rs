//! What a family loads its model with.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::placements::Placements;
use super::sessions::{Sessions, element_of};
use crate::config::{Config, Provider};
use crate::plan::{DECODER, Plan};
use crate::runtime::{Decoder, Device, Graph, Head, Observer, SharedGraph, Table};
use crate::store::Bundle;

/// Opens the graphs and tables of a bundle as a plan says. Clones share their fallbacks.
#[derive(Clone)]
pub struct Loader {
    pub bundle: Bundle,
    /// The plan before any fallback. [`Self::current_plan`] includes the fallbacks.
    pub plan: Plan,
    /// Silero VAD's graph, for a plan that transcribes. A stored bundle may have to do without.
    pub detector: Option<PathBuf>,
    placements: Arc<Placements>,
    sessions: Sessions,
}

impl Loader {
    pub(super) fn new(sessions: Sessions, detector: Option<PathBuf>) -> Self {
        let (bundle, plan) = (sessions.bundle.clone(), sessions.plan.clone());
        let placements = Arc::new(Placements::new(&plan, &sessions.config.provider, &bundle));
        Self { bundle, plan, detector, placements, sessions }
    }

    /// A loader whose graphs show `observer` their nodes and their outputs.
    pub fn observed_by(mut self, observer: &Arc<Observer>) -> Self {
        self.sessions.observer = Some(Arc::clone(observer));
        self
    }

    /// A loader whose graphs compute in fp32 on their dequantized weights, as a reference.
    pub fn in_fp32(mut self) -> Self {
        self.sessions.as_fp32 = true;
        self
    }

    /// A loader whose graphs in standard ops accept shapes outside their profiles. The decoder is
    /// still held to its profile.
    #[cfg(test)]
    pub fn without_shape_limits(mut self) -> Self {
        self.sessions.limits_shapes = false;
        self
    }

    pub fn config(&self) -> &Config {
        &self.sessions.config
    }

    /// The plan's device. A single graph may be placed on another.
    pub fn device(&self) -> Device {
        self.sessions.device
    }

    /// The config's `look_ahead`.
    pub fn look_ahead(&self) -> Option<usize> {
        self.sessions.config.look_ahead
    }

    /// A graph whose shapes vary from run to run.
    pub fn graph(&self, name: &str) -> Result<Graph> {
        self.open(name, false)
    }

    /// Like [`Self::graph`], for a large one whose inner lengths ONNX Runtime can't infer. It opens
    /// sooner, but [`Graph::input`] may give no shapes.
    pub fn graph_without_shapes(&self, name: &str) -> Result<Graph> {
        let sessions = Sessions { hides_shapes: true, ..self.sessions.clone() };
        Self { sessions, ..self.clone() }.graph(name)
    }

    /// A graph that is meant for [`Graph::replay`].
    pub fn replayable_graph(&self, name: &str) -> Result<Graph> {
        self.open(name, self.plan.cuda_graphs)
    }

    /// The decoder, with a KV cache of the plan's size.
    pub fn decoder(&self) -> Result<Decoder> {
        let open = || {
            Decoder::new(self.replayable_graph(DECODER)?, self.plan.slots, self.plan.kv_capacity)
        };
        let checked = open().and_then(|mut decoder| {
            // A compiler may fail on a cache that is both input and output, or write elsewhere.
            if self.placements.get(DECODER)?.provider.is_compiler() {
                decoder.check_cache_updates()?;
            }
            Ok(decoder)
        });
        checked.or_else(|cause| self.placements.fall_back(DECODER, cause).and_then(|()| open()))
    }

    /// A graph that reads the decoder's hidden states.
    pub fn head(&self, name: &str) -> Result<Head> {
        Head::new(self.replayable_graph(name)?, self.plan.slots)
    }

    pub fn table(&self, name: &str) -> Result<Table> {
        let table = self.bundle.table(name)?;
        Table::open(&table.path, element_of(table.dtype), table.rows, table.width)
    }

    pub fn tokenizer(&self) -> Result<tokenizers::Tokenizer> {
        let path = self.bundle.file("tokenizer.json")?;
        let tokenizer = tokenizers::Tokenizer::from_file(&path).map_err(anyhow::Error::from_boxed);
        tokenizer.with_context(|| format!("can't read {}", path.display()))
    }

    /// A helper's graph, on a thread of its own.
    pub fn shared_graph(&self, name: &'static str) -> Result<SharedGraph> {
        let loader = self.clone();
        SharedGraph::on_own_thread(name, move || loader.graph(name))
    }

    /// A helper's graph that is in no bundle or plan, on the CPU.
    pub fn ready_graph(&self, onnx: Vec<u8>) -> Result<SharedGraph> {
        SharedGraph::on_caller(self.sessions.runtime, onnx)
    }

    /// Builds the TensorRT engines that the plan's tasks lack, while the GPU is still empty.
    ///
    /// A graph that doesn't build moves to CUDA if the provider list allows that.
    pub fn build_engines(&self) -> Result<()> {
        let mut missing = Vec::new();
        for name in self.plan.graphs(self.bundle.footprint()) {
            let placement = self.placements.get(name)?;
            if placement.provider == Provider::TensorRt && !self.sessions.has_engine(name)? {
                missing.push((name, placement));
            }
        }
        for (index, (name, placement)) in missing.iter().enumerate() {
            let (began, number, count) = (Instant::now(), index + 1, missing.len());
            tracing::info!("Building the TensorRT engine of {name} ({number} of {count})");
            match self.sessions.open(name, placement, false) {
                Ok(_) => tracing::info!("Built it in {:.0} s", began.elapsed().as_secs_f64()),
                Err(cause) if self.placements.allows_fallback(placement) => {
                    self.placements.fall_back(name, cause)?;
                }
                Err(cause) => Err(cause).context(format!(
                    "TensorRT can't build {name} (`placement: {{{name}: cuda}}` does without it)"
                ))?,
            }
        }
        Ok(())
    }

    /// The plan, with each graph where it runs now.
    pub fn current_plan(&self) -> Plan {
        self.plan.with_placements(self.placements.all(), self.bundle.footprint())
    }

    fn open(&self, name: &str, cuda_graphs: bool) -> Result<Graph> {
        let placement = self.placements.get(name)?;
        let graph = match self.sessions.open(name, &placement, cuda_graphs) {
            Err(cause) if self.placements.allows_fallback(&placement) => {
                self.placements.fall_back(name, cause)?;
                self.sessions.open(name, &self.placements.get(name)?, cuda_graphs)?
            }
            opened => opened?,
        };
        if graph.has_cpu_nodes() {
            self.placements.note_cpu_nodes(name);
        }
        Ok(graph)
    }
}
