//! The runtimes that voxlet installs in a home, and installs again if they are damaged.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::RuntimeBuild;
use crate::error::reject;
use crate::runtime::RuntimeFiles;
use crate::store::bundles::bundle::MANIFEST;
use crate::store::install::python::Python;
use crate::store::{checksums, disk, home, homes};

/// The checksums that set-up takes of the libraries as it installs them.
const INSTALLED: &str = "installed.json";

/// The folder of `build`, whatever `ORT_DYLIB_PATH` says.
pub fn own_runtime_folder(build: RuntimeBuild, offline: bool) -> Result<PathBuf> {
    Ok(own_runtime(build, offline)?.library.with_file_name(""))
}

pub fn own_runtime(build: RuntimeBuild, offline: bool) -> Result<RuntimeFiles> {
    let found = homes().find(|home| find(home, build).is_some());
    obtain(&found.map_or_else(home, Ok)?, build, offline)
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

/// The build in `home` that can serve as `wanted`, whether or not it is whole.
pub fn find(home: &Path, wanted: RuntimeBuild) -> Option<RuntimeBuild> {
    use RuntimeBuild::{Cpu, Cuda12, Cuda13};
    // A CUDA build has the CPU provider too.
    let builds = if wanted == Cpu { &[Cpu, Cuda13, Cuda12][..] } else { &[wanted] };
    builds.iter().copied().find(|build| build.pins().dir(home).is_dir())
}

/// The libraries of `build` that `wanted` needs. The CPU provider needs none of NVIDIA's.
pub fn files(home: &Path, build: RuntimeBuild, wanted: RuntimeBuild) -> RuntimeFiles {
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
    use std::fs;

    use super::RuntimeBuild::{Cpu, Cuda12, Cuda13};
    use super::*;
    use crate::runtime::TENSORRT_PROVIDER;
    use crate::store::bundles::bundle::tests::assert_fails;
    use crate::store::install::runtime::pins::{CUDA_12, CUDA_13, Pins};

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
}
