//! Installs ONNX Runtime, and the NVIDIA libraries that its CUDA provider loads.

mod packaged;
mod pins;

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result};

use self::packaged::Packaged;
use self::pins::{CPU, CUDA_12, CUDA_13, Pins};
use super::python::Python;
use crate::error::reject;
use crate::runtime::{RuntimeFiles, TENSORRT_PROVIDER};
use crate::store::bundles::bundle::MANIFEST;
use crate::store::{checksums, disk, home, homes, path_variable};

/// The folder of a home that holds a folder for each build.
pub(crate) const RUNTIMES: &str = "runtime";

/// The checksums that set-up takes of the libraries as it installs them.
const INSTALLED: &str = "installed.json";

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

/// The folder of `build`, whatever `ORT_DYLIB_PATH` says.
pub(crate) fn own_runtime_folder(build: RuntimeBuild, offline: bool) -> Result<PathBuf> {
    Ok(own_runtime(build, offline)?.library.with_file_name(""))
}

fn own_runtime(build: RuntimeBuild, offline: bool) -> Result<RuntimeFiles> {
    let found = homes().find(|home| find(home, build).is_some());
    obtain(&found.map_or_else(home, Ok)?, build, offline)
}

/// What [`runtime_library`] would return without installing anything. It may be damaged.
pub fn installed_runtime(build: RuntimeBuild) -> Option<RuntimeFiles> {
    match path_variable("ORT_DYLIB_PATH") {
        Some(library) => users_own(library).ok(),
        None => (Packaged::current().and_then(|it| it.files(build).ok()))
            .or_else(|| homes().find_map(|home| Some(files(&home, find(&home, build)?, build)))),
    }
}

/// Whether `home` was made by `export --runtime`.
fn is_edge_copy(home: &Path) -> bool {
    home.join(MANIFEST).exists()
}

fn list_of_checksums(home: &Path) -> &'static str {
    if is_edge_copy(home) { checksums::LIST } else { INSTALLED }
}

