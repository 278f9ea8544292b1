//! A request's warnings, for its reply and the operator's log.

use axum::http::{HeaderName, HeaderValue};
use serde_json::Value;

use crate::warning::{Warning, Warnings};

pub const WARNING: HeaderName = HeaderName::from_static("x-warning");
/// With these limits the headers fit the 4 KiB that nginx allows by default.
const MAX_WARNINGS: usize = 8;
const MAX_BYTES: usize = 400;

/// Clones share one list.
#[derive(Clone, Default)]
pub struct ReplyWarnings(Warnings);

impl ReplyWarnings {
    /// Keeps and logs those that are new.
    pub fn report(&self, warnings: impl IntoIterator<Item = Warning>) {
        for warning in warnings.into_iter().filter(|warning| self.0.add(warning.clone())) {
            tracing::warn!("{warning}");
        }
    }

    /// Adds `warnings` to a JSON reply, if there are any.
    pub fn add_to(&self, mut reply: Value) -> Value {
        let all = self.all();
        if !all.is_empty() {
            reply["warnings"] = all.into();
        }
        reply
    }

    /// A header is ASCII, so anything else is written as `?`.
    pub fn header_values(&self) -> impl Iterator<Item = HeaderValue> {
        let is_other = |c: char| c != ' ' && !c.is_ascii_graphic();
        self.all().into_iter().filter_map(move |text| text.replace(is_other, "?").try_into().ok())
    }

    pub fn all(&self) -> Vec<String> {
        let shortened = |Warning { mut message, .. }| {
            message.truncate(message.floor_char_boundary(MAX_BYTES));
            message
        };
        self.0.to_vec().into_iter().take(MAX_WARNINGS).map(shortened).collect()
    }
}
