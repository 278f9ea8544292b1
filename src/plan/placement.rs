//! Gives each graph its provider, and the variant of the bundle that it is read from.

use anyhow::Result;
use serde::Serialize;

use super::policy::{self, AS_SET, Reasoned};
use super::variant::{Form, Variant};
use super::{Footprint, GraphCost, Machine, Plan, Precision};
use crate::config::{Attention, Config, Dtype, Provider, Quantize};
use crate::error::reject;

/// The graph that holds the KV cache.
pub const DECODER: &str = "decoder";
/// The first TensorRT that can update a KV cache.
pub const TENSORRT_FOR_DECODERS: (u32, u32) = (10, 15);

/// Where one graph runs.
#[derive(Clone, Debug, Serialize)]
pub struct Placement {
    pub provider: Provider,
    pub variant: Variant,
    pub reason: String,
    /// The variant that suits this provider's fallback, over the same weights.
    #[serde(skip)]
    pub fallback_variant: Option<Variant>,
    /// Set as the graph loads: the provider that it had to leave, and the warning that said why.
    #[serde(skip)]
    pub fell_back: Option<(Provider, String)>,
    /// Set as the graph loads: it is on a GPU, but some of its nodes have no kernel there.
    #[serde(skip)]
    pub has_cpu_nodes: bool,
    /// It runs voxlet's own convolution for the CPU, and has no weights of fewer bits.
    #[serde(skip)]
    pub in_int16: bool,
}

impl Placement {
    pub fn new(provider: Provider, variant: Variant, reason: String) -> Self {
        let (fallback_variant, fell_back) = (None, None);
        let (has_cpu_nodes, in_int16) = (false, false);
        Self { provider, variant, reason, fallback_variant, fell_back, has_cpu_nodes, in_int16 }
    }

    /// Whether the graph is in ONNX's own ops.
    pub fn is_standard(&self) -> bool {
        self.variant.form == Form::Standard
    }
}

/// Where a model's graphs are meant to run, which quantization may yet change.
pub struct GraphRoutes {
    pub provider: Reasoned<Provider>,
    /// The model's footprint, with each graph's memory counted on the device that runs it.
    pub footprint: Footprint,
    routes: Vec<GraphRoute>,
}

struct GraphRoute {
    name: String,
    provider: Provider,
    reason: String,
    standard: bool,
    /// It is in standard ops only for the sake of TensorRT or the plugin.
    compiled: bool,
    /// If the weights are quantized, it gives up the standard form, which has no quantized matmul.
    quantizable: bool,
    /// It was moved from the GPU to the CPU, where it runs in fp32.
    moved_to_host: bool,
    /// If any of its weights are quantized, they keep 16 bits.
    only_int16: bool,
}

impl GraphRoutes {
    /// `has_room` says where a graph that is `gpu_if_room` goes.
    pub fn new(
        config: &Config,
        machine: &Machine,
        footprint: &Footprint,
        has_room: bool,
    ) -> Result<Self> {
        let provider = policy::provider(config, machine, footprint)?;
        let shared_memory = machine.gpu.as_ref().is_ok_and(|gpu| gpu.integrated);
        let (mut placed_footprint, mut routes) = (footprint.clone(), Vec::new());
        for graph in &mut placed_footprint.graphs {
            let route =
                GraphRoute::new(config, machine, provider.0, footprint.prebuilt, has_room, graph)?;
            route.estimate_cost(graph);
            graph.on_host = !route.provider.is_gpu() && !shared_memory;
            routes.push(route);
        }
        let routes = Self { provider, footprint: placed_footprint, routes };
        let fused = matches!(config.attention, Attention::Flash | Attention::Efficient);
        if fused && routes.standard_decoder(config.quantize).is_some() {
            reject!(
                Unsupported,
                "a decoder in standard ops has no {} attention; use `attention: auto`",
                config.attention
            );
        }
        Ok(routes)
    }

    /// The decoder's provider, if it is in standard ops under this quantization.
    pub fn standard_decoder(&self, quantize: Quantize) -> Option<Provider> {
        let decoder = self.routes.iter().find(|route| route.name == DECODER)?;
        decoder.is_standard(quantize).then_some(decoder.provider)
    }

    /// Whether quantizing would undo what the config asks for.
    pub fn wants_dense_weights(&self) -> bool {
        self.routes.iter().any(|route| route.quantizable)
    }

    /// Fills in the placements of a plan whose other choices are made.
    pub fn place(&self, plan: &mut Plan) {
        let placed = self.routes.iter().map(|route| (route.name.clone(), route.settle(plan)));
        plan.placements = placed.collect();
    }
}

