//! The Python environment that voxlet was installed into, if it came as a wheel.
//!
//! That interpreter runs the exporter, and its `onnxruntime` or `onnxruntime-gpu` is the runtime.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::runtime::release_of;
use crate::store::disk;

static ENVIRONMENT: OnceLock<Environment> = OnceLock::new();

pub struct Environment {
    /// An embedded Python may have none.
    pub interpreter: Option<PathBuf>,
    /// `sys.path`.
    pub(super) folders: Vec<PathBuf>,
}

/// Names the interpreter that has imported voxlet, and the folders that its packages are in.
pub fn use_python(interpreter: PathBuf, folders: Vec<PathBuf>) {
    let interpreter = Some(interpreter).filter(|it| it.is_file());
    let folders = folders.into_iter().filter(|it| it.is_absolute()).collect();
    let _ = ENVIRONMENT.set(Environment { interpreter, folders });
}

impl Environment {
    pub fn current() -> Option<&'static Self> {
        ENVIRONMENT.get()
    }

    /// The library of one of ONNX Runtime's packages, named as its `.dist-info` folder is.
    ///
    /// They all unpack into one folder, so only the version tells whose library is whose.
    pub(super) fn onnx_runtime(&self, package: &str, oldest: (u32, u32)) -> Option<PathBuf> {
        self.folders.iter().flat_map(|folder| disk::entries(folder)).find_map(|entry| {
            let name = disk::file_name(&entry).strip_suffix(".dist-info")?;
            let version = name.strip_prefix(package)?.strip_prefix('-')?;
            let library = format!("onnxruntime/capi/libonnxruntime.so.{version}");
            let library = entry.with_file_name(library);
            (release_of(version)? >= oldest && library.is_file()).then_some(library)
        })
    }

    /// One of NVIDIA's libraries for a CUDA release, in any version that has this file's major one.
    pub(super) fn nvidia_library(&self, cuda_major: u32, like: &Path) -> Option<PathBuf> {
        let name = disk::file_name(like).split('.').take(3).collect::<Vec<_>>().join(".");
        // CUDA 13's packages share a folder, and CUDA 12's have one each. cuDNN always has its own.
        let suits = |package: &PathBuf| match disk::file_name(package) {
            "cudnn" => true,
            other => (other == "cu13") == (cuda_major == 13),
        };
        let packages = self.folders.iter().flat_map(|it| disk::entries(&it.join("nvidia")));
        let mut files = packages.filter(suits).flat_map(|it| disk::entries(&it.join("lib")));
        files.find(|file| disk::file_name(file).starts_with(&name))
    }
}
