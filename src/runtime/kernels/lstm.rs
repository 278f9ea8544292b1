//! `Lstm`: the recurrence of a bidirectional LSTM over several signals. See `cuda/lstm.cu`.

use anyhow::{Result, ensure};
use ort::value::TensorElementType;

use super::matmul::{STEP, TILE, WeightMatrix};
use super::operator::{Address, Addresses, F16, I32, Launch, Node, Operator, Queue, U8};
use super::programs::Program;

pub const GATES: usize = 4;
const MOST_UNITS: usize = 256;
const BLOCK_SIGNALS: usize = 8;

pub struct Lstm {
    pub signals: usize,
    pub rows: usize,
    /// In each direction.
    pub units: usize,
}

#[repr(C)]
struct Parameters {
    gates: Address,
    codes: Address,
    lengths: Address,
    y: Address,
    signals: i32,
    rows: i32,
    units: i32,
}

impl Operator for Lstm {
    const NAME: &'static str = "Lstm";
    const INPUTS: &'static [(&'static str, TensorElementType)] =
        &[("gates", F16), ("codes", U8), ("lengths", I32)];

    fn new(node: &Node) -> Result<Self> {
        let [signals, rows, width] = node.dims("gates")?;
        let units = width / (2 * GATES);
        let fits = width.is_multiple_of(2 * GATES * STEP) && (1..=MOST_UNITS).contains(&units);
        ensure!(fits, "no kernel takes {width} gates");
        node.require("codes", Self::matrix(units).sizes(units)[0])?;
        node.allow("lengths", signals)?;
        Ok(Self { signals, rows, units })
    }

    fn output_shapes(&self) -> Vec<Vec<usize>> {
        vec![vec![self.signals, self.rows, 2 * self.units]]
    }

    fn launch(&self, at: &Addresses, gpu: &impl Queue) -> Result<()> {
        let parameters = Parameters {
            gates: at.input("gates"),
            codes: at.input("codes"),
            lengths: at.input("lengths"),
            y: at.output(0),
            signals: self.signals as i32,
            rows: self.rows as i32,
            units: self.units as i32,
        };
        let grid = [self.signals.div_ceil(BLOCK_SIGNALS), 2, 1];
        gpu.launch(Launch::new(Program::Lstm, grid, self.units / TILE), &parameters)
    }
}

impl Lstm {
    /// The recurrent weights of both directions.
    pub fn matrix(units: usize) -> WeightMatrix {
        WeightMatrix { bits: 16, outputs: 2 * GATES * units, codes: "codes", scales: "" }
    }
}
