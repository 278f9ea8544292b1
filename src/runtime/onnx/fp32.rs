//! Turns any graph of a bundle into fp32 for the CPU: as its own reference, or where the GPU has no
//! room for it.
//!
//! The rewritten graph reads the same weight file, so it has exactly the codes, scales and zero
//! points of the original and needs no checkpoint. Only the rounding of activations is gone:
//!
//! - fp16 and bf16 weights, inputs, outputs and casts become fp32.
//! - `MatMulNBits` dequantizes its weights instead of rounding its input to 8 bits.
//! - `DynamicQuantizeMatMul` and `MatMulIntegerToFloat` become a plain `MatMul` with dequantized
//!   weights. The `QuantizeLinear` that feeds the latter passes its input on.

use std::collections::HashSet;

use anyhow::{Result, bail};
use prost::Message;

use super::{Attribute, BF16, FP16, FP32, GraphProto, NodeProto, TensorHeader};

pub(crate) fn rewrite(graph: &mut GraphProto) -> Result<()> {
    let values = graph.inputs.iter_mut().chain(&mut graph.outputs);
    for tensor in values.filter_map(|value| value.kind.as_mut()?.tensor.as_mut()) {
        tensor.element = widened(tensor.element);
    }

    let (mut nodes, mut narrow_weights) = (Vec::new(), HashSet::new());
    for initializer in &graph.initializers {
        let TensorHeader { name, element } = TensorHeader::decode(initializer.as_slice())?;
        if widened(element) != element {
            nodes.push(cast_to_fp32(&name));
            narrow_weights.insert(name);
        }
    }
    for mut node in std::mem::take(&mut graph.nodes) {
        for input in node.inputs.iter_mut().filter(|input| narrow_weights.contains(*input)) {
            *input = fp32_name(input);
        }
        for attribute in &mut node.attributes {
            match (node.op_type.as_str(), attribute.name.as_str()) {
                ("Cast", "to") => attribute.integer = attribute.integer.map(widened),
                ("MatMulNBits", "accuracy_level") => attribute.integer = Some(0),
                _ => {}
            }
        }
        match node.op_type.as_str() {
            "DynamicQuantizeMatMul" => nodes.extend(dequantized_matmul(&node)?),
            "MatMulIntegerToFloat" => {
                // It has the same inputs, and also the scale and the zero point of the first.
                let kept = node.inputs.iter().enumerate().filter(|(at, _)| !matches!(at, 2 | 4));
                node.inputs = kept.map(|(_, input)| input.clone()).collect();
                nodes.extend(dequantized_matmul(&node)?);
            }
            "QuantizeLinear" => {
                node.inputs.truncate(1);
                nodes.push(NodeProto { op_type: "Identity".into(), ..node });
            }
            _ => nodes.push(node),
        }
    }
    graph.nodes = nodes;
    Ok(())
}

/// `x @ (codes * scales) + bias`, with codes `[in, out]` and a scale for each output.
fn dequantized_matmul(quantized: &NodeProto) -> Result<Vec<NodeProto>> {
    let ([x, codes, scales, optional @ ..], [y]) = (&quantized.inputs[..], &quantized.outputs[..])
    else {
        bail!("node {} lacks an input or its output", quantized.name);
    };
    let (weight, unbiased) = (format!("{y}.weight"), format!("{y}.unbiased"));
    Ok(vec![
        cast_to_fp32(codes),
        NodeProto::new("Mul", &[&fp32_name(codes), scales], &weight),
        NodeProto::new("MatMul", &[x, &weight], &unbiased),
        // The first optional input is a zero point, which the exporter never gives.
        match optional.get(1).filter(|bias| !bias.is_empty()) {
            Some(bias) => NodeProto::new("Add", &[&unbiased, bias], y),
            None => NodeProto::new("Identity", &[&unbiased], y),
        },
    ])
}

fn widened(element: i64) -> i64 {
    if matches!(element, FP16 | BF16) { FP32 } else { element }
}

fn fp32_name(weight: &str) -> String {
    format!("{weight}.as_fp32")
}

fn cast_to_fp32(weight: &str) -> NodeProto {
    let to = Attribute::of_integer("to", FP32);
    NodeProto { attributes: vec![to], ..NodeProto::new("Cast", &[weight], &fp32_name(weight)) }
}
