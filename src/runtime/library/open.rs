//! Loads ONNX Runtime into the process, once.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::logging::LogLevel;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use super::environment::set_runtime_environment;
use super::messages::log;
use crate::error::{ErrorKind, reject};

/// Past this, more threads slow these small models down.
const MAX_DEFAULT_THREADS: usize = 16;
/// The first minor release that lists the CPU as a device on Linux. `ort` has a CPU session choose
/// from that list, which aborts the process if it is empty.
const OLDEST: u32 = 23;

/// The shared libraries of a runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeFiles {
    /// ONNX Runtime itself; its providers lie beside it.
    pub library: PathBuf,
    /// What the CUDA provider will ask for by name, each after the libraries that it needs.
    pub preload: Vec<PathBuf>,
}

impl RuntimeFiles {
    /// It must be done before the first session on a GPU. Doing it again changes nothing.
    pub fn load_cuda_libraries(&self) -> Result<()> {
        self.preload.iter().try_for_each(|path| preload(path).map(drop))
    }
}

/// The process's ONNX Runtime. All graphs share its pool of threads.
pub struct Runtime {
    pub(in crate::runtime) environment: Environment,
    library: PathBuf,
    threads: usize,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

impl Runtime {
    /// The runtime, which the first call loads from `files` with this many CPU threads.
    pub fn get_or_load(
        threads: Option<usize>,
        files: impl FnOnce() -> Result<RuntimeFiles>,
    ) -> Result<&'static Self> {
        static LOADING: Mutex<()> = Mutex::new(());
        let _alone = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = RUNTIME.get() {
            if threads.is_some_and(|threads| threads != runtime.threads) {
                tracing::warn!("`threads` stays at {}, as the first model set it", runtime.threads);
            }
            return Ok(runtime);
        }
        let runtime = Self::load(&files()?, threads.unwrap_or_else(default_threads))?;
        Ok(RUNTIME.get_or_init(|| runtime))
    }

    pub fn loaded() -> Option<&'static Self> {
        RUNTIME.get()
    }

    fn load(files: &RuntimeFiles, threads: usize) -> Result<Self> {
        set_runtime_environment();
        load_programs_cpp_library();
        files.load_cuda_libraries()?;
        let library = std::path::absolute(&files.library)?;
        let builder = ort::init_from(&library).map_err(|cause| {
            ErrorKind::Unsupported.error(format!("can't use ONNX Runtime: {cause}"))
        })?;
        if let Some(version) = version_of(&library)
            && release_of(&version).is_some_and(|release| release < (1, OLDEST))
        {
            let library = library.display();
            reject!(Unsupported, "{library} is ONNX Runtime {version}; use 1.{OLDEST} or newer");
        }
        let pool = GlobalThreadPoolOptions::default()
            .with_inter_threads(1)?
            .with_intra_threads(threads)?
            .with_flush_to_zero()?;
        let logger = |level, _: &str, _: &str, at: &str, message: &str| log(level, at, message);
        let environment = builder
            .with_name("voxlet")
            .with_telemetry(false)
            .with_global_thread_pool(pool)
            .with_logger(Arc::new(logger))
            .build()?;
        environment.set_log_level(LogLevel::Warning);
        Ok(Self { environment, library, threads })
    }

    pub fn library(&self) -> &Path {
        &self.library
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The major and minor version.
    pub fn release(&self) -> Option<(u32, u32)> {
        release_of(&self.version()?)
    }

    pub fn version(&self) -> Option<String> {
        version_of(&self.library)
    }
}

/// The version of an ONNX Runtime library that has been loaded.
fn version_of(library: &Path) -> Option<String> {
    // SAFETY: the library is already loaded, and the signature is that of its C header.
    unsafe {
        type GetApiBase = unsafe extern "system" fn() -> *const ort::sys::OrtApiBase;
        let library = Library::new(library).ok()?;
        let base = library.get::<GetApiBase>("OrtGetApiBase").ok()?().as_ref()?;
        Some(std::ffi::CStr::from_ptr((base.GetVersionString)()).to_str().ok()?.to_owned())
    }
}

/// The major and minor parts of a version such as `1.26.0`.
pub fn release_of(version: &str) -> Option<(u32, u32)> {
    let mut parts = version.split('.').map(str::parse);
    Some((parts.next()?.ok()?, parts.next()?.ok()?))
}

/// Loads one of NVIDIA's libraries for good, so that a provider finds it by name.
fn preload(path: &Path) -> Result<ManuallyDrop<Library>> {
    // SAFETY: a provider links these libraries, and would load them itself if they were on the
    // search path.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
    Ok(ManuallyDrop::new(library.with_context(|| format!("can't load {}", path.display()))?))
}

/// ONNX Runtime would take the system's C++ library, and a process can have only one. Asked for by
/// the program, it is found where the program's own are: conda's PyTorch needs conda's newer one.
fn load_programs_cpp_library() {
    // SAFETY: ONNX Runtime links this library, so it is about to be loaded anyway.
    std::mem::forget(unsafe { Library::new("libstdc++.so.6") });
}

/// Loads TensorRT from these files or else from the search path, and gives its version as
/// 10000 × major + 100 × minor + patch.
pub fn load_tensorrt(files: &[PathBuf]) -> Result<u32> {
    files.iter().try_for_each(|path| preload(path).map(drop))?;
    let library = preload(Path::new("libnvinfer.so.10"))?;
    preload(Path::new("libnvonnxparser.so.10"))?;
    // SAFETY: the signature is that of `NvInferRuntimeBase.h`.
    let version = unsafe { library.get::<unsafe extern "C" fn() -> i32>("getInferLibVersion")?() };
    Ok(version.unsigned_abs())
}

/// Ends the process without the libraries' destructors, which must not run under an open model.
pub fn exit_at_once(status: u8) -> ! {
    // SAFETY: the signature is that of `stdlib.h`, and of `_exit` in `unistd.h`.
    unsafe extern "C" {
        #[cfg_attr(not(target_os = "linux"), link_name = "_exit")]
        safe fn quick_exit(status: std::ffi::c_int) -> !;
    }
    quick_exit(status.into())
}

/// Gives the calling thread a third of another's share when they compete for a core.
pub fn lower_thread_priority() {
    // Elsewhere, it would apply to the whole process.
    #[cfg(target_os = "linux")]
    {
        // SAFETY: the signature is that of `unistd.h`, and it touches no memory.
        unsafe extern "C" {
            safe fn nice(increment: std::ffi::c_int) -> std::ffi::c_int;
        }
        nice(5);
    }
}

/// One thread for each physical core that this process may use.
fn default_threads() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
    let logical =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let smt = logical.is_ok_and(|logical| {
        System::physical_core_count().is_ok_and(|cores| cores < logical.cpus().len())
    });
    (if smt && allowed > 2 { allowed / 2 } else { allowed }).min(MAX_DEFAULT_THREADS)
}
