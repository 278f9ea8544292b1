//! Registers the operators with ONNX Runtime.

use std::marker::PhantomData;

use anyhow::{Context, Result, ensure};
use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, OperatorDomain, OperatorInput, OperatorOutput,
};
use ort::value::{DynTensorValueType, ValueRef, ValueRefMut};

use super::operator::{Address, Addresses, F16, Launcher, Node, Operator, Stream};
use super::{
    attention, bias_gelu, cached_attention, conv_input, cross_attention, depthwise, gated_conv,
    layer_norm, lstm, matmul, silu, snake, subsample,
};
use crate::runtime::memory::address_of;

pub const DOMAIN: &str = "voxlet";

pub fn on_gpu(launcher: Launcher) -> Result<OperatorDomain> {
    domain(Backend::Gpu(launcher))
}

#[cfg(test)]
pub fn on_cpu() -> Result<OperatorDomain> {
    domain(Backend::Cpu)
}

fn domain(place: Backend) -> Result<OperatorDomain> {
    Ok(OperatorDomain::new(DOMAIN)?
        .add(CustomOp::<attention::EncoderAttention>(place, PhantomData))?
        .add(CustomOp::<bias_gelu::BiasGelu>(place, PhantomData))?
        .add(CustomOp::<cached_attention::CachedAttention>(place, PhantomData))?
        .add(CustomOp::<conv_input::ConvInput>(place, PhantomData))?
        .add(CustomOp::<cross_attention::CrossAttention>(place, PhantomData))?
        .add(CustomOp::<depthwise::Depthwise>(place, PhantomData))?
        .add(CustomOp::<gated_conv::GatedConv>(place, PhantomData))?
        .add(CustomOp::<layer_norm::LayerNorm>(place, PhantomData))?
        .add(CustomOp::<lstm::Lstm>(place, PhantomData))?
        .add(CustomOp::<matmul::MatMul>(place, PhantomData))?
        .add(CustomOp::<silu::Silu>(place, PhantomData))?
        .add(CustomOp::<snake::Snake>(place, PhantomData))?
        .add(CustomOp::<subsample::Subsample>(place, PhantomData))?)
}

#[derive(Clone, Copy)]
enum Backend {
    Gpu(Launcher),
    #[cfg(test)]
    Cpu,
}

struct CustomOp<O>(Backend, PhantomData<fn() -> O>);

impl<O: Operator + super::reference::ReferenceOp> ort::operator::Operator for CustomOp<O> {
    type Kernel<'node> = BoxedKernel<'node>;
    const ALIASES: &'static [(u32, u32)] = O::ALIASES;

    fn name(&self) -> &str {
        O::NAME
    }

    fn versions(&self) -> std::ops::RangeInclusive<u32> {
        1..=1
    }

    fn execution_provider_type(&self) -> Option<&str> {
        match self.0 {
            Backend::Gpu(_) => Some("CUDAExecutionProvider"),
            #[cfg(test)]
            Backend::Cpu => None,
        }
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        O::INPUTS.iter().enumerate().map(|(index, &(_, element))| match index {
            0 => OperatorInput::required(element),
            _ => OperatorInput::optional(element),
        })
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        (0..O::OUTPUTS).map(|index| match index {
            0 => OperatorOutput::required(F16),
            _ => OperatorOutput::optional(F16),
        })
    }

    fn create_kernel<'node>(&self, node: &KernelContext<'node>) -> ort::Result<BoxedKernel<'node>> {
        let read = |&name: &&'static str| {
            let integer = node.get::<i64>(name).map(|value| value as f64);
            Some((name, integer.or_else(|| node.get::<f32>(name).map(f64::from))?))
        };
        let (place, attributes) = (self.0, Vec::from_iter(O::ATTRIBUTES.iter().filter_map(read)));
        #[cfg(test)]
        let unpacked = std::cell::OnceCell::new();
        Ok(Box::new(move |context: &ComputeContext| {
            let done = NodeRun::<O>::new(context, &attributes).and_then(|run| match place {
                Backend::Gpu(launcher) => run.launch(launcher, context),
                #[cfg(test)]
                Backend::Cpu => run.compute(&unpacked),
            });
            done.map_err(|cause| ort::Error::new(format!("{DOMAIN}.{}: {cause:#}", O::NAME)))
        }))
    }
}

/// One run of a node, with its outputs allocated.
struct NodeRun<'a, O> {
    operator: O,
    inputs: Vec<(&'static str, ValueRef<'a, DynTensorValueType>)>,
    outputs: Vec<ValueRefMut<'a, DynTensorValueType>>,
}

impl<'a, O: Operator> NodeRun<'a, O> {
    fn new(context: &'a ComputeContext, attributes: &[(&'static str, f64)]) -> Result<Self> {
        // The kernels index with 32 bits.
        let fits = |shape: &Vec<usize>| shape.iter().product::<usize>() <= i32::MAX as usize;
        let (mut inputs, mut shapes) = (Vec::new(), Vec::new());
        for (index, &(name, _)) in O::INPUTS.iter().enumerate().take(context.num_inputs()?) {
            let Some(input) = context.input(index)? else { continue };
            let input = input.downcast::<DynTensorValueType>()?;
            shapes.push((name, Vec::from_iter(input.shape().iter().map(|&size| size as usize))));
            inputs.push((name, input));
        }
        ensure!(shapes.iter().all(|(_, shape)| fits(shape)), "an input is too large");
        let operator = O::new(&Node { attributes, shapes })?;
        let mut outputs = Vec::new();
        for shape in operator.output_shapes().into_iter().take(context.num_outputs()?) {
            ensure!(fits(&shape), "an output is too large");
            let output = context.output(outputs.len(), shape)?.context("an output is left out")?;
            outputs.push(output.downcast()?);
        }
        Ok(Self { operator, inputs, outputs })
    }

    fn launch(self, launcher: Launcher, context: &ComputeContext) -> Result<()> {
        let address = |pointer: *const std::ffi::c_void| Address(address_of(pointer.cast()));
        let inputs = self.inputs.iter().map(|(name, input)| (*name, address(input.data_ptr())));
        let outputs = self.outputs.iter().map(|output| address(output.data_ptr()));
        let handle = context.stream()?.map_or(0, |stream| stream.as_ptr().expose_provenance());
        let addresses = Addresses { inputs: inputs.collect(), outputs: outputs.collect() };
        self.operator.launch(&addresses, &Stream { launcher, handle })
    }
}

#[cfg(test)]
impl<O: Operator + super::reference::ReferenceOp> NodeRun<'_, O> {
    fn compute(mut self, unpacked: &std::cell::OnceCell<ndarray::Array2<f32>>) -> Result<()> {
        use half::slice::HalfFloatSliceExt;

        use super::operator::{F32, I32, U8};
        use super::reference::{Inputs, TensorData};

        let mut values = Vec::new();
        for (name, input) in &self.inputs {
            let read = match *input.data_type() {
                U8 => TensorData::Bytes(input.try_extract_tensor()?.1.to_vec()),
                I32 => TensorData::Integers(input.try_extract_tensor()?.1.to_vec()),
                F32 => TensorData::Floats(input.try_extract_tensor()?.1.to_vec()),
                _ => TensorData::Floats(input.try_extract_tensor::<half::f16>()?.1.to_f32_vec()),
            };
            values.push((*name, read));
        }
        let results = self.operator.reference(&Inputs { values: &values, unpacked })?;
        for (output, result) in self.outputs.iter_mut().zip(results) {
            output.try_extract_tensor_mut::<half::f16>()?.1.convert_from_f32_slice(&result);
        }
        Ok(())
    }
}
