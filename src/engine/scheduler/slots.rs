//! Chooses the slot that a job runs in.
//!
//! A step's batch reaches up to the highest slot in use, so low slots are cheapest. But a free slot
//! may still hold the KV of a prefix, such as a voice, which its next job can reuse. So a job takes
//! the lowest free slot that holds no other job's recent prefix.

/// A job chooses among this many of the lowest free slots, which bounds what a lone job's batch
/// grows to. As many voices can alternate and keep their KV.
const CANDIDATES: usize = 4;
/// A prefix may be overwritten once this many jobs have started without using it. That lets the
/// voices which are still in use move back down.
const PREFIX_LIFETIME: u64 = 16;

pub struct Slots {
    slots: Vec<Slot>,
    /// How many times a slot has been taken.
    started: u64,
}

#[derive(Clone, Default)]
struct Slot {
    is_busy: bool,
    /// The prefix key of its latest job.
    prefix: Option<u64>,
    /// The value of `started` when that job began.
    last_used: u64,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { slots: vec![Slot::default(); count], started: 0 }
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn free_count(&self) -> usize {
        self.slots.iter().filter(|slot| !slot.is_busy).count()
    }

    /// Takes all the slots that a job needs, or none. The first is the one that keeps its prefix.
    pub fn acquire_all(&mut self, count: usize, mut prefix: Option<u64>) -> Option<Vec<usize>> {
        if self.free_count() < count {
            return None;
        }
        (0..count).map(|_| self.acquire(prefix.take())).collect()
    }

    /// Takes a slot for a job with this prefix key; `None` if all are busy.
    fn acquire(&mut self, prefix: Option<u64>) -> Option<usize> {
        let free = self.slots.iter().enumerate().filter(|(_, slot)| !slot.is_busy);
        let candidates = free.take(CANDIDATES);
        let holds_other_prefix = |slot: &Slot| {
            let is_recent = self.started - slot.last_used < PREFIX_LIFETIME;
            is_recent && slot.prefix.is_some() && slot.prefix != prefix
        };
        let unclaimed = candidates.clone().find(|(_, slot)| !holds_other_prefix(slot));
        let (index, _) = unclaimed.or_else(|| candidates.min_by_key(|(_, slot)| slot.last_used))?;
        self.started += 1;
        self.slots[index] = Slot { is_busy: true, prefix, last_used: self.started };
        Some(index)
    }

    pub fn release(&mut self, index: usize) {
        self.slots[index].is_busy = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The slot of each job, when each ends before the next begins. 0 stands for no prefix.
    fn one_at_a_time(slots: &mut Slots, prefixes: &[u64]) -> Vec<usize> {
        let run = |&prefix: &u64| {
            let index = slots.acquire((prefix != 0).then_some(prefix)).unwrap();
            slots.release(index);
            index
        };
        prefixes.iter().map(run).collect()
    }

    #[test]
    fn jobs_without_a_prefix_take_the_lowest_free_slot() {
        let mut slots = Slots::new(3);
        assert_eq!([(); 4].map(|()| slots.acquire(None)), [Some(0), Some(1), Some(2), None]);
        slots.release(2);
        slots.release(1);
        assert_eq!(one_at_a_time(&mut slots, &[0, 0]), [1, 1]);
    }

    #[test]
    fn a_job_without_a_prefix_spares_a_recent_one() {
        assert_eq!(one_at_a_time(&mut Slots::new(8), &[7, 0, 7, 0]), [0, 1, 0, 1]);
    }

    #[test]
    fn many_prefixes_stay_in_the_lowest_slots_and_evict_the_least_recently_used() {
        let chosen = one_at_a_time(&mut Slots::new(32), &[1, 2, 3, 4, 1, 5, 6, 5, 1]);
        assert_eq!(chosen, [0, 1, 2, 3, 0, 1, 2, 1, 0]);
    }

    #[test]
    fn a_prefix_moves_down_once_the_others_are_no_longer_used() {
        let mut slots = Slots::new(8);
        one_at_a_time(&mut slots, &[1]);
        assert_eq!(one_at_a_time(&mut slots, &[2; 18]), [[1; 16].as_slice(), &[0; 2]].concat());
    }
}
