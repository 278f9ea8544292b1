//! The known-answer test that the kernels must pass before a model uses them.

use anyhow::{Context, Result};
use half::f16;
use half::slice::HalfFloatSliceExt;
use ort::operator::OperatorDomain;
use ort::value::{DynValue, Tensor, TensorElementType};
use prost::Message;

use super::cases::{Case, Fusion, Heads, Input, PositionEncoding};
use super::domain::{self, DOMAIN};
use super::matmul::TILE;
use super::operator::{F16, Launcher};
use super::programs::{GemmBlock, MATVEC_BLOCKS, OwnKernels};
use super::reference::TensorData;
use super::tiling::BLOCKS_PER_SM;
use crate::runtime::library::Runtime;
use crate::runtime::memory::Device;
use crate::runtime::onnx::{
    Attribute, FP16, GraphProto, ModelProto, NodeProto, Opset, ValueInfoProto,
};
use crate::runtime::session::spec::SessionSpec;

/// The largest error that rounding to fp16 explains, as a share of an output's largest value.
pub const TOLERANCE: f32 = 0.005;
/// The test sizes its grids for a GPU this small, so that small matrices reach every kernel.
pub const MULTIPROCESSORS: usize = 2;

impl OwnKernels {
    /// Runs every matmul, codec and encoder kernel, and attention with a model's heads, through ONNX Runtime.
    /// Gives the largest error against plain Rust, to be compared with [`TOLERANCE`].
    pub fn error(
        &'static self,
        runtime: &'static Runtime,
        heads: usize,
        kv_heads: usize,
        size: usize,
    ) -> Result<f32> {
        let cases = load_cases(Heads { count: heads, kv_count: kv_heads, size })?;
        let launcher = Launcher { kernels: self, multiprocessors: MULTIPROCESSORS };
        let spec = SessionSpec::new(runtime, Device::Cuda(self.cuda));
        // On a new thread. When that ends, the model's thread can reuse its CUDA stream.
        let run = || errors(&spec, domain::on_gpu(launcher)?, &cases);
        let errors = std::thread::scope(|scope| scope.spawn(run).join());
        Ok(errors.ok().context("a test kernel crashed")??.into_iter().fold(0.0, f32::max))
    }
}

pub fn load_cases(heads: Heads) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for bits in [16, 8, 4] {
        use Fusion::{Gelu, NormAndSwiglu, NormAndTail, Nothing, Residual};
        let fusion = [NormAndSwiglu, Residual, NormAndTail, Gelu, Nothing];
        for ((tiles, row_tiles), fusion) in
            MATVEC_BLOCKS.into_iter().zip(fusion.into_iter().cycle())
        {
            // An odd width keeps many rows from `gemm`, and has no room for most fusions.
            let (spare, fusion) = if row_tiles == 4 { (1, Gelu) } else { (2, fusion) };
            let outputs = BLOCKS_PER_SM * MULTIPROCESSORS * tiles * TILE - spare;
            cases.push(Case::matmul(bits, [8 * row_tiles - 1, outputs, 288], fusion)?);
        }
        for (block, fusion) in GemmBlock::all(bits).zip(fusion.into_iter().cycle()) {
            // The least that fills such blocks, but for their last two rows and outputs.
            let mut sizes = (1..=16).map(|across| [block.rows() - 2, across * block.outputs() - 2]);
            let is_taken =
                |&size: &_| GemmBlock::for_size(bits, size, MULTIPROCESSORS) == Some(block);
            let [rows, outputs] = sizes.find(is_taken).context("a kernel is never used")?;
            cases.push(Case::matmul(bits, [rows, outputs, 96], fusion)?);
        }
    }
    cases.push(Case::matmul(16, [130, 100, 96], Fusion::Convolution { stride: 1, dilation: 3 })?);
    cases.extend([Case::snake(9, 0, 24)?, Case::snake(9, 4, 24)?, Case::depthwise(9, 24, 7)?]);

    // Other heads keep the stock attention, whose own test covers them.
    if Case::cached_attention(heads, PositionEncoding::Plain, &[0], 1).is_ok() {
        // Two groups show a wrong mapping of heads as well as all of them would.
        let kv_count = heads.kv_count.min(2);
        let heads = Heads { count: heads.count / heads.kv_count * kv_count, kv_count, ..heads };
        for positions in [
            PositionEncoding::Plain,
            PositionEncoding::RotatedHalves,
            PositionEncoding::NormedAndRotatedPairs,
        ] {
            cases.push(Case::cached_attention(heads, positions, &[0, 270, 37], 1)?);
            cases.push(Case::cached_attention(heads, positions, &[21], 40)?);
        }
        cases.push(Case::cross_attention([2, 9, 2, heads.size], 300)?);
    }
    cases.extend([Case::attention([1, 140, 2, 64], true)?, Case::bias_gelu(9, 24)?]);
    cases.extend([Case::relative_attention([2, 70, 2, 128])?, Case::gated_conv([2, 40, 24], 9)?]);
    cases.extend([Case::subsample([2, 6, 4, 1], 16)?, Case::subsample([2, 6, 4, 16], 16)?]);
    cases.extend([Case::silu(9, 24)?, Case::layer_norm(9, 72, 2)?, Case::lstm(&[5, 2, 4], 32)?]);
    cases.push(Case::conv_input(&[270, 9], 8, Input::NormAndSnake)?);
    for input in [Input::LeakyRelu, Input::NormAndLeakyRelu] {
        cases.push(Case::conv_input(&[4, 9], 10, input)?);
    }
    cases.extend([Case::ragged_conv(&[3, 140], 32, 3)?, Case::ragged_attention(&[9, 40], 1, 16)?]);
    Ok(cases)
}

