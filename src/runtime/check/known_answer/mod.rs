//! A known-answer test of a decoder's attention kernels, which needs none of a model's weights.
//!
//! `graph` builds a small decoder with the model's heads and precision. This file drives it through
//! [`Decoder`], as requests drive the real one, and compares its results with the plain arithmetic
//! in `reference`. `model` defines what both of them compute.

mod graph;
mod model;
mod reference;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use ndarray::{Array1, Array2, Array3, s};

pub use self::model::TestModel;
use self::model::{CAPACITY, LENGTHS, STEPS};
use self::reference::ReferenceDecoder;
use crate::runtime::decoder::{Decoder, Embeddings};
use crate::runtime::memory::Element;
use crate::runtime::session::graph::Graph;
use crate::runtime::session::spec::SessionSpec;

/// About this many positions of each piece of a prompt are compared with the reference.
const CHECKED_PER_PIECE: usize = 3;

/// The decoder's result for one position of one slot.
struct Sample {
    slot: usize,
    position: usize,
    hidden: Array1<f32>,
}

impl TestModel {
    /// Runs it in a session of `spec`, and gives the largest relative error of any position.
    pub fn error(&self, spec: &SessionSpec) -> Result<f32> {
        let inputs = self.inputs();
        // On a new thread. When that ends, the model's thread can reuse its CUDA stream.
        let samples = std::thread::scope(|scope| scope.spawn(|| self.run(spec, &inputs)).join());
        let samples = samples.ok().context("the test decoder crashed")??;
        Ok(largest_error(&samples, &inputs.map(|input| ReferenceDecoder::new(self, &input))))
    }

    /// The largest error that rounding explains. A wrong mask, position or head gives over 0.2.
    pub fn tolerance(&self) -> f32 {
        if self.element == Element::Bf16 { 0.08 } else { 0.02 }
    }

    /// Feeds each slot its prompt in two pieces, and then steps all the slots together.
    fn run(&self, spec: &SessionSpec, inputs: &[Array2<f32>]) -> Result<Vec<Sample>> {
        let commit = |builder| Ok(graph::build(self)?.into_session(&builder)?);
        let graph = Graph::create("test decoder", spec, commit)?;
        let mut decoder = Decoder::new(graph, LENGTHS.len(), CAPACITY)?;
        let mut samples = Vec::new();
        for (slot, input) in inputs.iter().enumerate() {
            let end = input.nrows() - STEPS;
            for piece in [0..end / 2, end / 2..end] {
                let values = Vec::from_iter(input.slice(s![piece.clone(), ..]).iter().copied());
                // The test's pieces are too short for the decoder to cut them again.
                decoder.feed(slot, &[Embeddings::Host(&values)], |graph, call| {
                    let mut outputs = graph.run(&call)?.with_device_results(&call)?;
                    let hidden: Array3<f32> = outputs.floats("hidden")?;
                    // The first row shows a wrong causal mask best, and the last can't show it.
                    for row in (0..piece.len()).step_by(piece.len().div_ceil(CHECKED_PER_PIECE)) {
                        let hidden = hidden.slice(s![0, row, ..]).to_owned();
                        samples.push(Sample { slot, position: piece.start + row, hidden });
                    }
                    Ok(())
                })?;
            }
        }
        let slots = Vec::from_iter(0..inputs.len());
        for _ in 0..STEPS {
            let rows = slots.iter().flat_map(|&slot| inputs[slot].row(decoder.length(slot)));
            let batch = Vec::from_iter(rows.copied());
            decoder.step(&slots, &batch)?;
            for &slot in &slots {
                let (position, hidden) = (decoder.length(slot) - 1, decoder.state(slot)?);
                samples.push(Sample { slot, position, hidden });
            }
        }
        Ok(samples)
    }
}

/// Each sample's distance from the reference, as a share of the reference's norm; infinite for NaN.
fn largest_error(samples: &[Sample], references: &[ReferenceDecoder]) -> f32 {
    let error = |sample: &Sample| {
        let expected = references[sample.slot].hidden(sample.position);
        let difference = &sample.hidden - &expected;
        let error = (difference.dot(&difference) / expected.dot(&expected)).sqrt();
        if error.is_nan() { f32::INFINITY } else { error }
    };
    samples.iter().map(error).fold(0.0, f32::max)
}
