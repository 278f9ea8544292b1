//! The count that a batch ends with.

use std::fmt;

use anyhow::{Result, bail};

pub struct Tally {
    pub done: usize,
    pub skipped: usize,
    pub failed: usize,
}

impl Tally {
    /// Logs the count, or gives it as an error if some file failed.
    pub fn report(&self) -> Result<()> {
        let Self { done, skipped, failed } = self;
        if *failed > 0 {
            bail!("{failed} of {} files failed: {self}", done + skipped + failed);
        }
        tracing::info!("{self}");
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} done, {} skipped, {} failed", self.done, self.skipped, self.failed)
    }
}
