//! Captures a stream's work as a CUDA graph, and launches it.
//!
//! ONNX Runtime can do that too, but it runs a graph twice more before it captures it, and release
//! 1.26 waits for every replay, so the host could prepare nothing meanwhile.
#![allow(unsafe_code)]

use std::ptr;

use anyhow::Result;

use super::Cuda;

/// The runtime may then grow its arena during a capture.
const CAPTURE_MODE_RELAXED: i32 = 2;

/// Kernels and copies, with the addresses that they had when they were captured.
pub struct CudaGraph {
    cuda: Cuda,
    executable: usize,
}

impl Cuda {
    /// Records what `work` queues on this thread's stream, none of which runs yet.
    pub(in crate::runtime) fn capture(
        &self,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<CudaGraph> {
        let (mut graph, mut executable) = (ptr::null_mut(), ptr::null_mut());
        let queued = Self::exclusive(|| {
            let stream = self.stream()?;
            // SAFETY: the stream is live.
            self.in_context(|api| unsafe { (api.begin_capture)(stream, CAPTURE_MODE_RELAXED) })?;
            let queued = work();
            // SAFETY: the stream is live, and the call writes one handle.
            queued.and(self.in_context(|api| unsafe { (api.end_capture)(stream, &mut graph) }))
        });
        let built = queued.and_then(|()| {
            // SAFETY: the graph is live, and the call writes one handle.
            self.call(|api| unsafe { (api.instantiate)(&mut executable, graph, 0) })
        });
        if !graph.is_null() {
            // SAFETY: the graph is live, and an executable doesn't need it.
            self.call(|api| unsafe { (api.destroy_graph)(graph) })?;
        }
        built.map(|()| CudaGraph { cuda: *self, executable: executable.expose_provenance() })
    }
}

impl CudaGraph {
    /// Queues it on this thread's stream.
    ///
    /// # Safety
    /// All the memory that the captured work used is still allocated.
    pub(in crate::runtime) unsafe fn launch(&self) -> Result<()> {
        let executable = ptr::with_exposed_provenance_mut(self.executable);
        // SAFETY: both handles are live, and the memory is the caller's promise.
        self.cuda.queue(|api, stream| unsafe { (api.launch_graph)(executable, stream) })
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        let executable = ptr::with_exposed_provenance_mut(self.executable);
        // SAFETY: the handle is live, and the driver keeps what a queued launch still needs.
        let _ = self.cuda.call(|api| unsafe { (api.destroy_executable)(executable) });
    }
}
