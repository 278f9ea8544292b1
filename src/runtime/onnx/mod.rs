//! The fields of `onnx.proto` that a bundle's graphs use.
//!
//! What voxlet never rewrites stays encoded. The types of inner values are dropped, so that ONNX
//! Runtime infers them anew.

pub(super) mod fp32;

use anyhow::{Result, ensure};
use ndarray::ArrayD;
use prost::Message;

/// ONNX's numbers for element types.
pub const FP32: i64 = 1;
pub const INT64: i64 = 7;
pub const FP16: i64 = 10;
pub const BF16: i64 = 16;

#[derive(Message)]
pub struct ModelProto {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(message, optional, tag = 7)]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = 8)]
    pub opsets: Vec<Opset>,
}

#[derive(Message)]
pub struct Opset {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub struct GraphProto {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<NodeProto>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(bytes, repeated, tag = 5)]
    pub initializers: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<ValueInfoProto>,
}

#[derive(Message)]
pub struct NodeProto {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub op_type: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
}

impl NodeProto {
    pub fn new(op_type: &str, inputs: &[&str], output: &str) -> Self {
        Self {
            inputs: inputs.iter().map(|&input| input.to_owned()).collect(),
            outputs: vec![output.to_owned()],
            op_type: op_type.to_owned(),
            ..Self::default()
        }
    }
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, optional, tag = 2)]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    pub integer: Option<i64>,
    #[prost(bytes, optional, tag = 4)]
    pub text: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = 5)]
    pub tensor: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = 6)]
    pub subgraph: Option<Vec<u8>>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub integers: Vec<i64>,
    #[prost(bytes, repeated, tag = 9)]
    pub texts: Vec<Vec<u8>>,
    #[prost(int32, tag = 20)]
    pub kind: i32,
}

impl Attribute {
    pub fn of_float(name: &str, value: f32) -> Self {
        Self { name: name.into(), kind: 1, float: Some(value), ..Self::default() }
    }

    pub fn of_integer(name: &str, value: i64) -> Self {
        Self { name: name.into(), kind: 2, integer: Some(value), ..Self::default() }
    }
}

#[derive(Message)]
pub struct TensorHeader {
    #[prost(int64, tag = 2)]
    pub element: i64,
    #[prost(string, tag = 8)]
    pub name: String,
}

/// An initializer that holds its values, as little-endian bytes.
#[derive(Clone, Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int64, tag = 2)]
    pub element: i64,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes, tag = 9)]
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn of_floats<'a>(shape: &[usize], values: impl IntoIterator<Item = &'a f32>) -> Self {
        let bytes = values.into_iter().flat_map(|value| value.to_le_bytes()).collect();
        let shape = shape.iter().map(|&size| size as i64).collect();
        Self { shape, element: FP32, bytes, ..Self::default() }
    }

    pub fn of_integers(values: &[i64]) -> Self {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self { shape: vec![values.len() as i64], element: INT64, bytes, ..Self::default() }
    }

    pub fn floats(&self) -> Result<ArrayD<f32>> {
        ensure!(self.element == FP32, "{} is not in fp32", self.name);
        let shape = Vec::from_iter(self.shape.iter().map(|&size| size as usize));
        let values = self.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
        Ok(ArrayD::from_shape_vec(shape, values.collect())?)
    }
}

#[derive(Message)]
pub struct ValueInfoProto {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub kind: Option<ValueType>,
}

impl ValueInfoProto {
    /// A tensor of any shape.
    pub fn tensor(name: &str, element: i64) -> Self {
        let tensor = Some(TensorType { element, shape: None });
        Self { name: name.into(), kind: Some(ValueType { tensor }) }
    }

    pub fn forget_shape(&mut self) {
        if let Some(ValueType { tensor: Some(tensor) }) = &mut self.kind {
            tensor.shape = None;
        }
    }
}

#[derive(Message)]
pub struct ValueType {
    #[prost(message, optional, tag = 1)]
    pub tensor: Option<TensorType>,
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int64, tag = 1)]
    pub element: i64,
    #[prost(bytes, optional, tag = 2)]
    pub shape: Option<Vec<u8>>,
}
