//! A graph that reads the decoder's hidden states, such as the logits of a task's tokens.

use anyhow::Result;
use ndarray::{Array2, s};

use crate::runtime::matrix::{Matrix, Selection};
use crate::runtime::session::call::{Call, Outputs};
use crate::runtime::session::graph::Graph;

pub struct Head {
    graph: Graph,
    /// The graph's input `hidden`, which is `[batch, 1, width]`.
    hidden: Matrix,
}

impl Head {
    /// For batches of at most `slots` states.
    pub fn new(graph: Graph, slots: usize) -> Result<Self> {
        let width = graph.input("hidden")?.1.last().copied().unwrap_or(1);
        let hidden = Matrix::zeroed(graph.device(), graph.batch_for(slots), width)?;
        Ok(Self { graph, hidden })
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Runs `call` on these states. Its tensors have [`Graph::batch_for`] rows, so some are spare.
    pub fn run(&mut self, states: Selection, call: Call) -> Result<Outputs> {
        self.hidden.gather(states)?;
        let hidden = self.hidden.view(0, &[self.graph.batch_for(states.count()), 1])?;
        self.graph.replay(&call.device_input("hidden", hidden))
    }

    /// `[states, rows]`, in standard layout.
    pub fn logits(&mut self, states: Selection) -> Result<Array2<f32>> {
        let logits: Array2<f32> =
            self.run(states, Call::new().fetch("logits"))?.floats("logits")?;
        Ok(logits.slice_move(s![..states.count(), ..]))
    }
}
