//! Multiplies a block of rounded rows by the weights.
//!
//! Registers hold the sums of a few rows by a few tiles of outputs. They are exact over one tap's
//! channels, and then go to fp32 with the scale of the row that this tap read.
#![allow(clippy::needless_range_loop, reason = "the indices are those of registers")]

use std::ops::Range;

use crate::layer::Layer;
use crate::output::Output;
use crate::rounding::Rounded;
use crate::simd::{LANES, Line, Pair, Simd};
use crate::winograd::{self, POINTS, POWERS, QUAD};
use crate::{at_least, padded};

/// A multiple of the rows that any instruction set takes at once.
pub const TILE_ROWS: usize = 12;

/// The weights of [`LANES`] channels for a tile of outputs.
type Square = [[Pair; LANES]; LANES / 2];

pub struct Product<'a> {
    pub layer: &'a Layer<'a>,
    pub output: Output<'a>,
}

impl Product<'_> {
    /// `block` starts at the first of `rows`. No other thread may have these rows of these tiles.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        block: &Rounded,
        rows: Range<usize>,
        mut tiles: Range<usize>,
        scratch: &mut Vec<Line>,
    ) {
        while !tiles.is_empty() {
            let (rows, first) = (rows.clone(), tiles.start);
            // Twelve sums keep the multipliers busy, and with 32 registers their totals fit too.
            tiles.start += match (S::REGISTERS, tiles.len()) {
                (32, 2..) => Panel::<S, 6, 2>::new(simd, self, block, first).run(rows, scratch),
                (32, _) => Panel::<S, 12, 1>::new(simd, self, block, first).run(rows, scratch),
                _ => Panel::<S, 6, 1>::new(simd, self, block, first).run(rows, scratch),
            };
        }
    }
}

/// `TILES` neighbouring tiles of outputs, which are computed `ROWS` rows at a time.
struct Panel<'a, S: Simd, const ROWS: usize, const TILES: usize> {
    simd: S,
    output: &'a Output<'a>,
    layer: &'a Layer<'a>,
    block: &'a Rounded,
    /// For each tile, `[matrices, groups]`.
    weights: [&'a [Square]; TILES],
    scales: [S::Floats; TILES],
    bias: [S::Floats; TILES],
    columns: Range<usize>,
}

impl<'a, S: Simd, const ROWS: usize, const TILES: usize> Panel<'a, S, ROWS, TILES> {
    #[inline(always)]
    fn new(simd: S, product: &'a Product<'a>, block: &'a Rounded, first: usize) -> Self {
        let (Product { layer, output }, all) = (product, &product.layer.weights);
        let squares: &[Square] = all.codes.as_chunks().0.as_chunks().0.as_chunks().0;
        let each = all.matrices() * all.groups();
        let weights = std::array::from_fn(|tile| &squares[(first + tile) * each..][..each]);
        let column = |tile: usize| all.scales.len().min((first + tile) * LANES);
        let (mut scales, mut bias) = ([simd.splat(0.0); TILES], [simd.splat(0.0); TILES]);
        for tile in 0..TILES {
            scales[tile] = simd.load(&padded(&all.scales[column(tile)..column(tile + 1)]));
            bias[tile] = simd.load(&padded(&all.bias[column(tile)..column(tile + 1)]));
        }
        let columns = column(0)..column(TILES);
        Self { simd, output, layer, block, weights, scales, bias, columns }
    }

    /// Gives the number of its tiles.
    #[inline(always)]
    fn run(&self, rows: Range<usize>, scratch: &mut Vec<Line>) -> usize {
        match self.layer.weights.is_winograd {
            true => self.by_quads(rows, scratch),
            false => self.by_rows(rows),
        }
        TILES
    }

    #[inline(always)]
    fn by_rows(&self, rows: Range<usize>) {
        for first in rows.clone().step_by(ROWS) {
            for row in first..first + ROWS {
                self.output.prefetch::<S, TILES>(self.simd, self.place(row));
            }
            let mut totals = [[self.simd.splat(0.0); TILES]; ROWS];
            self.add_taps(0..self.layer.weights.taps, first - rows.start, &mut totals);
            for (row, totals) in (first..rows.end).zip(&totals) {
                self.finish(row, *totals);
            }
        }
    }

