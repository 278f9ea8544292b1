//! The ways in which a bundle holds a model's graphs. The exporter's `variant.py` has the same.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::config::{Dtype, Quantize};

/// One way to write a model as graphs. It is spelled like `cpu-fp32-int8-fused`, in manifests too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub on_gpu: bool,
    pub dtype: Dtype,
    pub quantize: Quantize,
    pub form: Form,
}

impl Variant {
    /// The variant that computes the same with ONNX Runtime's operators alone.
    pub fn stock(self) -> Self {
        if self.form == Form::Own { Self { form: Form::Fused, ..self } } else { self }
    }
}

/// The operators that a variant's graphs are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// ONNX Runtime's, with its fused attention.
    Fused,
    /// ONNX Runtime's, with attention as matmuls and a softmax.
    Math,
    /// ONNX's own alone, for TensorRT and plugins.
    Standard,
    /// As `Fused`, with voxlet's own operators wherever they serve.
    Own,
}

/// All the graphs of a variant, or one of them. It is spelled `VARIANT` or `VARIANT/GRAPH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BundlePart {
    pub variant: Variant,
    pub graph: Option<String>,
}

impl BundlePart {
    pub fn graph(variant: Variant, name: &str) -> Self {
        Self { variant, graph: Some(name.to_owned()) }
    }
}

impl From<Variant> for BundlePart {
    fn from(variant: Variant) -> Self {
        Self { variant, graph: None }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = if self.on_gpu { "gpu" } else { "cpu" };
        let form = match self.form {
            Form::Fused => "fused",
            Form::Math => "math",
            Form::Standard => "standard",
            Form::Own => "own",
        };
        write!(f, "{device}-{}-{}-{form}", self.dtype, self.quantize)
    }
}

impl Serialize for Variant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for BundlePart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.graph {
            Some(graph) => write!(f, "{}/{graph}", self.variant),
            None => self.variant.fmt(f),
        }
    }
}
