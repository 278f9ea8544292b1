//! I/O binding over memory that voxlet owns.
//!
//! `ort`'s own `bind_input` copies a tensor that it doesn't own, which would defeat updating the
//! KV cache in place, so tensors are made and bound through the C API.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr::{self, NonNull};

use anyhow::{Context, Result, bail, ensure};
use ort::logging::LogLevel;
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::{IoBinding, RunOptions, Session};
use ort::value::{DynValue, TensorElementType, ValueType};
use ort::{AsPointer, sys};

use super::call::{Call, HostInput, Outputs, Signature, Values};
use crate::runtime::cuda::{Cuda, CudaGraph, Forecast};
use crate::runtime::memory::{Buffer, Device, Element, View, address_of};

/// Calls a function of the C API, inside an `unsafe` block, and gives its status as a `Result`.
macro_rules! ort_call {
    ($function:ident($($argument:expr),*)) => {
        ort::Error::result_from_status((ort::api().$function)($($argument),*))
    };
}

/// Runs `call` once, and gives each fetched output with the type that it had in the graph.
pub fn run_once(
    session: &mut Session,
    options: &RunOptions,
    call: &Call,
) -> Result<Vec<(Element, Values)>> {
    let mut binding = Binding::new(session)?;
    call.fetches.iter().try_for_each(|name| binding.host_output(name))?;
    call.inputs.iter().try_for_each(|input| binding.host_input(input))?;
    binding.views(call)?;
    // SAFETY: `call` borrows everything that was bound.
    unsafe { binding.run(session, options)? };
    binding.fetch(call.fetches.len())
}

/// A call as a CUDA graph. Its host inputs and outputs pass through buffers of its own, so that
/// every address is the same on each run. It must not outlive its session.
pub struct RecordedCall {
    cuda: Cuda,
    graph: CudaGraph,
    signature: Signature,
    inputs: Vec<Buffer>,
    outputs: Vec<(Element, Vec<usize>, Buffer)>,
    /// Of the wait for the outputs.
    wait: Forecast,
}

impl RecordedCall {
    /// `fetched` is what [`run_once`] gave for this call, and supplies the outputs' shapes.
    pub fn new(
        session: &mut Session,
        cuda: Cuda,
        call: &Call,
        fetched: &[(Element, Values)],
    ) -> Result<Self> {
        let device = Device::Cuda(cuda);
        let mut binding = Binding::new(session)?;
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for input in &call.inputs {
            let home = if input.stays_on_host { Device::Cpu } else { device };
            let buffer = Buffer::zeroed(home, input.bytes.len())?;
            binding.input(input.name, &buffer.view(0, input.element, &input.shape)?)?;
            inputs.push(buffer);
        }
        for (name, (element, values)) in call.fetches.iter().zip(fetched) {
            let shape = values.shape().to_vec();
            let buffer =
                Buffer::for_results(device, shape.iter().product::<usize>() * element.bytes())?;
            binding.output(name, &buffer.view(0, *element, &shape)?)?;
            outputs.push((*element, shape, buffer));
        }
        binding.views(call)?;
        // Kernels are launched with the values of the inputs that stay on the host.
        upload(&inputs, call)?;
        let mut options = run_options()?;
        options.set("disable_synchronize_execution_providers", "1")?;
        // SAFETY: `call` borrows its views, and the buffers are here.
        let graph = cuda.capture(|| unsafe { binding.run(session, &options) })?;
        let (signature, wait) = (call.signature(), Forecast::default());
        Ok(Self { cuda, graph, signature, inputs, outputs, wait })
    }

    /// Waits only for outputs that the host reads, and so may return while the graph still runs.
    pub fn replay(&mut self, call: &Call) -> Result<Outputs> {
        ensure!(call.signature() == self.signature, "a CUDA graph was given other tensors");
        upload(&self.inputs, call)?;
        // SAFETY: `self` owns its buffers, `call` borrows views of the same places as before, and the
        // session's arena never shrinks. The driver waits for the run before it frees memory.
        unsafe { self.graph.launch()? };
        if !self.outputs.is_empty() {
            self.cuda.finish_as_forecast(&mut self.wait)?;
        }
        let outputs = self.outputs.iter();
        let values = outputs.map(|(element, shape, it)| Values::of(&it.view(0, *element, shape)?));
        Ok(Outputs::of(call, values.collect::<Result<Vec<_>>>()?))
    }
}

/// Copies a call's host inputs to their buffers.
fn upload(buffers: &[Buffer], call: &Call) -> Result<()> {
    let mut inputs = buffers.iter().zip(&call.inputs);
    inputs.try_for_each(|(to, input)| to.view(0, input.element, &input.shape)?.write(input.bytes))
}

/// The options of every run.
pub fn run_options() -> Result<RunOptions> {
    let mut options = RunOptions::new()?;
    // The runtime itself captures nothing.
    options.set("gpu_graph_id", "-1")?;
    // A session whose nodes were counted logs verbosely, and its runs would too.
    options.set_log_level(LogLevel::Warning)?;
    Ok(options)
}

/// The inputs and outputs of a run. It holds addresses, not borrows.
struct Binding {
    inner: IoBinding,
}

impl Binding {
    fn new(session: &Session) -> Result<Self> {
        Ok(Self { inner: session.create_binding()? })
    }

    fn views(&mut self, call: &Call) -> Result<()> {
        call.reads.iter().try_for_each(|(name, view)| self.input(name, view))?;
        call.writes.iter().try_for_each(|(name, view)| self.output(name, view))
    }

