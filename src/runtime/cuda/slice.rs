//! A slice of a GPU's multiprocessors (SMs), which CUDA calls a green context.
//!
//! On eight SMs of a large GPU a kernel pays for its bytes and instructions much as on a T4, so
//! benchmarks use one. A slice is private to the process, and changes no setting of the GPU.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use libloading::Symbol;

use super::{Cuda, Handle, STREAM_NON_BLOCKING, Status};
use crate::error::reject;

const ATTRIBUTE_MULTIPROCESSORS: c_int = 16;
const RESOURCE_TYPE_SM: c_int = 1;
const GREEN_CONTEXT_DEFAULT_STREAM: u32 = 1;

/// A GPU's ordinal, and the green context that all its streams are made in.
static SLICE: OnceLock<(c_int, usize)> = OnceLock::new();

/// A `CUdevResource` of SMs, with room for the fields that later drivers add.
#[repr(C, align(8))]
struct Resource {
    header: [u8; 96],
    multiprocessors: u32,
    rest: [u8; 412],
}

impl Resource {
    const EMPTY: Self = Self { header: [0; 96], multiprocessors: 0, rest: [0; 412] };
}

/// Calls a driver function that came with CUDA 12.4 or 12.5, given the types of its arguments.
macro_rules! newer_call {
    ($cuda:expr, $name:literal($($value:expr => $type:ty),*)) => {{
        // SAFETY: the signature is that of `cuda.h`, and each pointer is to a live value.
        let status = unsafe {
            let found = $cuda.driver.library.get($name);
            found.map(|call: Symbol<unsafe extern "C" fn($($type),*) -> Status>| call($($value),*))
        };
        status.context(concat!("this driver has no ", $name)).and_then(|it| $cuda.driver.check(it))
    }};
}

impl Cuda {
    /// Confines all later work on this GPU to so many SMs. Call it before any model loads.
    /// A later call for the same GPU changes nothing.
    pub fn confine_to(&self, multiprocessors: u32) -> Result<()> {
        if SLICE.get().is_some_and(|(ordinal, _)| *ordinal == self.ordinal) {
            return Ok(());
        }
        let (mut whole, mut part, mut groups) = (Resource::EMPTY, Resource::EMPTY, 1);
        let (mut description, mut context) = (ptr::null_mut(), ptr::null_mut());
        newer_call!(self, "cuDeviceGetDevResource"(
            self.device => c_int, &mut whole => *mut Resource, RESOURCE_TYPE_SM => c_int
        ))?;
        let all = whole.multiprocessors;
        if !(1..all).contains(&multiprocessors) {
            reject!(
                InvalidInput,
                "a slice has fewer SMs than the GPU's {all}, not {multiprocessors}"
            );
        }
        newer_call!(self, "cuDevSmResourceSplitByCount"(
            &mut part => *mut Resource, &mut groups => *mut u32, &whole => *const Resource,
            ptr::null_mut() => *mut Resource, 0 => u32, multiprocessors => u32
        ))?;
        newer_call!(self, "cuDevResourceGenerateDesc"(
            &mut description => *mut Handle, &mut part => *mut Resource, 1 => u32
        ))?;
        newer_call!(self, "cuGreenCtxCreate"(
            &mut context => *mut Handle, description => Handle, self.device => c_int,
            GREEN_CONTEXT_DEFAULT_STREAM => u32
        ))?;
        if part.multiprocessors != multiprocessors {
            tracing::warn!("This GPU rounds the slice up to {} SMs", part.multiprocessors);
        }
        let is_first = SLICE.set((self.ordinal, context.expose_provenance())).is_ok();
        ensure!(is_first, "the process already has a slice of a GPU");
        Ok(())
    }

    /// A new stream in the slice, if this GPU has one.
    pub(super) fn stream_in_slice(&self) -> Option<Result<Handle>> {
        let &(_, context) = SLICE.get().filter(|(ordinal, _)| *ordinal == self.ordinal)?;
        let mut stream = ptr::null_mut();
        let created = newer_call!(self, "cuGreenCtxStreamCreate"(
            &mut stream => *mut Handle, ptr::with_exposed_provenance_mut(context) => Handle,
            STREAM_NON_BLOCKING => u32, 0 => c_int
        ));
        Some(created.map(|()| stream))
    }

    /// The SMs that this thread's stream runs on. Ask for it inside [`Self::shared`].
    pub(in crate::runtime) fn multiprocessors(&self) -> Result<usize> {
        let (stream, mut context, mut part) = (self.stream()?, ptr::null_mut(), Resource::EMPTY);
        let asked =
            newer_call!(self, "cuStreamGetGreenCtx"(stream => Handle, &mut context => *mut Handle));
        if asked.is_ok() && !context.is_null() {
            newer_call!(self, "cuGreenCtxGetDevResource"(
                context => Handle, &mut part => *mut Resource, RESOURCE_TYPE_SM => c_int
            ))?;
            return Ok(part.multiprocessors as usize);
        }
        let mut count = 0;
        // SAFETY: writes one integer.
        self.in_context(|api| unsafe {
            (api.attribute)(&mut count, ATTRIBUTE_MULTIPROCESSORS, self.device)
        })?;
        Ok(count as usize)
    }
}
