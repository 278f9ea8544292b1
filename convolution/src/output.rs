//! Adds the residuals to rows of the product, and writes those that aren't cropped.
#![allow(clippy::needless_range_loop, reason = "the indices are those of registers")]

use std::marker::PhantomData;

use crate::layer::Layer;
use crate::simd::{LANES, Simd};

/// The result, whose rows and columns several threads write at once.
pub struct Output<'a> {
    start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
    /// The values of the product that come before the result's first.
    skipped: usize,
    residuals: &'a [&'a [f32]],
    scale: f32,
}

#[allow(unsafe_code)]
// SAFETY: threads only write through `start`, and `convolve` gives each value to one of them.
unsafe impl Sync for Output<'_> {}

impl<'a> Output<'a> {
    pub fn new(layer: &Layer, residuals: &'a [&'a [f32]], y: &'a mut [f32]) -> Self {
        let (skipped, scale) = (layer.skipped(), layer.scale);
        Self { start: y.as_mut_ptr(), len: y.len(), borrow: PhantomData, skipped, residuals, scale }
    }

    /// Starts to fetch what [`Self::finish`] will touch, so that it arrives during the products.
    #[inline(always)]
    pub fn prefetch<S: Simd, const TILES: usize>(&self, simd: S, at: usize) {
        let at = at.wrapping_sub(self.skipped);
        let residuals = self.residuals.iter().map(|residual| residual.as_ptr());
        for tile in 0..TILES {
            simd.prefetch(self.start.wrapping_add(at).wrapping_add(tile * LANES));
        }
        for start in residuals {
            for tile in 0..TILES {
                simd.prefetch(start.wrapping_add(at).wrapping_add(tile * LANES));
            }
        }
    }

    /// Takes the first `count` of `values`, which start at the product's value `at`.
    #[inline(always)]
    pub fn finish<S: Simd, const TILES: usize>(
        &self,
        simd: S,
        at: usize,
        count: usize,
        mut values: [S::Floats; TILES],
    ) {
        let skipped = self.skipped;
        let kept = at.max(skipped)..(at + count).min(skipped + self.len);
        let mut results = [[0.0; LANES]; TILES];
        if kept.len() == TILES * LANES {
            for residual in self.residuals {
                let terms = residual[at - skipped..][..TILES * LANES].as_chunks().0;
                for tile in 0..TILES {
                    values[tile] = simd.add(values[tile], simd.load(&terms[tile]));
                }
            }
            for tile in 0..TILES {
                results[tile] = simd.to_array(simd.mul(values[tile], simd.splat(self.scale)));
            }
            return self.write(at - skipped, results.as_flattened());
        }
        // The last outputs of a row, or a row that is cropped.
        for tile in 0..TILES {
            results[tile] = simd.to_array(values[tile]);
        }
        for place in kept {
            let terms = self.residuals.iter().map(|residual| residual[place - skipped]);
            let sum = terms.fold(results.as_flattened()[place - at], |sum, term| sum + term);
            self.write(place - skipped, &[sum * self.scale]);
        }
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn write(&self, at: usize, values: &[f32]) {
        assert!(at <= self.len && values.len() <= self.len - at);
        // SAFETY: the range lies in the slice, which nothing else reads while it is borrowed.
        unsafe { self.start.add(at).copy_from_nonoverlapping(values.as_ptr(), values.len()) }
    }
}
