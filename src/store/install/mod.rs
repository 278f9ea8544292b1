//! What voxlet installs beside models: ONNX Runtime, TensorRT and Python packages.

pub mod detector;
pub mod python;
pub mod runtime;
mod shared_object;
pub mod tensorrt;
