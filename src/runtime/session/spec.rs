//! The description of a session, and its translation into ONNX Runtime's options.

use std::sync::Arc;

use anyhow::Result;
use ort::ep::cuda::{AttentionBackend, ConvAlgorithmSearch};
use ort::ep::{ArenaExtendStrategy, CUDA};
use ort::logging::{LogLevel, LoggerFunction};
use ort::session::Session;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};

use super::profile::Profile;
use crate::runtime::check::observer::Observer;
use crate::runtime::cuda::Cuda;
use crate::runtime::kernels::Operators;
use crate::runtime::library::providers::{Options, Plugin};
use crate::runtime::library::{Runtime, providers};
use crate::runtime::memory::Device;

pub const CPU_PROVIDER: &str = "CPUExecutionProvider";

/// How to open and run one graph.
#[derive(Clone)]
pub struct SessionSpec {
    pub runtime: &'static Runtime,
    pub device: Device,
    pub compiler: Option<Compiler>,
    pub attention: AttentionKernel,
    /// What runs the nodes of voxlet's own domain, which only graphs in the own form have.
    pub operators: Option<Operators>,
    /// Keep fp32 matmuls off TF32.
    pub full_precision: bool,
    /// Capture and replay CUDA graphs.
    pub cuda_graphs: bool,
    /// They go to the CUDA provider last, so they override all of the above.
    pub cuda_options: Options,
    /// A size to fix the KV cache's `capacity` dimension at.
    pub fixed_capacity: Option<usize>,
    /// Inputs whose shapes are outside it are refused.
    pub profile: Option<Profile>,
    /// Pad batches to an even size. The CPU's quantized kernels take rows in pairs and sum an odd
    /// one in another order, so without padding a request's result would depend on its batch.
    pub even_batches: bool,
    pub observer: Option<Arc<Observer>>,
    /// Rewrite the graph to compute in fp32 on its dequantized weights.
    pub as_fp32: bool,
    /// Leave out the inputs' shapes. To reuse buffers, ONNX Runtime compares each value's shape with
    /// all earlier ones that it couldn't reuse. That takes seconds in a large graph where it knows
    /// the ranks but can't tell which lengths are equal, and no time where it knows nothing.
    pub hides_shapes: bool,
    /// Let the CPU's kernels rearrange their weights once, at load, which makes them faster.
    pub prepack: bool,
}

/// A provider that compiles the nodes it supports, and leaves the rest to the device's own.
#[derive(Clone)]
pub enum Compiler {
    TensorRt(Options),
    Plugin(Plugin, Options),
}

/// The CUDA kernel that fused attention nodes prefer. A node that it can't run takes a later one.
#[derive(Clone, Copy)]
pub enum AttentionKernel {
    Flash,
    Efficient,
    /// Two matmuls and a softmax.
    Unfused,
}

type BuilderResult = Result<SessionBuilder, ort::Error<SessionBuilder>>;

impl SessionSpec {
    /// A session on the device's own provider, with nothing optional.
    pub fn new(runtime: &'static Runtime, device: Device) -> Self {
        Self {
            runtime,
            device,
            compiler: None,
            attention: AttentionKernel::Efficient,
            operators: None,
            full_precision: false,
            cuda_graphs: false,
            cuda_options: Options::new(),
            fixed_capacity: None,
            profile: None,
            even_batches: false,
            observer: None,
            as_fp32: false,
            hides_shapes: false,
            prepack: true,
        }
    }

    /// With `cpu_fallback`, nodes that have no GPU kernel run on the CPU instead of failing.
    /// `logger` is given the session's every message. Call it inside [`Device::enter`].
    pub(in crate::runtime) fn builder(
        &self,
        cpu_fallback: bool,
        logger: Option<LoggerFunction>,
    ) -> Result<SessionBuilder> {
        let stream = self.stream_options()?;
        let operators = self.operators.map(Operators::domain).transpose()?;
        let configure = |builder: SessionBuilder| -> BuilderResult {
            // ONNX Runtime's memory patterns allocate a block for every new shape, and prompts have
            // many shapes.
            let mut builder = builder.with_memory_pattern(false)?;
            if let Some(capacity) = self.fixed_capacity {
                builder = builder.with_dimension_override("capacity", capacity as i64)?;
            }
            if let Some(operators) = operators {
                builder = builder.with_operators(operators)?;
            }
            if let Some(logger) = logger {
                builder = builder.with_logger(logger)?.with_log_level(LogLevel::Verbose)?;
            }
            if let Some(compiler) = &self.compiler {
                builder = self.add_compiler(builder, compiler, &stream)?;
            }
            match self.device {
                Device::Cuda(cuda) => self.add_cuda(builder, cuda, &stream, cpu_fallback),
                Device::Cpu if self.compiler.is_some() => Ok(builder),
                Device::Cpu => self.add_cpu(builder),
            }
        };
        let builder = configure(Session::builder(&self.runtime.environment)?);
        Ok(builder.map_err(ort::Error::<()>::from)?)
    }

