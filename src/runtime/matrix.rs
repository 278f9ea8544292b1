//! Rows of fp32 values that one graph writes and another reads, without leaving their device.

use std::ops::Range;

use anyhow::Result;

use super::memory::{Buffer, Device, Element, View};

pub struct Matrix {
    buffer: Buffer,
    width: usize,
}

/// Some rows of a [`Matrix`], in any order.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    matrix: &'a Matrix,
    rows: &'a [usize],
}

impl Matrix {
    pub fn zeroed(device: Device, rows: usize, width: usize) -> Result<Self> {
        Ok(Self { buffer: Buffer::zeroed(device, rows * width * Element::F32.bytes())?, width })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// The rows from `first` on, as a tensor of `[..outer, width]`.
    pub fn view(&self, first: usize, outer: &[usize]) -> Result<View<'_>> {
        let offset = first * self.width * Element::F32.bytes();
        self.buffer.view(offset, Element::F32, &[outer, &[self.width]].concat())
    }

    pub fn select<'a>(&'a self, rows: &'a [usize]) -> Selection<'a> {
        Selection { matrix: self, rows }
    }

    /// Fills the rows from `first` on.
    pub fn write(&self, first: usize, values: &[f32]) -> Result<()> {
        self.view(first, &[values.len() / self.width])?.write(bytemuck::cast_slice(values))
    }

    pub fn read(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let mut values = vec![0.0; rows.len() * self.width];
        self.view(rows.start, &[rows.len()])?.read(bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Fills the first rows with the selected ones.
    pub fn gather(&self, from: Selection) -> Result<()> {
        self.copy(from.matrix, from.rows.iter().copied().enumerate())
    }

    /// For each `(to, from)`, copies a row of another matrix. Neighbours go in one transfer.
    pub fn copy(
        &self,
        source: &Self,
        pairs: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let pairs = Vec::from_iter(pairs);
        pairs.chunk_by(|a, b| (a.0 + 1, a.1 + 1) == *b).try_for_each(|run| {
            let ((to, from), rows) = (run[0], [run.len()]);
            self.view(to, &rows)?.copy_from(&source.view(from, &rows)?)
        })
    }
}

impl Selection<'_> {
    pub fn count(&self) -> usize {
        self.rows.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn rows_are_gathered_in_order_on_a_device_and_across_two() {
        let device = testing::loader(testing::random("whisper"), &testing::config()).device();
        for (from, to) in [(device, device), (device, Device::Cpu), (Device::Cpu, device)] {
            let [source, target] = [from, to].map(|on| Matrix::zeroed(on, 4, 2).unwrap());
            source.write(1, &[1.0, 1.5, 2.0, 2.5, 3.0, 3.5]).unwrap();
            target.gather(source.select(&[2, 3, 1])).unwrap();
            assert_eq!(target.read(0..4).unwrap(), [2.0, 2.5, 3.0, 3.5, 1.0, 1.5, 0.0, 0.0]);
            assert!(target.gather(source.select(&[3, 4])).is_err());
        }
    }
}
