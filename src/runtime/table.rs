//! Embedding tables, which stay in their files: a step reads only the rows that it needs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::memory::Element;
use super::session::call::Values;

pub struct Table {
    file: File,
    element: Element,
    rows: usize,
    width: usize,
}

impl Table {
    /// A raw row-major matrix.
    pub fn open(path: &Path, element: Element, rows: usize, width: usize) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("can't open {}", path.display()))?;
        Ok(Self { file, element, rows, width })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Adds a row to `sum`, which is `width` long.
    pub fn add_row(&self, row: usize, sum: &mut [f32]) -> Result<()> {
        ensure!(row < self.rows, "token {row} is outside a table of {} rows", self.rows);
        let offset = (row * self.width * self.element.bytes()) as u64;
        let read = |bytes: &mut [u8]| Ok(self.file.read_exact_at(bytes, offset)?);
        let Values::Floats(values) = Values::read(self.element, &[self.width], read)? else {
            bail!("a table holds floats");
        };
        // The array's own iterator is many times slower.
        sum.iter_mut()
            .zip(values.into_raw_vec_and_offset().0)
            .for_each(|(sum, value)| *sum += value);
        Ok(())
    }

    /// The rows of these ids, one after another.
    pub fn gather(&self, ids: &[u32]) -> Result<Vec<f32>> {
        let mut rows = vec![0.0; ids.len() * self.width];
        for (&id, row) in ids.iter().zip(rows.chunks_exact_mut(self.width)) {
            self.add_row(id as usize, row)?;
        }
        Ok(rows)
    }
}
