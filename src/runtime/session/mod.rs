//! Opens one graph as an ONNX Runtime session, and runs it.

mod binding;
pub mod call;
pub mod graph;
pub mod interrupt;
pub mod profile;
mod replay;
mod runner;
pub mod shared_graph;
pub mod spec;
pub mod thread_bound;
