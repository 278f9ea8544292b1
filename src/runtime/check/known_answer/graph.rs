//! Builds the test decoder, with the inputs, outputs and attention nodes that
//! `export/voxlet_export/decoder.py` gives a real one.
//!
//! Change both together.

use anyhow::Result;
use ort::editor::{Graph, Model, Node, ONNX_DOMAIN, Opset};
use ort::memory::Allocator;
use ort::operator::Attribute;
use ort::value::{
    Outlet, PrimitiveTensorElementType, Shape, SymbolicDimensions, Tensor, ValueType,
};

use super::model::{CAPACITY, Layer, Rotary, TestModel};
use crate::runtime::memory::Element;

const MICROSOFT_DOMAIN: &str = "com.microsoft";

/// The name of a tensor in the graph.
type TensorName = String;

pub fn build(model: &TestModel) -> Result<Model> {
    let mut g = GraphBuilder::new(*model)?;
    let (width, kv_heads, size) = (model.width(), model.kv_heads, model.head_size);
    let dims = ["batch", "length", &width.to_string()];
    let cache_dims = ["batch", &kv_heads.to_string(), "capacity", &size.to_string()];
    g.inputs.push(outlet("embeddings", Element::F32, &dims));
    g.outputs.push(outlet("hidden", Element::F32, &dims));
    let x = g.cast("embeddings", model.element)?;
    let angles = model.angles();
    for (name, function) in [("cos", f32::cos as fn(f32) -> f32), ("sin", f32::sin)] {
        let table = g.constant(angles.shape(), angles.iter().copied().map(function))?;
        g.node("Cast", &[&table], &[name], [to(model.element)?])?;
    }
    if model.fused {
        g.add_lengths()
    } else {
        g.add_positions()?
    }

    let mut sum: Option<TensorName> = None;
    for (index, layer) in model.layers().iter().enumerate() {
        let past = ["key", "value"].map(|kind| format!("{kind}.{index}"));
        let present = past.each_ref().map(|name| format!("{name}.out"));
        g.inputs.extend(past.iter().map(|name| outlet(name, model.element, &cache_dims)));
        g.outputs.extend(present.iter().map(|name| outlet(name, model.element, &cache_dims)));
        let columns = g.ints(layer.columns.iter().map(|&column| column as i64))?;
        let joined = g.op("Gather", &[&x, &columns], [Attribute::new("axis", 2i64)?])?;
        let mixed = match model.fused {
            true => g.fused_attention(layer, &joined, &past, &present)?,
            false => g.math_attention(layer, &joined, &past, &present)?,
        };
        sum = Some(match sum {
            Some(sum) => g.op("Add", &[&sum, &mixed], [])?,
            None => mixed,
        });
    }
    g.node("Cast", &[&sum.unwrap_or(x)], &["hidden"], [to(Element::F32)?])?;
    g.finish()
}

/// The two forms of attention. Each takes `joined [batch, length, queries + keys + values]` and the
/// names of a layer's cache tensors, and gives `[batch, length, width]`.
impl GraphBuilder {
    fn add_lengths(&mut self) {
        self.inputs.push(outlet("last_position", Element::I32, &["batch"]));
        self.inputs.push(outlet("total_length", Element::I32, &["1"]));
    }

    fn fused_attention(
        &mut self,
        layer: &Layer,
        joined: &str,
        past: &[TensorName; 2],
        present: &[TensorName; 2],
    ) -> Result<TensorName> {
        let [queries, keys, values] = match layer.packed {
            true => [joined.to_owned(), TensorName::new(), TensorName::new()],
            false => self.split(joined)?,
        };
        let mut inputs: Vec<&str> =
            vec![&queries, &keys, &values, &past[0], &past[1], "last_position", "total_length"];
        inputs.extend(layer.rotary.iter().flat_map(|_| ["cos", "sin"]));
        let attributes = [
            Attribute::new("num_heads", self.model.heads as i64)?,
            Attribute::new("kv_num_heads", self.model.kv_heads as i64)?,
            Attribute::new("do_rotary", i64::from(layer.rotary.is_some()))?,
            Attribute::new("rotary_interleaved", is_interleaved(layer))?,
        ];
        let mixed = self.new_name();
        let outputs = [&*mixed, &present[0], &present[1]];
        self.node("ms.GroupQueryAttention", &inputs, &outputs, attributes)?;
        Ok(mixed)
    }

