//! Memory that stays at one address on the device that runs the graphs.
//!
//! It is allocated outside ONNX Runtime's arena: a captured CUDA graph keeps using the addresses
//! of temporaries that the arena regards as free, and would overwrite anything placed there.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;

use anyhow::{Context, Result, ensure};
use memmap2::{MmapMut, MmapRaw};

use super::cuda::Cuda;

/// Where a graph runs and its buffers live.
#[derive(Clone, Copy)]
pub enum Device {
    Cpu,
    Cuda(Cuda),
}

impl Device {
    /// Waits for this thread's copies and graphs.
    pub(super) fn finish(self) -> Result<()> {
        match self {
            Self::Cpu => Ok(()),
            Self::Cuda(cuda) => cuda.finish(),
        }
    }

    /// Does work on this device, once no other thread is capturing a graph there.
    pub(super) fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Cpu => work(),
            Self::Cuda(_) => Cuda::shared(work),
        }
    }

    /// Like [`Self::enter`], for opening or closing a session, which can take seconds.
    pub(super) fn enter_for_long<T>(self, work: impl FnOnce() -> T) -> T {
        match self {
            Self::Cpu => work(),
            Self::Cuda(_) => Cuda::shared_for_long(work),
        }
    }
}

/// Gives the heap's free pages back to the system. glibc would keep most of a dropped model's.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: the signature is that of `malloc.h`, and any thread may call it at any time.
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

/// For a process that runs for long, before it starts its threads. Left to itself, glibc makes eight
/// heaps for each core, and raises these thresholds until each keeps up to 64 MiB at its top, which
/// [`release_free_memory`] doesn't reach.
pub fn keep_little_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_int;
        const M_TRIM_THRESHOLD: c_int = -1;
        const M_MMAP_THRESHOLD: c_int = -3;
        const M_ARENA_MAX: c_int = -8;
        // SAFETY: the signature is that of `malloc.h`, and it changes only what later calls do.
        unsafe extern "C" {
            safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        mallopt(M_TRIM_THRESHOLD, 8 << 20);
        mallopt(M_MMAP_THRESHOLD, 4 << 20);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        mallopt(M_ARENA_MAX, cores as c_int);
    }
}

/// The type of a tensor's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    F32,
    F16,
    Bf16,
    I32,
    I64,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::I64 => 8,
        }
    }
}

enum Storage {
    Host(MmapRaw),
    Cuda(Cuda, u64),
    /// On the host, where the GPU reaches it over the bus.
    Mapped(Cuda, u64),
}

/// Bytes that graphs read and write through [`View`]s. Like a `Cell`, it changes behind a shared
/// reference, never lends a reference to its bytes, and is used by one thread at a time.
pub struct Buffer {
    storage: Storage,
    bytes: usize,
    _not_sync: PhantomData<Cell<u8>>,
}

/// Runs of bytes a fixed distance apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub offset: usize,
    pub pitch: usize,
}

impl Buffer {
    pub fn zeroed(device: Device, bytes: usize) -> Result<Self> {
        let reserve = || {
            anyhow::Ok(match device {
                Device::Cpu => Storage::Host(MmapMut::map_anon(bytes.max(1))?.into()),
                Device::Cuda(cuda) => Storage::Cuda(cuda, cuda.allocate(bytes.max(1))?),
            })
        };
        let storage = reserve().with_context(|| format!("can't reserve {} MiB", bytes >> 20))?;
        let buffer = Self { storage, bytes, _not_sync: PhantomData };
        // Host pages arrive zeroed, and cost nothing until they are touched.
        if let Device::Cuda(cuda) = device {
            buffer.zero(0, bytes)?;
            cuda.finish()?;
        }
        Ok(buffer)
    }

    /// A place for an output that the host reads. A kernel writes straight into it, which saves
    /// a copy and a wait.
    pub(super) fn for_results(device: Device, bytes: usize) -> Result<Self> {
        let Device::Cuda(cuda) = device else { return Self::zeroed(device, bytes) };
        let storage = Storage::Mapped(cuda, cuda.allocate_host(bytes.max(1))?);
        let buffer = Self { storage, bytes, _not_sync: PhantomData };
        buffer.zero(0, bytes).map(|()| buffer)
    }

