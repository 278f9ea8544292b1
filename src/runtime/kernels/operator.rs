//! What an operator states about itself, and what it gets to launch its kernels with.

pub use TensorElementType::{Float16 as F16, Float32 as F32, Int32 as I32, Uint8 as U8};
use anyhow::{Context, Result, ensure};
use ort::value::TensorElementType;

use super::programs::{OwnKernels, Program};

pub const WARP: usize = 32;

/// A node with the shapes of one run. The first input and the first output are always there, and
/// every output is fp16.
pub trait Operator: Sized + 'static {
    const NAME: &'static str;
    const INPUTS: &'static [(&'static str, TensorElementType)];
    const OUTPUTS: usize = 1;
    /// The attributes' names. Each is a number, which is 0 unless the node sets it.
    const ATTRIBUTES: &'static [&'static str] = &[];
    /// Inputs, each with the output that is the same memory.
    const ALIASES: &'static [(u32, u32)] = &[];

    /// Checks every size that the kernels rely on.
    fn new(node: &Node) -> Result<Self>;

    fn output_shapes(&self) -> Vec<Vec<usize>>;

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()>;
}

/// A node's attributes, and the shapes of the inputs that it has.
pub struct Node<'a> {
    pub attributes: &'a [(&'static str, f64)],
    pub shapes: Vec<(&'static str, Vec<usize>)>,
}

impl Node<'_> {
    pub fn float(&self, name: &str) -> f32 {
        self.attribute(name) as f32
    }

    /// An attribute that is a size. It is bounded, so that multiplying three of them can't
    /// overflow.
    pub fn count(&self, name: &str) -> usize {
        (self.attribute(name) as usize).min(1 << 21)
    }

    pub fn has(&self, input: &str) -> bool {
        self.shape(input).is_ok()
    }

    pub fn shape(&self, input: &str) -> Result<&[usize]> {
        let found = self.shapes.iter().find(|(name, _)| *name == input);
        found.map(|(_, shape)| &shape[..]).with_context(|| format!("{input} is missing"))
    }

    pub fn dims<const RANK: usize>(&self, input: &str) -> Result<[usize; RANK]> {
        let shape = self.shape(input)?;
        shape.try_into().ok().with_context(|| format!("{input} is {shape:?}, not of rank {RANK}"))
    }

    /// Checks that an input holds so many values.
    pub fn require(&self, input: &str, count: usize) -> Result<()> {
        let shape = self.shape(input)?;
        ensure!(
            shape.iter().product::<usize>() == count,
            "{input} is {shape:?}, not {count} values"
        );
        Ok(())
    }

    /// Like [`Self::require`], for an input that may be left out.
    pub fn allow(&self, input: &str, count: usize) -> Result<()> {
        if self.has(input) { self.require(input, count) } else { Ok(()) }
    }

    fn attribute(&self, name: &str) -> f64 {
        self.attributes.iter().find(|(key, _)| *key == name).map_or(0.0, |(_, value)| *value)
    }
}

/// A place in the GPU's memory, or null for a tensor that is left out.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    /// The address that is this many fp16 values further on. Null stays null.
    pub fn skip(self, values: usize) -> Self {
        if self.0 == 0 { self } else { Self(self.0 + 2 * values as u64) }
    }
}

pub struct Addresses {
    pub inputs: Vec<(&'static str, Address)>,
    pub outputs: Vec<Address>,
}

impl Addresses {
    pub fn input(&self, input: &str) -> Address {
        self.inputs.iter().find(|(name, _)| *name == input).map_or(Address(0), |(_, at)| *at)
    }

    pub fn output(&self, index: usize) -> Address {
        self.outputs.get(index).copied().unwrap_or_default()
    }
}

/// The kernels, and how many multiprocessors their grids are sized for.
#[derive(Clone, Copy)]
pub struct Launcher {
    pub kernels: &'static OwnKernels,
    pub multiprocessors: usize,
}

impl Launcher {
    /// For the part of the GPU that this thread's stream runs on.
    pub fn new(kernels: &'static OwnKernels) -> Result<Self> {
        Ok(Self { kernels, multiprocessors: kernels.cuda.multiprocessors()? })
    }
}

/// One run of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub program: Program,
    pub grid: [usize; 3],
    /// In a block.
    pub warps: usize,
    /// A block's `launch_shared`.
    pub shared_bytes: usize,
}

impl Launch {
    pub fn new(program: Program, grid: [usize; 3], warps: usize) -> Self {
        Self { program, grid, warps, shared_bytes: 0 }
    }
}

/// Takes an operator's work.
pub trait Queue {
    fn multiprocessors(&self) -> usize;

    /// `parameters` is the `repr(C)` twin of the struct that the program's file takes.
    fn launch<P>(&self, launch: Launch, parameters: &P) -> Result<()>;

    /// Copies so many fp16 values, unless both are the same memory or there is no source.
    fn copy(&self, to: Address, from: Address, values: usize) -> Result<()>;
}

/// The stream that ONNX Runtime runs a node on.
pub struct Stream {
    pub launcher: Launcher,
    pub handle: usize,
}

impl Queue for Stream {
    fn multiprocessors(&self) -> usize {
        self.launcher.multiprocessors
    }

    fn launch<P>(&self, launch: Launch, parameters: &P) -> Result<()> {
        let Launch { program, grid, warps, shared_bytes } = launch;
        if grid.contains(&0) {
            return Ok(());
        }
        let kernels = self.launcher.kernels;
        let (function, threads) = (kernels.function(program)?, warps * WARP);
        kernels.cuda.launch(function, self.handle, grid, threads, shared_bytes, parameters)
    }

    fn copy(&self, to: Address, from: Address, values: usize) -> Result<()> {
        if from == to || from.0 == 0 {
            return Ok(());
        }
        self.launcher.kernels.cuda.copy_on(self.handle, to.0, from.0, 2 * values)
    }
}
