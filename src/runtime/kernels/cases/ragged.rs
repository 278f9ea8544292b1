//! Nodes whose signals differ in length. Their filler is NaN, which no result may show.

use anyhow::Result;

use super::{Case, CaseBuilder};
use crate::runtime::kernels::attention::EncoderAttention;
use crate::runtime::kernels::conv_input::ConvInput;
use crate::runtime::kernels::lstm::{GATES, Lstm};
use crate::runtime::kernels::matmul::{MatMul, WeightMatrix};
use crate::runtime::kernels::reference::{FILLER, TensorData};

/// What a `ConvInput` does to a signal.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    LeakyRelu,
    NormAndLeakyRelu,
    NormAndSnake,
}

impl CaseBuilder {
    /// Signals of these lengths, each with `margin` more rows. Call it last: the first signal is
    /// then the same in any batch, and so are the weights.
    fn signals(&mut self, name: &'static str, lengths: &[usize], [margin, channels]: [usize; 2]) {
        let (rows, mut values) = (lengths.iter().max().unwrap_or(&0) + margin, Vec::new());
        for (signal, length) in lengths.iter().enumerate() {
            let own = self.draw((length + margin) * channels, -2.0, 3.0);
            values.extend(own.into_iter().map(f32::from));
            values.resize((signal + 1) * rows * channels, FILLER);
        }
        self.add(name, &[lengths.len(), rows, channels], TensorData::Floats(values));
        let integers = lengths.iter().map(|&length| length as i32).collect();
        self.add("lengths", &[lengths.len()], TensorData::Integers(integers));
    }
}

impl Case {
    pub fn conv_input(lengths: &[usize], channels: usize, kind: Input) -> Result<Self> {
        let counts = [("padding", 3), ("width", channels.next_multiple_of(32))];
        let mut new = CaseBuilder::new::<ConvInput>(&counts);
        new.case.attributes.extend([("slope", 0.25), ("epsilon", 0.125)]);
        if kind == Input::NormAndSnake {
            new.floats("alpha", &[channels], 0.1, 3.0);
        }
        new.signals("x", lengths, [0, channels]);
        for (name, wave) in [("gain", f32::cos as fn(_) -> _), ("shift", f32::sin)] {
            let value = |at| (8.0 * wave(at as f32)).round() / 8.0;
            let values = TensorData::Floats((0..lengths.len() * channels).map(value).collect());
            if kind != Input::LeakyRelu {
                new.add(name, &[lengths.len(), channels], values);
            }
        }
        new.finish::<ConvInput>()
    }

    /// A convolution that keeps the number of channels.
    pub fn ragged_conv(lengths: &[usize], channels: usize, kernel: usize) -> Result<Self> {
        let counts =
            [("bits", 16), ("outputs", channels), ("kernel", kernel), ("batch_invariant", 1)];
        let mut new = CaseBuilder::new::<MatMul>(&counts);
        let matrix = WeightMatrix { bits: 16, outputs: channels, codes: "codes", scales: "" };
        new.matrix(matrix, kernel * channels);
        new.signals("x", lengths, [kernel - 1, channels]);
        new.finish::<MatMul>()
    }

    pub fn ragged_attention(lengths: &[usize], heads: usize, size: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<EncoderAttention>(&[("heads", heads)]);
        new.signals("queries", lengths, [0, 3 * heads * size]);
        new.finish::<EncoderAttention>()
    }

    pub fn lstm(lengths: &[usize], units: usize) -> Result<Self> {
        let mut new = CaseBuilder::new::<Lstm>(&[]);
        new.matrix(Lstm::matrix(units), units);
        new.signals("gates", lengths, [0, 2 * GATES * units]);
        new.finish::<Lstm>()
    }
}