    /// Adds `positions`, and from it `mask [batch, 1, length * group, capacity]` and the cache
    /// position of each new key and value, `targets [batch, kv_heads, length, head_size]`.
    fn add_positions(&mut self) -> Result<()> {
        let TestModel { heads, kv_heads, head_size, .. } = self.model;
        self.inputs.push(outlet("positions", Element::I64, &["batch", "length"]));
        let positions = self.reshape("positions", [0, 1, -1, 1])?;
        let zeros = self.constant(&[kv_heads, 1, head_size], std::iter::repeat(0i64))?;
        self.node("Add", &[&positions, &zeros], &["targets"], [])?;

        let axes = [Attribute::new("start", 2i64)?, Attribute::new("end", 3i64)?];
        let (capacity, zero) = (self.op("Shape", &["key.0"], axes)?, self.ints([0])?);
        let columns = self.constant(&[CAPACITY], (0..CAPACITY).map(|column| column as f32))?;
        let columns = self.op("Slice", &[&columns, &zero, &capacity, &zero], [])?;
        let group = self.constant(&[heads / kv_heads], std::iter::repeat(0f32))?;
        let rows = self.cast("positions", Element::F32)?;
        let rows = self.reshape(&rows, [0, -1, 1])?;
        let rows = self.op("Add", &[&rows, &group], [])?;
        let rows = self.reshape(&rows, [0, 1, -1, 1])?;
        let follows = self.op("Less", &[&rows, &columns], [])?;
        let (hide, show) =
            (self.constant(&[1], [f32::NEG_INFINITY])?, self.constant(&[1], [0f32])?);
        self.node("Where", &[&follows, &hide, &show], &["mask"], [])
    }

    fn math_attention(
        &mut self,
        layer: &Layer,
        joined: &str,
        past: &[TensorName; 2],
        present: &[TensorName; 2],
    ) -> Result<TensorName> {
        let TestModel { element, heads, kv_heads, head_size, .. } = self.model;
        let [queries, keys, values] = self.split(joined)?;
        let queries = self.rotate(layer, queries, heads)?;
        let new = [self.rotate(layer, keys, kv_heads)?, values];
        for ((new, past), present) in new.iter().zip(past).zip(present) {
            let (new, axis) = (self.by_head(new, head_size)?, Attribute::new("axis", 2i64)?);
            self.node("ScatterElements", &[past, "targets", &new], &[present], [axis])?;
        }
        // The query heads that share a key head become extra rows.
        let group_width = heads / kv_heads * head_size;
        let rows = self.by_head(&queries, group_width)?;
        let rows = self.reshape(&rows, [0, 0, -1, head_size as i64])?;
        // Some models keep their scores in fp32. `packed` means nothing in the math form, so here
        // it selects the layers that test fp32 scores.
        let wide = if layer.packed { Element::F32 } else { element };
        let (rows, keys) = (self.cast(&rows, wide)?, self.cast(&present[0], wide)?);
        let scale = (head_size as f32).sqrt().recip();
        let attributes = [Attribute::new("transB", 1i64)?, Attribute::new("alpha", scale)?];
        let scores = self.op("ms.FusedMatMul", &[&rows, &keys], attributes)?;
        let mask = self.cast("mask", wide)?;
        let scores = self.op("Add", &[&scores, &mask], [])?;
        let weights = self.op("Softmax", &[&scores], [])?;
        let weights = self.cast(&weights, element)?;
        let mixed = self.op("MatMul", &[&weights, &present[1]], [])?;
        let mixed = self.reshape(&mixed, [0, 0, -1, group_width as i64])?;
        let mixed = self.swap_middle_axes(&mixed)?;
        self.reshape(&mixed, [0, 0, -1])
    }

    fn rotate(&mut self, layer: &Layer, x: TensorName, heads: usize) -> Result<TensorName> {
        if layer.rotary.is_none() {
            return Ok(x);
        }
        let attributes = [
            Attribute::new("interleaved", is_interleaved(layer))?,
            Attribute::new("num_heads", heads as i64)?,
            Attribute::new("rotary_embedding_dim", self.model.head_size as i64)?,
        ];
        self.op("ms.RotaryEmbedding", &[&x, "positions", "cos", "sin"], attributes)
    }

    fn split(&mut self, joined: &str) -> Result<[TensorName; 3]> {
        let (width, kv_width) = (self.model.width() as i64, self.model.kv_width() as i64);
        let sizes = self.ints([width, kv_width, kv_width])?;
        let parts = [(); 3].map(|()| self.new_name());
        let names = parts.each_ref().map(String::as_str);
        self.node("Split", &[joined, &sizes], &names, [Attribute::new("axis", -1i64)?])?;
        Ok(parts)
    }

