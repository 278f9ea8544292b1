//! Where each graph runs now: where the plan put it, or where it has fallen back to.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use crate::config::Provider;
use crate::plan::{BundlePart, Placement, Plan};
use crate::store::Bundle;

pub struct Placements {
    by_graph: Mutex<BTreeMap<String, Placement>>,
    /// The config's provider list.
    allowed: Vec<Provider>,
    bundle: Bundle,
}

impl Placements {
    pub fn new(plan: &Plan, allowed: &[Provider], bundle: &Bundle) -> Self {
        let by_graph = Mutex::new(plan.placements.clone());
        Self { by_graph, allowed: allowed.to_vec(), bundle: bundle.clone() }
    }

    pub fn get(&self, graph: &str) -> Result<Placement> {
        self.lock().get(graph).cloned().with_context(|| format!("the model has no graph {graph}"))
    }

    pub fn all(&self) -> BTreeMap<String, Placement> {
        self.lock().clone()
    }

    /// Whether the provider list has both this placement's provider and its fallback.
    pub fn allows_fallback(&self, placement: &Placement) -> bool {
        let provider = placement.provider;
        [provider, provider.fallback()].iter().all(|provider| self.allowed.contains(provider))
    }

    /// Moves a graph from TensorRT to CUDA or from the plugin to the CPU, with a warning. For a
    /// graph on any other provider, `cause` is returned as the error.
    pub fn fall_back(&self, graph: &str, cause: anyhow::Error) -> Result<()> {
        let Placement { provider: from, variant, fallback_variant, .. } = self.get(graph)?;
        if !from.is_compiler() {
            return Err(cause);
        }
        let to = from.fallback();
        let warning = format!("Graph {graph} runs on {to} instead of {from}: {cause:#}");
        tracing::warn!("{warning}");
        let is_exported = |variant: &_| self.bundle.has(&BundlePart::graph(*variant, graph));
        let variant = fallback_variant.filter(is_exported).unwrap_or(variant);
        let placement = Placement {
            fell_back: Some((from, warning)),
            ..Placement::new(to, variant, format!("fell back from {from}"))
        };
        self.lock().insert(graph.to_owned(), placement);
        Ok(())
    }

    /// Records that a graph on the GPU has nodes which the runtime runs on the CPU.
    pub fn note_cpu_nodes(&self, graph: &str) {
        if let Some(placement) = self.lock().get_mut(graph).filter(|it| !it.has_cpu_nodes) {
            placement.has_cpu_nodes = true;
            placement.reason += ", with some nodes on the CPU and no CUDA graphs";
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Placement>> {
        self.by_graph.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
