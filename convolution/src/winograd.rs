//! Winograd's F(4, 4), which gives four outputs of four taps from seven products, and not sixteen.
//!
//! A **quad** is four rows of the result, each a dilation after the last. The seven rows that they
//! read are mixed into a row for each of seven points, the exporter mixes each four taps likewise,
//! and the seven products are mixed into the quad. A longer kernel's next four taps meet the next
//! quad's rows, so each point has an ordinary convolution over quads. It costs 12 dB of precision.
#![allow(clippy::needless_range_loop, reason = "the indices are those of registers")]

use crate::simd::{Line, Simd};

pub const QUAD: usize = 4;
pub const POINTS: usize = 2 * QUAD - 1;

/// `POWERS[i][p]` is point `p` to the power `i`. It mixes the products.
pub const POWERS: [[f32; POINTS]; QUAD] = [
    [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0],
    [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5],
    [0.0, 1.0, 1.0, 4.0, 4.0, 0.25, 0.25],
    [0.0, 1.0, -1.0, 8.0, -8.0, 0.125, -0.125],
];

/// The length of each point's powers. Taps are mixed by the powers divided by this, so that the
/// weights of all points are of one size and can share a scale.
pub const LENGTHS: [f32; POINTS] = [1.0, 2.0, 2.0, 9.219544, 9.219544, 1.152443, 1.152443];

/// It mixes the rows: the coefficients of each point's Lagrange polynomial, times its length.
const LAGRANGE: [[f32; POINTS]; POINTS] = {
    let (points, mut polynomials) = (POWERS[1], [[0.0; POINTS]; POINTS]);
    let mut point = 0;
    while point < POINTS {
        let (polynomial, mut other) = (&mut polynomials[point], 0);
        polynomial[0] = LENGTHS[point];
        while other < POINTS {
            // Multiplies it by `(x - other) / (point - other)`.
            let mut power = POINTS;
            while other != point && power > 0 {
                power -= 1;
                let lower = if power > 0 { polynomial[power - 1] } else { 0.0 };
                polynomial[power] =
                    (lower - points[other] * polynomial[power]) / (points[point] - points[other]);
            }
            other += 1;
        }
        point += 1;
    }
    polynomials
};

/// The first row of a quad. Quads that start within a dilation of each other interleave.
#[inline(always)]
pub fn first_row(quad: usize, dilation: usize) -> usize {
    quad / dilation * QUAD * dilation + quad % dilation
}

/// Mixes every `dilation`th of `rows [_, groups]` into `points [POINTS, groups]`.
#[inline(always)]
pub fn mix_rows<S: Simd>(simd: S, rows: &[Line], dilation: usize, points: &mut [Line]) {
    let groups = points.len() / POINTS;
    for group in 0..groups {
        let mut x = [simd.splat(0.0); POINTS];
        for row in 0..POINTS {
            x[row] = simd.load(&rows[row * dilation * groups + group].0);
        }
        for point in 0..POINTS {
            points[point * groups + group].0 = simd.to_array(mix(simd, &LAGRANGE[point], &x));
        }
    }
}

#[inline(always)]
pub fn mix<S: Simd>(simd: S, factors: &[f32; POINTS], x: &[S::Floats; POINTS]) -> S::Floats {
    let mut sum = simd.mul(simd.splat(factors[0]), x[0]);
    for index in 1..POINTS {
        sum = simd.mul_add(simd.splat(factors[index]), x[index], sum);
    }
    sum
}
