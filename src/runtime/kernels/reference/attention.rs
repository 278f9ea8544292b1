//! The three kinds of attention.

use anyhow::Result;
use ndarray::{Array1, Array2, Array3, Array4, ArrayView1, ArrayView2, Axis, s};

use super::{FILLER, Inputs, ReferenceOp, TensorData, flat, rms_norm};
use crate::runtime::kernels::attention::EncoderAttention;
use crate::runtime::kernels::cached_attention::CachedAttention;
use crate::runtime::kernels::cross_attention::CrossAttention;

impl ReferenceOp for EncoderAttention {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let Self { batch, length, heads, size, joined } = *self;
        let part = |index: usize, name| {
            let mut part = match joined {
                true => inputs
                    .array("queries", (batch, length, 3, heads, size))?
                    .index_axis_move(Axis(2), index),
                false => inputs.array(name, (batch, length, heads, size))?,
            }
            .to_owned();
            if let Ok(bias) = inputs.array("bias", (3, heads, size)) {
                part += &bias.index_axis(Axis(0), index);
            }
            anyhow::Ok(part)
        };
        let (queries, keys, values) = (part(0, "queries")?, part(1, "keys")?, part(2, "values")?);
        let mut out = Array4::from_elem(queries.dim(), FILLER);
        for (row, head) in ndarray::indices((batch, heads)) {
            let at = s![row, ..inputs.length(row, length), head, ..];
            let mut scores = scores(queries.slice(at), keys.slice(at));
            if let Ok(by_distance) = inputs.array("by_distance", (batch, heads, length, 2 * length))
            {
                let by_key = inputs.array("by_key", (batch, length))?;
                for ((query, key), score) in scores.indexed_iter_mut() {
                    *score += by_distance[[row, head, query, length - 1 - query + key]];
                    *score += by_key[[row, key]];
                }
            }
            let weights = softmax(scores, length);
            out.slice_mut(at).assign(&weights.dot(&values.slice(at)));
        }
        Ok(vec![flat(out)])
    }
}

impl ReferenceOp for CrossAttention {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let Self { batch, length, heads, frames, size } = *self;
        let queries = inputs.array("queries", (batch, length, heads, size))?;
        let keys = inputs.array("keys", (batch, heads, frames, size))?;
        let values = inputs.array("values", keys.dim())?;
        let mut out = Array4::zeros(queries.dim());
        let mut all_weights = Array4::zeros((batch, heads, length, frames));
        for (row, head) in ndarray::indices((batch, heads)) {
            let (by_position, by_head) = (s![row, .., head, ..], s![row, head, .., ..]);
            let weights = softmax(scores(queries.slice(by_position), keys.slice(by_head)), frames);
            out.slice_mut(by_position).assign(&weights.dot(&values.slice(by_head)));
            all_weights.slice_mut(by_head).assign(&weights);
        }
        Ok(vec![flat(out), flat(all_weights)])
    }
}

impl ReferenceOp for CachedAttention {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let Self { batch, length, heads, kv_heads, size, capacity, .. } = *self;
        let joined = inputs.array("joined", (batch, length, heads + 2 * kv_heads, size))?;
        let shape = (batch, kv_heads, capacity, size);
        let [mut keys, mut values] = ["keys", "values"].map(|name| {
            inputs.array(name, shape).map_or_else(|_| Array4::zeros(shape), |it| it.to_owned())
        });
        let mut out = Array4::zeros((batch, length, heads, size));
        for row in 0..batch {
            let end = 1 + match inputs.get("last_positions") {
                Some(TensorData::Integers(last)) => last[row] as usize,
                _ => self.last,
            };
            let first = end - length;
            let mut queries = Array3::zeros((heads, length, size));
            for (index, head) in ndarray::indices((length, heads + 2 * kv_heads)) {
                let (x, position) = (joined.slice(s![row, index, head, ..]), first + index);
                if head < heads {
                    let query = self.norm_and_rotate(inputs, x, "query_gains", position);
                    queries.slice_mut(s![head, index, ..]).assign(&query);
                } else if head < heads + kv_heads {
                    let key = self.norm_and_rotate(inputs, x, "key_gains", position);
                    keys.slice_mut(s![row, head - heads, position, ..]).assign(&key);
                } else {
                    values.slice_mut(s![row, head - heads - kv_heads, position, ..]).assign(&x);
                }
            }
            for (head, queries) in queries.outer_iter().enumerate() {
                let held = s![row, head / (heads / kv_heads), ..end, ..];
                let weights = softmax(scores(queries, keys.slice(held)), first + 1);
                out.slice_mut(s![row, .., head, ..]).assign(&weights.dot(&values.slice(held)));
            }
        }
        Ok(vec![flat(out), flat(keys), flat(values)])
    }
}

impl CachedAttention {
    fn norm_and_rotate(
        &self,
        inputs: &Inputs,
        x: ArrayView1<f32>,
        gains: &str,
        position: usize,
    ) -> Array1<f32> {
        let mut x =
            inputs.vector(gains).map_or(x.to_owned(), |gains| rms_norm(x, gains, self.epsilon));
        let (Some(cos), Some(sin)) = (inputs.floats("cos"), inputs.floats("sin")) else { return x };
        let pairs = self.size / 2;
        for pair in 0..pairs {
            let (a, b) =
                if self.adjacent { (2 * pair, 2 * pair + 1) } else { (pair, pair + pairs) };
            let (cos, sin) = (cos[position * pairs + pair], sin[position * pairs + pair]);
            (x[a], x[b]) = (x[a] * cos - x[b] * sin, x[b] * cos + x[a] * sin);
        }
        x
    }
}

/// `[queries, keys]`, with attention's scale.
fn scores(queries: ArrayView2<f32>, keys: ArrayView2<f32>) -> Array2<f32> {
    queries.dot(&keys.t()) / (queries.ncols() as f32).sqrt()
}

/// Attention weights from their scores. The first query sees the first `seen` keys, and each later
/// query one more.
fn softmax(mut weights: Array2<f32>, seen: usize) -> Array2<f32> {
    let keys = weights.ncols();
    for (index, mut row) in weights.outer_iter_mut().enumerate() {
        row.slice_mut(s![keys.min(seen + index)..]).fill(f32::NEG_INFINITY);
        let largest = row.fold(f32::NEG_INFINITY, |largest, &score| largest.max(score));
        row.mapv_inplace(|score| (score - largest).exp());
        row /= row.sum();
    }
    weights
}
