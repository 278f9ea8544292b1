//! Loads and launches voxlet's own kernels.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;

use anyhow::Result;

use super::Cuda;

/// A kernel, whose module stays loaded as long as the process runs.
#[derive(Clone, Copy)]
pub struct Function(usize);

impl Cuda {
    pub(in crate::runtime) fn load_function(&self, cubin: &[u8], name: &str) -> Result<Function> {
        let (name, mut module, mut function) =
            (CString::new(name)?, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the cubin is whole, as NVRTC wrote it, and the call writes one handle.
        self.call(|api| unsafe { (api.load_module)(&mut module, cubin.as_ptr().cast()) })?;
        // SAFETY: the module is live, and the call writes one handle.
        self.call(|api| unsafe { (api.function)(&mut function, module, name.as_ptr()) })?;
        Ok(Function(function.expose_provenance()))
    }

    /// Queues a kernel that takes one struct. Call it only from a running session, which already
    /// holds the lock against other threads' captures.
    pub(in crate::runtime) fn launch<P>(
        &self,
        function: Function,
        stream: usize,
        grid: [usize; 3],
        threads: usize,
        shared_bytes: usize,
        parameters: &P,
    ) -> Result<()> {
        let [function, stream] = [function.0, stream].map(ptr::with_exposed_provenance_mut);
        let ([x, y, z], threads) = (grid.map(|blocks| blocks as u32), threads as u32);
        let arguments = [ptr::from_ref(parameters).cast()];
        // SAFETY: `P` has the layout of the kernel's struct, which the driver copies before it
        // returns. The kernel stays inside its tensors, since its operator has checked their sizes.
        self.in_context(|api| unsafe {
            (api.launch)(
                function,
                x,
                y,
                z,
                threads,
                1,
                1,
                shared_bytes as u32,
                stream,
                arguments.as_ptr(),
                ptr::null(),
            )
        })
    }

    /// Queues a copy between two tensors of a running session.
    pub(in crate::runtime) fn copy_on(
        &self,
        stream: usize,
        to: u64,
        from: u64,
        bytes: usize,
    ) -> Result<()> {
        let stream = ptr::with_exposed_provenance_mut(stream);
        // SAFETY: the operator has checked that both tensors are this long.
        self.in_context(|api| unsafe { (api.copy)(to, from, bytes, stream) })
    }
}
