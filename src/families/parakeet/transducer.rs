//! The predictor and the joint network. Each slot's encoder frames and predictor state stay on the
//! device, and only a step's logits come to the host.

use anyhow::Result;
use ndarray::{Array2, s};

use super::config::ParakeetConfig;
use crate::load::Loader;
use crate::runtime::{Call, Head, Matrix, Table};

pub struct Transducer {
    head: Head,
    embeddings: Table,
    /// `window_frames` rows for each slot.
    frames: Matrix,
    window_frames: usize,
    /// For each slot, the predictor's state before it has read the slot's last token.
    states: Matrix,
    /// A step's states before and after those tokens, with a row for each row of its batch.
    before: Matrix,
    after: Matrix,
}

/// What one slot gives a step.
#[derive(Clone, Copy)]
pub struct StepInput {
    pub slot: usize,
    pub frame: usize,
    /// The slot's last token, or the blank if it has none.
    pub token: u32,
}

impl Transducer {
    pub fn load(loader: &Loader, config: &ParakeetConfig) -> Result<Self> {
        let (head, embeddings) = (loader.head("transducer")?, loader.table("tokens")?);
        let (graph, slots) = (head.graph(), loader.plan.slots);
        let state_width = graph.input("state")?.1.last().copied().unwrap_or(1);
        let states = |rows| Matrix::zeroed(graph.device(), rows, state_width);
        let window_frames = config.window_frames;
        Ok(Self {
            frames: Matrix::zeroed(graph.device(), slots * window_frames, embeddings.width())?,
            states: states(slots)?,
            before: states(graph.batch_for(slots))?,
            after: states(graph.batch_for(slots))?,
            window_frames,
            head,
            embeddings,
        })
    }

    /// Gives a slot `count` of the encoder's frames from row `first` on, and a fresh predictor.
    pub fn begin(&self, slot: usize, encoded: &Matrix, first: usize, count: usize) -> Result<()> {
        self.frames.copy(encoded, (slot * self.window_frames..).zip(first..first + count))?;
        self.restart(slot)
    }

    /// Gives a slot a fresh predictor, for another walk through the same frames.
    pub fn restart(&self, slot: usize) -> Result<()> {
        self.states.write(slot, &vec![0.0; self.states.width()])
    }

    /// The logits, with a row for each input. No slot's predictor moves until [`Self::commit`].
    pub fn step(&mut self, inputs: &[StepInput]) -> Result<Array2<f32>> {
        let (batch, width) = (self.head.graph().batch_for(inputs.len()), self.embeddings.width());
        let slots = Vec::from_iter(inputs.iter().map(|input| input.slot));
        let rows = Vec::from_iter(inputs.iter().map(|it| it.slot * self.window_frames + it.frame));
        let mut tokens =
            self.embeddings.gather(&Vec::from_iter(inputs.iter().map(|it| it.token)))?;
        tokens.resize(batch * width, 0.0);

        self.before.gather(self.states.select(&slots))?;
        let call = Call::new()
            .input("token", &[batch, 1, width], &tokens)
            .device_input("state", self.before.view(0, &[batch, 1])?)
            .device_result("state.out", self.after.view(0, &[batch, 1])?)
            .fetch("logits");
        let logits: Array2<f32> =
            self.head.run(self.frames.select(&rows), call)?.floats("logits")?;
        Ok(logits.slice_move(s![..inputs.len(), ..]))
    }

    /// Moves the predictors of the slots whose last step gave a token. Each pair is a slot and its
    /// row in that step.
    pub fn commit(&self, moved: impl IntoIterator<Item = (usize, usize)>) -> Result<()> {
        self.states.copy(&self.after, moved)
    }
}
