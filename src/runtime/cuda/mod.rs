//! The few CUDA driver calls that voxlet makes itself, looked up at run time so that the same
//! binary starts on a machine without a driver.
#![allow(unsafe_code)]

mod graph;
mod launch;
mod slice;
mod wait;

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use anyhow::Result;
use libloading::Library;

pub(super) use self::graph::CudaGraph;
pub(super) use self::launch::Function;
pub(super) use self::wait::Forecast;
use crate::error::{ErrorKind, reject};

type Status = c_int;
type Handle = *mut c_void;

const OUT_OF_MEMORY: Status = 2;
const HOST_MEMORY_DEVICE_MAP: u32 = 2;
const MEMORY_TYPE_DEVICE: c_int = 2;
/// Such a stream doesn't wait for the default one, where ONNX Runtime copies other threads' inputs.
const STREAM_NON_BLOCKING: u32 = 1;
/// A thread that waits for the GPU sleeps, in ONNX Runtime's waits too. By default it would spin.
const CONTEXT_BLOCKING_SYNC: u32 = 4;

const ATTRIBUTE_INTEGRATED: c_int = 18;
const ATTRIBUTE_MEMORY_CLOCK_KHZ: c_int = 36;
const ATTRIBUTE_MEMORY_BUS_BITS: c_int = 37;
const ATTRIBUTE_CAPABILITY_MAJOR: c_int = 75;
const ATTRIBUTE_CAPABILITY_MINOR: c_int = 76;

/// One side of a `CUDA_MEMCPY2D`.
#[repr(C)]
struct Rectangle {
    x_bytes: usize,
    y: usize,
    memory_type: c_int,
    host: Handle,
    device: u64,
    array: Handle,
    pitch: usize,
}

#[repr(C)]
struct Copy2d {
    from: Rectangle,
    to: Rectangle,
    width_bytes: usize,
    height: usize,
}

macro_rules! driver_api {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        struct Driver {
            $($field: unsafe extern "C" fn($($argument),*) -> Status,)*
            library: Library,
        }

        impl Driver {
            fn open() -> Result<Self, libloading::Error> {
                // SAFETY: this is NVIDIA's driver, and the signatures are those of `cuda.h`.
                // The library is kept beside the pointers into it.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self { $($field: *library.get($symbol)?,)* library })
                }
            }
        }
    };
}

driver_api! {
    init = "cuInit" (u32);
    error_text = "cuGetErrorString" (Status, *mut *const c_char);
    version = "cuDriverGetVersion" (*mut c_int);
    count = "cuDeviceGetCount" (*mut c_int);
    device = "cuDeviceGet" (*mut c_int, c_int);
    name = "cuDeviceGetName" (*mut c_char, c_int, c_int);
    attribute = "cuDeviceGetAttribute" (*mut c_int, c_int, c_int);
    retain_context = "cuDevicePrimaryCtxRetain" (*mut Handle, c_int);
    set_flags = "cuDevicePrimaryCtxSetFlags_v2" (c_int, u32);
    set_context = "cuCtxSetCurrent" (Handle);
    finish_context = "cuCtxSynchronize" ();
    create_stream = "cuStreamCreate" (*mut Handle, u32);
    poll_stream = "cuStreamQuery" (Handle);
    finish_stream = "cuStreamSynchronize" (Handle);
    memory = "cuMemGetInfo_v2" (*mut usize, *mut usize);
    allocate = "cuMemAlloc_v2" (*mut u64, usize);
    free = "cuMemFree_v2" (u64);
    allocate_host = "cuMemHostAlloc" (*mut Handle, usize, u32);
    free_host = "cuMemFreeHost" (Handle);
    copy = "cuMemcpyAsync" (u64, u64, usize, Handle);
    copy_2d = "cuMemcpy2DAsync_v2" (*const Copy2d, Handle);
    fill = "cuMemsetD8Async" (u64, u8, usize, Handle);
    fill_2d = "cuMemsetD2D8Async" (u64, usize, u8, usize, usize, Handle);
    begin_capture = "cuStreamBeginCapture_v2" (Handle, c_int);
    end_capture = "cuStreamEndCapture" (Handle, *mut Handle);
    instantiate = "cuGraphInstantiateWithFlags" (*mut Handle, Handle, u64);
    launch_graph = "cuGraphLaunch" (Handle, Handle);
    destroy_graph = "cuGraphDestroy" (Handle);
    destroy_executable = "cuGraphExecDestroy" (Handle);
    load_module = "cuModuleLoadData" (*mut Handle, *const c_void);
    function = "cuModuleGetFunction" (*mut Handle, Handle, *const c_char);
    launch = "cuLaunchKernel"
        (Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *const *const c_void, *const Handle);
}

