//! The test decoder: attention layers side by side over one input, with their results added up.
//!
//! It has no weights. Each layer's queries, keys and values are columns of the input, picked at
//! random. A manifest doesn't say how its decoder rotates and lays them out, so there is a layer
//! for each way that the exporter has.

use ndarray::Array2;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::runtime::memory::Element;

/// Positions in each slot of the KV cache: the smallest bucket and the next one.
pub const CAPACITY: usize = 256;
/// The positions that each slot is fed, of which the last [`STEPS`] are steps. The first two steps
/// fit the smallest bucket and the others don't, so a CUDA graph is captured and replayed for both.
pub const LENGTHS: [usize; 3] = [21, 130, 8];
pub const STEPS: usize = 4;
/// Inputs are uniform within this. Scores then have a standard deviation of 3, so a few keys take
/// most of each softmax, and attending to a wrong one changes the result entirely.
const AMPLITUDE: f32 = 3.0;
const ROTARY_BASE: f32 = 10_000.0;

/// What the test decoder shares with the real one.
#[derive(Clone, Copy, Debug)]
pub struct TestModel {
    pub element: Element,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    /// Attention is one `GroupQueryAttention` node, rather than matmuls and a softmax.
    pub fused: bool,
}

pub struct Layer {
    pub rotary: Option<Rotary>,
    /// The fused node takes queries, keys and values as one tensor.
    pub packed: bool,
    /// The input's column for each value of the queries, then of the keys, then of the values.
    pub columns: Vec<usize>,
}

/// Which two values of a head rotate together.
#[derive(Clone, Copy, PartialEq)]
pub enum Rotary {
    /// `i` and `i + head_size / 2`.
    Halves,
    /// `2i` and `2i + 1`.
    Interleaved,
}

impl TestModel {
    pub(super) fn width(&self) -> usize {
        self.heads * self.head_size
    }

    pub(super) fn kv_width(&self) -> usize {
        self.kv_heads * self.head_size
    }

    pub(super) fn layers(&self) -> Vec<Layer> {
        let mut kinds = vec![(None, true)];
        // The fused node can't rotate heads of any other size, so no model has it do that.
        if self.head_size.is_multiple_of(16) {
            for rotary in [Rotary::Halves, Rotary::Interleaved] {
                kinds.extend([(Some(rotary), true), (Some(rotary), false)]);
            }
        }
        let (mut random, count) =
            (ChaCha8Rng::seed_from_u64(0), self.width() + 2 * self.kv_width());
        let layer = |(rotary, packed)| {
            let columns = (0..count).map(|_| random.random_range(0..self.width())).collect();
            Layer { rotary, packed, columns }
        };
        kinds.into_iter().map(layer).collect()
    }

    /// `[length, width]` for each slot.
    pub(super) fn inputs(&self) -> [Array2<f32>; LENGTHS.len()] {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut value = || random.random_range(-AMPLITUDE..AMPLITUDE);
        LENGTHS.map(|length| Array2::from_shape_simple_fn((length, self.width()), &mut value))
    }

    /// The angle that each pair of a head is rotated by, `[CAPACITY, head_size / 2]`.
    pub(super) fn angles(&self) -> Array2<f32> {
        let pairs = self.head_size / 2;
        Array2::from_shape_fn((CAPACITY, pairs), |(position, pair)| {
            position as f32 * ROTARY_BASE.powf(-(pair as f32) / pairs as f32)
        })
    }
}
