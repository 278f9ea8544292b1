//! Peak memory, as the driver and the kernel report it.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::config::Config;
use crate::load::Host;
use crate::runtime::Cuda;

const POLL: Duration = Duration::from_millis(20);

/// Tracks peak GPU memory, as the drop in free memory from that with an idle CUDA context. Other
/// processes on the GPU count too.
pub struct GpuMemoryMonitor {
    pub name: String,
    cuda: Cuda,
    idle: u64,
    least: u64,
    polling: Option<(Sender<()>, JoinHandle<u64>)>,
}

impl GpuMemoryMonitor {
    /// Call it before anything is loaded. `None` when no GPU will be used.
    pub fn start(config: &Config) -> Option<Self> {
        let (cuda, gpu, _) = Host::find_gpu(config).ok()?;
        let (idle, (stop, stopped)) = (free(cuda), channel());
        let thread = std::thread::spawn(move || {
            let mut least = idle;
            while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                least = least.min(free(cuda));
            }
            least
        });
        Some(Self { name: gpu.name, cuda, idle, least: idle, polling: Some((stop, thread)) })
    }

    /// Call it before timed work, because polling the driver delays other CUDA calls. No peak is
    /// missed: the timed work repeats work that was polled, and an arena that grows meanwhile is
    /// still that large at the last reading.
    pub fn stop_polling(&mut self) {
        if let Some((stop, thread)) = self.polling.take() {
            drop(stop);
            self.least = thread.join().unwrap_or(self.least);
        }
    }

    pub fn finish(mut self) -> u64 {
        self.stop_polling();
        self.idle - self.least.min(free(self.cuda))
    }
}

fn free(cuda: Cuda) -> u64 {
    cuda.memory().map_or(u64::MAX, |(free, _)| free)
}

/// This process's largest resident set.
pub fn peak_host_bytes() -> Option<u64> {
    let status: procfs_core::process::Status =
        procfs_core::FromRead::from_file("/proc/self/status").ok()?;
    Some(status.vmhwm? * 1024)
}
