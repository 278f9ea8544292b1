//! Runs graphs with ONNX Runtime: sessions, device memory, the KV cache and CUDA graphs.
//!
//! It is told what to open by a [`SessionSpec`], and knows nothing of plans, settings or where
//! files are kept. This is the only module that names `ort`. `unsafe` is confined to `cuda` (the
//! driver), `kernels::nvrtc` (the compiler), `memory` (raw buffers), `binding` (tensors over those
//! buffers), `library` (loading shared libraries, their variables, and a thread's priority) and
//! `convolution` (a promise about the runtime's threads).

mod check;
mod convolution;
mod cuda;
mod decoder;
mod kernels;
mod library;
mod matrix;
mod memory;
pub mod onnx;
mod session;
mod table;

pub use check::known_answer::TestModel;
pub use check::observer::{GraphStats, Mode, Observer};
pub use cuda::{Cuda, DeviceInfo};
pub use decoder::head::Head;
pub use decoder::{Decoder, Embeddings};
pub use kernels::{Operators, OwnKernels, TOLERANCE as KERNEL_TOLERANCE};
pub use library::messages::is_unreadable_engine;
pub use library::providers::{Hardware, Options, Plugin, TENSORRT_PROVIDER};
pub use library::{
    Runtime, RuntimeFiles, exit_at_once, load_tensorrt, lower_thread_priority, release_of,
    set_process_environment,
};
pub use matrix::{Matrix, Selection};
pub use memory::{Buffer, Device, Element, keep_little_free_memory, release_free_memory};
pub use session::call::{Call, Outputs};
pub use session::graph::Graph;
pub use session::interrupt::Interrupt;
pub use session::profile::Profile;
pub use session::shared_graph::SharedGraph;
pub use session::spec::{AttentionKernel, Compiler, SessionSpec};
pub use session::thread_bound::{ThreadBound, side_by_side};
pub use table::Table;
