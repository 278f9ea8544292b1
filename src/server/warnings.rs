//! Gathers the warnings about a request's input, for its reply.
//!
//! The library reports what it had to skip or guess through `tracing`, in the request's span on
//! whichever thread found it. So the caller hears of exactly what the operator's log shows.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::{HeaderName, HeaderValue};
use serde_json::Value;
use tracing::field::Field;
use tracing::{Event, Level, Span, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

pub const WARNING: HeaderName = HeaderName::from_static("x-warning");
/// Other modules warn of the machine, which is no business of the caller's.
const ABOUT_INPUT: [&str; 7] = [
    "voxlet::audio",
    "voxlet::engine",
    "voxlet::families",
    "voxlet::server::speech_output",
    "voxlet::server::synthesis",
    "voxlet::server::transcription",
    "voxlet::text",
];
/// With these limits the headers fit the 4 KiB that nginx allows by default.
const MAX_WARNINGS: usize = 8;
const MAX_BYTES: usize = 400;

/// Clones share one list.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    /// Gathers from now on the warnings that are logged in `span`.
    pub fn follow(&self, span: &Span) {
        span.with_subscriber(|(id, subscriber)| {
            let span = subscriber.downcast_ref::<Registry>()?.span(id)?;
            span.extensions_mut().replace(self.clone())
        });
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn push(&self, mut message: String) {
        message.truncate(message.floor_char_boundary(MAX_BYTES));
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() < MAX_WARNINGS && !all.contains(&message) {
            all.push(message);
        }
    }
}

/// The part of the log's subscriber that fills each span's [`Warnings`].
pub struct WarningLayer;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for WarningLayer {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (level, target) = (event.metadata().level(), event.metadata().target());
        if *level != Level::WARN || !ABOUT_INPUT.iter().any(|module| target.starts_with(module)) {
            return;
        }
        let mut spans = context.event_scope(event).into_iter().flatten();
        if let Some(warnings) = spans.find_map(|span| span.extensions().get::<Warnings>().cloned())
        {
            event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
                if field.name() == "message" {
                    warnings.push(format!("{value:?}"));
                }
            });
        }
    }
}
