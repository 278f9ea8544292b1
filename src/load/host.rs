//! Finds out what this machine can run, which the plan then decides on.

use anyhow::{Context, Result};

use super::helpers::find_detector;
use super::instructions::instruction_set;
use super::kernel_test::{
    needs_stock_attention, own_kernels, rule_out_own_kernels, rule_out_wrong_kernels, test_kernel,
    test_own_kernels,
};
use super::loader::Loader;
use super::runtime_choice::{allows_gpu, any_runtime, gpu_build, gpu_runtime, wants_gpu};
use super::sessions::Sessions;
use super::{ledger, libraries};
use crate::config::{Config, Dtype, Kernels, Provider};
use crate::error::reject;
use crate::plan::{self, Footprint, Gpu, Machine, Plan, TENSORRT_FOR_DECODERS};
use crate::runtime::{self, Cuda, Device, Operators, Plugin, Runtime};
use crate::store::{self, ResolvedModel, RuntimeBuild};

const FIRST_WITH_FLASH: (u32, u32) = (8, 0);
const NOT_ASKED_FOR: &str = "it was not asked for";

/// The machine as the plan sees it, with the GPU itself if it can be used.
#[derive(Clone)]
pub struct Host {
    pub machine: Machine,
    pub cuda: Option<Cuda>,
    /// The first of the config's providers can't run, and a later one stands in.
    pub fell_back: bool,
    plugin: Option<Plugin>,
    /// The GPU and the versions of the libraries. A TensorRT engine works only with those that
    /// built it.
    toolchain: Option<String>,
}

impl Host {
    /// Installs nothing. An assumed GPU needn't be there, and is taken to have TensorRT and the
    /// build of ONNX Runtime that the newest driver would get.
    pub fn for_planning(config: &Config, models: &[&Footprint]) -> Result<Self> {
        let mut host = match &config.assume_gpu {
            Some(name) => {
                let gpu = Gpu::assumed(name)?;
                let build = RuntimeBuild::for_gpu(u32::MAX, gpu.capability);
                let mut host = Self::untried(gpu, build.unwrap_or(RuntimeBuild::Cuda12), None);
                host.machine.tensorrt = Ok(TENSORRT_FOR_DECODERS);
                host
            }
            None => Self::find_gpu(config)
                .and_then(|(cuda, gpu, build)| match store::installed_runtime(build) {
                    Some(_) => Self::try_gpu(config, cuda, gpu, build),
                    None => Ok(Self::untried(gpu, build, Some(cuda)).with_tensorrt(config, build)),
                })
                .unwrap_or_else(|cause| Self::without_gpu(&cause)),
        };
        host.machine.plugin = libraries::plugin_library(config).map(drop).map_err(describe);
        host.test_kernels(config, models)?;
        Ok(host)
    }

    /// Installs the CUDA runtime if these models may run on a GPU that is there, and tries it.
    pub fn for_running(config: &Config, models: &[&Footprint]) -> Result<Self> {
        let assumed = config.assume_gpu.as_deref().map(Gpu::assumed).transpose()?;
        warn_of_unknown_graphs(config, models);
        if allows_gpu(config) && !wants_gpu(config, models) {
            let host = Self::without_gpu(&anyhow::anyhow!("these models run on the CPU"));
            return host.tested_for(config, models);
        }
        let (found, has_gpu) = match Self::find_gpu(config) {
            Err(cause) => (Err(cause), false),
            Ok((cuda, gpu, build)) => {
                let gpu = assumed.clone().map_or(Ok(gpu.clone()), |other| gpu.imitating(other))?;
                (Self::try_gpu(config, cuda, gpu, build), true)
            }
        };
        let mut host = found.unwrap_or_else(|cause| Self::without_gpu(&cause));
        if config.mentions(Provider::Plugin) {
            let plugin = libraries::load_plugin(any_runtime(config)?, config).map_err(describe);
            (host.machine.plugin, host.plugin) = (plugin.clone().map(drop), plugin.ok());
        }
        let (provider, reason) = plan::choose_provider(config, &host.machine)?;
        host.fell_back = match config.provider.first().copied().unwrap_or_default() {
            // `auto` on a machine with no GPU is not a fallback.
            Provider::Auto => provider == Provider::Cpu && (has_gpu || assumed.is_some()),
            first => provider != first,
        };
        if host.fell_back && provider == Provider::Cpu {
            tracing::warn!("Running on the CPU: {reason}");
        } else if host.fell_back {
            tracing::warn!("Running on {provider}: {reason}");
        }
        host.test_kernels(config, models)?;
        Ok(host)
    }

