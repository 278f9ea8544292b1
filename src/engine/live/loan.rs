//! A live session's hold on its model, which lasts only while it has a turn in hand.

use std::sync::Arc;

use anyhow::Result;

use crate::engine::Engine;
use crate::engine::inner::EngineInner;

pub struct Lender {
    loan: Option<Loan>,
    lend: Box<dyn FnMut() -> Result<Loan> + Send>,
}

struct Loan {
    model: Arc<EngineInner>,
    _counted: Arc<()>,
    // Dropped last, since the model may then be unloaded.
    _lease: Box<dyn Send>,
}

impl Lender {
    pub fn new<T: Send + 'static>(
        mut lend: impl FnMut() -> Result<(Engine, T)> + Send + 'static,
    ) -> Self {
        let lend = move || {
            let (Engine(model), lease) = lend()?;
            Ok(Loan { _counted: Arc::clone(&model.live_sessions), model, _lease: Box::new(lease) })
        };
        Self { loan: None, lend: Box::new(lend) }
    }

    /// The model, if it is held.
    pub fn model(&self) -> Option<&Arc<EngineInner>> {
        self.loan.as_ref().map(|loan| &loan.model)
    }

    /// Waits for the model, unless it is held.
    pub fn borrow(&mut self) -> Result<Arc<EngineInner>> {
        let loan = self.loan.take().map_or_else(&mut self.lend, Ok)?;
        Ok(Arc::clone(&self.loan.insert(loan).model))
    }

    /// Every pass must have been dropped.
    pub fn give_back(&mut self) {
        self.loan = None;
    }
}
