//! Opens a graph on one provider, by describing its session to the runtime.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::profile::shape_profile;
use crate::config::{Config, Dtype, Provider, Quantize};
use crate::plan::{DECODER, Form, Kernel, Placement, Plan, Variant};
use crate::runtime::{
    AttentionKernel, Compiler, Device, Element, Graph, Observer, Operators, Options, Plugin,
    Profile, Runtime, SessionSpec,
};
use crate::store::{self, Bundle, EngineCache, StandardGraph};

/// What the sessions of one model have in common.
#[derive(Clone)]
pub struct Sessions {
    pub runtime: &'static Runtime,
    pub device: Device,
    /// What runs voxlet's own operators, if the plan uses them.
    pub operators: Option<Operators>,
    pub bundle: Bundle,
    pub plan: Plan,
    pub config: Config,
    pub plugin: Option<Plugin>,
    /// The GPU and the versions of the libraries, if TensorRT runs.
    pub toolchain: Option<String>,
    pub observer: Option<Arc<Observer>>,
    /// Graphs in standard ops refuse shapes outside their profiles, on every provider.
    pub limits_shapes: bool,
    /// Graphs are rewritten to compute in fp32 on their dequantized weights.
    pub as_fp32: bool,
    /// See [`SessionSpec::hides_shapes`]. It applies only to the CPU provider.
    pub hides_shapes: bool,
}

impl Sessions {
    pub fn open(&self, name: &str, placement: &Placement, cuda_graphs: bool) -> Result<Graph> {
        let (provider, path) = (placement.provider, self.bundle.graph(placement.variant, name)?);
        let spec = self.spec(name, placement, cuda_graphs)?;
        let open = |compiler| Graph::open(name, &path, &SessionSpec { compiler, ..spec.clone() });
        let graph = match provider {
            Provider::TensorRt => {
                let (cache, options) = self.engine_cache(name)?;
                // The cache folders are the last options, so that the config's options can't
                // override them.
                let with_cache = |engine: &Path, timing: &Path| {
                    Compiler::TensorRt([&options[..], &cache_options(engine, timing)].concat())
                };
                cache.open(|engine, timing| open(Some(with_cache(engine, timing))))
            }
            Provider::Plugin => {
                let plugin = self.plugin.clone().context("no plugin is loaded")?;
                open(Some(Compiler::Plugin(plugin, listed(&self.config.plugin_options))))
            }
            _ => open(None),
        };
        if let Device::Cuda(cuda) = spec.device {
            tracing::debug!("Opened graph {name}; the GPU has {} MiB free", cuda.memory()?.0 >> 20);
        }
        graph.with_context(|| format!("can't load {} on {provider}", path.display()))
    }

    /// Whether a graph's TensorRT engine is in the cache.
    pub fn has_engine(&self, name: &str) -> Result<bool> {
        Ok(self.engine_cache(name)?.0.is_built())
    }

    fn spec(&self, name: &str, placement: &Placement, cuda_graphs: bool) -> Result<SessionSpec> {
        let (plan, provider, is_decoder) = (&self.plan, placement.provider, name == DECODER);
        let device = if provider.is_gpu() { self.device } else { Device::Cpu };
        let kernel = if is_decoder { plan.kernel } else { plan.kernel.outside_decoder() };
        let is_standard = placement.is_standard();
        let profile = is_standard.then(|| self.profile(name)).transpose()?;
        let mut graphs = self.bundle.footprint().graphs.iter();
        let prefers_gpu = graphs.any(|graph| graph.name == name && graph.gpu_if_room);
        // One file serves it on both devices, and the CPU has no kernels for fp16.
        let is_displaced = prefers_gpu && plan.provider.is_gpu() && provider == Provider::Cpu;
        let batches_quantized = plan.slots > 1 && plan.quantize != Quantize::None;
        Ok(SessionSpec {
            cuda_graphs: cuda_graphs && provider == Provider::Cuda,
            fixed_capacity: (is_standard && is_decoder).then_some(plan.kv_capacity),
            profile: profile.filter(|_| self.limits_shapes || is_decoder),
            even_batches: batches_quantized && provider == Provider::Cpu && !is_standard,
            operators: self.operators.filter(|_| placement.variant.form == Form::Own),
            observer: self.observer.clone(),
            hides_shapes: self.hides_shapes && provider == Provider::Cpu,
            as_fp32: self.as_fp32 || is_displaced,
            // What it computes in fp32 must be as exact as on the CPU.
            full_precision: plan.dtype == Dtype::Fp32 || prefers_gpu,
            prepack: self.as_fp32 || !self.prepacks_wrongly(name, placement.variant),
            ..kernel_spec(self.runtime, device, kernel, plan.dtype, &self.config)
        })
    }

    /// ONNX Runtime's CPU kernel gives wrong results if it prepacks quantized weights with fp16
    /// scales that several nodes share, as those of a graph that repeats its layers do.
    fn prepacks_wrongly(&self, name: &str, variant: Variant) -> bool {
        let mut graphs = self.bundle.footprint().graphs.iter();
        let shares_weights = graphs.any(|graph| graph.name == name && graph.reads_per_step > 1.0);
        shares_weights && variant.dtype == Dtype::Fp16 && variant.quantize != Quantize::None
    }

    /// Where a graph's engine is kept, and the options that it is built with.
    fn engine_cache(&self, name: &str) -> Result<(EngineCache, Options)> {
        let toolchain = self.toolchain.as_deref().context("TensorRT is not loaded")?;
        let options =
            [self.profile(name)?.options(), listed(&self.config.tensorrt_options)].concat();
        let graph = self.standard_graph(name)?;
        Ok((EngineCache::new(&store::home()?, name, &graph, &options, toolchain), options))
    }

    fn profile(&self, name: &str) -> Result<Profile> {
        shape_profile(name, &self.standard_graph(name)?, &self.plan)
    }

    fn standard_graph(&self, name: &str) -> Result<StandardGraph> {
        self.bundle.standard(self.plan.placement(name)?.variant, name)
    }
}

/// A session with just the settings that decide which kernels run.
pub fn kernel_spec(
    runtime: &'static Runtime,
    device: Device,
    kernel: Kernel,
    dtype: Dtype,
    config: &Config,
) -> SessionSpec {
    SessionSpec {
        attention: match kernel {
            Kernel::Flash => AttentionKernel::Flash,
            Kernel::Efficient => AttentionKernel::Efficient,
            Kernel::Unfused | Kernel::Math => AttentionKernel::Unfused,
        },
        full_precision: dtype == Dtype::Fp32,
        cuda_options: listed(&config.cuda_options),
        ..SessionSpec::new(runtime, device)
    }
}

pub fn element_of(dtype: Dtype) -> Element {
    match dtype {
        Dtype::Fp16 => Element::F16,
        Dtype::Bf16 => Element::Bf16,
        Dtype::Auto | Dtype::Fp32 => Element::F32,
    }
}

fn cache_options(engine: &Path, timing: &Path) -> Options {
    let options = [
        ("trt_engine_cache_enable", "1".into()),
        ("trt_engine_cache_path", engine.to_string_lossy()),
        ("trt_timing_cache_enable", "1".into()),
        ("trt_timing_cache_path", timing.to_string_lossy()),
    ];
    options.map(|(key, value)| (key.to_owned(), value.into_owned())).into()
}

fn listed(options: &BTreeMap<String, String>) -> Options {
    options.clone().into_iter().collect()
}
