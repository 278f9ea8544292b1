//! Opens the graphs and tables of a bundle as a plan says.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::census::Census;
use super::graph::Graph;
use super::library::Runtime;
use super::memory::Device;
use super::observer::Observer;
use super::profile::Profile;
use super::providers::{Options, Plugin};
use super::session::{CPU_PROVIDER, Extras, Front, SessionOptions};
use super::table::Table;
use crate::config::{Attention, Config, Dtype, Provider, Quantize};
use crate::plan::{DECODER, Placement, Plan};
use crate::store::{Bundle, EngineCache};

/// The first minor release whose unfused `GroupQueryAttention` is known to be right. That of 1.26
/// runs, and gives wrong results.
const FIRST_WITH_UNFUSED_GROUPS: u32 = 31;

/// Everything that a family needs in order to load.
#[derive(Clone)]
pub struct Loader {
    pub runtime: &'static Runtime,
    pub device: Device,
    pub bundle: Bundle,
    /// As it was made; [`Self::current_plan`] has the fallbacks too.
    pub plan: Plan,
    /// Where the graphs that fell back run now. Clones share it.
    pub moved: Arc<Mutex<BTreeMap<String, Placement>>>,
    pub config: Config,
    pub plugin: Option<Plugin>,
    /// The card and the versions of the libraries, if TensorRT runs.
    pub tensorrt: Option<String>,
    pub observer: Option<Arc<Observer>>,
    /// Graphs in standard ops refuse shapes outside their profiles on every provider.
    pub bounded: bool,
}

impl Loader {
    /// A graph whose shapes vary from run to run.
    pub fn graph(&self, name: &str) -> Result<Graph> {
        self.open(name, false)
    }

    /// A graph that is meant for [`Graph::replay`].
    pub fn replayable_graph(&self, name: &str) -> Result<Graph> {
        self.open(name, self.plan.cuda_graphs)
    }

    pub fn table(&self, name: &str) -> Result<Table> {
        Table::open(&self.bundle.table(name)?)
    }

    pub fn tokenizer(&self) -> Result<tokenizers::Tokenizer> {
        let path = self.bundle.file("tokenizer.json")?;
        let tokenizer = tokenizers::Tokenizer::from_file(&path).map_err(anyhow::Error::from_boxed);
        tokenizer.with_context(|| format!("can't read {}", path.display()))
    }

    /// Builds the TensorRT engines that the plan's tasks lack, while the card is still empty.
    ///
    /// A graph that doesn't build moves to CUDA if the provider list allows that.
    pub fn build_engines(&self) -> Result<()> {
        let mut missing = Vec::new();
        for name in self.plan.graphs(self.bundle.footprint()) {
            if self.placement(name)?.provider == Provider::TensorRt
                && !self.engine_cache(name)?.0.is_built()
            {
                missing.push(name);
            }
        }
        for (index, name) in missing.iter().enumerate() {
            let (began, number, count) = (Instant::now(), index + 1, missing.len());
            tracing::info!("Building the TensorRT engine of {name} ({number} of {count})");
            match self.open_as_placed(name, false) {
                Ok(_) => tracing::info!("Built it in {:.0} s", began.elapsed().as_secs_f64()),
                Err(cause) if self.may_leave(Provider::TensorRt) => self.fall_back(name, cause)?,
                Err(cause) => Err(cause).context(format!(
                    "TensorRT can't build {name} (`placement: {{{name}: cuda}}` does without it)"
                ))?,
            }
        }
        Ok(())
    }

    /// The plan, with each graph where it runs now.
    pub fn current_plan(&self) -> Plan {
        self.plan.after(&self.moved(), self.bundle.footprint())
    }

    pub(super) fn placement(&self, name: &str) -> Result<Placement> {
        Ok(self.moved().get(name).unwrap_or(self.plan.placement(name)?).clone())
    }

    /// Moves a graph from TensorRT or the plugin to the provider behind it, and says so. With none
    /// behind it, `cause` is the error.
    pub(super) fn fall_back(&self, name: &str, cause: anyhow::Error) -> Result<()> {
        let Placement { provider: from, variant, fallback_variant, .. } = self.placement(name)?;
        let to = from.behind();
        if to == from {
            return Err(cause);
        }
        let message = format!("Graph {name} runs on {to} instead of {from}: {cause:#}");
        tracing::warn!("{message}");
        self.observer.iter().for_each(|observer| observer.note_fallback(name, from, &message));
        let is_there = |variant: &String| self.bundle.has_variant(&format!("{variant}/{name}"));
        let placement = Placement {
            provider: to,
            variant: fallback_variant.filter(is_there).unwrap_or(variant),
            reason: format!("fell back from {from}"),
            fallback_variant: None,
        };
        self.moved().insert(name.to_owned(), placement);
        Ok(())
    }

    /// Whether the provider list has both `provider` and the one behind it.
    fn may_leave(&self, provider: Provider) -> bool {
        [provider, provider.behind()].iter().all(|it| self.config.provider.contains(it))
    }

    fn moved(&self) -> MutexGuard<'_, BTreeMap<String, Placement>> {
        self.moved.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn kernel_for(&self, graph: &str) -> Attention {
        let unfused = graph == DECODER && self.plan.unfused_decoder;
        if unfused && self.runtime.is_at_least(FIRST_WITH_UNFUSED_GROUPS) {
            Attention::Math
        } else {
            self.plan.attention
        }
    }

