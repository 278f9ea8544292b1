//! One task: some rows of the product, by some tiles of outputs.

use std::ops::Range;

use crate::at_least;
use crate::input::Prologue;
use crate::product::{Product, TILE_ROWS};
use crate::rounding::Rounded;
use crate::simd::{Kernel, Line, Simd};
use crate::winograd::{self, POINTS, QUAD};

/// Rows that are activated and rounded together.
const BATCH: usize = 8;

/// What a thread keeps from one block to the next, to spare allocations.
#[derive(Default)]
pub struct Scratch {
    rounded: Rounded,
    lines: Vec<Line>,
}

pub struct Block<'a> {
    pub prologue: &'a Prologue<'a>,
    pub product: &'a Product<'a>,
    pub rows: Range<usize>,
    pub tiles: Range<usize>,
    pub scratch: &'a mut Scratch,
}

impl Kernel for Block<'_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        match self.product.layer.weights.is_winograd {
            true => self.round_points(simd),
            false => self.round_rows(simd),
        }
        let Scratch { rounded, lines } = self.scratch;
        self.product.multiply(simd, rounded, self.rows, self.tiles, lines);
    }
}

impl Block<'_> {
    #[inline(always)]
    fn round_rows<S: Simd>(&mut self, simd: S) {
        let (layer, Scratch { rounded, lines }) = (self.product.layer, &mut *self.scratch);
        let count = self.rows.len().next_multiple_of(TILE_ROWS) + layer.reach();
        let batch = at_least(lines, BATCH * layer.weights.groups());
        rounded.resize(count.next_multiple_of(BATCH), layer.weights.groups());
        for start in (0..count).step_by(BATCH) {
            self.prologue.activate(simd, self.rows.start + start, batch);
            rounded.set::<S, BATCH>(simd, batch, start, 1);
        }
    }

    /// The rounded rows are `[POINTS, quads]`.
    #[inline(always)]
    fn round_points<S: Simd>(&mut self, simd: S) {
        let (layer, Scratch { rounded, lines }) = (self.product.layer, &mut *self.scratch);
        let (groups, dilation) = (layer.weights.groups(), layer.dilation);
        let further = (layer.weights.taps.div_ceil(QUAD) - 1) * dilation;
        let quads = layer.quads(self.rows.len()).next_multiple_of(TILE_ROWS) + further;
        let count = winograd::first_row(quads - 1, dilation) + (POINTS - 1) * dilation + 1;
        let (points, rows) =
            at_least(lines, (POINTS + count) * groups).split_at_mut(POINTS * groups);
        rounded.resize(POINTS * quads, groups);
        self.prologue.activate(simd, self.rows.start, rows);
        for quad in 0..quads {
            let first = winograd::first_row(quad, dilation);
            winograd::mix_rows(simd, &rows[first * groups..], dilation, points);
            rounded.set::<S, POINTS>(simd, points, quad, quads);
        }
    }
}
