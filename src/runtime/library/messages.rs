//! All that depends on the wording of ONNX Runtime's errors and logs. Check it on each new release.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ort::logging::{LogLevel, LoggerFunction};

/// Whether a session was refused because some of its nodes have no GPU kernel.
pub fn needs_cpu_nodes(error: &anyhow::Error) -> bool {
    let message = error.to_string();
    message.contains("fallback to CPU EP") || message.contains("graph capture")
}

/// Whether TensorRT could not read an engine from its cache.
pub fn is_unreadable_engine(error: &anyhow::Error) -> bool {
    format!("{error:#}").contains("deserialize")
}

/// Puts the cause first if TensorRT's parser has rejected a node. ONNX Runtime then cuts the graph
/// around that node, and complains only that the pieces' inputs have no shape profiles.
pub fn explain_rejected_node(error: anyhow::Error) -> anyhow::Error {
    if !format!("{error:#}").contains("needs to provide all the dynamic shape inputs") {
        return error;
    }
    error.context(
        "this TensorRT can't parse one of the graph's nodes, and no \
         shape setting mends that. With `provider: [tensorrt, cuda]`, such a graph runs on CUDA",
    )
}

/// Passes on a line of ONNX Runtime's log, mostly at debug level: its errors also come back as
/// results, and its warnings are about tuning. TensorRT's errors appear only in the log, with a
/// `location` in its provider's source.
pub fn log(level: LogLevel, location: &str, message: &str) {
    if matches!(level, LogLevel::Error | LogLevel::Fatal) && location.contains("tensorrt") {
        tracing::warn!("TensorRT: {}", message.trim_end());
    } else {
        tracing::debug!("{message}");
    }
}

/// A session's nodes on each provider, by ONNX Runtime's name for it. A compiled subgraph is one.
pub type NodeCounts = BTreeMap<String, usize>;

/// Reads a session's verbose log, the only place where every release lists its nodes' providers.
#[derive(Default)]
pub struct NodeCounter(Arc<Mutex<NodeCounts>>);

impl NodeCounter {
    pub fn logger(&self) -> LoggerFunction {
        let counts = Arc::clone(&self.0);
        Arc::new(move |level, _, _, location, message| {
            if matches!(level, LogLevel::Warning | LogLevel::Error | LogLevel::Fatal) {
                log(level, location, message);
            } else if let Some(count) = count_in(message) {
                counts.lock().unwrap_or_else(PoisonError::into_inner).extend([count]);
            }
        })
    }

    pub fn counts(&self) -> NodeCounts {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn count_in(message: &str) -> Option<(String, usize)> {
    let (_, rest) = message.split_once(" placed on [")?;
    let (provider, count) = rest.split_once("]. Number of nodes: ")?;
    Some((provider.to_owned(), count.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn a_complaint_about_profiles_is_explained_as_a_rejected_node() {
        let original = "User needs to provide all the dynamic shape inputs with associated \
                        profiles if they want to explicitly set profiles through provider options.";
        let explained = format!("{:#}", explain_rejected_node(anyhow!(original)));
        assert!(explained.starts_with("this TensorRT can't parse"), "{explained}");
        assert!(explained.contains("[tensorrt, cuda]") && explained.ends_with(original));
        assert_eq!(explain_rejected_node(anyhow!("out of memory")).to_string(), "out of memory");
    }
}
