//! Routes for probes and monitoring.

use anyhow::Context;
use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::{Routes, State};
use crate::server::error::Result;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The routes that need no API key, since probes have none.
pub fn open_routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(live))
}

pub fn guarded_routes() -> Routes {
    Routes::new().routes(routes!(metrics))
}

/// Whether requests should be sent here.
#[utoipa::path(method(get, post), path = "/v1/health", tag = "Operations", security(()), responses(
    (status = 200, description = "Every model has run a real inference"),
    (status = 503, description = "The server is loading, stopping or has failed"),
))]
async fn health(app: State) -> Result<Json<Value>> {
    app.check_ready()?;
    Ok(Json(json!({ "status": "ok" })))
}

/// Whether the process is alive, even while it loads.
#[utoipa::path(get, path = "/livez", tag = "Operations", security(()), responses(
    (status = 200, description = "It is"),
))]
async fn live() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// Metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", tag = "Operations", responses(
    (status = 200, description = "OpenMetrics text", body = String),
))]
async fn metrics(app: State) -> Result<impl IntoResponse> {
    let models = app.models().map(|models| models.iter().cloned().collect()).unwrap_or_default();
    let page = app.metrics.render(models).context("can't write the metrics")?;
    Ok(([(CONTENT_TYPE, OPENMETRICS)], page))
}