impl Driver {
    fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        let driver = DRIVER.get_or_init(|| {
            let driver = Self::open().map_err(|_| {
                "no NVIDIA driver was found (libcuda.so.1 is missing): install the driver, or \
                 start the container with `--gpus all`"
            })?;
            // SAFETY: takes no pointer.
            let status = unsafe { (driver.init)(0) };
            driver
                .check(status)
                .map_err(|error| format!("{error}: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"))?;
            Ok(driver)
        });
        driver.as_ref().map_err(|cause| ErrorKind::Unsupported.error(cause))
    }

    /// The ordinal as the driver takes it, and the device that it stands for.
    fn find(&self, ordinal: u32) -> Result<(c_int, c_int)> {
        let (mut count, mut device) = (0, 0);
        // SAFETY: writes one integer.
        self.check(unsafe { (self.count)(&mut count) })?;
        let Some(ordinal) = c_int::try_from(ordinal).ok().filter(|ordinal| *ordinal < count) else {
            reject!(
                Unsupported,
                "`device` is {ordinal}, but GPUs count from 0 and there are {count}"
            );
        };
        // SAFETY: writes one integer.
        self.check(unsafe { (self.device)(&mut device, ordinal) })?;
        Ok((ordinal, device))
    }

    fn info(&self, device: c_int) -> Result<DeviceInfo> {
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: writes one integer.
            self.check(unsafe { (self.attribute)(&mut value, which, device) })?;
            anyhow::Ok(value.unsigned_abs())
        };
        let (mut name, mut version) = ([0u8; 256], 0);
        // SAFETY: the name's length is given, and its last byte stays zero.
        self.check(unsafe { (self.name)(name.as_mut_ptr().cast(), 255, device) })?;
        // SAFETY: writes one integer.
        self.check(unsafe { (self.version)(&mut version) })?;
        // Data moves on both edges of the clock.
        let transfers = 2e3 * f64::from(attribute(ATTRIBUTE_MEMORY_CLOCK_KHZ).unwrap_or(0));
        let bus_bytes = f64::from(attribute(ATTRIBUTE_MEMORY_BUS_BITS).unwrap_or(0)) / 8.0;
        Ok(DeviceInfo {
            name: CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned(),
            capability: (
                attribute(ATTRIBUTE_CAPABILITY_MAJOR)?,
                attribute(ATTRIBUTE_CAPABILITY_MINOR)?,
            ),
            bandwidth: Some(transfers * bus_bytes).filter(|rate| *rate > 0.0),
            integrated: attribute(ATTRIBUTE_INTEGRATED)? != 0,
            driver_version: version.unsigned_abs(),
        })
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = ptr::null();
        // SAFETY: the driver stores a static string, or null for a code that it doesn't know.
        let text = unsafe {
            (self.error_text)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        let kind = if status == OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Other };
        Err(kind.error(format!("the CUDA driver reports: {} ({status})", text.to_string_lossy())))
    }
}

/// While one thread captures a CUDA graph, an allocation or a wait on any other thread breaks the
/// capture. So all GPU work holds this to read, and a capture holds it to write.
static CAPTURE: RwLock<()> = RwLock::new(());
/// Held to read beside [`CAPTURE`] by work that keeps it for seconds.
static LONG_WORK: RwLock<()> = RwLock::new(());

thread_local! {
    static STREAMS: RefCell<Vec<ThreadStream>> = const { RefCell::new(Vec::new()) };
}

/// The streams of threads that have ended, by GPU. They are reused because a second stream has a
/// cost: once kernels have run on two, each kernel of a replay takes 0.4 µs longer on an H200.
static SPARE_STREAMS: Mutex<Vec<(c_int, usize)>> = Mutex::new(Vec::new());

