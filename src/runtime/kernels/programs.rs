//! Compiles the kernels for a GPU, keeps the cubins on disk, and loads them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZero;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError};

use anyhow::{Context, Result, ensure};

use super::nvrtc::{Compiled, Nvrtc, SourceFile};
use crate::runtime::cuda::{Cuda, Function};

macro_rules! source {
    ($name:literal) => {
        ($name, include_str!(concat!("cuda/", $name)))
    };
}

const HEADERS: &[SourceFile] = &[
    source!("activations.cuh"),
    source!("attend.cuh"),
    source!("cache.cuh"),
    source!("matmul.cuh"),
    source!("ptx.cuh"),
    source!("signal.cuh"),
];

/// The tiles of 16 outputs and of 8 rows that a block of `matvec` can take.
pub const MATVEC_BLOCKS: [(usize, usize); 7] =
    [(1, 1), (2, 1), (4, 1), (2, 2), (4, 2), (2, 4), (4, 4)];

/// The part of a matmul that a block of `gemm` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmBlock {
    row_tiles: usize,
    pub warps: usize,
}

impl GemmBlock {
    pub const SMALLEST: Self = Self { row_tiles: 4, warps: 4 };

    /// Those for weights of so many bits. A codec's have 16, and widths that are multiples of 96.
    pub fn all(bits: usize) -> impl Iterator<Item = Self> {
        let for_codecs = [(6, 6), (6, 3)].into_iter().filter(move |_| bits == 16);
        let sizes = [16, 14, 10, 8, 6, 4].map(|row_tiles| (row_tiles, 4)).into_iter();
        let sizes = sizes.chain(for_codecs);
        sizes.map(|(row_tiles, warps)| Self { row_tiles, warps })
    }

    pub fn rows(self) -> usize {
        8 * self.row_tiles
    }

    pub fn outputs(self) -> usize {
        32 * self.warps
    }
}

/// One kernel, with the values of the macros that its file leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    Gemm {
        bits: usize,
        block: GemmBlock,
    },
    Matvec {
        bits: usize,
        tiles: usize,
        row_tiles: usize,
    },
    /// `width` is the head size rounded up to 64 or 128.
    FlashAttention {
        width: usize,
        relative: bool,
    },
    DecodeAttention {
        width: usize,
    },
    CrossAttention {
        width: usize,
    },
    Append,
    BiasGelu,
    RmsNorm,
    Snake,
    Depthwise,
    GatedConv,
    Silu,
    Subsample,
    ChannelSums,
    ConvInput,
    LayerNorm,
    Lstm,
}

impl Program {
    /// The slowest to compile come first.
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for bits in [16, 8, 4] {
            all.extend(GemmBlock::all(bits).map(|block| Self::Gemm { bits, block }));
        }
        for bits in [16, 8, 4] {
            all.extend(MATVEC_BLOCKS.map(|(tiles, row_tiles)| Self::Matvec {
                bits,
                tiles,
                row_tiles,
            }));
        }
        for width in [64, 128] {
            all.extend([
                Self::FlashAttention { width, relative: false },
                Self::FlashAttention { width, relative: true },
                Self::DecodeAttention { width },
                Self::CrossAttention { width },
            ]);
        }
        all.extend([Self::Append, Self::BiasGelu, Self::RmsNorm, Self::Snake, Self::Depthwise]);
        all.extend([Self::GatedConv, Self::Silu, Self::Subsample]);
        all.extend([Self::ChannelSums, Self::ConvInput, Self::LayerNorm, Self::Lstm]);
        all
    }

    /// Its file, which is named after its function, and its macros.
    fn source(self) -> (SourceFile, Vec<(&'static str, usize)>) {
        match self {
            Self::Gemm { bits, block: GemmBlock { row_tiles, warps } } => (
                source!("gemm.cu"),
                vec![("BITS", bits), ("ROW_TILES", row_tiles), ("WARPS", warps)],
            ),
            Self::Matvec { bits, tiles, row_tiles } => (
                source!("matvec.cu"),
                vec![("BITS", bits), ("TILES", tiles), ("ROW_TILES", row_tiles)],
            ),
            Self::FlashAttention { width, relative } => (
                source!("flash_attention.cu"),
                vec![("WIDTH", width), ("RELATIVE", relative.into())],
            ),
            Self::DecodeAttention { width } => {
                (source!("decode_attention.cu"), vec![("WIDTH", width)])
            }
            Self::CrossAttention { width } => {
                (source!("cross_attention.cu"), vec![("WIDTH", width)])
            }
            Self::Append => (source!("append.cu"), vec![]),
            Self::BiasGelu => (source!("bias_gelu.cu"), vec![]),
            Self::RmsNorm => (source!("rms_norm.cu"), vec![]),
            Self::Snake => (source!("snake_signal.cu"), vec![]),
            Self::Depthwise => (source!("depthwise.cu"), vec![]),
            Self::GatedConv => (source!("gated_conv.cu"), vec![]),
            Self::Silu => (source!("silu.cu"), vec![]),
            Self::Subsample => (source!("subsample.cu"), vec![]),
            Self::ChannelSums => (source!("channel_sums.cu"), vec![]),
            Self::ConvInput => (source!("conv_input.cu"), vec![]),
            Self::LayerNorm => (source!("layer_norm.cu"), vec![]),
            Self::Lstm => (source!("lstm.cu"), vec![("BITS", 16)]),
        }
    }

    fn function(self) -> &'static str {
        self.source().0.0.trim_end_matches(".cu")
    }

    /// Compiles to a cubin and not to PTX, which a driver older than the compiler would refuse.
    pub fn compile(self, nvrtc: &Nvrtc, (major, minor): (u32, u32)) -> Result<Compiled> {
        let (main, macros) = self.source();
        let mut options = vec![
            format!("-arch=sm_{major}{minor}"),
            "-std=c++17".into(),
            "--ptxas-options=-v".into(),
        ];
        options.extend(macros.iter().map(|(name, value)| format!("-D{name}={value}")));
        nvrtc.compile(main, HEADERS, &options)
    }
}

