//! Silero VAD's network as matrix products, which take a fifth of the time of its published graph.
//!
//! That graph convolves each step by itself, over four positions or fewer. Here a layer is one
//! product for all the steps of a run. It is rebuilt as it loads, so that every stored copy gains.
//!
//! The published graph starts with a Fourier transform, as a convolution. This one takes the result:
//! `spectra` is `[steps * 4, 3 * 129]`, each frame's magnitudes between those of its neighbours.
//! The LSTM's state (`h` and `c`, then `hn` and `cn`) and `speech_probs` are as published.

use anyhow::{Context, Result};
use ndarray::{Array2, Array3, s};
use prost::Message;

use crate::runtime::onnx::{
    Attribute, FP32, GraphProto, ModelProto, NodeProto, Tensor, ValueInfoProto,
};

/// The frames of a step's spectrogram.
const FRAMES: usize = 4;
/// The strides of the convolutions after the first. All four have three taps, and pad by one.
const STRIDES: [usize; 3] = [2, 2, 1];
const HIDDEN: usize = 128;

/// Takes the published graph, and gives an equal one.
pub fn as_matmuls(published: &[u8]) -> Result<Vec<u8>> {
    let mut model = ModelProto::decode(published)?;
    let published = model.graph.take().context("it has no graph")?;
    let weights = published.initializers.iter().map(|bytes| Tensor::decode(&bytes[..]));
    let mut graph = Builder { weights: weights.collect::<Result<_, _>>()?, graph: <_>::default() };

    // The first convolution's input is already unfolded.
    let (kernel, bias) = graph.convolution("encoder.0")?;
    let mut x = graph.dense("spectra", flattened(&kernel)?, bias, "Relu");
    x = graph.reshape(&x, &[FRAMES * kernel.dim().0]);
    let mut length = FRAMES;
    for (layer, stride) in (1..).zip(STRIDES) {
        let (kernel, bias) = graph.convolution(&format!("encoder.{layer}"))?;
        let matrix = banded(&kernel, length, stride);
        length = length.div_ceil(stride);
        x = graph.dense(&x, matrix, bias.repeat(length), "Relu");
    }
    x = graph.reshape(&x, &[1, HIDDEN]);
    x = graph.lstm(&x, &published)?;
    x = graph.op("Relu", &[&x]);
    x = graph.reshape(&x, &[HIDDEN]);
    let (kernel, bias) = graph.convolution("output")?;
    x = graph.dense(&x, flattened(&kernel)?, bias, "Sigmoid");
    graph.graph.nodes.push(NodeProto::new("Identity", &[&x], "speech_probs"));

    let values = |names: [&str; 3]| names.map(|name| ValueInfoProto::tensor(name, FP32)).into();
    let (inputs, outputs) = (values(["spectra", "h", "c"]), values(["speech_probs", "hn", "cn"]));
    model.graph = Some(GraphProto { name: published.name, inputs, outputs, ..graph.graph });
    Ok(model.encode_to_vec())
}

/// A kernel, `[out, in, taps]`, as the matrix `[taps * in, out]`.
fn flattened(kernel: &Array3<f32>) -> Result<Array2<f32>> {
    let (outputs, inputs, taps) = kernel.dim();
    Ok(kernel.t().to_shape((taps * inputs, outputs))?.into_owned())
}

/// The matrix that convolves `length` positions at once: `[length * in, length / stride * out]`.
fn banded(kernel: &Array3<f32>, length: usize, stride: usize) -> Array2<f32> {
    let (outputs, inputs, taps) = kernel.dim();
    let mut matrix = Array2::zeros((length * inputs, length.div_ceil(stride) * outputs));
    for (to, centre) in (0..length).step_by(stride).enumerate() {
        for tap in 0..taps {
            if let Some(from) = (centre + tap).checked_sub(taps / 2).filter(|from| *from < length) {
                let (rows, columns) = (from * inputs, to * outputs);
                let mut band =
                    matrix.slice_mut(s![rows..rows + inputs, columns..columns + outputs]);
                band.assign(&kernel.slice(s![.., .., tap]).t());
            }
        }
    }
    matrix
}

/// Its methods give the name of their result.
struct Builder {
    /// The published graph's.
    weights: Vec<Tensor>,
    graph: GraphProto,
}

impl Builder {
    fn weight(&self, name: &str) -> Result<&Tensor> {
        let found = self.weights.iter().find(|weight| weight.name == name);
        found.with_context(|| format!("it has no weight {name}"))
    }

    /// A published convolution's kernel and bias.
    fn convolution(&self, name: &str) -> Result<(Array3<f32>, Vec<f32>)> {
        let kernel = self.weight(&format!("{name}.weight"))?.floats()?.into_dimensionality()?;
        Ok((kernel, self.weight(&format!("{name}.bias"))?.floats()?.into_iter().collect()))
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        let name = format!("constant.{}", self.graph.initializers.len());
        self.graph.initializers.push(Tensor { name: name.clone(), ..tensor }.encode_to_vec());
        name
    }

    fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        let output = format!("value.{}", self.graph.nodes.len());
        self.graph.nodes.push(NodeProto::new(op, inputs, &output));
        output
    }

    fn dense(&mut self, x: &str, matrix: Array2<f32>, bias: Vec<f32>, activation: &str) -> String {
        let matrix = self.constant(Tensor::of_floats(matrix.shape(), &matrix));
        let bias = self.constant(Tensor::of_floats(&[bias.len()], &bias));
        let sum = self.op("Gemm", &[x, &matrix, &bias]);
        self.op(activation, &[&sum])
    }

    /// To as many rows of this shape as it holds.
    fn reshape(&mut self, x: &str, row: &[usize]) -> String {
        let shape = Vec::from_iter([-1].into_iter().chain(row.iter().map(|&size| size as i64)));
        let shape = self.constant(Tensor::of_integers(&shape));
        self.op("Reshape", &[x, &shape])
    }

    fn lstm(&mut self, x: &str, published: &GraphProto) -> Result<String> {
        let node = published.nodes.iter().find(|node| node.op_type == "LSTM");
        let names = node.and_then(|node| node.inputs.get(1..4)).context("it has no LSTM")?;
        let mut weights = Vec::new();
        for name in names {
            weights.push(self.constant(self.weight(name)?.clone()));
        }
        let inputs = [x, &weights[0], &weights[1], &weights[2], "", "h", "c"];
        self.graph.nodes.push(NodeProto {
            outputs: ["states", "hn", "cn"].map(String::from).into(),
            attributes: vec![Attribute::of_integer("hidden_size", HIDDEN as i64)],
            ..NodeProto::new("LSTM", &inputs, "")
        });
        Ok("states".into())
    }
}