/// One thread's CUDA stream on one GPU. Its copies and its graphs all go through it, in order, so the
/// host waits only for what it reads.
struct ThreadStream {
    ordinal: c_int,
    handle: usize,
}

impl Drop for ThreadStream {
    fn drop(&mut self) {
        let mut spare = SPARE_STREAMS.lock().unwrap_or_else(PoisonError::into_inner);
        spare.push((self.ordinal, self.handle));
    }
}

/// What the driver says about a GPU.
pub struct DeviceInfo {
    pub name: String,
    pub capability: (u32, u32),
    /// Bytes a second at the memory's rated clock.
    pub bandwidth: Option<f64>,
    /// It shares the host's memory, as a Jetson does.
    pub integrated: bool,
    /// The newest CUDA that the driver runs, as 1000 × major + 10 × minor.
    pub driver_version: u32,
}

/// One GPU's primary context, which ONNX Runtime uses too. It lasts as long as the process.
#[derive(Clone, Copy)]
pub struct Cuda {
    driver: &'static Driver,
    ordinal: c_int,
    device: c_int,
    context: usize,
}

impl Cuda {
    pub fn open(ordinal: u32) -> Result<Self> {
        let driver = Driver::get()?;
        let ((ordinal, device), mut context) = (driver.find(ordinal)?, ptr::null_mut());
        // SAFETY: takes no pointer.
        driver.check(unsafe { (driver.set_flags)(device, CONTEXT_BLOCKING_SYNC) })?;
        // SAFETY: writes one handle.
        driver.check(unsafe { (driver.retain_context)(&mut context, device) })?;
        Ok(Self { driver, ordinal, device, context: context.expose_provenance() })
    }

    /// Describes a GPU without opening it, which would take hundreds of megabytes of its memory.
    pub fn describe(ordinal: u32) -> Result<DeviceInfo> {
        let driver = Driver::get()?;
        driver.info(driver.find(ordinal)?.1)
    }

    pub fn ordinal(&self) -> i32 {
        self.ordinal
    }

    pub fn info(&self) -> Result<DeviceInfo> {
        Self::shared(|| self.driver.info(self.device))
    }

    /// Free and total bytes.
    pub fn memory(&self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: writes the two integers.
        self.call(|api| unsafe { (api.memory)(&mut free, &mut total) })?;
        Ok((free as u64, total as u64))
    }

    /// Does GPU work that can't run beside another thread's graph capture.
    pub(super) fn shared<T>(work: impl FnOnce() -> T) -> T {
        let _guard = CAPTURE.read().unwrap_or_else(PoisonError::into_inner);
        work()
    }

    pub(super) fn shared_for_long<T>(work: impl FnOnce() -> T) -> T {
        let _guard = LONG_WORK.read().unwrap_or_else(PoisonError::into_inner);
        Self::shared(work)
    }

    /// Whether a capture would have to wait for another model's session to open or close. Every
    /// stream on the GPU would then wait behind the capture.
    pub(super) fn capture_would_stall() -> bool {
        matches!(LONG_WORK.try_write(), Err(std::sync::TryLockError::WouldBlock))
    }

    /// Captures a graph while no other thread uses a GPU.
    fn exclusive<T>(capture: impl FnOnce() -> T) -> T {
        let _guard = CAPTURE.write().unwrap_or_else(PoisonError::into_inner);
        capture()
    }

    /// Marks `error` as fatal if it has left the context unusable.
    pub(super) fn classify(&self, error: anyhow::Error) -> anyhow::Error {
        // SAFETY: takes no argument.
        match self.call(|api| unsafe { (api.finish_context)() }) {
            Ok(()) => error,
            Err(cause) => ErrorKind::DeviceLost.error(format!("{error:#}; {cause}")),
        }
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: writes one address.
        self.call(|api| unsafe { (api.allocate)(&mut address, bytes) })?;
        Ok(address)
    }

    /// # Safety
    /// `address` came from [`Self::allocate`] and is not used again.
    pub(super) unsafe fn free(&self, address: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.call(|api| unsafe { (api.free)(address) })
    }