/// A damaged library would crash the process. The error names no remedy.
fn check(home: &Path, build: RuntimeBuild) -> Result<()> {
    let dir = build.pins().dir(home);
    checksums::verify_once(&dir, &checksums::read(&dir, list_of_checksums(home))?)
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

/// The build in `home` that can serve as `wanted`, whether or not it is whole.
fn find(home: &Path, wanted: RuntimeBuild) -> Option<RuntimeBuild> {
    use RuntimeBuild::{Cpu, Cuda12, Cuda13};
    // A CUDA build has the CPU provider too.
    let builds = if wanted == Cpu { &[Cpu, Cuda13, Cuda12][..] } else { &[wanted] };
    builds.iter().copied().find(|build| build.pins().dir(home).is_dir())
}

/// The libraries of `build` that `wanted` needs. The CPU provider needs none of NVIDIA's.
fn files(home: &Path, build: RuntimeBuild, wanted: RuntimeBuild) -> RuntimeFiles {
    let files = build.pins().files(&build.pins().dir(home));
    if wanted == RuntimeBuild::Cpu { RuntimeFiles { preload: Vec::new(), ..files } } else { files }
}

/// A whole runtime in `home`, which is installed if it is absent, and again if it is damaged.
fn obtain(home: &Path, wanted: RuntimeBuild, offline: bool) -> Result<RuntimeFiles> {
    let Some(build) = find(home, wanted) else {
        install(home, wanted, offline)?;
        return Ok(files(home, wanted, wanted));
    };
    if let Err(damage) = check(home, build) {
        let refuse = |remedy: &str| Err(checksums::with_remedy(&damage, remedy));
        if is_edge_copy(home) {
            return refuse("copy or export the folder again");
        }
        let remedy = format!(
            "running a model installs {build} again, unless `offline` is set or the home is \
             read-only; or set ORT_DYLIB_PATH to a whole libonnxruntime.so"
        );
        if offline {
            return refuse(&remedy);
        }
        tracing::warn!("replacing the runtime: {damage:#}");
        if let Err(cause) = install(home, build, offline) {
            return refuse(&format!("{cause:#}.\nOnce that is fixed, {remedy}"));
        }
    }
    Ok(files(home, build, wanted))
}

fn install(home: &Path, build: RuntimeBuild, offline: bool) -> Result<()> {
    let published = ARCH == "x86_64" || (ARCH == "aarch64" && build != RuntimeBuild::Cuda12);
    if OS != "linux" || !published {
        reject!(
            Unsupported,
            "voxlet can't install {build} on {ARCH} {OS}; set ORT_DYLIB_PATH to an ONNX Runtime \
             library built for this machine"
        );
    }
    if offline {
        reject!(
            NotFound,
            "{build} isn't installed, and offline it can't be fetched; run once without \
             `offline: true`, or set ORT_DYLIB_PATH to a libonnxruntime.so"
        );
    }
    let pins = build.pins();
    let dir = pins.dir(home);
    let is_whole = || check(home, build).is_ok();
    disk::replace_unless(&dir, is_whole, |staged, scratch| {
        let python = Python::find(|_| false)?;
        let (size, packages) = (pins.download, pins.requirements().join(" "));
        tracing::info!("installing {build} (about {size}) in {}: {packages}", dir.display());
        pins.install(&python, staged, scratch)?;
        checksums::seal(staged, list_of_checksums(home))
    })
    .with_context(|| format!("can't install {build} (ORT_DYLIB_PATH can name a ready one)"))
}

#[cfg(test)]
mod tests {
    use super::RuntimeBuild::{Cpu, Cuda12, Cuda13};
    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    /// Stands in for set-up, with a few bytes for each library.
    fn install(home: &Path, pins: &Pins) -> RuntimeFiles {
        let dir = pins.dir(home);
        let (files, provider) = (pins.files(&dir), dir.join(TENSORRT_PROVIDER));
        fs::create_dir_all(&dir).unwrap();
        for file in files.preload.iter().chain([&files.library, &provider]) {
            fs::write(file, "library").unwrap();
        }
        checksums::seal(&dir, INSTALLED).unwrap();
        files
    }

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
    fn an_installed_cuda_build_serves_the_cpu_but_not_the_other_line() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path();
        assert_fails(obtain(home, Cpu, true), "ORT_DYLIB_PATH");

        let files = install(home, &CUDA_12);
        assert_eq!(obtain(home, Cuda12, true).unwrap(), files);
        assert_eq!(obtain(home, Cpu, true).unwrap(), RuntimeFiles { preload: vec![], ..files });
        assert_eq!(find(home, Cuda13), None);
    }

    #[test]
    fn a_newer_driver_takes_the_cuda_12_build_that_is_there() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path();
        install(home, &CUDA_12);
        assert_eq!(Cuda13.present_in(home), Some(Cuda12));
        install(home, &CUDA_13);
        assert_eq!([Cuda13, Cuda12].map(|it| it.present_in(home)), [Some(Cuda13), Some(Cuda12)]);

        fs::write(home.join(TENSORRT_PROVIDER), "\0libcudart.so.12\0").unwrap();
        assert_eq!(RuntimeBuild::linked_by(&home.join("libonnxruntime.so")), Some(Cuda12));
    }

    #[test]
    fn any_damaged_library_is_named_with_the_remedy() {
        let home = tempfile::tempdir().unwrap();
        let files = install(home.path(), &CUDA_13);
        let provider = files.library.with_file_name(TENSORRT_PROVIDER);
        for file in files.preload.iter().chain([&files.library, &provider]) {
            let damages = [
                (Some("lib"), "has 3 bytes"),
                (Some("lib\0ary"), "is damaged"),
                (None, "is missing"),
            ];
            for (contents, damage) in damages {
                fs::remove_file(file).unwrap();
                contents.inspect(|contents| fs::write(file, contents).unwrap());
                let refusal = || obtain(home.path(), Cuda13, true);
                assert_fails(refusal(), &format!("{} {damage}", file.display()));
                assert_fails(refusal(), "installs ONNX Runtime 1.31.1 for CUDA 13 again");
            }
            fs::write(file, "library").unwrap();
            assert_eq!(obtain(home.path(), Cuda13, true).unwrap(), files);
        }
    }

    #[test]
    fn a_named_library_must_exist() {
        assert_fails(users_own("/no/such/libonnxruntime.so".into()), "ORT_DYLIB_PATH is /no/such");
    }
}
