//! Runs a bundle's graphs: providers, device memory, the KV cache and sampling.
//!
//! This is the only module that names `ort`. `unsafe` is confined to four of its files: `cuda`
//! (the driver), `memory` (raw buffers), `binding` (tensors over those buffers) and `library`
//! (loading shared libraries).

mod binding;
mod cache;
mod call;
mod census;
mod cuda;
mod decoder;
mod feeds;
mod graph;
mod head;
mod library;
mod loader;
mod matrix;
mod memory;
mod observer;
mod probe;
mod profile;
mod providers;
mod replay;
mod resident;
mod sampler;
mod session;
mod table;
#[cfg(test)]
mod tests;

pub use call::{Call, Outputs};
pub use cuda::Cuda;
pub use decoder::{Decoder, Embeddings};
pub use graph::Graph;
pub use head::Head;
pub use library::{Runtime, set_process_environment};
pub use loader::Loader;
pub use matrix::{Matrix, Selection};
pub use memory::{Buffer, Device, Element};
pub use observer::{GraphStats, Mode, Observer};
pub use providers::{Plugin, load_tensorrt, plugin_library};
pub use resident::Resident;
pub use sampler::{NonFinite, Sampler, Sampling, argmax, ensure_finite, log_sum_exp, maximum};
pub use table::Table;
