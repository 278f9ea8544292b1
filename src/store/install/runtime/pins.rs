//! The packages that make up each build, and how their libraries are installed.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::RUNTIMES;
use crate::runtime::RuntimeFiles;
use crate::store::disk;
use crate::store::install::python::Python;

pub struct Pins {
    package: &'static str,
    pub version: &'static str,
    /// NVIDIA's packages, each with the libraries to keep from it, in the order of loading.
    nvidia: &'static [(&'static str, &'static [&'static str])],
    pub download: &'static str,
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

pub const CPU: Pins =
    Pins { package: "onnxruntime", version: "1.31.1", nvidia: &[], download: "25 MB" };

/// CUDA 12.8, which this release was built with, and the last cuDNN with Pascal and Volta kernels.
pub const CUDA_12: Pins = Pins {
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
pub const CUDA_13: Pins = Pins {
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

impl Pins {
    pub fn requirements(&self) -> Vec<String> {
        let nvidia = self.nvidia.iter().map(|(requirement, _)| (*requirement).to_owned());
        [format!("{}=={}", self.package, self.version)].into_iter().chain(nvidia).collect()
    }

    pub fn dir(&self, home: &Path) -> PathBuf {
        let pins = disk::fingerprint(self.requirements());
        home.join(RUNTIMES).join(format!("{}-{}-{ARCH}-{}", self.package, self.version, &pins[..8]))
    }

    pub fn files(&self, dir: &Path) -> RuntimeFiles {
        let nvidia = self.nvidia.iter().flat_map(|(_, libraries)| *libraries);
        RuntimeFiles {
            library: dir.join(format!("libonnxruntime.so.{}", self.version)),
            preload: nvidia.map(|name| dir.join(name)).collect(),
        }
    }

    pub fn install(&self, python: &Python, dir: &Path, scratch: &Path) -> Result<()> {
        // No Python code of these wheels is run, so the local interpreter's version doesn't matter.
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
        let missing = files.preload.iter().chain([&files.library]).find(|file| !file.is_file());
        let missing = missing.map(|file| disk::file_name(file));
        ensure!(missing.is_none(), "the packages hold no {}", missing.unwrap_or_default());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    #[test]
    fn only_libraries_and_licences_are_kept() {
        let (wheels, dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (wheels, dir) = (wheels.path(), dir.path());
        assert_fails(CPU.keep_libraries(wheels, dir), "hold no libonnxruntime.so.1.31.1");
        for name in ["LICENSE", "__init__.py", "capi/libonnxruntime.so.1.31.1", "capi/pybind.so"] {
            fs::create_dir_all(wheels.join("ort/capi")).unwrap();
            fs::write(wheels.join("ort").join(name), "").unwrap();
        }
        CPU.keep_libraries(wheels, dir).unwrap();
        let kept = ["libonnxruntime.so.1.31.1", "licences/ort/LICENSE"];
        assert_eq!(disk::files(dir), kept.map(|name| dir.join(name)));
    }
}
