//! What voxlet installs beside models: ONNX Runtime, TensorRT and Python packages.

pub mod engines;
pub mod environment;
pub mod exporter_packages;
pub mod python;
pub mod runtime;
pub mod tensorrt;
