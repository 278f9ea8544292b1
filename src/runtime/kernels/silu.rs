//! `Silu`: that activation by itself. See `cuda/silu.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::operator::{Address, Addresses, F16, Launch, Node, Operator, Queue, WARP};
use super::programs::Program;

const WARPS: usize = 4;
/// The values in one load, and the loads of one thread.
const RUN: usize = 8;
const THREAD_RUNS: usize = 4;

pub struct Silu {
    shape: Vec<usize>,
}

#[repr(C)]
struct Parameters {
    x: Address,
    y: Address,
    runs: i32,
}

impl Operator for Silu {
    const NAME: &'static str = "Silu";
    const INPUTS: &'static [(&'static str, TensorElementType)] = &[("x", F16)];

    fn new(node: &Node) -> Result<Self> {
        let shape = node.shape("x")?.to_vec();
        ensure!(shape.iter().product::<usize>().is_multiple_of(RUN), "no kernel takes {shape:?}");
        Ok(Self { shape })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![self.shape.clone()]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let runs = self.shape.iter().product::<usize>() / RUN;
        let parameters = Parameters { x: at.input("x"), y: at.output(0), runs: runs as i32 };
        let grid = [runs.div_ceil(WARPS * WARP * THREAD_RUNS), 1, 1];
        gpu.launch(Launch::new(Program::Silu, grid, WARPS), &parameters)
    }
}
