//! Chooses a speaker for each of a chain of items, where a change of speaker has a cost.

use ndarray::{Array1, Array2, ArrayView1};

/// Takes `[items, speakers]` of scores, and the cost of a change between item `i` and the next.
/// Gives the best total that the whole chain can reach with each item given to each speaker, less a
/// constant for each item. This is Viterbi's algorithm, run from both ends.
pub fn in_context(scores: &Array2<f32>, change_cost: impl Fn(usize) -> f32) -> Array2<f32> {
    let mut totals = scores.clone();
    let links = 0..scores.nrows().saturating_sub(1);
    let forwards = Vec::from_iter(links.clone().map(|link| (link, link + 1)));
    for steps in [forwards, links.rev().map(|link| (link + 1, link)).collect()] {
        let mut carried = Array1::<f32>::zeros(scores.ncols());
        for (from, to) in steps {
            carried += &scores.row(from);
            let (top, cost) = (carried[best(carried.view())], change_cost(from.min(to)));
            carried.mapv_inplace(|total| (total - top).max(-cost));
            totals.row_mut(to).scaled_add(1.0, &carried);
        }
    }
    totals
}

/// The index of the highest score, or of the first of several.
pub fn best(scores: ArrayView1<f32>) -> usize {
    (0..scores.len()).fold(0, |best, next| if scores[next] > scores[best] { next } else { best })
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn an_item_leaves_its_neighbours_only_for_more_than_both_changes_cost() {
        let scores = array![[1.0, 0.0], [0.0, 0.3], [1.0, 0.0], [0.0, 0.5], [1.0, 0.0], [0.0, 0.0]];
        let totals = in_context(&scores, |_| 0.2);
        assert_eq!(Vec::from_iter(totals.rows().into_iter().map(best)), [0, 0, 0, 1, 0, 0]);
    }
}
