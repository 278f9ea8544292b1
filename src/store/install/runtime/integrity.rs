//! Checks a runtime's libraries before they are loaded, since a damaged one crashes the process.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::store::checksums::{self, Checksums, LIST};
use crate::store::disk;
use crate::store::install::shared_object;

/// The checksums that set-up takes of the libraries as it installs them.
pub const INSTALLED: &str = "installed.json";

/// Checksums for the runtimes of release 65880b9, which recorded none. They are the sizes and
/// CRC-32s in the zip directories of the wheels that it installed, by the name of each runtime's
/// folder.
fn published() -> Result<BTreeMap<String, Checksums>> {
    Ok(serde_json::from_str(include_str!("published.json"))?)
}

/// What the runtime in `dir` should hold.
///
/// A copy must have the list that was made with it. That alone is not enough, because release
/// 65880b9 listed whatever it copied, damaged or not.
pub fn expected_files(dir: &Path, is_copy: bool) -> Result<Checksums> {
    let mut files = if is_copy { checksums::read(dir, LIST)? } else { Checksums::new() };
    files.extend(match checksums::read(dir, INSTALLED) {
        Ok(installed) => installed,
        Err(cause) => published()?.remove(disk::file_name(dir)).ok_or(cause)?,
    });
    Ok(files)
}

/// Checks a runtime that set-up installed. The error names no remedy.
pub fn check_own(dir: &Path, is_copy: bool) -> Result<()> {
    checksums::verify_once(dir, &expected_files(dir, is_copy)?)
}

/// Checks the library that `ORT_DYLIB_PATH` names, and the providers beside it.
pub fn check_users(library: &Path) -> Result<()> {
    let remedy =
        "install that ONNX Runtime again, or unset ORT_DYLIB_PATH to let voxlet install one";
    let (dir, name) = (library.with_file_name(""), disk::file_name(library));
    let is_provider =
        |name: &str| name.starts_with("libonnxruntime_providers_") && name.ends_with(".so");
    let providers =
        disk::entries(&dir).filter(|path| is_provider(disk::file_name(path)) && path.is_file());
    shared_object::check_once(&Vec::from_iter(providers.chain([library.to_owned()])), remedy)?;

    // A file of exactly a published build's size is that build, whatever it is called.
    let bytes = library.metadata()?.len();
    let mut builds = published()?.into_values().flatten();
    match builds.find(|(file, it)| file.starts_with("libonnxruntime.so") && it.bytes == bytes) {
        Some((_, checksum)) if !name.is_empty() => {
            checksums::verify_once(&dir, &[(name.to_owned(), checksum)].into())
                .map_err(|damage| checksums::with_remedy(&damage, remedy))
        }
        _ => Ok(()),
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::store::install::runtime::pins::{CPU, CUDA_12, CUDA_13};

    #[test]
    fn every_library_that_the_release_installed_has_a_checksum() {
        for pins in [CPU, CUDA_12, CUDA_13] {
            let dir = pins.dir(Path::new("home"));
            let (files, expected) = (pins.files(&dir), expected_files(&dir, false).unwrap());
            for file in files.preload.iter().chain([&files.library]) {
                assert!(expected.contains_key(disk::file_name(file)), "{}", file.display());
            }
            let has_cuda = expected.contains_key("libonnxruntime_providers_cuda.so");
            assert_eq!(has_cuda, !files.preload.is_empty());
        }
    }
}
