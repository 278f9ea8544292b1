//! Times requests and follows peak memory, for `voxlet bench` and `voxlet doctor --check`.

mod memory;
mod work;

pub use memory::{GpuMemoryMonitor, peak_host_bytes};
pub use work::{SECONDS, TEXT, Timing, Work, built_in_voice, cpu_seconds};
