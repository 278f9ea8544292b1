//! The options that a session is opened with.

use anyhow::Result;
use ort::ep::cuda::{AttentionBackend, ConvAlgorithmSearch};
use ort::ep::{ArenaExtendStrategy, CUDA};
use ort::logging::{LogLevel, LoggerFunction};
use ort::session::Session;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};

use super::library::Runtime;
use super::memory::Device;
use super::providers::{self, Options, Plugin};
use crate::config::Attention;

pub const CPU_PROVIDER: &str = "CPUExecutionProvider";

#[derive(Clone, Copy)]
pub struct SessionOptions {
    pub device: Device,
    pub attention: Attention,
    pub full_precision: bool,
    pub capture: bool,
    /// Let nodes that the GPU has no kernel for run on the CPU, instead of failing.
    pub cpu_fallback: bool,
}

/// The provider that is offered a graph before the device's own.
#[derive(Default)]
pub enum Front {
    #[default]
    None,
    TensorRt(Options),
    Plugin(Plugin, Options),
}

/// What only some sessions have.
#[derive(Default)]
pub struct Extras {
    pub front: Front,
    pub cuda_options: Options,
    /// A size to fix the KV cache's `capacity` at.
    pub capacity: Option<usize>,
    /// It is given the session's every message.
    pub logger: Option<LoggerFunction>,
}

type Built = Result<SessionBuilder, ort::Error<SessionBuilder>>;

impl SessionOptions {
    pub fn builder(self, runtime: &Runtime, mut extras: Extras) -> Result<SessionBuilder> {
        if let Device::Cuda(cuda) = self.device {
            let stream = cuda.stream()?.expose_provenance().to_string();
            let own = [("has_user_compute_stream", "1"), ("user_compute_stream", &stream)];
            let own = own.map(|(name, value)| (name.to_owned(), value.to_owned()));
            extras.cuda_options.extend(own.clone());
            if let Front::TensorRt(options) = &mut extras.front {
                options.extend(own);
            }
        }
        let builder = self.add_extras(Session::builder(&runtime.environment)?, runtime, &extras);
        let builder = builder.and_then(|builder| self.apply(builder, &extras.cuda_options));
        Ok(builder.map_err(ort::Error::<()>::from)?)
    }

    fn add_extras(self, mut builder: SessionBuilder, runtime: &Runtime, extras: &Extras) -> Built {
        if let Some(capacity) = extras.capacity {
            builder = builder.with_dimension_override("capacity", capacity as i64)?;
        }
        if let Some(logger) = extras.logger.clone() {
            builder = builder.with_logger(logger)?.with_log_level(LogLevel::Verbose)?;
        }
        builder = match (&extras.front, self.device) {
            (Front::TensorRt(options), Device::Cuda(cuda)) => {
                builder.with_execution_providers([providers::tensorrt(cuda, options)])?
            }
            (Front::Plugin(plugin, options), _) => plugin.add_to(builder, runtime, options)?,
            (_, Device::Cpu) => {
                // A session that names no provider may be given any loaded plugin that has a CPU.
                let mut devices = runtime.environment.devices();
                let own = devices.find(|device| device.ep().is_ok_and(|name| name == CPU_PROVIDER));
                return builder.with_devices(own, None);
            }
            (Front::None, Device::Cuda(_)) => return Ok(builder),
        };
        // A compiler gets the graph as it was written. Folding the weights' transpositions first
        // would copy them all into a message, which can't pass 2 GB.
        builder.with_optimization_level(GraphOptimizationLevel::Disable)
    }

    fn apply(self, builder: SessionBuilder, cuda_options: &Options) -> Built {
        // A memory pattern is one more block for every new shape, and prompts have many.
        let builder = builder.with_memory_pattern(false)?;
        let Device::Cuda(cuda) = self.device else { return Ok(builder) };
        let kernels = match self.attention {
            Attention::Flash => {
                AttentionBackend::FLASH_ATTENTION
                    | AttentionBackend::EFFICIENT_ATTENTION
                    | AttentionBackend::MATH
            }
            Attention::Math => AttentionBackend::MATH,
            _ => AttentionBackend::EFFICIENT_ATTENTION | AttentionBackend::MATH,
        };
        let provider = CUDA::default()
            .with_device_id(cuda.ordinal())
            .with_attention_backend(kernels)
            .with_cuda_graph(self.capture)
            // The default doubles the arena each time, which wastes gigabytes on a large model.
            .with_arena_extend_strategy(ArenaExtendStrategy::SameAsRequested)
            .with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic)
            .with_conv_max_workspace(false)
            .with_conv1d_pad_to_nc1d(true)
            // Without it, older releases sum a norm's squares in fp16.
            .with_skip_layer_norm_strict_mode(true)
            // TF32 holds a widened 16-bit value exactly.
            .with_tf32(!self.full_precision);
        let provider = providers::configured(provider, cuda_options);
        let no_fallback = if self.cpu_fallback { "0" } else { "1" };
        builder
            .with_config_entry("session.disable_cpu_ep_fallback", no_fallback)?
            .with_config_entry("session.use_device_allocator_for_initializers", "1")?
            .with_execution_providers([provider.build().error_on_failure()])
    }
}
