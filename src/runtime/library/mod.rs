//! ONNX Runtime as a shared library: loading it, its providers, and the wording of its messages.

mod environment;
pub mod messages;
mod open;
pub mod providers;

pub use environment::set_process_environment;
pub use open::{
    Runtime, RuntimeFiles, exit_at_once, load_tensorrt, lower_thread_priority, release_of,
};