/// Every kernel, loaded on one GPU for the life of the process.
pub struct OwnKernels {
    pub(super) cuda: Cuda,
    functions: HashMap<Program, Function>,
}

impl OwnKernels {
    /// Loads the kernels the first time that a GPU is asked for, compiling what `cache` lacks.
    ///
    /// NVRTC must be loaded already, or be on the library path.
    pub fn load(cuda: Cuda, cache: Option<&Path>) -> Result<&'static Self> {
        static LOADED: Mutex<Vec<&'static OwnKernels>> = Mutex::new(Vec::new());
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(kernels) = loaded.iter().find(|it| it.cuda.ordinal() == cuda.ordinal()) {
            return Ok(kernels);
        }
        let info = cuda.info()?;
        ensure!(info.capability >= (7, 5), "they need compute capability 7.5");
        // A driver runs the cubins of its own major version of CUDA, and of earlier ones.
        let mut majors = (12..=info.driver_version / 1000).rev();
        let nvrtc = majors.find_map(|major| Nvrtc::open(format!("libnvrtc.so.{major}")).ok());
        let nvrtc = nvrtc.context("NVRTC (libnvrtc.so) is not on the library path")?;
        let cubins = Cubins::new(&nvrtc, info.capability, cache).of(&Program::all())?;
        let load = |(program, cubin): (Program, Vec<u8>)| {
            anyhow::Ok((program, cuda.load_function(&cubin, program.function())?))
        };
        let functions = cubins.into_iter().map(load).collect::<Result<_>>()?;
        let kernels = Box::leak(Box::new(Self { cuda, functions }));
        loaded.push(kernels);
        Ok(kernels)
    }

    pub(super) fn function(&self, program: Program) -> Result<Function> {
        self.functions
            .get(&program)
            .copied()
            .with_context(|| format!("there is no kernel {program:?}"))
    }
}

/// A source of cubins. A cached file is a hash and then the cubin. The hash covers the source and
/// the compiler too, so a file that is damaged or out of date is compiled again.
pub struct Cubins<'a> {
    nvrtc: &'a Nvrtc,
    capability: (u32, u32),
    cache: Option<&'a Path>,
    announced: Once,
}

impl<'a> Cubins<'a> {
    pub fn new(nvrtc: &'a Nvrtc, capability: (u32, u32), cache: Option<&'a Path>) -> Self {
        Self { nvrtc, capability, cache, announced: Once::new() }
    }

    /// The programs' cubins. They come in no particular order, since they are compiled in parallel.
    pub fn of(&self, programs: &[Program]) -> Result<Vec<(Program, Vec<u8>)>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let queue = std::iter::from_fn(|| programs.get(next.fetch_add(1, Ordering::Relaxed)));
            queue.map(|&program| Ok((program, self.get(program)?))).collect::<Result<Vec<_>>>()
        };
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..cores.min(programs.len())).map(|_| scope.spawn(work)));
            let done =
                threads.into_iter().map(|thread| thread.join().ok().context("NVRTC crashed")?);
            Ok(done.collect::<Result<Vec<_>>>()?.concat())
        })
    }

    fn get(&self, program: Program) -> Result<Vec<u8>> {
        let (source, macros) = program.source();
        let hash = |cubin: &[u8]| {
            let mut hasher = DefaultHasher::new();
            (source, HEADERS, self.nvrtc.version, cubin).hash(&mut hasher);
            hasher.finish().to_le_bytes()
        };
        let values: String = macros.iter().map(|(_, value)| format!("-{value}")).collect();
        let (major, minor) = self.capability;
        let (function, cuda) = (program.function(), self.nvrtc.version.0);
        let name = format!("{function}{values}.sm_{major}{minor}.cuda{cuda}");
        let stored = self.cache.and_then(|dir| std::fs::read(dir.join(&name)).ok());
        if let Some((stored_hash, cubin)) = stored.as_deref().and_then(<[u8]>::split_first_chunk)
            && *stored_hash == hash(cubin)
        {
            return Ok(cubin.to_vec());
        }

        self.announced.call_once(|| tracing::info!("Compiling the kernels for sm_{major}{minor}"));
        let Compiled { cubin, log } = program.compile(self.nvrtc, self.capability)?;
        tracing::trace!("{log}");
        let store = |dir: &Path| {
            std::fs::create_dir_all(dir)?;
            std::fs::write(dir.join(&name), [&hash(&cubin), &cubin[..]].concat())
        };
        if let Some(Err(cause)) = self.cache.map(store) {
            tracing::debug!("The kernel {name} was not cached: {cause}");
        }
        Ok(cubin)
    }
}
