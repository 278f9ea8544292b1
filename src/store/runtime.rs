//! Installs ONNX Runtime, and the NVIDIA libraries that its CUDA provider loads.

use std::env::consts::{ARCH, OS};
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::python::Python;
use super::{checksums, disk, edge, home, homes, path_variable};
use crate::error::{ErrorKind, reject};
use crate::runtime::{RuntimeFiles, TENSORRT_PROVIDER};

/// The folder of a home that holds a folder for each build.
pub(super) const RUNTIMES: &str = "runtime";

/// One of the pinned builds of ONNX Runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeBuild {
    Cpu,
    Cuda12,
    Cuda13,
}

struct Pins {
    package: &'static str,
    version: &'static str,
    /// NVIDIA's packages, each with the libraries to keep from it, in the order of loading.
    nvidia: &'static [(&'static str, &'static [&'static str])],
    download: &'static str,
}

const CUDNN: &[&str] = &[
    "libcudnn_graph.so.9",
    "libcudnn_ops.so.9",
    "libcudnn_cnn.so.9",
    "libcudnn_adv.so.9",
    "libcudnn_heuristic.so.9",
    "libcudnn_engines_precompiled.so.9",
    "libcudnn_engines_runtime_compiled.so.9",
    "libcudnn.so.9",
];

const CPU: Pins =
    Pins { package: "onnxruntime", version: "1.31.1", nvidia: &[], download: "25 MB" };

/// CUDA 12.8, which this release was built with, and the last cuDNN with Pascal and Volta kernels.
const CUDA_12: Pins = Pins {
    package: "onnxruntime-gpu",
    version: "1.26.0",
    nvidia: &[
        ("nvidia-cuda-runtime-cu12==12.8.90", &["libcudart.so.12"]),
        ("nvidia-cuda-nvrtc-cu12==12.8.93", &["libnvrtc-builtins.so.12.8", "libnvrtc.so.12"]),
        ("nvidia-nvjitlink-cu12==12.8.93", &["libnvJitLink.so.12"]),
        ("nvidia-cublas-cu12==12.8.4.1", &["libcublasLt.so.12", "libcublas.so.12"]),
        ("nvidia-curand-cu12==10.3.9.90", &["libcurand.so.10"]),
        ("nvidia-cufft-cu12==11.3.3.83", &["libcufft.so.11"]),
        ("nvidia-cudnn-cu12==9.10.2.21", CUDNN),
    ],
    download: "2 GB",
};

/// CUDA 13.0. This release loads cuFFT only for FFT nodes, and voxlet's graphs have none.
const CUDA_13: Pins = Pins {
    package: "onnxruntime-gpu",
    version: "1.31.1",
    nvidia: &[
        ("nvidia-cuda-runtime==13.0.96", &["libcudart.so.13"]),
        ("nvidia-cuda-nvrtc==13.0.88", &["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"]),
        ("nvidia-cublas==13.1.0.3", &["libcublasLt.so.13", "libcublas.so.13"]),
        ("nvidia-curand==10.4.0.35", &["libcurand.so.10"]),
        ("nvidia-cudnn-cu13==9.19.0.56", CUDNN),
    ],
    download: "1.2 GB",
};

impl RuntimeBuild {
    /// The build for a card, given the newest CUDA that its driver runs (12040 is 12.4).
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
            None => homes().find_map(|home| self.present_in(&home)),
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

