//! Counts a session's nodes on each provider.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ort::logging::{LogLevel, LoggerFunction};

use super::library;

/// By the name that ONNX Runtime gives each provider. A compiled subgraph is one node.
pub type Nodes = BTreeMap<String, usize>;

#[derive(Default)]
pub struct Census(Arc<Mutex<Nodes>>);

impl Census {
    /// Reads a session's verbose log, the only place where every release lists its nodes' providers.
    pub fn logger(&self) -> LoggerFunction {
        let nodes = Arc::clone(&self.0);
        Arc::new(move |level, _, _, location, message| {
            if matches!(level, LogLevel::Warning | LogLevel::Error | LogLevel::Fatal) {
                library::log(level, location, message);
            } else if let Some(count) = count_in(message) {
                nodes.lock().unwrap_or_else(PoisonError::into_inner).extend([count]);
            }
        })
    }

    pub fn nodes(&self) -> Nodes {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn count_in(message: &str) -> Option<(String, usize)> {
    let (_, rest) = message.split_once(" placed on [")?;
    let (provider, count) = rest.split_once("]. Number of nodes: ")?;
    Some((provider.to_owned(), count.trim().parse().ok()?))
}
