//! NVIDIA's run-time compiler, which needs no GPU.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::ptr;

use anyhow::{Result, ensure};
use libloading::Library;

type ProgramHandle = *mut c_void;
type Texts = *const *const c_char;
/// A pair of calls that give an output's size and then its bytes.
type Getter = (
    unsafe extern "C" fn(ProgramHandle, *mut usize) -> c_int,
    unsafe extern "C" fn(ProgramHandle, *mut u8) -> c_int,
);

pub struct Nvrtc {
    pub version: (c_int, c_int),
    create: unsafe extern "C" fn(
        *mut ProgramHandle,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> c_int,
    compile: unsafe extern "C" fn(ProgramHandle, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut ProgramHandle) -> c_int,
    log: Getter,
    cubin: Getter,
    _library: Library,
}

/// A source file's name and text.
pub type SourceFile = (&'static str, &'static str);

pub struct Compiled {
    pub cubin: Vec<u8>,
    /// With `--ptxas-options=-v`, it has each kernel's registers and spills.
    pub log: String,
}

impl Nvrtc {
    /// A bare name also finds a library that the process has already loaded from elsewhere.
    pub fn open(library: impl AsRef<OsStr>) -> Result<Self> {
        // SAFETY: this is NVIDIA's library, and the signatures are those of `nvrtc.h`. It is kept
        // beside the pointers into it.
        unsafe {
            let library = Library::new(library.as_ref())?;
            let mut version = (0, 0);
            type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
            library.get::<Version>("nvrtcVersion")?(&mut version.0, &mut version.1);
            Ok(Self {
                version,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                _library: library,
            })
        }
    }

    /// Opens the one in a wheel's folder. It looks for its built-ins only on the library path or
    /// among those already loaded, so they are loaded first.
    #[cfg(test)]
    pub fn open_in(folder: &std::path::Path) -> Result<Self> {
        let named = |prefix: &str| {
            let mut files = std::fs::read_dir(folder)?.flatten();
            let file = files.find(|file| file.file_name().to_string_lossy().starts_with(prefix));
            anyhow::Context::context(file.map(|file| file.path()), prefix.to_owned())
        };
        // SAFETY: this is NVIDIA's library, which holds only data.
        std::mem::forget(unsafe { Library::new(named("libnvrtc-builtins.so")?)? });
        Self::open(named("libnvrtc.so")?)
    }

    /// Compiles `main`, which may include any of `headers`.
    pub fn compile(
        &self,
        main: SourceFile,
        headers: &[SourceFile],
        options: &[String],
    ) -> Result<Compiled> {
        let (name, text) = (CString::new(main.0)?, CString::new(main.1)?);
        let names = CStrings::new(headers.iter().map(|header| header.0))?;
        let texts = CStrings::new(headers.iter().map(|header| header.1))?;
        let options = CStrings::new(options.iter().map(String::as_str))?;
        let mut program = ptr::null_mut();
        // SAFETY: every string outlives the calls, each list has the length that is given, and the
        // program is used only between its creation and its destruction.
        let (status, log, cubin) = unsafe {
            let (text, name, count) = (text.as_ptr(), name.as_ptr(), names.count());
            let status = (self.create)(&mut program, text, name, count, texts.list(), names.list());
            ensure!(status == 0, "NVRTC can't start on {} (error {status})", main.0);
            let status = (self.compile)(program, options.count(), options.list());
            let [log, cubin] = [self.log, self.cubin].map(|(get_size, get_bytes)| {
                let mut size = 0;
                get_size(program, &mut size);
                let mut bytes = vec![0; size];
                if size > 0 {
                    get_bytes(program, bytes.as_mut_ptr());
                }
                bytes
            });
            (self.destroy)(&mut program);
            (status, log, cubin)
        };
        let log =
            CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
        let ((major, minor), name) = (self.version, main.0);
        ensure!(status == 0, "NVRTC {major}.{minor} can't compile {name}: {}", log.trim());
        Ok(Compiled { cubin, log })
    }
}

/// A C array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl CStrings {
    fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Self> {
        let strings = texts.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { pointers: strings.iter().map(|it| it.as_ptr()).collect(), _strings: strings })
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn list(&self) -> Texts {
        self.pointers.as_ptr()
    }
}
