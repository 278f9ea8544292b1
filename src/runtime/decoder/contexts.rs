//! What an encoder leaves for a decoder to read at every step, such as cross-attention keys.
//!
//! The beams of one window have the same context. A graph with the inputs `readers` and `places`
//! takes each context once, and is told which positions of the batch read it. Any other graph takes
//! one context for each slot, so there the beams get copies.

use std::ops::Range;

use anyhow::{Context, Result};

use crate::runtime::memory::{Buffer, Element, View};
use crate::runtime::session::call::Call;
use crate::runtime::session::graph::Graph;

pub struct Contexts {
    tensors: Vec<ContextTensor>,
    /// The context that each slot reads, if the graph lets slots share them.
    held: Option<Vec<Option<usize>>>,
}

/// An input with a fixed-size tensor for each context.
struct ContextTensor {
    name: String,
    element: Element,
    /// Without the leading dimension, which counts contexts.
    shape: Vec<usize>,
    buffer: Buffer,
}

/// The contexts that one run reads. Positions are numbered across the batch, row after row.
#[derive(Debug, PartialEq)]
pub struct Routes {
    contexts: Range<usize>,
    /// `[contexts, most readers]`: the positions that read each context, padded with position 0.
    readers: Vec<i64>,
    /// `[batch, length]`: each position's index in `readers`, or 0 in a row that pads the batch.
    places: Vec<i64>,
    batch: usize,
}

impl Contexts {
    pub fn new(graph: &Graph, slots: usize) -> Result<Self> {
        let names = graph.input_names().filter(|name| name.starts_with("context."));
        let tensors = names.map(|name| ContextTensor::new(graph, name, slots));
        let shares = graph.input_names().any(|name| name == "readers");
        Ok(Self {
            tensors: tensors.collect::<Result<_>>()?,
            held: shares.then(|| vec![None; slots]),
        })
    }

    /// Gives the slot a context of its own, and makes an encoder's `call` write it.
    pub fn writing<'a>(&'a mut self, slot: usize, call: Call<'a>) -> Result<Call<'a>> {
        self.release(slot);
        let mut index = slot;
        if let Some(held) = &mut self.held {
            // A run reads a contiguous range of contexts, so they are kept close together.
            let free = (0..held.len()).find(|&index| !held.contains(&Some(index)));
            index = free.context("no context is free")?;
            held[slot] = Some(index);
        }
        self.tensors.iter().try_fold(call, |call, tensor| {
            Ok(call.device_output(&tensor.name, tensor.view(&(index..index + 1))?))
        })
    }

    /// Makes slot `to` read what slot `from` reads.
    pub fn share(&mut self, from: usize, to: usize) -> Result<()> {
        if let Some(held) = &mut self.held {
            held[to] = held[from];
            return Ok(());
        }
        self.tensors.iter().try_for_each(|tensor| {
            tensor.view(&(to..to + 1))?.copy_from(&tensor.view(&(from..from + 1))?)
        })
    }

    pub fn release(&mut self, slot: usize) {
        if let Some(held) = &mut self.held {
            held[slot] = None;
        }
    }

    /// The routes of a run that feeds `length` positions to each slot of `batch`. Only the results
    /// of `wanted` are used. With `has_spare`, the last slot only makes the batch even; an older
    /// bundle's quantized graph takes a context for each slot but that one.
    pub fn routes(
        &self,
        batch: &Range<usize>,
        wanted: &[usize],
        length: usize,
        has_spare: bool,
    ) -> Routes {
        let Some(held) = &self.held else {
            let contexts = batch.start..batch.end - usize::from(has_spare);
            return Routes {
                contexts,
                readers: Vec::new(),
                places: Vec::new(),
                batch: batch.len(),
            };
        };
        // A warm-up runs slots that were never given a context.
        let rows = wanted.iter().map(|&slot| (held[slot].unwrap_or(0), slot - batch.start));
        Routes::shared(rows.collect(), batch.len(), length)
    }

    pub fn bind<'a>(&'a self, routes: &'a Routes, mut call: Call<'a>) -> Result<Call<'a>> {
        let Routes { contexts, readers, places, batch } = routes;
        if self.held.is_some() {
            call = call
                .input("readers", &[contexts.len(), readers.len() / contexts.len()], readers)
                .input("places", &[*batch, places.len() / batch], places);
        }
        self.tensors.iter().try_fold(call, |call, tensor| {
            Ok(call.device_input(&tensor.name, tensor.view(contexts)?))
        })
    }
}

impl Routes {
    /// `rows` pairs a context with a row of the batch that reads it.
    fn shared(mut rows: Vec<(usize, usize)>, batch: usize, length: usize) -> Self {
        rows.sort_unstable();
        let contexts = rows.first().map_or(0, |row| row.0)..rows.last().map_or(0, |row| row.0) + 1;
        let groups = rows.chunk_by(|a, b| a.0 == b.0);
        let most_readers = groups.clone().map(<[_]>::len).max().unwrap_or(1) * length;
        let mut readers = vec![0; contexts.len() * most_readers];
        let mut places = vec![0; batch * length];
        for group in groups {
            let positions = group.iter().flat_map(|(_, row)| row * length..(row + 1) * length);
            for (place, position) in ((group[0].0 - contexts.start) * most_readers..).zip(positions)
            {
                (readers[place], places[position]) = (position as i64, place as i64);
            }
        }
        Self { contexts, readers, places, batch }
    }
}

impl ContextTensor {
    fn new(graph: &Graph, name: &str, slots: usize) -> Result<Self> {
        let (element, shape) = graph.input(name)?;
        let shape = shape.get(1..).unwrap_or_default().to_vec();
        let bytes = slots * shape.iter().product::<usize>() * element.bytes();
        let buffer = Buffer::zeroed(graph.device(), bytes)?;
        Ok(Self { name: name.to_owned(), element, shape, buffer })
    }

    fn view(&self, contexts: &Range<usize>) -> Result<View<'_>> {
        let offset = contexts.start * self.shape.iter().product::<usize>() * self.element.bytes();
        self.buffer.view(offset, self.element, &[&[contexts.len()], &self.shape[..]].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beams_read_one_context_beside_a_row_with_its_own() {
        // Rows 0, 1 and 3 are beams, row 4 is another window, and row 2 pads the batch.
        let routes = Routes::shared(vec![(2, 0), (2, 1), (2, 3), (1, 4)], 5, 1);
        let (readers, places) = (vec![4, 0, 0, 0, 1, 3], vec![3, 4, 0, 5, 0]);
        assert_eq!(routes, Routes { contexts: 1..3, readers, places, batch: 5 });
    }
}
