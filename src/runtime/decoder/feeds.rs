//! The memory that a decoder's graph reads and writes, and the call that binds it.

use std::ops::Range;

use anyhow::{Result, bail};

use super::cache::{Cache, CacheLayout};
use super::contexts::{Contexts, Routes};
use crate::runtime::matrix::Matrix;
use crate::runtime::session::call::Call;
use crate::runtime::session::graph::Graph;

pub struct Feeds {
    /// A run's input and its output, with a row for each position of each slot in it.
    pub embeddings: Matrix,
    pub hidden: Matrix,
    /// Attention is one fused node, which takes only each row's last position and not every
    /// position.
    fused: bool,
    /// The fused node is ONNX Runtime's, which also takes the longest sequence length in the batch.
    takes_total_length: bool,
    /// The graph updates the cache with `TensorScatter`, which takes where each row starts.
    takes_first_position: bool,
    pub cache: Cache,
    /// The input and the output that name each cache tensor.
    pub cache_names: Vec<(String, String)>,
    pub contexts: Contexts,
}

/// Where new tokens go, for each row of a batch, in the forms that the different graphs take.
pub struct Positions {
    first: Vec<i64>,
    each: Vec<i64>,
    last: Vec<i32>,
    total: [i32; 1],
}

impl Positions {
    pub fn new(starts: &[usize], length: usize, total: usize) -> Self {
        Self {
            first: starts.iter().map(|&start| start as i64).collect(),
            each: starts.iter().flat_map(|&start| start as i64..(start + length) as i64).collect(),
            last: starts.iter().map(|&start| (start + length - 1) as i32).collect(),
            total: [total as i32],
        }
    }
}

impl Feeds {
    /// For runs of at most `rows` positions.
    pub fn new(graph: &Graph, slots: usize, capacity: usize, rows: usize) -> Result<Self> {
        let named = |prefixes: &'static [&str]| {
            graph.input_names().filter(|name| prefixes.iter().any(|it| name.starts_with(it)))
        };
        let cache_names: Vec<_> = named(&["key.", "value."])
            .map(|name| (name.to_owned(), format!("{name}.out")))
            .collect();
        let (element, shape) = graph.input("key.0")?;
        let (&[_, kv_heads, _, head_size], &[_, _, width]) =
            (shape.as_slice(), graph.input("embeddings")?.1.as_slice())
        else {
            bail!("the decoder's inputs have unexpected shapes");
        };
        let (tensors, fixed) = (cache_names.len(), graph.profile.is_some());
        let layout = CacheLayout { tensors, slots, kv_heads, capacity, fixed, head_size, element };
        Ok(Self {
            embeddings: Matrix::zeroed(graph.device(), rows, width)?,
            hidden: Matrix::zeroed(graph.device(), rows, width)?,
            fused: named(&["last_position"]).next().is_some(),
            takes_total_length: named(&["total_length"]).next().is_some(),
            takes_first_position: named(&["first_position"]).next().is_some(),
            cache: Cache::new(graph.device(), layout)?,
            cache_names,
            contexts: Contexts::new(graph, slots)?,
        })
    }

    /// The call for these slots.
    pub fn call<'a>(
        &'a self,
        slots: Range<usize>,
        positions: &'a Positions,
        routes: &'a Routes,
    ) -> Result<Call<'a>> {
        let batch = slots.len();
        let length = positions.each.len() / batch;
        let mut call = Call::new()
            .device_input("embeddings", self.embeddings.view(0, &[batch, length])?)
            .device_result("hidden", self.hidden.view(0, &[batch, length])?);
        call = if self.fused {
            call.input("last_position", &[batch], &positions.last)
        } else {
            call.input("positions", &[batch, length], &positions.each)
        };
        if self.takes_total_length {
            call = call.cpu_input("total_length", &positions.total);
        }
        if self.takes_first_position {
            call = call.input("first_position", &[batch], &positions.first);
        }
        for (tensor, (input, output)) in self.cache_names.iter().enumerate() {
            let view = self.cache.view(tensor, &slots)?;
            call = call.device_input(input, view.clone()).device_output(output, view);
        }
        self.contexts.bind(routes, call)
    }
}