    fn open(&self, name: &str, capture: bool) -> Result<Graph> {
        match self.open_as_placed(name, capture) {
            Err(cause) if self.may_leave(self.placement(name)?.provider) => {
                self.fall_back(name, cause)?;
                self.open_as_placed(name, capture)
            }
            opened => opened,
        }
    }

    fn open_as_placed(&self, name: &str, capture: bool) -> Result<Graph> {
        let placement = self.placement(name)?;
        let (provider, path) = (placement.provider, self.bundle.graph(&placement.variant, name)?);
        let device = if provider.is_gpu() { self.device } else { Device::Cpu };
        let profile = placement.is_standard().then(|| self.profile(name)).transpose()?;
        let attempt = |capture, cpu_fallback| {
            let (attention, full_precision) =
                (self.kernel_for(name), self.plan.dtype == Dtype::Fp32);
            let options =
                SessionOptions { device, attention, full_precision, capture, cpu_fallback };
            let census = Census::default();
            let is_counted = self.observer.is_some() || provider == Provider::Plugin;
            let mut graph = self.with_front(name, |front| {
                let extras = Extras {
                    front,
                    cuda_options: listed(&self.config.cuda_options),
                    capacity: profile.as_ref().and(self.capacity_of(name)),
                    logger: is_counted.then(|| census.logger()),
                };
                let builder = || options.builder(self.runtime, extras);
                let session = device.enter(|| anyhow::Ok(builder()?.commit_from_file(&path)?))?;
                Graph::new(name, session, device, capture)
            })?;
            let nodes = census.nodes();
            ensure!(
                provider != Provider::Plugin || !nodes.keys().eq([CPU_PROVIDER]),
                "the plugin takes none of its nodes"
            );
            self.observer.iter().for_each(|observer| observer.note_nodes(name, &nodes));
            graph.profile = profile.clone().filter(|_| self.bounded || name == DECODER);
            graph.observer = self.observer.clone();
            let is_shared = self.plan.slots > 1 && self.plan.quantize != Quantize::None;
            graph.pairs_rows = is_shared && provider == Provider::Cpu && profile.is_none();
            Ok(graph)
        };
        let graph = attempt(capture && provider == Provider::Cuda, false);
        let graph = graph.or_else(|error: anyhow::Error| {
            // Both refusals come before any weight is copied, so a second attempt is cheap.
            let cause = error.to_string();
            if !cause.contains("fallback to CPU EP") && !cause.contains("graph capture") {
                return Err(error);
            }
            let graph = attempt(false, true)?;
            tracing::warn!(
                "Graph {name} has nodes that this runtime can't run on the GPU: they run on the \
                 CPU, and it runs without CUDA graphs"
            );
            Ok(graph)
        });
        if let Device::Cuda(cuda) = device {
            tracing::debug!(
                "Opened graph {name}; the card has {} MiB free",
                cuda.memory()?.0 >> 20
            );
        }
        graph.with_context(|| format!("can't load {} on {provider}", path.display()))
    }

    /// Has `create` open a graph with the provider that goes before the device's own.
    fn with_front(&self, name: &str, create: impl Fn(Front) -> Result<Graph>) -> Result<Graph> {
        match self.placement(name)?.provider {
            Provider::TensorRt => {
                let (cache, options) = self.engine_cache(name)?;
                cache.open(|engine, timing| {
                    let own = [
                        ("trt_engine_cache_enable", "1".into()),
                        ("trt_engine_cache_path", engine.to_string_lossy()),
                        ("trt_timing_cache_enable", "1".into()),
                        ("trt_timing_cache_path", timing.to_string_lossy()),
                    ];
                    let own = own.map(|(key, value)| (key.to_owned(), value.into_owned()));
                    // Last, so that no option of the config hides the engine from the cache.
                    create(Front::TensorRt([&options[..], &own].concat()))
                })
            }
            Provider::Plugin => {
                let plugin = self.plugin.clone().context("no plugin is loaded")?;
                create(Front::Plugin(plugin, listed(&self.config.plugin_options)))
            }
            _ => create(Front::None),
        }
    }

    /// Where a graph's engine is kept, and the options that it is built with.
    fn engine_cache(&self, name: &str) -> Result<(EngineCache, Options)> {
        let toolchain = self.tensorrt.as_deref().context("TensorRT is not loaded")?;
        let options =
            [self.profile(name)?.options(), listed(&self.config.tensorrt_options)].concat();
        let graph = self.bundle.standard(&self.plan.placement(name)?.variant, name)?;
        let cache = EngineCache::new(&crate::store::home()?, name, &graph, &options, toolchain);
        Ok((cache, options))
    }

    fn profile(&self, name: &str) -> Result<Profile> {
        let graph = self.bundle.standard(&self.plan.placement(name)?.variant, name)?;
        Profile::new(name, &graph, &self.plan)
    }

    fn capacity_of(&self, name: &str) -> Option<usize> {
        (name == DECODER).then_some(self.plan.kv_capacity)
    }
}

fn listed(options: &BTreeMap<String, String>) -> Options {
    options.clone().into_iter().collect()
}
