//! Finds TensorRT's libraries, which the user installs.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::error::reject;
use crate::store::{RuntimeBuild, disk, home, homes, shell_quote};

/// The folder of a home that NVIDIA's package is installed into.
const PACKAGES: &str = "tensorrt";
const LIBRARIES: &str = "tensorrt_libs";

/// The libraries of NVIDIA's package in the order of loading; none if it isn't in a home.
///
/// A package for another CUDA than `build`'s is refused, also on the loader's path. It would load,
/// and ONNX Runtime crashes when TensorRT then can't start.
pub fn tensorrt_libraries(build: RuntimeBuild) -> Result<Vec<PathBuf>> {
    let own = installed().map(|packages| packages.join(LIBRARIES));
    if let Some(dir) = own.clone().or_else(on_search_path) {
        check_cuda(&dir, build)?;
    }
    let mut libraries = Vec::from_iter(own.iter().flat_map(|dir| disk::entries(dir)));
    // In order of name `libnvinfer.so` comes before all that link it.
    libraries.retain(|path| {
        let name = disk::file_name(path);
        name.starts_with("libnv") && name.contains(".so") && !name.contains("_win")
    });
    Ok(libraries)
}

/// The package is several gigabytes from NVIDIA's own server, under NVIDIA's licence, so voxlet
/// leaves this step to the user.
pub fn tensorrt_install_command(build: RuntimeBuild) -> Result<String> {
    let packages = installed().map_or_else(|| home().map(|home| home.join(PACKAGES)), Ok)?;
    let (target, cuda) = (shell_quote(&packages.to_string_lossy()), build.cuda_major());
    // Without `--upgrade`, pip keeps the libraries that are there.
    Ok(format!(
        "pip install --upgrade --no-deps --target {target} 'tensorrt-cu{cuda}-libs>=10.15,<11'"
    ))
}

fn installed() -> Option<PathBuf> {
    homes().map(|home| home.join(PACKAGES)).find(|packages| packages.join(LIBRARIES).is_dir())
}

fn on_search_path() -> Option<PathBuf> {
    let path = std::env::var_os("LD_LIBRARY_PATH")?;
    std::env::split_paths(&path).find(|dir| dir.join("libnvinfer.so.10").exists())
}

/// Checks the package's CUDA version, from the record that pip leaves beside the libraries' folder.
/// It passes if there is no record.
fn check_cuda(libraries: &Path, build: RuntimeBuild) -> Result<()> {
    let records = disk::entries(&libraries.join("..")).filter_map(|path| {
        let (cuda, _) = disk::file_name(&path).strip_prefix("tensorrt_cu")?.split_once("_libs-")?;
        Some((path.metadata().ok()?.modified().ok()?, cuda.parse::<u32>().ok()?))
    });
    // One CUDA's package replaces the other's libraries, but not its record.
    if let Some((_, cuda)) = records.max()
        && build != RuntimeBuild::Cpu
        && cuda != build.cuda_major()
    {
        reject!(
            Unsupported,
            "the TensorRT in {} is for CUDA {cuda}, and ONNX Runtime is for CUDA {}. Run: {}",
            libraries.display(),
            build.cuda_major(),
            tensorrt_install_command(build)?
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::SystemTime;

    use super::*;
    use crate::store::bundles::bundle::tests::assert_fails;

    #[test]
    fn the_package_that_was_installed_last_must_be_for_the_runtimes_cuda() {
        let packages = tempfile::tempdir().unwrap();
        let libraries = packages.path().join(LIBRARIES);
        let record = |cuda| packages.path().join(format!("tensorrt_cu{cuda}_libs-10.16.dist-info"));
        fs::create_dir(&libraries).unwrap();
        check_cuda(&libraries, RuntimeBuild::Cuda12).unwrap();

        fs::create_dir(record(13)).unwrap();
        assert_fails(check_cuda(&libraries, RuntimeBuild::Cuda12), "'tensorrt-cu12-libs");
        fs::File::open(record(13)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        fs::create_dir(record(12)).unwrap();
        check_cuda(&libraries, RuntimeBuild::Cuda12).unwrap();
        assert_fails(check_cuda(&libraries, RuntimeBuild::Cuda13), "is for CUDA 12");
    }
}
