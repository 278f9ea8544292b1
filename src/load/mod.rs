//! Carries out a plan: finds what the machine can run, and opens a bundle's graphs on it.
//!
//! `host` examines the machine for the planner: `runtime_choice` loads ONNX Runtime, `libraries`
//! loads TensorRT and plugins, and `kernel_test` finds the kernels that give wrong results here.
//! A family then gets its graphs from `loader`, which asks `placements` where each runs and what it
//! falls back to, and `sessions` to open it there. `ledger` counts the memory of all that is loaded.
//! `helpers` finds and plans the small models that work beside a recogniser.

mod helpers;
mod host;
mod instructions;
mod kernel_test;
mod ledger;
mod libraries;
mod loader;
mod placements;
mod profile;
mod runtime_choice;
mod sessions;

pub use helpers::{configured_diarizer, find_detector, find_diarizer, helper_config, plan_helper};
pub use host::Host;
pub use ledger::{Reservation, loaded_bytes};
pub use libraries::load_tensorrt;
pub use loader::Loader;
pub use runtime_choice::{allows_gpu, keep_gpu_available};
