//! Runs a causal graph over a signal a piece at a time. `stream.py` builds such graphs.
//!
//! What the layers need of earlier pieces stays on the device, in a [`StreamingState`] of fixed size.

use anyhow::Result;
use half::bf16;
use serde::Deserialize;

use crate::runtime::{Buffer, Call, Element, Graph, Outputs};

/// Bytes that each state tensor is aligned to, for kernels' vector loads.
const ALIGNMENT: usize = 256;
/// The reference implementation rounds rotary angles to fp32, and so does this below this position.
/// Beyond it, which training never reached, rounding would blur the distances inside a window.
const ROUNDED_POSITIONS: usize = 1 << 15;

#[derive(Clone, Deserialize)]
pub struct StreamingConfig {
    pub graph: String,
    /// The most frames in a piece.
    pub hop: usize,
    attentions: Vec<WindowedAttention>,
}

/// A transformer in which each row sees itself and the `window - 1` before it.
#[derive(Clone, Deserialize)]
struct WindowedAttention {
    name: String,
    window: usize,
    /// This transformer's rows in one frame.
    rate: usize,
    /// The rotary frequencies: radians for each position, one for each pair of channels.
    turns: Vec<f32>,
}

pub struct StreamingGraph {
    graph: Graph,
    config: StreamingConfig,
    tensors: Vec<StateTensor>,
    state_bytes: usize,
}

struct StateTensor {
    input: String,
    output: String,
    element: Element,
    shape: Vec<usize>,
    offset: usize,
}

/// One signal's state between runs.
pub struct StreamingState {
    /// A double buffer: a run reads one copy and writes the other.
    buffer: Buffer,
    current: usize,
    frames: usize,
}

impl StreamingGraph {
    pub fn new(graph: Graph, config: StreamingConfig) -> Result<Self> {
        let (mut tensors, mut offset) = (Vec::new(), 0);
        for name in graph.input_names().filter(|name| name.starts_with("state.")) {
            let (element, shape) = graph.input(name)?;
            let bytes = shape.iter().product::<usize>() * element.bytes();
            let (input, output) = (name.to_owned(), format!("{name}.out"));
            tensors.push(StateTensor { input, output, element, shape, offset });
            offset += bytes.next_multiple_of(ALIGNMENT);
        }
        Ok(Self { graph, config, tensors, state_bytes: offset })
    }

    pub fn hop(&self) -> usize {
        self.config.hop
    }

    /// The state before a signal's first piece.
    pub fn start(&self) -> Result<StreamingState> {
        let buffer = Buffer::zeroed(self.graph.device(), 2 * self.state_bytes)?;
        Ok(StreamingState { buffer, current: 0, frames: 0 })
    }

    /// Runs `call`, which holds the next `frames` of the signal and names the outputs to fetch.
    pub fn run(
        &mut self,
        state: &mut StreamingState,
        frames: usize,
        call: Call,
    ) -> Result<Outputs> {
        let attentions = self.config.attentions.iter();
        let tables: Vec<_> = attentions.flat_map(|one| one.tables(state.frames, frames)).collect();

        let mut call = call;
        for (name, shape, values) in &tables {
            call = call.input(name, shape, values);
        }
        let next = 1 - state.current;
        for StateTensor { input, output, element, shape, offset } in &self.tensors {
            let view = |copy| state.buffer.view(copy * self.state_bytes + offset, *element, shape);
            call =
                call.device_input(input, view(state.current)?).device_output(output, view(next)?);
        }
        let outputs = self.graph.run(&call)?;
        state.current = next;
        state.frames += frames;
        Ok(outputs)
    }
}

impl WindowedAttention {
    /// The rotary rows and the mask for a piece, as the name, shape and values of each input.
    fn tables(&self, first_frame: usize, frames: usize) -> [(String, [usize; 2], Vec<f32>); 3] {
        let (first, rows, past) = (first_frame * self.rate, frames * self.rate, self.window - 1);
        let rotary = |part: &str, wave| {
            let values = (first..first + rows).flat_map(|position| self.rotary(position, wave));
            (format!("{}.{part}", self.name), [rows, self.turns.len()], values.collect())
        };
        // The columns are the past, oldest first and empty at the start, and then the piece.
        let mut mask = vec![f32::NEG_INFINITY; rows * (past + rows)];
        for (row, columns) in mask.chunks_exact_mut(past + rows).enumerate() {
            columns[row.max(past.saturating_sub(first))..=row + past].fill(0.0);
        }
        let mask = (format!("{}.mask", self.name), [rows, past + rows], mask);
        [rotary("cos", f64::cos), rotary("sin", f64::sin), mask]
    }

    /// One position's cosines or sines, rounded to bf16 as they were in training.
    fn rotary(&self, position: usize, wave: fn(f64) -> f64) -> impl Iterator<Item = f32> {
        self.turns.iter().map(move |&turn| {
            let exact = position as f64 * f64::from(turn);
            let angle = if position < ROUNDED_POSITIONS { f64::from(exact as f32) } else { exact };
            bf16::from_f32(wave(angle) as f32).to_f32()
        })
    }
}
