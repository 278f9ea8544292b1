//! A vocoder's layer in one pass over its signal: a norm, an activation, a convolution in 16-bit
//! integers, a bias and residuals.
//!
//! A `block` of rows goes through `input`, `rounding`, `product` and `output` while it is in the
//! cache. All are written once, over `simd`. Each row has a scale of its own, and each output is
//! summed in one order. So a result has the same bits whatever the threads and the instruction set.
//! Without a norm or `winograd`, it also has them wherever a stream is cut into pieces.
//!
//! This is a crate of its own so that voxlet's debug builds optimise it fully.

// Without an instruction set, nothing reaches the kernels.
#![cfg_attr(not(target_arch = "x86_64"), allow(unused))]

mod block;
mod input;
pub mod known_answer;
mod layer;
mod norm;
mod output;
mod product;
mod rounding;
mod simd;
#[cfg(test)]
mod tests;
mod winograd;

use std::cell::RefCell;
use std::ops::Range;

use self::block::{Block, Scratch};
use self::input::Prologue;
pub use self::layer::{Activation, Layer, Norm, Signal, Weights};
use self::output::Output;
use self::product::{Product, TILE_ROWS};
pub use self::simd::InstructionSet;
use self::simd::LANES;

/// About this many of a signal's values make a block, which stays in a core's second cache.
const BLOCK_VALUES: usize = 64 << 10;
/// Fewer rows would read the weights too often.
const MIN_BLOCK_ROWS: usize = 192;
const MAX_BLOCK_ROWS: usize = 960;
/// Several, so that a thread that starts late or is interrupted delays the others little.
const TASKS_PER_THREAD: usize = 3;
/// Threads share a block's outputs in multiples of this many tiles, which the widest product takes.
const SHARED_TILES: usize = 2;

/// A pool of threads.
///
/// # Safety
///
/// [`Self::run`] must give each index to one thread only, since tasks write without a lock.
#[allow(unsafe_code)]
pub unsafe trait Threads {
    /// How many work at once.
    fn count(&self) -> usize;

    /// Calls `task` with each index below `tasks`, and returns when all are done.
    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));
}

/// Writes the layer's result `[rows, outputs]` to `y`, or says which size is wrong.
pub fn convolve(
    set: InstructionSet,
    layer: &Layer,
    signal: &Signal,
    y: &mut [f32],
    threads: &dyn Threads,
) -> Result<(), String> {
    layer.check(signal, y.len())?;
    if y.is_empty() {
        return Ok(());
    }
    let (rows, tiles) = (layer.product_rows(y.len()), layer.weights.tiles());
    let prologue = Prologue::new(set, layer, signal, threads);
    let product = Product { layer, output: Output::new(layer, signal.residuals, y) };

    // A long signal is shared out by time. A short one, whose weights are most of what is read, is
    // shared out by outputs, and each thread rounds the rows again.
    let wanted = if threads.count() > 1 { threads.count() * TASKS_PER_THREAD } else { 1 };
    let unit = block_unit(layer);
    let most_rows = (BLOCK_VALUES / layer.weights.inputs).clamp(MIN_BLOCK_ROWS, MAX_BLOCK_ROWS);
    let by_time = rows.len().div_ceil(most_rows);
    let by_outputs = wanted.div_ceil(by_time).min(threads.count());
    let shares = split(0..tiles, by_outputs, SHARED_TILES);
    let blocks = (by_time * shares.len()).next_multiple_of(threads.count().max(1)) / shares.len();
    let blocks = split(rows, blocks, unit);
    threads.run(blocks.len() * shares.len(), &|task| {
        thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());
        let (rows, tiles) =
            (blocks[task / shares.len()].clone(), shares[task % shares.len()].clone());
        SCRATCH.with_borrow_mut(|scratch| {
            set.run(Block { prologue: &prologue, product: &product, rows, tiles, scratch });
        });
    });
    Ok(())
}

/// Blocks are a multiple of this many rows, so that they have whole tiles, and cut no quad.
fn block_unit(layer: &Layer) -> usize {
    if !layer.weights.is_winograd {
        return TILE_ROWS;
    }
    let mut quads = (1..=layer.dilation).map(|tiles| tiles * TILE_ROWS);
    winograd::QUAD * quads.find(|it| it.is_multiple_of(layer.dilation)).unwrap_or(TILE_ROWS)
}

/// At most `parts` ranges of nearly one length, each a multiple of `unit` but for the last.
fn split(whole: Range<usize>, parts: usize, unit: usize) -> Vec<Range<usize>> {
    let units = whole.len().div_ceil(unit);
    let parts = parts.clamp(1, units.max(1));
    let start = |part: usize| (whole.start + units * part / parts * unit).min(whole.end);
    (0..parts).map(|part| start(part)..start(part + 1)).collect()
}

/// The first `len` values of a buffer that only grows.
fn at_least<T: Clone + Default>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    buffer.resize(buffer.len().max(len), T::default());
    &mut buffer[..len]
}

/// Up to [`LANES`] values, and zeros after them.
#[inline(always)]
fn padded(values: &[f32]) -> [f32; LANES] {
    let mut whole = [0.0; LANES];
    whole[..values.len()].copy_from_slice(values);
    whole
}