    /// `[batch, length, heads * size]` to `[batch, heads, length, size]`.
    fn by_head(&mut self, x: &str, size: usize) -> Result<TensorName> {
        let x = self.reshape(x, [0, 0, -1, size as i64])?;
        self.swap_middle_axes(&x)
    }

    fn swap_middle_axes(&mut self, x: &str) -> Result<TensorName> {
        self.op("Transpose", &[x], [Attribute::new("perm", vec![0i64, 2, 1, 3])?])
    }
}

struct GraphBuilder {
    model: TestModel,
    graph: Graph,
    inputs: Vec<Outlet>,
    outputs: Vec<Outlet>,
    names: usize,
}

impl GraphBuilder {
    fn new(model: TestModel) -> Result<Self> {
        Ok(Self { model, graph: Graph::new()?, inputs: Vec::new(), outputs: Vec::new(), names: 0 })
    }

    fn new_name(&mut self) -> TensorName {
        self.names += 1;
        format!("tensor.{}", self.names)
    }

    /// `ms.Gelu` is `Gelu` of Microsoft's domain. An empty name leaves an input out.
    fn node(
        &mut self,
        op: &str,
        inputs: &[&str],
        outputs: &[&str],
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> Result<()> {
        let (domain, op) =
            op.strip_prefix("ms.").map_or((ONNX_DOMAIN, op), |op| (MICROSOFT_DOMAIN, op));
        let node =
            Node::new(op, domain, format!("node.{}", outputs[0]), inputs, outputs, attributes)?;
        Ok(self.graph.add_node(node)?)
    }

    fn op(
        &mut self,
        op: &str,
        inputs: &[&str],
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> Result<TensorName> {
        let output = self.new_name();
        self.node(op, inputs, &[&output], attributes)?;
        Ok(output)
    }

    fn constant<T: PrimitiveTensorElementType + std::fmt::Debug>(
        &mut self,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> Result<TensorName> {
        let mut tensor = Tensor::<T>::new(&Allocator::default(), shape)?;
        tensor.extract_tensor_mut().1.iter_mut().zip(values).for_each(|(to, value)| *to = value);
        let name = self.new_name();
        self.graph.add_initializer(&name, tensor, false)?;
        Ok(name)
    }

    fn ints(&mut self, values: impl IntoIterator<Item = i64>) -> Result<TensorName> {
        let values = Vec::from_iter(values);
        self.constant(&[values.len()], values)
    }

    fn cast(&mut self, x: &str, element: Element) -> Result<TensorName> {
        self.op("Cast", &[x], [to(element)?])
    }

    /// 0 keeps a dimension and -1 infers one.
    fn reshape(&mut self, x: &str, dims: impl IntoIterator<Item = i64>) -> Result<TensorName> {
        let dims = self.ints(dims)?;
        self.op("Reshape", &[x, &dims], [])
    }

    fn finish(mut self) -> Result<Model> {
        self.graph.set_inputs(self.inputs)?;
        self.graph.set_outputs(self.outputs)?;
        let mut model =
            Model::new([Opset::new(ONNX_DOMAIN, 18)?, Opset::new(MICROSOFT_DOMAIN, 1)?])?;
        model.set_graph(self.graph)?;
        Ok(model)
    }
}

/// A graph's input or output. Each dimension is a number, or the name of one that varies.
fn outlet(name: &str, element: Element, dims: &[&str]) -> Outlet {
    let shape = Shape::new(dims.iter().map(|dim| dim.parse().unwrap_or(-1)));
    let symbol =
        |dim: &&str| if dim.parse::<i64>().is_ok() { String::new() } else { (*dim).into() };
    let dimension_symbols = SymbolicDimensions::new(dims.iter().map(symbol));
    Outlet::new(name, ValueType::Tensor { ty: element.into(), shape, dimension_symbols })
}

/// The attribute of a `Cast`, which takes ONNX's number for a type.
fn to(element: Element) -> Result<Attribute> {
    let number =
        ort::sys::ONNXTensorElementDataType::from(ort::value::TensorElementType::from(element));
    Ok(Attribute::new("to", number as i64)?)
}

fn is_interleaved(layer: &Layer) -> i64 {
    i64::from(layer.rotary == Some(Rotary::Interleaved))
}