    /// Either side may be ordinary host memory. The driver has read that when this returns, and has
    /// written it after [`Self::finish`].
    ///
    /// # Safety
    /// Both ranges are allocated, and they don't overlap.
    pub(super) unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.queue(|api, stream| unsafe { (api.copy)(to, from, bytes, stream) })
    }

    /// Host memory that kernels can address, at the same address.
    pub(super) fn allocate_host(&self, bytes: usize) -> Result<u64> {
        let mut address = ptr::null_mut();
        // SAFETY: writes one address.
        self.call(|api| unsafe {
            (api.allocate_host)(&mut address, bytes, HOST_MEMORY_DEVICE_MAP)
        })?;
        Ok(address.expose_provenance() as u64)
    }

    /// # Safety
    /// `address` came from [`Self::allocate_host`] and is not used again.
    pub(super) unsafe fn free_host(&self, address: u64) -> Result<()> {
        let address = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the caller's promise.
        self.call(|api| unsafe { (api.free_host)(address) })
    }

    /// # Safety
    /// The range is allocated.
    pub(super) unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.queue(|api, stream| unsafe { (api.fill)(address, 0, bytes, stream) })
    }

    /// # Safety
    /// The rectangle is allocated.
    pub(super) unsafe fn zero_rows(
        &self,
        at: u64,
        pitch: usize,
        width_bytes: usize,
        height: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.queue(|api, stream| unsafe {
            (api.fill_2d)(at, pitch, 0, width_bytes, height, stream)
        })
    }

    /// Copies `height` runs of `width_bytes`; each side is an address and a pitch.
    ///
    /// # Safety
    /// Both rectangles are allocated, and they don't overlap.
    pub(super) unsafe fn copy_rows(
        &self,
        to: (u64, usize),
        from: (u64, usize),
        width_bytes: usize,
        height: usize,
    ) -> Result<()> {
        let side = |(device, pitch)| Rectangle {
            x_bytes: 0,
            y: 0,
            memory_type: MEMORY_TYPE_DEVICE,
            host: ptr::null_mut(),
            device,
            array: ptr::null_mut(),
            pitch,
        };
        let copy = Copy2d { from: side(from), to: side(to), width_bytes, height };
        // SAFETY: the caller's promise.
        self.queue(|api, stream| unsafe { (api.copy_2d)(&copy, stream) })
    }

    /// This thread's stream. Ask for it inside [`Self::shared`].
    pub(super) fn stream(&self) -> Result<Handle> {
        let handle = STREAMS.with_borrow_mut(|streams| {
            if let Some(stream) = streams.iter().find(|stream| stream.ordinal == self.ordinal) {
                return anyhow::Ok(stream.handle);
            }
            let handle = self.unused_stream()?;
            streams.push(ThreadStream { ordinal: self.ordinal, handle });
            Ok(handle)
        });
        handle.map(ptr::with_exposed_provenance_mut)
    }

    fn unused_stream(&self) -> Result<usize> {
        let mut spare = SPARE_STREAMS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(at) = spare.iter().position(|(ordinal, _)| *ordinal == self.ordinal) {
            return Ok(spare.remove(at).1);
        }
        if let Some(stream) = self.stream_in_slice() {
            return Ok(stream?.expose_provenance());
        }
        let mut handle = ptr::null_mut();
        // SAFETY: writes one handle.
        self.in_context(|api| unsafe { (api.create_stream)(&mut handle, STREAM_NON_BLOCKING) })?;
        Ok(handle.expose_provenance())
    }

    fn queue(&self, call: impl FnOnce(&Driver, Handle) -> Status) -> Result<()> {
        let queue = || self.stream().and_then(|stream| self.in_context(|api| call(api, stream)));
        // This may be where a fault in a queued graph first shows.
        Self::shared(queue).map_err(|error| self.classify(error))
    }

    fn call(&self, call: impl FnOnce(&Driver) -> Status) -> Result<()> {
        Self::shared(|| self.in_context(call))
    }

    fn in_context(&self, call: impl FnOnce(&Driver) -> Status) -> Result<()> {
        let context = ptr::with_exposed_provenance_mut(self.context);
        // SAFETY: the context is retained and never released.
        self.driver.check(unsafe { (self.driver.set_context)(context) })?;
        self.driver.check(call(self.driver))
    }
}
