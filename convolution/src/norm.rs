//! The mean and the variance of each channel over time.

use std::sync::OnceLock;

use crate::layer::Signal;
use crate::simd::{InstructionSet, Kernel, LANES, Simd};
use crate::{Threads, padded};

/// Sums over this many rows are in fp32. The number is fixed, so that threads don't change them.
const BLOCK_ROWS: usize = 256;

/// A block's sums of its rows' differences from the first, which lose little if the mean is large.
#[derive(Default)]
struct Sums<'a> {
    rows: usize,
    origin: &'a [f32],
    /// For each group of channels, the differences and then their squares.
    groups: Vec<[[f32; LANES]; 2]>,
}

pub fn moments(
    set: InstructionSet,
    signal: &Signal,
    channels: usize,
    threads: &dyn Threads,
) -> Vec<(f32, f32)> {
    let count = (signal.x.len() / channels).div_ceil(BLOCK_ROWS);
    let blocks = Vec::from_iter((0..count).map(|_| OnceLock::new()));
    threads.run(count, &|block| {
        blocks[block].get_or_init(|| {
            let mut sums = Sums::default();
            set.run(Summing { signal, channels, first: block * BLOCK_ROWS, sums: &mut sums });
            sums
        });
    });

    let (mut rows, mut totals) = (0.0, vec![(0.0, 0.0); channels]);
    for block in blocks.iter().filter_map(OnceLock::get) {
        let count = block.rows as f64;
        rows += count;
        for (channel, (&origin, (total, squares))) in
            block.origin.iter().zip(&mut totals).enumerate()
        {
            let [sum, square] = &block.groups[channel / LANES];
            let [origin, sum, square] =
                [origin, sum[channel % LANES], square[channel % LANES]].map(f64::from);
            *total += sum + count * origin;
            *squares += square + origin * (2.0 * sum + count * origin);
        }
    }
    let moments = |(total, squares): (f64, f64)| {
        let mean = total / rows;
        (mean as f32, (squares / rows - mean * mean).max(0.0) as f32)
    };
    totals.into_iter().map(moments).collect()
}

struct Summing<'a, 'b> {
    signal: &'a Signal<'a>,
    channels: usize,
    first: usize,
    sums: &'b mut Sums<'a>,
}

impl Kernel for Summing<'_, '_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { signal, channels, first, sums } = self;
        sums.groups.resize(channels.div_ceil(LANES), Default::default());
        for row in (first..first + BLOCK_ROWS).filter_map(|time| signal.row(time, channels)) {
            if sums.rows == 0 {
                sums.origin = row;
            }
            sums.rows += 1;
            let ((whole, rest), (origins, last_origin)) =
                (row.as_chunks(), sums.origin.as_chunks());
            for ((values, origin), group) in whole.iter().zip(origins).zip(&mut sums.groups) {
                add(simd, values, origin, group);
            }
            if !rest.is_empty() {
                add(simd, &padded(rest), &padded(last_origin), &mut sums.groups[whole.len()]);
            }
        }
    }
}

#[inline(always)]
fn add<S: Simd>(simd: S, x: &[f32; LANES], origin: &[f32; LANES], sums: &mut [[f32; LANES]; 2]) {
    let difference = simd.sub(simd.load(x), simd.load(origin));
    sums[0] = simd.to_array(simd.add(difference, simd.load(&sums[0])));
    sums[1] = simd.to_array(simd.mul_add(difference, difference, simd.load(&sums[1])));
}