    /// The machine as it was found, with its kernels tested for further models.
    pub fn tested_for(&self, config: &Config, models: &[&Footprint]) -> Result<Self> {
        let mut host = self.clone();
        host.test_kernels(config, models)?;
        Ok(host)
    }

    /// Finds the kernels that are wrong for these models: the CPU's, and a GPU's if it can be run.
    fn test_kernels(&mut self, config: &Config, models: &[&Footprint]) -> Result<()> {
        if models.iter().any(|model| model.takes_int16()) {
            self.machine.instruction_set = instruction_set().map(|set| set.name());
        }
        let (Some(cuda), Some(runtime)) = (self.cuda, Runtime::loaded()) else { return Ok(()) };
        // Own kernels go first for all the models, since one failure turns them off for every one.
        for model in models {
            let test = |kv: &_| test_own_kernels(runtime, cuda, kv);
            rule_out_own_kernels(config, &mut self.machine, model, test)?;
        }
        for model in models {
            if needs_stock_attention(config, &self.machine, model) {
                let test = |case| test_kernel(runtime, Device::Cuda(cuda), config, case);
                rule_out_wrong_kernels(config, &mut self.machine, model, test)?;
            }
        }
        Ok(())
    }

    /// Refuses a plan that doesn't fit, then sets up the runtime and the bundle that it needs.
    pub fn loader(&self, model: &ResolvedModel, plan: Plan, config: &Config) -> Result<Loader> {
        plan.require_fit()?;
        let device = match plan.provider.is_gpu() {
            true => Device::Cuda(self.cuda.context("the planned GPU is not in this machine")?),
            false => Device::Cpu,
        };
        let runtime = any_runtime(config)?;
        let operators = match device {
            Device::Cuda(cuda) if plan.kernels == Kernels::Own => {
                Some(Operators::Gpu(own_kernels(cuda)?))
            }
            Device::Cpu if plan.kernels == Kernels::Own && plan.dtype == Dtype::Fp32 => {
                Some(Operators::Convolution(instruction_set().map_err(anyhow::Error::msg)?))
            }
            #[cfg(test)]
            Device::Cpu if plan.kernels == Kernels::Own => Some(Operators::Cpu),
            _ => None,
        };
        let mut bundle = model.bundle(&plan.bundle_parts())?;
        let fallbacks = plan.fallback_parts();
        if !fallbacks.iter().all(|part| bundle.has(part)) {
            // A failed export is ignored: without these variants, a graph that falls back stays in
            // standard ops.
            bundle = model.bundle(&fallbacks).unwrap_or(bundle);
        }
        let detector = plan.transcribes().then(|| find_detector(model, config.offline));
        let detector = detector.transpose()?.flatten();
        let sessions = Sessions {
            runtime,
            device,
            operators,
            bundle,
            plan,
            config: config.clone(),
            plugin: self.plugin.clone(),
            toolchain: self.toolchain.clone(),
            observer: None,
            limits_shapes: true,
            as_fp32: false,
            hides_shapes: false,
        };
        Ok(Loader::new(sessions, detector))
    }

    /// The GPU that the config names, and the build of ONNX Runtime that will run on it.
    pub fn find_gpu(config: &Config) -> Result<(Cuda, Gpu, RuntimeBuild)> {
        if !allows_gpu(config) {
            let first = config.provider.first().unwrap_or(&Provider::Cpu);
            reject!(Unsupported, "the provider is set to {first}");
        }
        let cuda = Cuda::open(config.device)?;
        let (info, (free_bytes, total_bytes)) = (cuda.info()?, cuda.memory()?);
        let build = gpu_build(&info)?;
        let gpu = Gpu {
            name: info.name,
            capability: info.capability,
            total_bytes,
            // On an integrated GPU, the driver counts the page cache as used although it can be
            // reclaimed.
            free_bytes: host_free_bytes().filter(|_| info.integrated).unwrap_or(free_bytes),
            bandwidth: info.bandwidth,
            integrated: info.integrated,
        };
        Ok((cuda, gpu, build))
    }

