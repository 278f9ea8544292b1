//! The KV pool: reserved once at the plan's size, and updated in place by the decoder's kernels.
//!
//! Some kernels cost what the cache could hold rather than what it does hold. So each tensor uses
//! only the start of its share, as `[slots, kv_heads, bucket, head]`, where the bucket is the
//! smallest that fits the longest request. Changing buckets moves the entries inside the pool.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::runtime::memory::{Buffer, Device, Element, Rows, View};

const SMALLEST_BUCKET: usize = 128;
/// From here on buckets grow by halves instead of doubling.
const FINE_BUCKETS_FROM: usize = 512;

#[derive(Clone, Copy)]
pub struct CacheLayout {
    /// Two for each layer.
    pub tensors: usize,
    pub slots: usize,
    pub kv_heads: usize,
    pub capacity: usize,
    /// The graph takes only the whole capacity, so there is one bucket.
    pub fixed: bool,
    pub head_size: usize,
    pub element: Element,
}

pub struct Cache {
    layout: CacheLayout,
    /// A share for each tensor, and one more that entries pass through when the bucket changes.
    pool: Buffer,
    bucket: usize,
    lengths: Vec<usize>,
}

impl Cache {
    pub fn new(device: Device, layout: CacheLayout) -> Result<Self> {
        let pool = Buffer::zeroed(device, (layout.tensors + 1) * layout.share_bytes())?;
        let bucket = layout.bucket_for(1);
        Ok(Self { layout, pool, bucket, lengths: vec![0; layout.slots] })
    }

    pub fn capacity(&self) -> usize {
        self.layout.capacity
    }

    pub fn bucket(&self) -> usize {
        self.bucket
    }

    /// The positions that each slot holds.
    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    pub fn set_length(&mut self, slot: usize, length: usize) {
        self.lengths[slot] = length;
    }

    /// Chooses the bucket that holds `length` positions, and one more than every slot has: a step
    /// writes that position even in a slot that is only padding its batch.
    pub fn make_room(&mut self, length: usize) -> Result<()> {
        let capacity = self.layout.capacity;
        ensure!(length <= capacity, "{length} positions don't fit a cache of {capacity}");
        let longest = self.lengths.iter().map(|held| held + 1).fold(length, usize::max);
        let bucket = self.layout.bucket_for(longest);
        if bucket != self.bucket {
            self.move_to(bucket)?;
        }
        Ok(())
    }

    /// One tensor's rows for these slots, `[slots, kv_heads, bucket, head]`.
    pub fn view(&self, tensor: usize, slots: &Range<usize>) -> Result<View<'_>> {
        let CacheLayout { kv_heads, head_size, element, .. } = self.layout;
        let shape = [slots.len(), kv_heads, self.bucket, head_size];
        self.pool.view(self.offset(tensor, slots.start), element, &shape)
    }

    /// Empties a slot past `length`. A mask would hide its entries, but not a NaN among them.
    pub fn clear_after(&mut self, slot: usize, length: usize) -> Result<()> {
        self.lengths[slot] = length;
        let (kept, pitch) = (self.layout.head_bytes(length), self.layout.head_bytes(self.bucket));
        (0..self.layout.tensors).try_for_each(|tensor| {
            let rows = Rows { offset: self.offset(tensor, slot) + kept, pitch };
            self.pool.zero_rows(rows, pitch.saturating_sub(kept), self.layout.kv_heads)
        })
    }

    /// Gives slot `to` these positions of slot `from`, and makes them its last.
    pub fn copy(&mut self, from: usize, to: usize, positions: Range<usize>) -> Result<()> {
        let Range { start, end } = positions;
        self.lengths[to] = end;
        let (skipped, pitch) = (self.layout.head_bytes(start), self.layout.head_bytes(self.bucket));
        let width = self.layout.head_bytes(end) - skipped;
        (0..self.layout.tensors).filter(|_| width > 0).try_for_each(|tensor| {
            let rows = |slot| Rows { offset: self.offset(tensor, slot) + skipped, pitch };
            self.pool.copy_rows(rows(to), rows(from), width, self.layout.kv_heads)
        })
    }

    fn offset(&self, tensor: usize, slot: usize) -> usize {
        let slot_bytes = self.layout.kv_heads * self.layout.head_bytes(self.bucket);
        tensor * self.layout.share_bytes() + slot * slot_bytes
    }

    fn move_to(&mut self, bucket: usize) -> Result<()> {
        let layout = self.layout;
        let (old_pitch, new_pitch) = (layout.head_bytes(self.bucket), layout.head_bytes(bucket));
        let held = layout.head_bytes(self.lengths.iter().copied().max().unwrap_or(0));
        let heads = layout.slots * layout.kv_heads;
        let spare = Rows { offset: layout.tensors * layout.share_bytes(), pitch: held };
        for offset in (0..layout.tensors).map(|tensor| tensor * layout.share_bytes()) {
            if held > 0 {
                self.pool.copy_rows(spare, Rows { offset, pitch: old_pitch }, held, heads)?;
            }
            self.pool.zero(offset, heads * new_pitch)?;
            if held > 0 {
                self.pool.copy_rows(Rows { offset, pitch: new_pitch }, spare, held, heads)?;
            }
        }
        self.bucket = bucket;
        Ok(())
    }
}

impl CacheLayout {
    fn bucket_for(&self, length: usize) -> usize {
        if self.fixed { self.capacity } else { bucket_for(length, self.capacity) }
    }

    fn head_bytes(&self, positions: usize) -> usize {
        positions * self.head_size * self.element.bytes()
    }

    fn share_bytes(&self) -> usize {
        // Kernels read in aligned vectors.
        (self.slots * self.kv_heads * self.head_bytes(self.capacity)).next_multiple_of(256)
    }
}

/// The first of 128, 256, 512, 768, 1024, 1536, ... that holds `length`, or else the capacity.
fn bucket_for(length: usize, capacity: usize) -> usize {
    let doubled = length.max(SMALLEST_BUCKET).next_power_of_two();
    let between = doubled / 4 * 3;
    (if length > FINE_BUCKETS_FROM && length <= between { between } else { doubled }).min(capacity)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_the_smallest_that_holds_the_request() {
        let buckets =
            [1, 128, 129, 300, 513, 769, 1025, 3000].map(|length| bucket_for(length, 2500));
        assert_eq!(buckets, [128, 128, 256, 512, 768, 1024, 1536, 2500]);
    }
}
