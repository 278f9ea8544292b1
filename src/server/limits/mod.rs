//! One limit for each scarce thing: a model's time, live connections, and memory for uploads.

pub mod admission;
pub mod pressure;
pub mod sessions;
pub mod upload;