    fn try_gpu(config: &Config, cuda: Cuda, gpu: Gpu, build: RuntimeBuild) -> Result<Self> {
        let runtime = gpu_runtime(config, &cuda.info()?)?;
        runtime.check_cuda(cuda)?;
        let has_flash = gpu.capability >= FIRST_WITH_FLASH && runtime.has_flash(cuda);
        let mut host = Self::new(Ok(gpu), Some(cuda));
        host.machine.runtime_has_flash = has_flash;
        host.machine.runtime_release = runtime.release().unwrap_or_default();
        Ok(host.with_tensorrt(config, build))
    }

    /// What a pinned build is known to have, without loading it.
    fn untried(gpu: Gpu, build: RuntimeBuild, cuda: Option<Cuda>) -> Self {
        let mut host = Self::new(Ok(gpu), cuda);
        host.machine.runtime_has_flash = true;
        host.machine.runtime_release = runtime::release_of(build.version()).unwrap_or_default();
        host
    }

    /// Tries TensorRT if the config mentions it, and its provider too once a runtime is loaded.
    fn with_tensorrt(mut self, config: &Config, build: RuntimeBuild) -> Self {
        let Some(cuda) = self.cuda.filter(|_| config.mentions(Provider::TensorRt)) else {
            return self;
        };
        let found = libraries::load_tensorrt(build).and_then(|version| {
            let (runtime, info) = (Runtime::loaded(), cuda.info()?);
            let release = (version / 10_000, version / 100 % 100);
            check_gpu_for_tensorrt(release, info.capability)?;
            runtime.map_or(Ok(()), |runtime| runtime.check_tensorrt(cuda))?;
            let parts = (info.name, info.capability, info.driver_version, version);
            self.toolchain = Some(format!("{parts:?} {:?}", runtime.and_then(Runtime::version)));
            Ok(release)
        });
        self.machine.tensorrt = found.map_err(describe);
        self
    }

    fn without_gpu(cause: &anyhow::Error) -> Self {
        Self::new(Err(format!("{cause:#}")), None)
    }

    fn new(gpu: Result<Gpu, String>, cuda: Option<Cuda>) -> Self {
        let machine = Machine {
            gpu,
            runtime_has_flash: false,
            runtime_release: (0, 0),
            kernel_faults: Vec::new(),
            own_kernels: Ok(()),
            instruction_set: Err(NOT_ASKED_FOR.into()),
            host_free_bytes: host_free_bytes(),
            loaded_bytes: ledger::loaded_bytes(),
            tensorrt: Err(NOT_ASKED_FOR.into()),
            plugin: Err(NOT_ASKED_FOR.into()),
        };
        Self { machine, cuda, fell_back: false, plugin: None, toolchain: None }
    }
}

/// TensorRT 10 has no kernels for Pascal, and none for Volta from 10.5 on. ONNX Runtime crashes
/// when TensorRT can't start, so this isn't left to it.
fn check_gpu_for_tensorrt(release: (u32, u32), capability: (u32, u32)) -> Result<()> {
    let least = if release >= (10, 5) { (7, 5) } else { (7, 0) };
    if capability < least {
        let [release, least, capability] =
            [release, least, capability].map(|(major, minor)| format!("{major}.{minor}"));
        reject!(
            Unsupported,
            "TensorRT {release} needs compute capability {least}, and this GPU has {capability}; \
             use `provider: cuda`"
        );
    }
    Ok(())
}

fn describe(cause: anyhow::Error) -> String {
    format!("{cause:#}")
}

/// Warns if `placement` names a graph that no model has. It is not an error, because one config
/// file serves models of every family.
fn warn_of_unknown_graphs(config: &Config, models: &[&Footprint]) {
    let graphs = models.iter().flat_map(|model| &model.graphs);
    let known: Vec<_> = graphs.map(|graph| graph.name.as_str()).collect();
    // A config may place Piper's graph and the speaker models', whether or not they are loaded.
    let optional = ["voice", "segmenter", "embedder"];
    let is_unknown = |name: &&String| !known.iter().chain(&optional).any(|it| it == name);
    for name in config.placement.keys().filter(is_unknown) {
        tracing::warn!("`placement` names {name}, but the graphs are {}", known.join(", "));
    }
}

/// The memory that Linux can give without swapping, within the container's limit if there is one.
fn host_free_bytes() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    // A container's own count of free memory takes its page cache for used, so only its limit counts.
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    Some(system.available_memory().min(limit)).filter(|&bytes| bytes > 0)
}
