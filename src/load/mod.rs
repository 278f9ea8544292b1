//! Carries out a plan: finds what the machine can run, and opens a bundle's graphs on it.
//!
//! `host` examines the machine for the planner, with `libraries` to find and load ONNX Runtime,
//! TensorRT and plugins. A family gets its graphs from `loader`, which asks `placements` where each
//! runs and what it falls back to, and `sessions` to open it there.

mod host;
mod libraries;
mod loader;
mod placements;
mod profile;
mod sessions;

pub use host::Host;
pub use libraries::load_tensorrt;
pub use loader::Loader;