/// Each case's error; infinite for a NaN.
pub fn errors(spec: &SessionSpec, operators: OperatorDomain, cases: &[Case]) -> Result<Vec<f32>> {
    let error = |(case, actual): (&Case, Vec<Vec<f32>>)| {
        let outputs = actual.iter().zip(&case.expected);
        outputs.map(|(actual, expected)| relative_error(actual, expected)).fold(0.0, f32::max)
    };
    Ok(cases.iter().zip(results(spec, operators, cases)?).map(error).collect())
}

/// Runs the cases side by side in one graph, and gives the values of each one's outputs.
pub fn results(
    spec: &SessionSpec,
    operators: OperatorDomain,
    cases: &[Case],
) -> Result<Vec<Vec<Vec<f32>>>> {
    let (model, feeds) = graph_of(cases)?;
    spec.device.enter(|| {
        let builder = spec.builder(false, None)?.with_operators(operators);
        let mut session =
            builder.map_err(ort::Error::<()>::from)?.commit_from_memory(&model.encode_to_vec())?;
        let outputs = session.run(feeds)?;
        let read = |name: String| Ok(outputs[name].try_extract_tensor::<f16>()?.1.to_f32_vec());
        let of_case = |(index, case): (usize, &Case)| {
            (0..case.expected.len()).map(|output| read(format!("{index}.{output}"))).collect()
        };
        cases.iter().enumerate().map(of_case).collect()
    })
}

/// Where `expected` has filler, `actual` may have anything.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    let is_lost = |(actual, expected): (&f32, &f32)| actual.is_nan() && !expected.is_nan();
    if actual.len() != expected.len() || actual.iter().zip(expected).any(is_lost) {
        return f32::INFINITY;
    }
    // `f32::max` passes over NaN.
    let largest = |values: &mut dyn Iterator<Item = f32>| values.map(f32::abs).fold(0.0, f32::max);
    largest(&mut actual.iter().zip(expected).map(|(a, b)| a - b))
        / largest(&mut expected.iter().copied()).max(f32::MIN_POSITIVE)
}

/// The graph, and the values of its inputs. Case N has the inputs `N.NAME` and outputs `N.0` on.
///
/// It is written as a file would be, since ONNX Runtime's model editor takes no custom operators.
fn graph_of(cases: &[Case]) -> Result<(ModelProto, Vec<(String, DynValue)>)> {
    let (mut graph, mut feeds) =
        (GraphProto { name: "cases".into(), ..GraphProto::default() }, Vec::new());
    for (index, case) in cases.iter().enumerate() {
        let mut node = NodeProto {
            op_type: case.operator.into(),
            domain: DOMAIN.into(),
            ..NodeProto::default()
        };
        for &(slot, element) in case.slots {
            let Some(at) = case.shapes.iter().position(|(name, _)| *name == slot) else {
                node.inputs.push(String::new());
                continue;
            };
            let name = format!("{index}.{slot}");
            let number = ort::sys::ONNXTensorElementDataType::from(element) as i64;
            graph.inputs.push(ValueInfoProto::tensor(&name, number));
            feeds.push((
                name.clone(),
                tensor(element, case.shapes[at].1.clone(), &case.values[at].1)?,
            ));
            node.inputs.push(name);
        }
        node.outputs.extend((0..case.expected.len()).map(|output| format!("{index}.{output}")));
        graph.outputs.extend(node.outputs.iter().map(|name| ValueInfoProto::tensor(name, FP16)));
        node.attributes.extend(case.attributes.iter().map(|&(name, value)| match value.fract() {
            0.0 => Attribute::of_integer(name, value as i64),
            _ => Attribute::of_float(name, value as f32),
        }));
        graph.nodes.push(node);
    }
    let opsets =
        [("", 18), (DOMAIN, 1)].map(|(domain, version)| Opset { domain: domain.into(), version });
    Ok((ModelProto { ir_version: 10, graph: Some(graph), opsets: opsets.into() }, feeds))
}

fn tensor(element: TensorElementType, shape: Vec<usize>, values: &TensorData) -> Result<DynValue> {
    Ok(match values {
        TensorData::Floats(values) if element == F16 => {
            let narrow = Vec::from_iter(values.iter().copied().map(f16::from_f32));
            Tensor::from_array((shape, narrow))?.into_dyn()
        }
        TensorData::Floats(values) => Tensor::from_array((shape, values.clone()))?.into_dyn(),
        TensorData::Bytes(values) => Tensor::from_array((shape, values.clone()))?.into_dyn(),
        TensorData::Integers(values) => Tensor::from_array((shape, values.clone()))?.into_dyn(),
    })
}
