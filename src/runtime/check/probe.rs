//! Finds out what the loaded runtime can do on a GPU, by trying it.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};
use half::f16;
use ort::editor::{Graph, Model, Node, ONNX_DOMAIN, Opset};
use ort::operator::Attribute;
use ort::value::{Outlet, Shape, SymbolicDimensions, Tensor, TensorElementType, ValueType};

use crate::error::ErrorKind;
use crate::runtime::cuda::Cuda;
use crate::runtime::library::Runtime;
use crate::runtime::memory::Device;
use crate::runtime::session::spec::{AttentionKernel, SessionSpec};

const CUDA_PROVIDER: &str = "libonnxruntime_providers_cuda.so";
const MICROSOFT_DOMAIN: &str = "com.microsoft";

impl Runtime {
    /// Succeeds if the CUDA provider loads and runs a kernel on this GPU.
    pub fn check_cuda(&'static self, cuda: Cuda) -> Result<()> {
        self.attend(cuda, AttentionKernel::Unfused).map_err(|cause| {
            let library = self.library().display();
            ErrorKind::Unsupported.error(if self.library().with_file_name(CUDA_PROVIDER).exists() {
                format!(
                    "the CUDA provider of {library} doesn't run here ({cause:#}): unset \
                     ORT_DYLIB_PATH to let voxlet install one with its libraries, or put the CUDA \
                     and cuDNN libraries that it needs on LD_LIBRARY_PATH"
                )
            } else {
                format!(
                    "{library} is a build of ONNX Runtime without CUDA: unset ORT_DYLIB_PATH to \
                     let voxlet install one, or point it at a CUDA build"
                )
            })
        })
    }

    /// Whether flash attention works. A build without it would quietly use another kernel, so its
    /// name must be in the provider too.
    pub fn has_flash(&'static self, cuda: Cuda) -> bool {
        self.provider_mentions(b"flash_fwd") && self.attend(cuda, AttentionKernel::Flash).is_ok()
    }

    fn provider_mentions(&self, symbol: &[u8]) -> bool {
        const BLOCK: u64 = 1 << 20;
        let Ok(file) = File::open(self.library().with_file_name(CUDA_PROVIDER)) else {
            return false;
        };
        // The name occurs hundreds of times, so one that straddles two blocks doesn't matter.
        let mut block = Vec::new();
        while (&file).take(BLOCK).read_to_end(&mut block).is_ok_and(|bytes| bytes > 0) {
            if memchr::memmem::find(&block, symbol).is_some() {
                return true;
            }
            block.clear();
        }
        false
    }

    /// Runs on a new thread. When that ends, the model's thread can reuse its CUDA stream.
    fn attend(&'static self, cuda: Cuda, attention: AttentionKernel) -> Result<()> {
        let run = || self.attend_over_ones(cuda, attention);
        std::thread::scope(|scope| scope.spawn(run).join().ok().context("a test kernel crashed")?)
    }

    /// Runs one attention node, whose result is ones.
    fn attend_over_ones(&'static self, cuda: Cuda, attention: AttentionKernel) -> Result<()> {
        let shape = [1i64, 64, 64];
        let outlet = |name| {
            let (ty, dimension_symbols) =
                (TensorElementType::Float16, SymbolicDimensions::empty(3));
            Outlet::new(name, ValueType::Tensor { ty, shape: Shape::new(shape), dimension_symbols })
        };
        let mut graph = Graph::new()?;
        graph.set_inputs([outlet("x")])?;
        graph.set_outputs([outlet("y")])?;
        let heads = [Attribute::new("num_heads", 1i64)?];
        let node = Node::new("MultiHeadAttention", MICROSOFT_DOMAIN, "a", ["x"; 3], ["y"], heads)?;
        graph.add_node(node)?;
        let mut model =
            Model::new([Opset::new(ONNX_DOMAIN, 18)?, Opset::new(MICROSOFT_DOMAIN, 1)?])?;
        model.set_graph(graph)?;

        let device = Device::Cuda(cuda);
        let spec = SessionSpec { attention, ..SessionSpec::new(self, device) };
        device.enter(|| {
            let mut session = model.into_session(&spec.builder(false, None)?)?;
            let ones = Tensor::from_array((shape, vec![f16::ONE; 64 * 64]))?;
            let outputs = session.run(ort::inputs![ones])?;
            let (_, result) = outputs[0].try_extract_tensor::<f16>()?;
            let right = result.iter().all(|value| (value.to_f32() - 1.0).abs() < 0.01);
            anyhow::ensure!(right, "a test kernel gave a wrong result");
            Ok(())
        })
    }
}