    /// The options that put a provider's work on this thread's CUDA stream.
    fn stream_options(&self) -> Result<Options> {
        let Device::Cuda(cuda) = self.device else { return Ok(Options::new()) };
        let stream = cuda.stream()?.expose_provenance().to_string();
        let options = [("has_user_compute_stream", "1"), ("user_compute_stream", &stream)];
        Ok(options.map(|(name, value)| (name.to_owned(), value.to_owned())).into())
    }

    fn add_compiler(
        &self,
        builder: SessionBuilder,
        compiler: &Compiler,
        stream: &Options,
    ) -> BuilderResult {
        let builder = match (compiler, self.device) {
            (Compiler::TensorRt(options), Device::Cuda(cuda)) => {
                let options = [&options[..], stream].concat();
                builder.with_execution_providers([providers::tensorrt(cuda, &options)])?
            }
            (Compiler::TensorRt(_), Device::Cpu) => self.add_cpu(builder)?,
            (Compiler::Plugin(plugin, options), _) => {
                plugin.add_to(builder, self.runtime, options)?
            }
        };
        // A compiler gets the graph as it was written. Folding the weights' transpositions first
        // would copy them all into a protobuf message, which can't pass 2 GB.
        builder.with_optimization_level(GraphOptimizationLevel::Disable)
    }

    /// A session that names no provider may be given any loaded plugin that runs on the CPU.
    fn add_cpu(&self, builder: SessionBuilder) -> BuilderResult {
        let mut devices = self.runtime.environment.devices();
        let own = devices.find(|device| device.ep().is_ok_and(|name| name == CPU_PROVIDER));
        builder.with_prepacking(self.prepack)?.with_devices(own, None)
    }

    fn add_cuda(
        &self,
        builder: SessionBuilder,
        cuda: Cuda,
        stream: &Options,
        cpu_fallback: bool,
    ) -> BuilderResult {
        let kernels = match self.attention {
            AttentionKernel::Flash => {
                AttentionBackend::FLASH_ATTENTION
                    | AttentionBackend::EFFICIENT_ATTENTION
                    | AttentionBackend::MATH
            }
            AttentionKernel::Efficient => {
                AttentionBackend::EFFICIENT_ATTENTION | AttentionBackend::MATH
            }
            AttentionKernel::Unfused => AttentionBackend::MATH,
        };
        let provider = CUDA::default()
            .with_device_id(cuda.ordinal())
            .with_attention_backend(kernels)
            // The runtime then does nothing that a capture forbids, and refuses nodes on the CPU.
            .with_cuda_graph(self.cuda_graphs && !cpu_fallback)
            // The default doubles the arena each time, which wastes gigabytes on a large model.
            .with_arena_extend_strategy(ArenaExtendStrategy::SameAsRequested)
            .with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic)
            .with_conv_max_workspace(false)
            .with_conv1d_pad_to_nc1d(true)
            // Without it, older releases sum a norm's squares in fp16.
            .with_skip_layer_norm_strict_mode(true)
            // TF32 holds a widened 16-bit value exactly.
            .with_tf32(!self.full_precision);
        let provider = providers::configured(provider, &[&self.cuda_options[..], stream].concat());
        let no_fallback = if cpu_fallback { "0" } else { "1" };
        builder
            .with_config_entry("session.disable_cpu_ep_fallback", no_fallback)?
            .with_config_entry("session.use_device_allocator_for_initializers", "1")?
            .with_execution_providers([provider.build().error_on_failure()])
    }
}