    /// The tensor that starts `offset` bytes in.
    pub fn view(&self, offset: usize, element: Element, shape: &[usize]) -> Result<View<'_>> {
        let bytes = shape.iter().product::<usize>() * element.bytes();
        Ok(View {
            address: self.address(offset, bytes)?,
            device: self.device(),
            on_host: !matches!(self.storage, Storage::Cuda(..)),
            element,
            shape: shape.to_vec(),
            _buffer: PhantomData,
        })
    }

    pub fn zero(&self, offset: usize, bytes: usize) -> Result<()> {
        let at = self.address(offset, bytes)?;
        // SAFETY: the range was checked, and no reference to these bytes exists.
        unsafe {
            match self.storage {
                Storage::Host(_) | Storage::Mapped(..) => host(at).write_bytes(0, bytes),
                Storage::Cuda(cuda, _) => cuda.zero(at, bytes)?,
            }
        }
        Ok(())
    }

    /// Zeroes `count` runs of `width` bytes.
    pub(super) fn zero_rows(&self, rows: Rows, width: usize, count: usize) -> Result<()> {
        let Rows { offset, pitch } = rows;
        match self.storage {
            _ if width == pitch => self.zero(offset, width * count),
            Storage::Cuda(cuda, _) if width > 0 && count > 0 => {
                let at = self.address(offset, (count - 1) * pitch + width)?;
                // SAFETY: the range was checked.
                unsafe { cuda.zero_rows(at, pitch, width, count) }
            }
            _ => (0..count).try_for_each(|row| self.zero(offset + row * pitch, width)),
        }
    }

    /// Copies `count` runs of `width` bytes between two parts of this buffer.
    pub(super) fn copy_rows(&self, to: Rows, from: Rows, width: usize, count: usize) -> Result<()> {
        let (to_bytes, from_bytes) = (to.pitch * count, from.pitch * count);
        let apart = to.offset + to_bytes <= from.offset || from.offset + from_bytes <= to.offset;
        ensure!(apart && width <= to.pitch.min(from.pitch), "rows overlap in a copy");
        let target = self.address(to.offset, to_bytes)?;
        let source = self.address(from.offset, from_bytes)?;
        // SAFETY: both ranges were checked, and they are apart.
        unsafe {
            match self.storage {
                Storage::Host(_) | Storage::Mapped(..) => (0..count).for_each(|row| {
                    let run = host(source).add(row * from.pitch);
                    host(target).add(row * to.pitch).copy_from_nonoverlapping(run, width);
                }),
                Storage::Cuda(cuda, _) => {
                    cuda.copy_rows((target, to.pitch), (source, from.pitch), width, count)?;
                }
            }
        }
        Ok(())
    }

    fn device(&self) -> Device {
        match self.storage {
            Storage::Host(_) => Device::Cpu,
            Storage::Cuda(cuda, _) | Storage::Mapped(cuda, _) => Device::Cuda(cuda),
        }
    }

    fn address(&self, offset: usize, bytes: usize) -> Result<u64> {
        let inside = offset.checked_add(bytes).is_some_and(|end| end <= self.bytes);
        ensure!(inside, "{bytes} bytes at {offset} lie outside a buffer of {}", self.bytes);
        let start = match &self.storage {
            Storage::Host(map) => address_of(map.as_mut_ptr()),
            Storage::Cuda(_, address) | Storage::Mapped(_, address) => *address,
        };
        Ok(start + offset as u64)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this buffer owns the allocation. Freeing fails only on a lost device.
        let _ = unsafe {
            match self.storage {
                Storage::Host(_) => Ok(()),
                Storage::Cuda(cuda, address) => cuda.free(address),
                Storage::Mapped(cuda, address) => cuda.free_host(address),
            }
        };
    }
}

pub(super) fn address_of(pointer: *const u8) -> u64 {
    pointer.expose_provenance() as u64
}

fn host(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// A tensor inside a [`Buffer`].
#[derive(Clone)]
pub struct View<'a> {
    pub(super) address: u64,
    pub(super) device: Device,
    pub(super) element: Element,
    pub(super) shape: Vec<usize>,
    on_host: bool,
    _buffer: PhantomData<&'a Buffer>,
}

impl View<'_> {
    pub(super) fn write(&self, from: &[u8]) -> Result<()> {
        ensure!(from.len() == self.bytes(), "{} bytes don't fill {:?}", from.len(), self.shape);
        // SAFETY: both are this long, and no reference points into a buffer.
        unsafe { transfer(self.place(), (address_of(from.as_ptr()), None), from.len()) }
    }

    /// Waits for the work that writes it.
    pub(super) fn read(&self, to: &mut [u8]) -> Result<()> {
        ensure!(to.len() == self.bytes(), "{:?} doesn't fill {} bytes", self.shape, to.len());
        self.device.finish()?;
        // SAFETY: both are this long, and no reference points into a buffer.
        unsafe { transfer((address_of(to.as_mut_ptr()), None), self.place(), to.len()) }
    }

    pub(super) fn copy_from(&self, from: &View) -> Result<()> {
        let bytes = self.bytes();
        let apart = self.address.abs_diff(from.address) >= bytes as u64;
        ensure!(apart && from.bytes() == bytes, "can't copy {:?} to {:?}", from.shape, self.shape);
        // SAFETY: both are this long, and they are apart.
        unsafe { transfer(self.place(), from.place(), bytes) }
    }

    fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element.bytes()
    }

    fn place(&self) -> DeviceAddress {
        match self.device {
            Device::Cuda(cuda) if !self.on_host => (self.address, Some(cuda)),
            _ => (self.address, None),
        }
    }
}

/// An address, and the GPU that it is on unless it is the host's.
type DeviceAddress = (u64, Option<Cuda>);

/// # Safety
/// Both ranges are allocated, and they are apart.
unsafe fn transfer(to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match (to.1, from.1) {
            (Some(cuda), _) => cuda.copy(to.0, from.0, bytes)?,
            (None, Some(cuda)) => cuda.copy(to.0, from.0, bytes).and_then(|()| cuda.finish())?,
            (None, None) => host(to.0).copy_from_nonoverlapping(host(from.0), bytes),
        }
    }
    Ok(())
}
