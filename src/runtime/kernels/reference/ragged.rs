//! The operators that look along all of a signal, up to its filler.

use anyhow::Result;
use ndarray::{Array1, Array2, Array3, Array4, Axis, s};

use super::{FILLER, Inputs, ReferenceOp, flat, sigmoid, snake, weight};
use crate::runtime::kernels::conv_input::ConvInput;
use crate::runtime::kernels::lstm::{GATES, Lstm};
use crate::runtime::kernels::matmul::TILE;
use crate::runtime::kernels::operator::Operator;

impl ReferenceOp for ConvInput {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let Self { signals, rows, channels, padding, .. } = *self;
        let mut y = Array3::zeros((signals, self.padded_rows(), self.width));
        for (signal, x) in inputs.signals("x", signals, channels)?.outer_iter().enumerate() {
            let length = inputs.length(signal, rows);
            let mut x = x.slice(s![..length, ..]).to_owned();
            if let (true, Some(mean)) = (self.has_norm, x.mean_axis(Axis(0))) {
                let deviation = (x.var_axis(Axis(0), 0.0) + self.epsilon).sqrt();
                let (gain, shift) =
                    (inputs.rows("gain", channels)?, inputs.rows("shift", channels)?);
                x = (x - mean) / deviation * gain.row(signal) + shift.row(signal);
            }
            match inputs.vector("alpha") {
                Some(alpha) => x.zip_mut_with(&alpha, snake),
                None => x.mapv_inplace(|it| if it < 0.0 { it * self.slope } else { it }),
            }
            y.slice_mut(s![signal, padding..padding + length, ..channels]).assign(&x);
        }
        let scratch = || vec![FILLER; self.output_shapes()[1].iter().product()];
        Ok([flat(y)].into_iter().chain(self.has_norm.then(scratch)).collect())
    }
}

impl ReferenceOp for Lstm {
    fn reference(&self, inputs: &Inputs) -> Result<Vec<Vec<f32>>> {
        let Self { signals, rows, units } = *self;
        let (matrix, width) = (Self::matrix(units), GATES * units);
        let weights = inputs.unpacked.get_or_init(|| {
            let one = |(output, input)| weight(&matrix, inputs, units, output, input);
            Array2::from_shape_fn((2 * width, units), one)
        });
        let given = inputs.array("gates", (signals, rows, 2, width))?;
        let mut y = Array4::from_elem((signals, rows, 2, units), FILLER);
        for (signal, direction) in ndarray::indices((signals, 2)) {
            let weights = weights.slice(s![direction * width..(direction + 1) * width, ..]);
            let (mut state, mut cells) = (Array1::<f32>::zeros(units), vec![0.0; units]);
            let length = inputs.length(signal, rows);
            for row in (0..length).map(|at| if direction == 0 { at } else { length - 1 - at }) {
                let gates = weights.dot(&state) + given.slice(s![signal, row, direction, ..]);
                for (unit, cell) in cells.iter_mut().enumerate() {
                    let [input, output, forget, new] = std::array::from_fn(|gate| {
                        gates[(unit / TILE * GATES + gate) * TILE + unit % TILE]
                    });
                    *cell = sigmoid(forget) * *cell + sigmoid(input) * new.tanh();
                    state[unit] = sigmoid(output) * cell.tanh();
                }
                y.slice_mut(s![signal, row, direction, ..]).assign(&state);
            }
        }
        Ok(vec![flat(y)])
    }
}