    /// With no card to go by, the newest.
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

/// The runtime that `ORT_DYLIB_PATH` names, or else `build`, installed first if need be.
pub fn runtime_library(build: RuntimeBuild, offline: bool) -> Result<RuntimeFiles> {
    match path_variable("ORT_DYLIB_PATH") {
        Some(library) => users_own(library),
        None => own_runtime(build, offline),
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
pub(super) fn own_runtime_folder(build: RuntimeBuild, offline: bool) -> Result<PathBuf> {
    Ok(own_runtime(build, offline)?.library.with_file_name(""))
}

fn own_runtime(build: RuntimeBuild, offline: bool) -> Result<RuntimeFiles> {
    let found = homes().find_map(|home| Some((find(&home, build)?, edge::is_copy(&home))));
    let Some((files, is_copy)) = found else {
        return obtain(&home()?, build, offline);
    };
    // A runtime that was copied here has checksums, and would crash if it were damaged.
    let (dir, cure) = (files.library.with_file_name(""), "copy or export the folder again");
    if is_copy || dir.join(checksums::LIST).exists() {
        let list = checksums::read(&dir)
            .map_err(|cause| ErrorKind::InvalidInput.error(format!("{cause:#}; {cure}")))?;
        checksums::verify_once(&dir, &list, cure)?;
    }
    Ok(files)
}

/// What [`runtime_library`] would return without installing anything.
pub fn installed_runtime(build: RuntimeBuild) -> Option<RuntimeFiles> {
    match path_variable("ORT_DYLIB_PATH") {
        Some(library) => users_own(library).ok(),
        None => homes().find_map(|home| find(&home, build)),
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

fn find(home: &Path, build: RuntimeBuild) -> Option<RuntimeFiles> {
    // What a copy lacks is damage to report, and no reason to install another runtime.
    let present = |pins: &Pins| {
        let dir = pins.dir(home);
        let is_copied = dir.is_dir() && edge::is_copy(home);
        Some(pins.files(&dir)).filter(|files| is_copied || files.missing().is_none())
    };
    match build {
        // A CUDA build has the CPU provider too, which needs none of NVIDIA's libraries.
        RuntimeBuild::Cpu => [&CPU, &CUDA_13, &CUDA_12]
            .into_iter()
            .find_map(present)
            .map(|files| RuntimeFiles { preload: Vec::new(), ..files }),
        _ => present(build.pins()),
    }
}

fn obtain(home: &Path, build: RuntimeBuild, offline: bool) -> Result<RuntimeFiles> {
    if let Some(files) = find(home, build) {
        return Ok(files);
    }
    let published = ARCH == "x86_64" || (ARCH == "aarch64" && build != RuntimeBuild::Cuda12);
    if OS != "linux" || !published {
        reject!(
            Unsupported,
            "voxlet can't install {build} on {ARCH} {OS}; set ORT_DYLIB_PATH to an ONNX Runtime \
             library built for this machine"
        );
    }
    let pins = build.pins();
    let dir = pins.dir(home);
    if offline && !dir.is_dir() {
        reject!(
            NotFound,
            "{build} isn't installed, and offline it can't be fetched; run once without \
             `offline: true`, or set ORT_DYLIB_PATH to a libonnxruntime.so"
        );
    }
    disk::create_once(&dir, |staged, scratch| {
        let python = Python::find(|_| false)?;
        let (size, packages) = (pins.download, pins.requirements().join(" "));
        tracing::info!("installing {build} (about {size}) in {}: {packages}", dir.display());
        pins.install(&python, staged, scratch)?;
        if edge::is_copy(home) { checksums::seal(staged) } else { Ok(()) }
    })
    .with_context(|| format!("can't install {build} (ORT_DYLIB_PATH can name a ready one)"))?;

    let files = pins.files(&dir);
    if let Some(file) = files.missing() {
        let (file, dir) = (file.display(), dir.display());
        reject!(NotFound, "{file} is missing; delete {dir} to have it installed again");
    }
    Ok(files)
}

impl RuntimeFiles {
    fn missing(&self) -> Option<&PathBuf> {
        self.preload.iter().chain([&self.library]).find(|file| !file.is_file())
    }
}

impl Pins {
    fn requirements(&self) -> Vec<String> {
        let nvidia = self.nvidia.iter().map(|(requirement, _)| (*requirement).to_owned());
        [format!("{}=={}", self.package, self.version)].into_iter().chain(nvidia).collect()
    }

    fn dir(&self, home: &Path) -> PathBuf {
        let pins = disk::fingerprint(self.requirements());
        home.join(RUNTIMES).join(format!("{}-{}-{ARCH}-{}", self.package, self.version, &pins[..8]))
    }

    fn files(&self, dir: &Path) -> RuntimeFiles {
        let nvidia = self.nvidia.iter().flat_map(|(_, libraries)| *libraries);
        RuntimeFiles {
            library: dir.join(format!("libonnxruntime.so.{}", self.version)),
            preload: nvidia.map(|name| dir.join(name)).collect(),
        }
    }

    fn install(&self, python: &Python, dir: &Path, scratch: &Path) -> Result<()> {
        // No Python code of these wheels is run, so the local interpreter's version is no matter.
        let options = "--no-deps --no-cache-dir --ignore-requires-python --python-version=3.12";
        let platforms = ["_2_28", "_2_27", "_2_17", "2014", "_2_34"]
            .map(|glibc| format!("--platform=manylinux{glibc}_{ARCH}"));
        let requirements = self.requirements();
        let arguments = platforms.iter().chain(&requirements).map(String::as_str);
        let wheels = scratch.join("wheels");
        python.install(
            &wheels,
            scratch,
            &options.split(' ').chain(arguments).collect::<Vec<_>>(),
        )?;
        self.keep_libraries(&wheels, dir)
    }

    /// Moves the libraries and licences of unpacked wheels into `dir`.
    fn keep_libraries(&self, wheels: &Path, dir: &Path) -> Result<()> {
        let files = self.files(dir);
        for file in disk::files(wheels) {
            let name = disk::file_name(&file);
            let is_licence = ["license", "thirdpartynotices"]
                .iter()
                .any(|start| name.to_lowercase().starts_with(start));
            let kept =
                if name.starts_with("libonnxruntime") || files.preload.contains(&dir.join(name)) {
                    dir.join(name)
                } else if is_licence {
                    dir.join("licences").join(file.strip_prefix(wheels)?)
                } else {
                    continue;
                };
            File::open(&file)?.sync_all()?;
            fs::create_dir_all(kept.parent().unwrap_or(dir))?;
            fs::rename(&file, kept)?;
        }
        let missing = files.missing().map(|file| disk::file_name(file));
        ensure!(missing.is_none(), "the packages hold no {}", missing.unwrap_or_default());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::RuntimeBuild::{Cpu, Cuda12, Cuda13};
    use super::*;
    use crate::store::bundle::tests::assert_fails;

    fn touch(file: &Path) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }

    fn install(home: &Path, pins: &Pins) -> RuntimeFiles {
        let files = pins.files(&pins.dir(home));
        files.preload.iter().chain([&files.library]).for_each(|file| touch(file));
        files
    }

    #[test]
    fn the_driver_and_the_card_choose_the_build() {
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
    fn only_libraries_and_licences_are_kept() {
        let (wheels, dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (wheels, dir) = (wheels.path(), dir.path());
        assert_fails(CPU.keep_libraries(wheels, dir), "hold no libonnxruntime.so.1.31.1");
        for name in ["LICENSE", "__init__.py", "capi/libonnxruntime.so.1.31.1", "capi/pybind.so"] {
            touch(&wheels.join("ort").join(name));
        }
        CPU.keep_libraries(wheels, dir).unwrap();
        let kept = ["libonnxruntime.so.1.31.1", "licences/ort/LICENSE"];
        assert_eq!(disk::files(dir), kept.map(|name| dir.join(name)));
    }

    #[test]
    fn a_named_library_must_exist() {
        assert_fails(users_own("/no/such/libonnxruntime.so".into()), "ORT_DYLIB_PATH is /no/such");
    }
}
