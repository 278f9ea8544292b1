//! Rounds rows to 16 bits, each with a scale of its own.
#![allow(clippy::needless_range_loop, reason = "the indices are those of registers")]

use crate::simd::{LANES, Line, Pair, Simd};

/// The Euclidean norm that each row is scaled to. Rounding adds at most 128, so it stays below 2^15.
const ROW_NORM: f32 = 32_500.0;
/// Added to a row's sum of squares. It outweighs squares that underflow, and spares a division by 0.
const LEAST_ENERGY: f32 = 1e-30;

/// [`LANES`] channels of a rounded row.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub struct Group(pub [Pair; LANES / 2]);

/// A block of rounded rows.
#[derive(Default)]
pub struct Rounded {
    /// `[groups, rows]`, so that the product finds a tile's rows side by side.
    pub codes: Vec<Group>,
    /// What each row's codes are multiplied by.
    pub scales: Vec<f32>,
}

impl Rounded {
    /// Makes room for rows that are yet to be set.
    pub fn resize(&mut self, rows: usize, groups: usize) {
        crate::at_least(&mut self.codes, rows * groups);
        self.scales.resize(rows, 0.0);
    }

    /// Sets every `step`th row from `first` on to `values [ROWS, groups]`. It takes several at once
    /// so that their sums and square roots overlap.
    #[inline(always)]
    pub fn set<S: Simd, const ROWS: usize>(
        &mut self,
        simd: S,
        values: &[Line],
        first: usize,
        step: usize,
    ) {
        let groups = values.len() / ROWS;
        let rows: [&[Line]; ROWS] = std::array::from_fn(|row| &values[row * groups..][..groups]);
        let mut energies = [simd.splat(0.0); ROWS];
        for group in 0..groups {
            for row in 0..ROWS {
                let x = simd.load(&rows[row][group].0);
                energies[row] = simd.mul_add(x, x, energies[row]);
            }
        }
        let mut factors = [0.0; ROWS];
        for row in 0..ROWS {
            // A NaN or an infinity makes the scale one too, and so reaches the result.
            let scale = (simd.sum(energies[row]) + LEAST_ENERGY).sqrt() * (1.0 / ROW_NORM);
            (self.scales[first + row * step], factors[row]) = (scale, 1.0 / scale);
        }
        for (group, codes) in (0..groups).zip(self.codes.chunks_exact_mut(self.scales.len())) {
            for row in 0..ROWS {
                let scaled = simd.mul(simd.load(&rows[row][group].0), simd.splat(factors[row]));
                codes[first + row * step] = Group(simd.to_pairs(scaled));
            }
        }
    }
}
