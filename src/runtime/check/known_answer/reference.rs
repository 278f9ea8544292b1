//! The test decoder's right answer, in plain fp32 arithmetic with no cache.

use ndarray::{Array1, Array2, ArrayView1, s};

use super::model::{Layer, Rotary, TestModel};

/// The answers for one slot's input.
pub struct ReferenceDecoder {
    model: TestModel,
    input: Array2<f32>,
    /// The sine and cosine of each of [`TestModel::angles`].
    rotations: Array2<(f32, f32)>,
    layers: Vec<LayerKv>,
}

/// A layer with its rotated keys and its values, each `[length, kv_heads * head_size]`.
struct LayerKv {
    layer: Layer,
    keys: Array2<f32>,
    values: Array2<f32>,
}

impl ReferenceDecoder {
    pub fn new(model: &TestModel, input: &Array2<f32>) -> Self {
        let rotations = model.angles().mapv(f32::sin_cos);
        let mut reference =
            Self { model: *model, input: input.clone(), rotations, layers: Vec::new() };
        for layer in model.layers() {
            let (for_keys, for_values) = layer.columns[model.width()..].split_at(model.kv_width());
            let mut keys = Array2::zeros((input.nrows(), model.kv_width()));
            let mut values = keys.clone();
            for at in 0..input.nrows() {
                keys.row_mut(at).assign(&reference.project(at, for_keys, layer.rotary));
                values.row_mut(at).assign(&reference.project(at, for_values, None));
            }
            reference.layers.push(LayerKv { layer, keys, values });
        }
        reference
    }

    /// The decoder's output at one position, `[width]`.
    pub fn hidden(&self, position: usize) -> Array1<f32> {
        let TestModel { heads, kv_heads, head_size, .. } = self.model;
        let of_head = |head: usize| head * head_size..(head + 1) * head_size;
        let mut hidden = Array1::zeros(self.model.width());
        for LayerKv { layer, keys, values } in &self.layers {
            let queries = self.project(position, &layer.columns[..hidden.len()], layer.rotary);
            for head in 0..heads {
                let past = s![..=position, of_head(head / (heads / kv_heads))];
                let scores = keys.slice(past).dot(&queries.slice(s![of_head(head)]));
                let weights = softmax((scores / (head_size as f32).sqrt()).view());
                let mut mixed = hidden.slice_mut(s![of_head(head)]);
                for (&weight, value) in weights.iter().zip(values.slice(past).rows()) {
                    mixed.scaled_add(weight, &value);
                }
            }
        }
        hidden
    }

    /// These columns of the input at one position, with each head rotated for that position.
    fn project(&self, position: usize, columns: &[usize], rotary: Option<Rotary>) -> Array1<f32> {
        let (row, size) = (self.input.row(position), self.model.head_size);
        let mut projected: Vec<f32> = columns.iter().map(|&column| row[column]).collect();
        let Some(rotary) = rotary else { return projected.into() };
        for head in projected.chunks_exact_mut(size) {
            for (pair, &(sin, cos)) in self.rotations.row(position).iter().enumerate() {
                let (a, b) = match rotary {
                    Rotary::Halves => (pair, pair + size / 2),
                    Rotary::Interleaved => (2 * pair, 2 * pair + 1),
                };
                (head[a], head[b]) = (head[a] * cos - head[b] * sin, head[b] * cos + head[a] * sin);
            }
        }
        projected.into()
    }

    /// Its layers, for a test to make one of them wrong.
    #[cfg(test)]
    pub fn layer_mut(&mut self, index: usize) -> &mut Layer {
        &mut self.layers[index].layer
    }
}

fn softmax(scores: ArrayView1<f32>) -> Array1<f32> {
    let largest = scores.fold(f32::NEG_INFINITY, |largest, &score| largest.max(score));
    let powers = scores.mapv(|score| (score - largest).exp());
    &powers / powers.sum()
}
