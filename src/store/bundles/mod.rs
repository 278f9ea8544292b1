//! The way from a model's name to a bundle: the catalog, downloads and the exporter.

pub mod bundle;
pub mod catalog;
mod checkpoint;
pub mod edge;
pub mod exporter;
mod hub;
pub mod inventory;
pub mod model;
mod source;
