//! Chooses the build of ONNX Runtime, of which a process can load only one.
//!
//! A command knows all its models, so one that needs no GPU takes the small CPU build. A program
//! that uses the library may load another model later, so there the machine decides.

use anyhow::Result;

use crate::config::{Config, Provider};
use crate::error::reject;
use crate::plan::{self, Footprint};
use crate::runtime::{Cuda, DeviceInfo, Runtime, RuntimeFiles};
use crate::store::{self, RuntimeBuild};

/// The runtime that is loaded, or else the CPU's.
pub fn any_runtime(config: &Config) -> Result<&'static Runtime> {
    let files = || store::runtime_library(RuntimeBuild::Cpu, config.offline);
    Runtime::get_or_load(config.threads, files)
}

/// The runtime for a GPU, installed if need be, with NVIDIA's libraries loaded.
pub fn gpu_runtime(config: &Config, info: &DeviceInfo) -> Result<&'static Runtime> {
    let files = gpu_files(config, info)?;
    let runtime = Runtime::get_or_load(config.threads, || Ok(files.clone()))?;
    if runtime.library() != files.library {
        reject!(
            Unsupported,
            "an earlier model loaded {}, and a process can load only one ONNX Runtime; the build \
             for this GPU is installed now, so start the program again",
            runtime.library().display()
        );
    }
    files.load_cuda_libraries()?;
    Ok(runtime)
}

/// Before the library loads a model on the CPU, loads the build that later models need for the GPU.
///
/// It takes no GPU memory, and NVIDIA's libraries wait until a model uses them.
pub fn keep_gpu_available(config: &Config, model: &Footprint) {
    if Runtime::loaded().is_some() || wants_gpu(config, &[model]) {
        return;
    }
    let Ok(info) = Cuda::describe(config.device) else { return };
    let is_installed = |build| store::installed_runtime(build).is_some();
    if library_build(config, gpu_build(&info).ok(), is_installed) != RuntimeBuild::Cpu {
        let files = || Ok(RuntimeFiles { preload: Vec::new(), ..gpu_files(config, &info)? });
        if let Err(cause) = Runtime::get_or_load(config.threads, files) {
            tracing::warn!("Later models of this process can't use the GPU: {cause:#}");
        }
    }
}

/// The build for a program whose first model runs on the CPU, given the one that its GPU needs.
///
/// A config that rules the GPU out is no reason to download a gigabyte, but gets a CUDA build that
/// is already there.
fn library_build(
    config: &Config,
    for_gpu: Option<RuntimeBuild>,
    is_installed: impl Fn(RuntimeBuild) -> bool,
) -> RuntimeBuild {
    let may_install = allows_gpu(config) && !config.offline;
    for_gpu.filter(|build| may_install || is_installed(*build)).unwrap_or(RuntimeBuild::Cpu)
}

/// Whether the provider list has `auto` or a GPU's provider before any `cpu`.
pub fn allows_gpu(config: &Config) -> bool {
    let mut preferred = config.provider.iter().take_while(|it| **it != Provider::Cpu);
    preferred.any(|provider| *provider != Provider::Plugin)
}

/// Whether any of these models would run on a GPU if there were one.
pub fn wants_gpu(config: &Config, models: &[&Footprint]) -> bool {
    let prefer_cpu = config.provider == [Provider::Auto] && models.iter().all(|it| it.prebuilt);
    allows_gpu(config) && !prefer_cpu
}

/// The build that will run on this GPU.
pub fn gpu_build(info: &DeviceInfo) -> Result<RuntimeBuild> {
    Ok(RuntimeBuild::for_gpu(info.driver_version, info.capability)?.or_present())
}

fn gpu_files(config: &Config, info: &DeviceInfo) -> Result<RuntimeFiles> {
    match plan::is_jetson(info.integrated, info.capability) {
        true => store::jetson_runtime(),
        false => store::runtime_library(gpu_build(info)?, config.offline),
    }
}

#[cfg(test)]
mod tests {
    use super::RuntimeBuild::{Cpu, Cuda12};
    use super::*;

    #[test]
    fn a_first_model_on_the_cpu_leaves_later_ones_the_gpu() {
        let piper = Footprint { prebuilt: true, ..Footprint::of_any_decoder() };
        for (provider, offline, for_gpu, installed, expected) in [
            (Provider::Auto, false, Some(Cuda12), false, Cuda12),
            (Provider::Auto, true, Some(Cuda12), true, Cuda12),
            (Provider::Cpu, false, Some(Cuda12), true, Cuda12),
            (Provider::Plugin, false, Some(Cuda12), true, Cuda12),
            (Provider::Auto, true, Some(Cuda12), false, Cpu),
            (Provider::Cpu, false, Some(Cuda12), false, Cpu),
            (Provider::Auto, false, None, true, Cpu),
        ] {
            let config = Config { provider: vec![provider], offline, ..Config::default() };
            assert!(!wants_gpu(&config, &[&piper]));
            let build = library_build(&config, for_gpu, |_| installed);
            assert_eq!(build, expected, "{provider}, offline {offline}, installed {installed}");
        }
        assert!(wants_gpu(&Config::default(), &[&piper, &Footprint::of_any_decoder()]));
    }
}
