//! Runs graphs with ONNX Runtime: sessions, device memory, the KV cache and CUDA graphs.
//!
//! It is told what to open by a [`SessionSpec`], and knows nothing of plans, settings or where
//! files are kept. This is the only module that names `ort`. `unsafe` is confined to `cuda` (the
//! driver), `kernels::nvrtc` (the compiler), `memory` (raw buffers), `binding` (tensors over those
//! buffers) and `library` (loading shared libraries, and a thread's priority).

mod binding;
mod cache;
mod call;
mod contexts;
mod cuda;
mod decoder;
mod feeds;
mod fp32;
mod graph;
mod head;
mod interrupt;
mod kernels;
mod known_answer;
mod library;
mod matrix;
mod memory;
mod messages;
mod observer;
mod onnx;
mod probe;
mod profile;
mod providers;
mod replay;
mod runner;
mod session;
mod shared_graph;
mod silero;
mod table;
#[cfg(test)]
mod tests;
mod thread_bound;

pub use call::{Call, Outputs};
pub use cuda::{Cuda, DeviceInfo};
pub use decoder::{Decoder, Embeddings};
pub use graph::Graph;
pub use head::Head;
pub use interrupt::Interrupt;
pub use kernels::{Operators, OwnKernels, TOLERANCE as KERNEL_TOLERANCE};
pub use known_answer::TestModel;
pub use library::{
    Runtime, RuntimeFiles, load_tensorrt, lower_thread_priority, release_of,
    set_process_environment,
};
pub use matrix::{Matrix, Selection};
pub use memory::{Buffer, Device, Element, keep_little_free_memory, release_free_memory};
pub use messages::is_unreadable_engine;
pub use observer::{GraphStats, Mode, Observer};
pub use profile::Profile;
pub use providers::{Hardware, Options, Plugin, TENSORRT_PROVIDER};
pub use session::{AttentionKernel, Compiler, SessionSpec};
pub use shared_graph::SharedGraph;
pub use silero::silero_as_matmuls;
pub use table::Table;
pub use thread_bound::{ThreadBound, side_by_side};
