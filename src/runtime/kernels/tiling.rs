//! Picks a matmul's kernel, and cuts its work into blocks that spread evenly over a GPU.

use super::matmul::{MatMul, TILE, WeightMatrix};
use super::operator::Launch;
use super::programs::{GemmBlock, Program};

/// The most rows that a block of `matvec` takes.
const MATVEC_ROWS: usize = 32;
/// Blocks of `matvec` are made narrower until each SM has this many. Like the warps in a block, it
/// fits GPA's and S2-Pro's layers best on both 8 and 132 SMs.
pub const BLOCKS_PER_SM: usize = 3;
/// `gemm` is the faster from this many rows on, if each SM gets this many of its smallest blocks.
const GEMM_ROWS: usize = 17;
const GEMM_BLOCKS_PER_SM: usize = 2;
/// A block of `gemm` takes as long as this many more rows would, for unpacking its weights, and
/// this many more outputs, for bringing x. They fit timings of both speech models' layers on 8 and
/// on 40 SMs.
const EXTRA_ROWS: usize = 8;
const EXTRA_OUTPUTS: usize = 64;

impl GemmBlock {
    /// Large blocks read less for their arithmetic, but pad more and spread less evenly. This is
    /// the one with which the busiest SM ends first.
    fn fastest(bits: usize, size: [usize; 2], multiprocessors: usize) -> Self {
        let time = |block: &Self| {
            // Half a block more, since nothing hides the latencies of the last one.
            let halves = 2 * block.count(size).div_ceil(multiprocessors) + 1;
            halves * (block.rows() + EXTRA_ROWS) * (block.outputs() + EXTRA_OUTPUTS)
        };
        Self::all(bits).min_by_key(time).unwrap_or(Self::SMALLEST)
    }

    /// The block for so many rows and outputs, unless they are too few for `gemm`.
    pub fn for_size(bits: usize, size: [usize; 2], multiprocessors: usize) -> Option<Self> {
        let fills_gpu = Self::SMALLEST.count(size) >= GEMM_BLOCKS_PER_SM * multiprocessors;
        (size[0] >= GEMM_ROWS && fills_gpu).then(|| Self::fastest(bits, size, multiprocessors))
    }

    fn grid(self, [rows, outputs]: [usize; 2]) -> [usize; 3] {
        [rows.div_ceil(self.rows()), outputs.div_ceil(self.outputs()), 1]
    }

    fn count(self, size: [usize; 2]) -> usize {
        self.grid(size).iter().product()
    }
}

impl MatMul {
    pub fn tiling(&self, matrix: &WeightMatrix, multiprocessors: usize) -> Launch {
        let (bits, size) = (matrix.bits, [self.rows, matrix.outputs]);
        // Only `matvec` stores an odd number of outputs.
        let block = match self.needs_gemm() {
            _ if !self.outputs().is_multiple_of(2) => None,
            false => GemmBlock::for_size(bits, size, multiprocessors),
            true => Some(GemmBlock::fastest(bits, size, multiprocessors)),
        };
        match block {
            Some(block) => {
                Launch::new(Program::Gemm { bits, block }, block.grid(size), block.warps)
            }
            None => self.matvec(matrix, multiprocessors),
        }
    }

    fn matvec(&self, matrix: &WeightMatrix, multiprocessors: usize) -> Launch {
        let WeightMatrix { bits, outputs, .. } = *matrix;
        let row_tiles = self.rows.div_ceil(8).next_power_of_two().min(MATVEC_ROWS / 8);
        let grid = |tiles| [self.rows.div_ceil(8 * row_tiles), outputs.div_ceil(TILE * tiles), 1];
        let blocks = |tiles| grid(tiles).iter().product::<usize>();
        // Wider blocks read x less often, but there must be enough of them to spread evenly over
        // the SMs.
        let is_enough = |&tiles: &usize| {
            blocks(tiles) >= BLOCKS_PER_SM * multiprocessors && TILE * tiles < 2 * outputs
        };
        let tiles = [4, 2].into_iter().find(is_enough).unwrap_or(row_tiles.min(2));
        // Fewer warps make the final reduction cheaper, but the GPU needs many loads in flight.
        let warps = match blocks(tiles) / multiprocessors.max(1) {
            ..BLOCKS_PER_SM => 8,
            BLOCKS_PER_SM..16 => 4,
            _ => 2,
        };
        // The kernel's `WarpSums`.
        let shared_bytes = warps * 8 * (tiles * 8 + 2) * size_of::<[f32; 2]>();
        let launch = Launch::new(Program::Matvec { bits, tiles, row_tiles }, grid(tiles), warps);
        Launch { shared_bytes, ..launch }
    }
}
