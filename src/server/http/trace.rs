//! Gives each request an id, a tracing span, a line in the log and a count in the metrics.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tracing::{Instrument, Span};

use super::request::{Record, RequestInfo};
use super::warnings::WARNING;
use crate::server::app::App;
use crate::server::error::ApiError;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// What nginx and others log when the client left before any reply.
const CLIENT_LEFT: u16 = 499;
/// Probes and scrapers poll these, so they are logged only at the debug level.
const QUIET_ROUTES: [&str; 3] = ["/v1/health", "/livez", "/metrics"];

pub async fn record(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let info = RequestInfo::new(request.headers().get(REQUEST_ID));
    let path = request.uri().path().to_owned();
    // Metrics are labelled by the route's pattern, so that clients can't add labels with new paths.
    let route = request.extensions().get().map_or("other", MatchedPath::as_str).to_owned();
    let (mut entry, span) = LogEntry::open(app, info, request.method().to_string(), route);
    let mut response = entry.info.clone().scope(next.run(request)).instrument(span).await;
    entry.status = response.status().as_u16();
    entry.error = ApiError::complete(&mut response, &path).map(|error| error.message);
    if let Ok(id) = HeaderValue::from_str(&entry.info.id) {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    for warning in entry.info.warnings.header_values() {
        response.headers_mut().append(WARNING, warning);
    }
    if let Some(SessionMark(mut running)) = response.extensions_mut().remove() {
        tokio::spawn(async move {
            let _ = running.changed().await;
            entry.complete();
        });
        return response;
    }
    if response.body().size_hint().exact().is_some() {
        entry.complete();
        return response;
    }
    let end = stream::poll_fn(move |_| {
        entry.complete();
        Poll::Ready(None)
    });
    response.map(|body| Body::from_stream(body.into_data_stream().chain(end)))
}

/// The same for a request that doesn't come over HTTP. Its `work` gives its refusal, if it had one.
pub async fn record_other(
    app: &Arc<App>,
    route: &str,
    work: impl Future<Output = anyhow::Result<Result<(), ApiError>>>,
) -> anyhow::Result<()> {
    let (mut entry, span) =
        LogEntry::open(Arc::clone(app), RequestInfo::new(None), "TCP".into(), route.into());
    (entry.status, entry.error) = match entry.info.clone().scope(work).instrument(span).await? {
        Ok(()) => (StatusCode::OK.as_u16(), None),
        Err(refusal) => (refusal.status.as_u16(), Some(refusal.message)),
    };
    entry.complete();
    Ok(())
}

/// As an extension of a response, it puts off the request's line until its session has ended.
#[derive(Clone)]
pub struct SessionMark(watch::Receiver<()>);

/// The session ends when the first of these is dropped.
pub fn session() -> (watch::Sender<()>, SessionMark) {
    let (running, mark) = watch::channel(());
    (running, SessionMark(mark))
}

/// Keeps `value` alive for as long as the response is being made.
pub fn hold(response: Response, value: impl Send + 'static) -> Response {
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        Body::from_stream(body.into_data_stream().inspect(move |_| {
            let _held = &value;
        }))
    })
}

/// Logs and counts the request when it is dropped, however the request ended.
struct LogEntry {
    app: Arc<App>,
    info: RequestInfo,
    method: String,
    route: String,
    status: u16,
    error: Option<String>,
    /// All of the reply was made.
    is_whole: bool,
}

impl LogEntry {
    fn open(app: Arc<App>, info: RequestInfo, method: String, route: String) -> (Self, Span) {
        // The span has the error level so that no log level filters it out.
        let span = tracing::error_span!("request", request_id = info.id);
        (Self { app, info, method, route, status: CLIENT_LEFT, error: None, is_whole: false }, span)
    }

    fn complete(&mut self) {
        self.is_whole = true;
    }

    /// A stream that began with 200 and then broke off gets the status of its failure.
    fn outcome<'a>(&'a self, record: &'a Record) -> (u16, Option<&'a str>) {
        match &record.failure {
            Some(failure) => (failure.status.as_u16(), Some(&failure.message)),
            None if self.is_whole => (self.status, self.error.as_deref()),
            None if self.app.is_cut_off() => {
                (StatusCode::SERVICE_UNAVAILABLE.as_u16(), Some("the server stopped first"))
            }
            None => (self.status, Some("the client left")),
        }
    }
}

impl Drop for LogEntry {
    fn drop(&mut self) {
        let (record, now) = (self.info.record(), Instant::now());
        let (status, error) = self.outcome(&record);
        self.app.metrics.count_request(&self.route, status);

        let millis = |time: Duration| time.as_millis() as u64;
        let stage = |began: Option<Instant>, ended: Option<Instant>| {
            Some(millis(ended.unwrap_or(now).duration_since(began?)))
        };
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    request_id = self.info.id,
                    method = self.method.as_str(),
                    route = self.route,
                    status,
                    ms = millis(now - self.info.arrived),
                    model = record.model,
                    audio_seconds = record.audio.map(|seconds| (seconds * 100.0).round() / 100.0),
                    upload_ms = record.uploaded.map(|at| millis(at - self.info.arrived)),
                    queue_ms = stage(record.queued, record.started),
                    inference_ms = stage(record.started, record.finished),
                    error,
                    "request"
                )
            };
        }
        if QUIET_ROUTES.contains(&self.route.as_str()) {
            log!(debug);
        } else if status >= 500 {
            log!(error);
        } else {
            log!(info);
        }
    }
}
