//! Chooses a build of ONNX Runtime, and finds it with the NVIDIA libraries that it loads.

mod own;
mod packaged;
mod pins;

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::Result;

pub use self::own::own_runtime_folder;
use self::own::{files, find, own_runtime};
use self::packaged::Packaged;
use self::pins::{CPU, CUDA_12, CUDA_13, Pins};
use crate::error::reject;
use crate::runtime::{RuntimeFiles, TENSORRT_PROVIDER};
use crate::store::{homes, path_variable};

/// The folder of a home that holds a folder for each build.
pub(crate) const RUNTIMES: &str = "runtime";

/// One of the pinned builds of ONNX Runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum RuntimeBuild {
    Cpu,
    Cuda12,
    Cuda13,
}

impl RuntimeBuild {
    /// The build for a GPU, given the newest CUDA that its driver runs (12040 is 12.4).
    pub fn for_gpu(driver_cuda_version: u32, capability: (u32, u32)) -> Result<Self> {
        if capability < (6, 0) {
            let (major, minor) = capability;
            reject!(
                Unsupported,
                "this GPU has compute capability {major}.{minor}, and ONNX Runtime's CUDA builds \
                 need 6.0 or more; use `provider: cpu`"
            );
        }
        match driver_cuda_version {
            13000.. if capability >= (7, 5) => Ok(Self::Cuda13),
            12000.. => Ok(Self::Cuda12),
            old => reject!(
                Unsupported,
                "the NVIDIA driver runs CUDA {}.{} at most, and ONNX Runtime needs CUDA 12; \
                 install driver 525 or newer, or use `provider: cpu`",
                old / 1000,
                old % 1000 / 10
            ),
        }
    }

    /// This CUDA build, or the other one if that is what would be loaded: the one that
    /// `ORT_DYLIB_PATH` names, or an installed CUDA 12 build, which a newer driver runs too.
    pub fn or_present(self) -> Self {
        match path_variable("ORT_DYLIB_PATH") {
            Some(library) => Self::linked_by(&library),
            None => (Packaged::current().map(|it| it.build))
                .filter(|build| [self, Self::Cuda12].contains(build))
                .or_else(|| homes().find_map(|home| self.present_in(&home))),
        }
        .unwrap_or(self)
    }

    fn present_in(self, home: &Path) -> Option<Self> {
        [self, Self::Cuda12].into_iter().find(|build| find(home, *build).is_some())
    }

    /// The CUDA that a library's TensorRT provider links. Its CUDA provider is too large to search.
    fn linked_by(library: &Path) -> Option<Self> {
        let provider = fs::read(library.with_file_name(TENSORRT_PROVIDER)).ok()?;
        [Self::Cuda13, Self::Cuda12].into_iter().find(|build| {
            let name = format!("libcudart.so.{}", build.cuda_major());
            memchr::memmem::find(&provider, name.as_bytes()).is_some()
        })
    }

    /// With no GPU to go by, the newest.
    pub(super) fn cuda_major(self) -> u32 {
        if self == Self::Cuda12 { 12 } else { 13 }
    }

    /// The version of ONNX Runtime.
    pub fn version(self) -> &'static str {
        self.pins().version
    }

    fn pins(self) -> &'static Pins {
        match self {
            Self::Cpu => &CPU,
            Self::Cuda12 => &CUDA_12,
            Self::Cuda13 => &CUDA_13,
        }
    }
}

impl fmt::Display for RuntimeBuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = match self {
            Self::Cpu => "the CPU",
            Self::Cuda12 => "CUDA 12",
            Self::Cuda13 => "CUDA 13",
        };
        write!(f, "ONNX Runtime {} for {target}", self.pins().version)
    }
}

/// The runtime that `ORT_DYLIB_PATH` names, or else the Python environment's, or else `build`. That
/// is installed if need be, unless the environment has a runtime, which its owner has chosen.
pub fn runtime_library(build: RuntimeBuild, offline: bool) -> Result<RuntimeFiles> {
    match path_variable("ORT_DYLIB_PATH") {
        Some(library) => users_own(library),
        None => match Packaged::current().map(|it| it.files(build)) {
            Some(Ok(files)) => Ok(files),
            Some(unsuited) if installed_runtime(build).is_none() => unsuited,
            _ => own_runtime(build, offline),
        },
    }
}

/// The runtime that `ORT_DYLIB_PATH` names, since no published one has a Jetson's kernels.
pub fn jetson_runtime() -> Result<RuntimeFiles> {
    let Some(library) = path_variable("ORT_DYLIB_PATH") else {
        reject!(
            Unsupported,
            "a Jetson needs an ONNX Runtime that was built for its JetPack; set ORT_DYLIB_PATH to \
             that build's libonnxruntime.so"
        );
    };
    users_own(library)
}

/// What [`runtime_library`] would return without installing anything. It may be damaged.
pub fn installed_runtime(build: RuntimeBuild) -> Option<RuntimeFiles> {
    match path_variable("ORT_DYLIB_PATH") {
        Some(library) => users_own(library).ok(),
        None => (Packaged::current().and_then(|it| it.files(build).ok()))
            .or_else(|| homes().find_map(|home| Some(files(&home, find(&home, build)?, build)))),
    }
}

fn users_own(library: PathBuf) -> Result<RuntimeFiles> {
    if !library.is_file() {
        reject!(
            NotFound,
            "ORT_DYLIB_PATH is {}, which is not a file; set it to the path of libonnxruntime.so, \
             or unset it to let voxlet install ONNX Runtime",
            library.display()
        );
    }
    Ok(RuntimeFiles { library: std::path::absolute(library)?, preload: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::RuntimeBuild::{Cuda12, Cuda13};
    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    #[test]
    fn the_driver_and_the_gpu_choose_the_build() {
        let cases = [
            (12000, (7, 5), Cuda12),
            (12090, (8, 9), Cuda12),
            (13000, (7, 5), Cuda13),
            (13020, (9, 0), Cuda13),
            (13000, (7, 0), Cuda12),
            (13000, (6, 1), Cuda12),
        ];
        for (driver, capability, build) in cases {
            assert_eq!(RuntimeBuild::for_gpu(driver, capability).unwrap(), build);
        }
        assert_fails(RuntimeBuild::for_gpu(11040, (7, 5)), "CUDA 11.4 at most");
        assert_fails(RuntimeBuild::for_gpu(12040, (5, 2)), "capability 5.2");
    }

    #[test]
    fn a_named_library_must_exist() {
        assert_fails(users_own("/no/such/libonnxruntime.so".into()), "ORT_DYLIB_PATH is /no/such");
    }
}