    /// One point at a time, so that few weights have to stay in the cache.
    #[inline(always)]
    fn by_quads(&self, rows: Range<usize>, scratch: &mut Vec<Line>) {
        let (simd, dilation) = (self.simd, self.layer.dilation);
        let (quads, taps) = (self.layer.quads(rows.len()), self.layer.weights.taps.div_ceil(QUAD));
        let products = at_least(scratch, quads.next_multiple_of(ROWS) * POINTS * TILES);
        let products = products.as_chunks_mut::<TILES>().0.as_chunks_mut::<POINTS>().0;
        for point in 0..POINTS {
            let first = point * (self.block.scales.len() / POINTS);
            for (index, products) in products.as_chunks_mut::<ROWS>().0.iter_mut().enumerate() {
                if let Some(part) = point.checked_sub(POINTS - QUAD) {
                    let first = rows.start + part * quads + index * ROWS;
                    for row in first..first + ROWS {
                        self.output.prefetch::<S, TILES>(simd, self.place(row));
                    }
                }
                let mut totals = [[simd.splat(0.0); TILES]; ROWS];
                self.add_taps(point * taps..(point + 1) * taps, first + index * ROWS, &mut totals);
                for quad in 0..ROWS {
                    for tile in 0..TILES {
                        products[quad][point][tile].0 = simd.to_array(totals[quad][tile]);
                    }
                }
            }
        }
        for (quad, products) in products[..quads].iter().enumerate() {
            let mut totals = [[simd.splat(0.0); TILES]; QUAD];
            for tile in 0..TILES {
                let mut points = [simd.splat(0.0); POINTS];
                for point in 0..POINTS {
                    points[point] = simd.load(&products[point][tile].0);
                }
                for row in 0..QUAD {
                    totals[row][tile] = winograd::mix(simd, &POWERS[row], &points);
                }
            }
            let first = rows.start + winograd::first_row(quad, dilation);
            for row in 0..QUAD {
                if first + row * dilation < rows.end {
                    self.finish(first + row * dilation, totals[row]);
                }
            }
        }
    }

    /// Adds the products of these matrices with the block's rows, from `first` on for the first.
    #[inline(always)]
    fn add_taps(
        &self,
        matrices: Range<usize>,
        first: usize,
        totals: &mut [[S::Floats; TILES]; ROWS],
    ) {
        let Self { simd, block, .. } = *self;
        let (groups, zero) = (self.layer.weights.groups(), simd.splat_pair(&[0, 0]));
        for (tap, matrix) in matrices.enumerate() {
            let first = first + tap * self.layer.dilation;
            let squares = self.weights.map(|all| &all[matrix * groups..][..groups]);
            let mut sums = [[zero; TILES]; ROWS];
            for group in 0..groups {
                let rows = &block.codes[group * block.scales.len() + first..][..ROWS];
                for pair in 0..LANES / 2 {
                    let mut weights = [zero; TILES];
                    for tile in 0..TILES {
                        weights[tile] = simd.load_pairs(&squares[tile][group][pair]);
                    }
                    for row in 0..ROWS {
                        let x = simd.splat_pair(&rows[row].0[pair]);
                        for tile in 0..TILES {
                            sums[row][tile] = simd.dot(sums[row][tile], x, weights[tile]);
                        }
                    }
                }
            }
            let scales = &block.scales[first..][..ROWS];
            for row in 0..ROWS {
                for tile in 0..TILES {
                    let (sum, scale) = (simd.to_floats(sums[row][tile]), simd.splat(scales[row]));
                    totals[row][tile] = simd.mul_add(sum, scale, totals[row][tile]);
                }
            }
        }
    }

    #[inline(always)]
    fn finish(&self, row: usize, mut totals: [S::Floats; TILES]) {
        for tile in 0..TILES {
            totals[tile] = self.simd.mul_add(totals[tile], self.scales[tile], self.bias[tile]);
        }
        self.output.finish(self.simd, self.place(row), self.columns.len(), totals);
    }

    /// Where a row of the panel starts among the product's values.
    #[inline(always)]
    fn place(&self, row: usize) -> usize {
        row * self.layer.weights.scales.len() + self.columns.start
    }
}
