//! The operator `voxlet.Conv` for the CPU, whose kernels are the crate `voxlet-convolution`.
//!
//! `export/voxlet_export/integer_conv.py` writes its nodes.

use std::cell::RefCell;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain, OperatorInput,
    OperatorOutput,
};
use ort::value::TensorElementType::{self, Bool, Float32, Int16};
use ort::value::{DynTensorValueType, PrimitiveTensorElementType, ValueRef};
use voxlet_convolution::{
    Activation, InstructionSet, Layer, Norm, Signal, Threads, Weights, convolve,
};

use super::library::Runtime;

/// `x` is `[..., time, channels]`, and the axes before those count its signals. The first four are
/// required, and those from `gain` on, but for `alpha`, have a part for each signal.
const INPUTS: [(&str, TensorElementType); 10] = [
    ("x", Float32),
    ("codes", Int16),
    ("scales", Float32),
    ("bias", Float32),
    ("gain", Float32),
    ("shift", Float32),
    ("alpha", Float32),
    ("mask", Bool),
    ("residual", Float32),
    ("second_residual", Float32),
];

pub fn domain(name: &str, set: InstructionSet) -> Result<OperatorDomain> {
    Ok(OperatorDomain::new(name)?.add(Conv(set))?)
}

struct Conv(InstructionSet);

impl Operator for Conv {
    type Kernel<'node> = BoxedKernel<'node>;

    fn name(&self) -> &str {
        "Conv"
    }

    fn versions(&self) -> std::ops::RangeInclusive<u32> {
        1..=1
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        INPUTS.into_iter().enumerate().map(|(index, (_, element))| match index {
            0..4 => OperatorInput::required(element),
            _ => OperatorInput::optional(element),
        })
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(Float32)]
    }

    fn create_kernel<'node>(&self, node: &KernelContext<'node>) -> ort::Result<BoxedKernel<'node>> {
        let failure = |cause: anyhow::Error| ort::Error::new(format!("voxlet.Conv: {cause:#}"));
        let node = Node::read(self.0, node).context("an attribute is missing or out of range");
        let node = node.map_err(failure)?;
        Ok(Box::new(move |context: &ComputeContext| node.run(context).map_err(failure)))
    }
}

/// A node's attributes, which [`Layer`] describes.
struct Node {
    set: InstructionSet,
    taps: usize,
    is_winograd: bool,
    dilation: usize,
    padding: [usize; 2],
    upsampling: usize,
    crop: [usize; 2],
    epsilon: f32,
    slope: f32,
    scale: f32,
}

impl Node {
    fn read(set: InstructionSet, node: &KernelContext) -> Option<Self> {
        // Bounded, so that no product of sizes overflows.
        let size = |value: i64| u16::try_from(value).ok().map(usize::from);
        let pair = |name| match node.get::<Vec<i64>>(name)?[..] {
            [before, after] => Some([size(before)?, size(after)?]),
            _ => None,
        };
        Some(Self {
            set,
            taps: size(node.get("taps")?)?,
            is_winograd: node.get::<i64>("winograd")? != 0,
            dilation: size(node.get("dilation")?)?,
            padding: pair("padding")?,
            upsampling: size(node.get("upsampling")?)?,
            crop: pair("crop")?,
            epsilon: node.get("epsilon")?,
            slope: node.get("slope")?,
            scale: node.get("scale")?,
        })
    }

    fn run(&self, context: &ComputeContext) -> Result<()> {
        let inputs = Inputs::of(context)?;
        let (outer, time, channels) = match inputs.shape("x") {
            [outer @ .., time, channels @ (1..)] => (outer, *time as usize, *channels as usize),
            shape => bail!("x is {shape:?}, which is no signal"),
        };
        let weights = Weights {
            codes: inputs.whole("codes")?.unwrap_or_default(),
            scales: inputs.whole("scales")?.unwrap_or_default(),
            bias: inputs.whole("bias")?.unwrap_or_default(),
            inputs: channels,
            taps: self.taps,
            is_winograd: self.is_winograd,
        };
        let Self { dilation, padding, upsampling, crop, epsilon, slope, scale, .. } = *self;
        let activation =
            inputs.whole("alpha")?.map_or(Activation::LeakyRelu(slope), Activation::Snake);
        let layer = Layer { weights, activation, dilation, padding, upsampling, crop, scale };

        let [rows, outputs] = layer.result_shape(time);
        let shape = [outer, &[rows as i64, outputs as i64]].concat();
        let mut y = context.output(0, shape)?.context("the output is left out")?;
        let y = y.try_extract_tensor_mut::<f32>()?.1;

        let signals = outer.iter().product::<i64>() as usize;
        let pool = Pool { context, failure: RefCell::default() };
        for (index, y) in y.chunks_mut((rows * outputs).max(1)).enumerate() {
            let part = |name| inputs.part::<f32>(name, index, signals);
            let norm = part("gain")?.zip(part("shift")?);
            let residuals = [part("residual")?, part("second_residual")?];
            let signal = Signal {
                x: part("x")?.unwrap_or_default(),
                mask: inputs.part("mask", index, signals)?,
                norm: norm.map(|(gain, shift)| Norm { gain, shift, epsilon }),
                residuals: &Vec::from_iter(residuals.into_iter().flatten()),
            };
            convolve(self.set, &layer, &signal, y, &pool).map_err(|cause| anyhow!(cause))?;
        }
        pool.failure.into_inner().map_or(Ok(()), |cause| Err(cause.into()))
    }
}

/// The inputs that a node has.
struct Inputs<'a>(Vec<(&'static str, ValueRef<'a, DynTensorValueType>)>);

impl<'a> Inputs<'a> {
    fn of(context: &'a ComputeContext) -> Result<Self> {
        let mut inputs = Vec::new();
        for (index, (name, _)) in INPUTS.into_iter().enumerate().take(context.num_inputs()?) {
            if let Some(input) = context.input(index)? {
                inputs.push((name, input.downcast()?));
            }
        }
        Ok(Self(inputs))
    }

    fn get(&self, name: &str) -> Option<&ValueRef<'a, DynTensorValueType>> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, input)| input)
    }

    fn shape(&self, name: &str) -> &[i64] {
        self.get(name).map_or(&[], |input| input.shape())
    }

    fn whole<T: PrimitiveTensorElementType>(&self, name: &str) -> Result<Option<&[T]>> {
        self.get(name).map(|input| Ok(input.try_extract_tensor()?.1)).transpose()
    }

    /// One of `count` equal parts.
    fn part<T: PrimitiveTensorElementType>(
        &self,
        name: &str,
        index: usize,
        count: usize,
    ) -> Result<Option<&[T]>> {
        let Some(values) = self.whole(name)? else { return Ok(None) };
        ensure!(values.len().is_multiple_of(count), "{name} is not of {count} signals");
        let each = values.len() / count;
        Ok(Some(&values[index * each..][..each]))
    }
}

/// The threads that ONNX Runtime runs its own operators on.
struct Pool<'a> {
    context: &'a ComputeContext,
    failure: RefCell<Option<ort::Error>>,
}

#[allow(unsafe_code)]
// SAFETY: the runtime's pool runs each index once.
unsafe impl Threads for Pool<'_> {
    fn count(&self) -> usize {
        Runtime::loaded().map_or(1, Runtime::threads)
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        // With no number of batches, a thread takes the next task when it is free.
        if let Err(cause) = self.context.par_for(tasks, 0, task) {
            self.failure.replace(Some(cause));
        }
    }
}
