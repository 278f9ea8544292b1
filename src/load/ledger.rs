//! The planned bytes of every model that the process has loaded.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::config::ByteSize;
use crate::error::reject;
use crate::plan::{MemoryPool, Plan};
use crate::runtime;

static LEDGER: Mutex<BTreeMap<MemoryPool, u64>> = Mutex::new(BTreeMap::new());

fn ledger() -> MutexGuard<'static, BTreeMap<MemoryPool, u64>> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The bytes that are reserved in each pool.
pub fn loaded_bytes() -> BTreeMap<MemoryPool, u64> {
    ledger().clone()
}

/// One model's entry in the ledger. Drop it after the model.
pub struct Reservation {
    pool: MemoryPool,
    bytes: u64,
}

impl Reservation {
    /// Fails if models that were loaded since the plan was made have taken its room.
    pub fn new(plan: &Plan) -> Result<Self> {
        let (pool, bytes, mut ledger) = (plan.pool, plan.total_bytes, ledger());
        let loaded = ledger.entry(pool).or_default();
        if let Some(budget) = plan.pool_bytes
            && bytes > budget.saturating_sub(*loaded)
        {
            let [needed, loaded, budget] = [bytes, *loaded, budget].map(ByteSize);
            reject!(
                OutOfMemory,
                "the model needs {needed}, but those that are loaded take {loaded} of {budget}"
            );
        }
        *loaded += bytes;
        Ok(Self { pool, bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        runtime::release_free_memory();
        *ledger().entry(self.pool).or_default() -= self.bytes;
    }
}
