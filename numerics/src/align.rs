//! Finds when each token was said, from the decoder's cross-attention.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis};

const MEDIAN_WIDTH: usize = 7;

/// The frame where each token begins, given each head's weights `[tokens, frames]`.
pub fn start_frames(heads: &[Array2<f32>]) -> Vec<usize> {
    let Some(first) = heads.first() else { return Vec::new() };
    let mut affinity = Array2::zeros(first.dim());
    for weights in heads {
        affinity += &smoothed(standardized(weights.view()));
    }
    warp(affinity.view())
}

/// Scales each row to sum to 1 over the frames that aren't padding, and then each column to a mean
/// of 0 and a standard deviation of 1.
fn standardized(weights: ArrayView2<f32>) -> Array2<f32> {
    let totals = weights.sum_axis(Axis(1)).mapv(|total| total.max(f32::MIN_POSITIVE));
    let mut shares = &weights / &totals.insert_axis(Axis(1));
    let count = shares.nrows() as f32;
    shares -= &(shares.sum_axis(Axis(0)) / count);
    shares /= &shares.pow2().sum_axis(Axis(0)).mapv(|sum| (sum / count).sqrt().max(1e-12));
    shares
}

/// A running median along time. Each end is repeated to fill the first and last windows.
fn smoothed(mut values: Array2<f32>) -> Array2<f32> {
    let (last, mut padded) = (values.ncols().saturating_sub(1), Vec::new());
    for mut row in values.rows_mut().into_iter().filter(|row| !row.is_empty()) {
        let frames =
            (0..row.len() + MEDIAN_WIDTH - 1).map(|at| at.saturating_sub(MEDIAN_WIDTH / 2));
        padded.clear();
        padded.extend(frames.map(|frame| row[frame.min(last)]));
        let medians = Vec::from_iter(padded.array_windows().map(|near| median(*near)));
        row.assign(&ArrayView1::from(&medians));
    }
    values
}

/// An odd-even transposition sort. It has no branches, so many frames are sorted at once.
fn median(mut values: [f32; MEDIAN_WIDTH]) -> f32 {
    for round in 0..MEDIAN_WIDTH {
        for pair in 0..MEDIAN_WIDTH / 2 {
            let at = 2 * pair + round % 2;
            let (a, b) = (values[at], values[at + 1]);
            (values[at], values[at + 1]) = if a < b { (a, b) } else { (b, a) };
        }
    }
    values[MEDIAN_WIDTH / 2]
}

/// Dynamic time warping: the path from corner to corner that gathers the most affinity.
fn warp(affinity: ArrayView2<f32>) -> Vec<usize> {
    let (tokens, frames) = affinity.dim();
    let mut best = Array2::from_elem((tokens + 1, frames + 1), f32::NEG_INFINITY);
    best[[0, 0]] = 0.0;
    let origin = |best: &Array2<f32>, token: usize, frame: usize| {
        let steps = [[token - 1, frame], [token, frame - 1]];
        steps.into_iter().fold([token - 1, frame - 1], |a, b| if best[b] > best[a] { b } else { a })
    };
    for ((token, frame), gain) in affinity.indexed_iter() {
        best[[token + 1, frame + 1]] = best[origin(&best, token + 1, frame + 1)] + gain;
    }

    let mut starts = vec![0; tokens];
    let [mut token, mut frame] = [tokens, frames];
    while token > 0 && frame > 0 {
        starts[token - 1] = frame - 1;
        [token, frame] = origin(&best, token, frame);
    }
    starts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_right_for_every_pattern_of_high_and_low() {
        for bits in 0u32..1 << MEDIAN_WIDTH {
            let values = std::array::from_fn(|at| (bits >> at & 1) as f32);
            assert_eq!(median(values) == 1.0, bits.count_ones() > 3, "{values:?}");
        }
    }

    #[test]
    fn tokens_begin_where_their_attention_does() {
        let bounds = [0, 12, 20, 45, 60];
        let weights = Array2::from_shape_fn((4, 60), |(token, frame)| {
            let spike = (token, frame) == (0, 50);
            if (bounds[token]..bounds[token + 1]).contains(&frame) || spike { 1.0 } else { 0.01 }
        });
        assert_eq!(start_frames(&[weights]), [0, 12, 20, 45]);
    }
}
