//! Gives each request an id, a tracing span, a line in the log and a count in the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderName, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use tracing::Instrument;

use super::app::App;
use super::error::ApiError;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 128;
/// What nginx and others log when the client left before any reply.
const CLIENT_LEFT: u16 = 499;
/// Probes and scrapers poll these, so they are logged only at the debug level.
const QUIET_ROUTES: [&str; 3] = ["/v1/health", "/livez", "/metrics"];

tokio::task_local! {
    static CURRENT: RequestInfo;
}

#[derive(Clone)]
pub struct RequestInfo {
    pub id: String,
    pub arrived: Instant,
}

impl RequestInfo {
    /// The id and arrival time of the request that this task is serving.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_else(|_| Self::new(None))
    }

    /// Keeps an id that a client or a balancer gave, if it is safe to write in a log.
    fn new(given: Option<&HeaderValue>) -> Self {
        let is_plain = |id: &&str| {
            (1..=MAX_ID_BYTES).contains(&id.len())
                && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
        };
        let given = given.and_then(|id| id.to_str().ok()).filter(is_plain);
        let id = given.map_or_else(|| format!("{:016x}", rand::random::<u64>()), str::to_owned);
        Self { id, arrived: Instant::now() }
    }
}

pub async fn record(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let info = RequestInfo::new(request.headers().get(REQUEST_ID));
    let path = request.uri().path().to_owned();
    // Metrics are labelled by the route's pattern, so that clients can't add labels with new paths.
    let route = request.extensions().get().map_or("other", MatchedPath::as_str).to_owned();
    let method = request.method().clone();
    let mut entry = LogEntry { app, info, method, route, status: CLIENT_LEFT, error: None };

    // The span has the error level so that no log level filters it out.
    let span = tracing::error_span!("request", request_id = entry.info.id);
    let mut response = CURRENT.scope(entry.info.clone(), next.run(request)).instrument(span).await;
    entry.status = response.status().as_u16();
    entry.error = ApiError::complete(&mut response, &path).map(|error| error.message);
    if let Ok(id) = HeaderValue::from_str(&entry.info.id) {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    hold(response, entry)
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
    method: Method,
    route: String,
    status: u16,
    error: Option<String>,
}

impl Drop for LogEntry {
    fn drop(&mut self) {
        self.app.metrics.count_request(&self.route, self.status);
        let (request_id, route) = (self.info.id.as_str(), self.route.as_str());
        let (method, status, error) = (self.method.as_str(), self.status, self.error.as_deref());
        let ms = self.info.arrived.elapsed().as_millis() as u64;
        if QUIET_ROUTES.contains(&route) {
            tracing::debug!(request_id, method, route, status, ms, error, "request");
        } else if status >= 500 {
            tracing::error!(request_id, method, route, status, ms, error, "request");
        } else {
            tracing::info!(request_id, method, route, status, ms, error, "request");
        }
    }
}