    fn host_input(&mut self, input: &HostInput) -> Result<()> {
        let expected = input.shape.iter().product::<usize>() * input.element.bytes();
        ensure!(input.bytes.len() == expected, "{} doesn't fill {:?}", input.name, input.shape);
        let address = address_of(input.bytes.as_ptr());
        let tensor = Tensor::over(Device::Cpu, address, input.element, &input.shape)?;
        self.bind_input(input.name, &tensor)
    }

    fn input(&mut self, name: &str, view: &View) -> Result<()> {
        self.bind_input(name, &Tensor::over(view.device, view.address, view.element, &view.shape)?)
    }

    fn output(&mut self, name: &str, view: &View) -> Result<()> {
        let tensor = Tensor::over(view.device, view.address, view.element, &view.shape)?;
        let name = CString::new(name)?;
        // SAFETY: all three pointers are live, and the binding keeps its own copy of the value.
        unsafe { ort_call!(BindOutput(self.inner.ptr_mut(), name.as_ptr(), tensor.0))? };
        Ok(())
    }

    /// Binds an output that the runtime allocates on the host.
    fn host_output(&mut self, name: &str) -> Result<()> {
        self.inner.bind_output_to_device(name, &memory_info(Device::Cpu)?)?;
        Ok(())
    }

    /// # Safety
    /// All the memory that was bound is still allocated.
    unsafe fn run(&self, session: &mut Session, options: &RunOptions) -> Result<()> {
        // SAFETY: the caller's promise; the session is borrowed exclusively.
        unsafe { ort_call!(RunWithBinding(session.ptr_mut(), options.ptr(), self.inner.ptr()))? };
        Ok(())
    }

    /// After a run, the first `count` outputs, which must be host outputs.
    fn fetch(&self, count: usize) -> Result<Vec<(Element, Values)>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let allocator = Allocator::default();
        let (mut list, mut listed) = (ptr::null_mut(), 0);
        // SAFETY: the runtime allocates a list of `listed` new values. Each is ours to release,
        // and the list is ours to free.
        let tensors: Vec<Tensor> = unsafe {
            let from = allocator.ptr().cast_mut();
            ort_call!(GetBoundOutputValues(self.inner.ptr(), from, &mut list, &mut listed))?;
            let tensors = (0..listed).map(|index| Tensor(*list.add(index))).collect();
            allocator.free(list);
            tensors
        };
        tensors.into_iter().take(count).map(|tensor| tensor.read(&allocator)).collect()
    }

    fn bind_input(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let name = CString::new(name)?;
        // SAFETY: all three pointers are live, and so is the tensor's memory, which the runtime
        // copies now if the graph wants it on another device.
        unsafe { ort_call!(BindInput(self.inner.ptr_mut(), name.as_ptr(), tensor.0))? };
        Ok(())
    }
}

/// An `OrtValue` that is released when dropped.
struct Tensor(*mut sys::OrtValue);

impl Tensor {
    fn over(device: Device, address: u64, element: Element, shape: &[usize]) -> Result<Self> {
        let info = memory_info(device)?;
        let dims: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        let mut value = ptr::null_mut();
        // SAFETY: this records the address and doesn't read it.
        unsafe {
            ort_call!(CreateTensorWithDataAsOrtValue(
                info.ptr(),
                ptr::with_exposed_provenance_mut(address as usize),
                shape.iter().product::<usize>() * element.bytes(),
                dims.as_ptr(),
                dims.len(),
                TensorElementType::from(element).into(),
                &mut value
            ))?;
        }
        Ok(Self(value))
    }

    fn read(mut self, allocator: &Allocator) -> Result<(Element, Values)> {
        let owned = NonNull::new(std::mem::take(&mut self.0)).context("an output is missing")?;
        // SAFETY: the value is live, and `self` has given it up.
        let mut value: DynValue = unsafe { DynValue::from_ptr(owned, Some(allocator)) };
        let (element, shape) = describe(value.dtype())?;
        let values = Values::read(element, &shape, |bytes| {
            let mut data = ptr::null_mut();
            // SAFETY: a host output of this type and shape holds exactly these bytes.
            unsafe {
                ort_call!(GetTensorMutableData(value.ptr_mut(), &mut data))?;
                if !bytes.is_empty() {
                    data.cast::<u8>().copy_to(bytes.as_mut_ptr(), bytes.len());
                }
            }
            Ok(())
        })?;
        Ok((element, values))
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: the value is ours or null, which the runtime ignores.
        unsafe { (ort::api().ReleaseValue)(self.0) }
    }
}

fn memory_info(device: Device) -> Result<MemoryInfo<'static>> {
    let (kind, ordinal) = match device {
        Device::Cpu => (AllocationDevice::CPU, 0),
        Device::Cuda(cuda) => (AllocationDevice::CUDA, cuda.ordinal()),
    };
    Ok(MemoryInfo::new(kind, ordinal, AllocatorType::Device, MemoryType::Default)?)
}

/// A tensor's element type and shape, with 0 for a dimension that varies.
pub fn describe(tensor: &ValueType) -> Result<(Element, Vec<usize>)> {
    let ValueType::Tensor { ty, shape, .. } = tensor else { bail!("{tensor} is not a tensor") };
    let known = [Element::F32, Element::F16, Element::Bf16, Element::I32, Element::I64];
    let element = known.into_iter().find(|element| TensorElementType::from(*element) == *ty);
    let shape = shape.iter().map(|&size| usize::try_from(size).unwrap_or(0)).collect();
    Ok((element.with_context(|| format!("tensors of {ty} are not supported"))?, shape))
}

impl From<Element> for TensorElementType {
    fn from(element: Element) -> Self {
        match element {
            Element::F32 => Self::Float32,
            Element::F16 => Self::Float16,
            Element::Bf16 => Self::Bfloat16,
            Element::I32 => Self::Int32,
            Element::I64 => Self::Int64,
        }
    }
}
