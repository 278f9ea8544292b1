//! ONNX Runtime as a package of the [`Environment`], where the wheel's extras put it.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::RuntimeBuild;
use crate::error::reject;
use crate::runtime::RuntimeFiles;
use crate::store::install::environment::Environment;

/// An older package is some other program's, and is passed over.
const OLDEST_FOR_CPU: (u32, u32) = (1, 23);
const OLDEST_FOR_GPU: (u32, u32) = (1, 26);

pub struct Packaged<'a> {
    environment: &'a Environment,
    pub build: RuntimeBuild,
    library: PathBuf,
}

impl<'a> Packaged<'a> {
    pub fn current() -> Option<Self> {
        Self::of(Environment::current()?)
    }

    fn of(environment: &'a Environment) -> Option<Self> {
        let for_gpu = environment.onnx_runtime("onnxruntime_gpu", OLDEST_FOR_GPU);
        let for_gpu = for_gpu.and_then(|it| Some((RuntimeBuild::linked_by(&it)?, it)));
        let for_cpu = || environment.onnx_runtime("onnxruntime", OLDEST_FOR_CPU);
        let (build, library) = for_gpu.or_else(|| Some((RuntimeBuild::Cpu, for_cpu()?)))?;
        Some(Self { environment, build, library })
    }

    /// Any of NVIDIA's libraries that no package holds is left to the system's loader.
    pub fn files(&self, wanted: RuntimeBuild) -> Result<RuntimeFiles> {
        let major = wanted.cuda_major();
        if ![RuntimeBuild::Cpu, self.build].contains(&wanted) {
            reject!(
                Unsupported,
                "this GPU needs ONNX Runtime for CUDA {major}, and {} is another build; uninstall \
                 that, and install voxlet with its `cuda{major}` extra",
                self.library.display()
            );
        }
        let pinned = wanted.pins().files(Path::new("")).preload;
        let preload = pinned.iter().filter_map(|like| self.environment.nvidia_library(major, like));
        Ok(RuntimeFiles { library: self.library.clone(), preload: preload.collect() })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::RuntimeBuild::{Cpu, Cuda12, Cuda13};
    use super::*;
    use crate::runtime::TENSORRT_PROVIDER;

    #[test]
    fn the_package_that_serves_most_is_taken_with_its_own_cuda() {
        let root = tempfile::tempdir().unwrap();
        let environment = Environment { interpreter: None, folders: vec![root.path().into()] };
        let add = |name: &str| {
            let file = root.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, "libcudart.so.12").map(|()| file).unwrap()
        };
        let install = |package: &str, version: &str| {
            add(&format!("{package}-{version}.dist-info/RECORD"));
            add(&format!("onnxruntime/capi/libonnxruntime.so.{version}"))
        };
        let files = |wanted| Packaged::of(&environment).unwrap().files(wanted);

        install("onnxruntime", "1.17.0");
        assert!(Packaged::of(&environment).is_none());
        let library = install("onnxruntime", "1.31.1");
        assert_eq!(files(Cpu).unwrap(), RuntimeFiles { library, preload: Vec::new() });
        assert!(files(Cuda12).unwrap_err().to_string().contains("`cuda12` extra"));

        let library = install("onnxruntime_gpu", "1.26.0");
        add(&format!("onnxruntime/capi/{TENSORRT_PROVIDER}"));
        add("nvidia/cu13/lib/libcurand.so.10");
        let preload = [
            "nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.9",
            "nvidia/curand/lib/libcurand.so.10",
            "nvidia/cudnn/lib/libcudnn.so.9",
        ];
        let preload = preload.map(add).into();
        assert_eq!(files(Cuda12).unwrap(), RuntimeFiles { library, preload });
        assert!(files(Cpu).unwrap().preload.is_empty() && files(Cuda13).is_err());
    }
}