impl GraphRoute {
    fn new(
        config: &Config,
        machine: &Machine,
        planned: Provider,
        prebuilt: bool,
        has_room: bool,
        graph: &GraphCost,
    ) -> Result<Self> {
        let name = graph.name.clone();
        let set = placed(config, machine, planned, prebuilt, graph)?;
        let too_old = machine.tensorrt.as_ref().is_ok_and(|found| *found < TENSORRT_FOR_DECODERS);
        let (provider, reason) = match set {
            Some(Provider::TensorRt) if name == DECODER && too_old => {
                reject!(Unsupported, "a decoder needs TensorRT 10.15 or newer; place it on cuda")
            }
            Some(provider) => (provider, AS_SET),
            None if graph.gpu_if_room && planned.is_gpu() => match has_room {
                true => (Provider::Cuda, "it runs once for a voice, and the GPU has room"),
                false => (Provider::Cpu, "it runs once for a voice, and the GPU has no room"),
            },
            None if graph.on_host && planned.is_gpu() => {
                (Provider::Cpu, "it runs once for a voice, and in fp32")
            }
            None if prebuilt && planned.is_compiler() => {
                (planned.fallback(), "a ready-made graph has no shape profile")
            }
            None if planned == Provider::TensorRt && name == DECODER && too_old => {
                (Provider::Cuda, "TensorRT updates a KV cache only from 10.15 on")
            }
            None => (planned, "the plan's provider"),
        };
        let standard = !prebuilt && (config.standard_ops || provider.is_compiler());
        let quantizes = graph.matrix_values > 0 || graph.sensitive_values > 0;
        let pinned = set.is_some_and(|provider| provider.is_compiler());
        Ok(Self {
            name,
            provider,
            reason: reason.into(),
            standard,
            compiled: standard && !config.standard_ops,
            quantizable: standard && quantizes && !pinned,
            moved_to_host: planned.is_gpu() && !provider.is_gpu() && !graph.on_host,
            only_int16: graph.int16_values > 0 && !quantizes,
        })
    }

    fn is_standard(&self, quantize: Quantize) -> bool {
        self.standard && !(self.quantizable && matches!(quantize, Quantize::Int8 | Quantize::Int4))
    }

    fn estimate_cost(&self, graph: &mut GraphCost) {
        use std::mem::take;
        if self.moved_to_host || graph.gpu_if_room && !self.provider.is_gpu() {
            graph.precision = Precision::Full;
        }
        if self.standard {
            graph.working_values =
                graph.working_values.saturating_add(take(&mut graph.score_values));
        }
        if self.standard && !self.quantizable {
            let weights = [&mut graph.matrix_values, &mut graph.sensitive_values].map(take);
            graph.dense_values = weights.into_iter().fold(graph.dense_values, u64::saturating_add);
        }
    }

    fn settle(&self, plan: &Plan) -> Placement {
        let (mut provider, mut reason, quantize) =
            (self.provider, self.reason.clone(), plan.quantize);
        let mut usual = plan.variant();
        if self.moved_to_host {
            usual = Variant { on_gpu: false, dtype: Dtype::Fp32, quantize, form: Form::Fused };
        }
        let dense = Variant { quantize: Quantize::None, ..usual.stock() };
        let is_standard = self.is_standard(quantize);
        let variant = if is_standard { Variant { form: Form::Standard, ..dense } } else { usual };
        if self.standard && !is_standard {
            provider = provider.fallback();
            reason = format!("standard ops have no matmul with {quantize} weights");
        } else if self.standard && quantize != Quantize::None {
            reason += ", and not quantized";
        }
        let fallback_variant = (self.compiled && is_standard).then_some(dense);
        let in_int16 = self.only_int16 && variant.form == Form::Own && !variant.on_gpu;
        Placement { fallback_variant, in_int16, ..Placement::new(provider, variant, reason) }
    }
}

/// The provider that `placement` gives a graph, unless the provider list has fallen back from it.
fn placed(
    config: &Config,
    machine: &Machine,
    planned: Provider,
    prebuilt: bool,
    graph: &GraphCost,
) -> Result<Option<Provider>> {
    let name = &graph.name;
    let Some(&provider) = config.placement.get(name).filter(|it| **it != Provider::Auto) else {
        return Ok(None);
    };
    let refuse = |why: &str| -> Result<_> {
        reject!(Unsupported, "`placement` can't put {name} on {provider}: {why}")
    };
    match policy::why_not(provider, machine) {
        Some(_) if config.provider.contains(&provider) => return Ok(None),
        Some(why) => return refuse(why),
        None => {}
    }
    if provider.is_gpu() && !planned.is_gpu() {
        refuse(&format!("the provider is {planned}; set it to {provider}, and place the others"))
    } else if provider.is_gpu() != planned.is_gpu() && (name == DECODER || graph.feeds_decoder) {
        refuse("it uses the decoder's memory on the GPU; to leave the GPU, change `provider`")
    } else if prebuilt && provider.is_compiler() {
        refuse("a ready-made graph has no shape profile")
    } else {
        Ok(Some(provider))
    }
}
