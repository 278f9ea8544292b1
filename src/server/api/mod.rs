//! The routes, a file for each API. The OpenAPI document is made from the same declarations.

mod fish;
mod gpa;
mod kokoro;
mod openai;
mod operations;
mod page;
pub mod wyoming;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;

use super::app::App;
use super::error::ApiError;
use super::http::payload::Upload;
use super::http::{guard, trace};
use super::work::voices;
use crate::store::Reference;

type Routes = OpenApiRouter<Arc<App>>;
type State = axum::extract::State<Arc<App>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "voxlet", description = "Every body may be JSON, MessagePack or a form."),
    security((), ("api_key" = []))
)]
struct Document;

pub fn router(app: &Arc<App>) -> Router {
    let guarded = [
        openai::routes(),
        fish::routes(),
        gpa::routes(),
        kokoro::routes(),
        operations::guarded_routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
    .route_layer(from_fn_with_state(Arc::clone(app), guard::check));
    let (router, mut document) = Routes::with_openapi(Document::openapi())
        .merge(guarded)
        .merge(operations::open_routes())
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("api_key", bearer);

    let router = router
        .merge(page::routes())
        .route("/openapi.json", get(|| async { Json(document) }))
        .fallback(|request: Request| async move {
            let path = request.uri().path();
            ApiError::not_found(format!("there is no route {path}; /openapi.json lists them"))
        })
        .method_not_allowed_fallback(|request: Request| async move {
            let cause = format!("{} doesn't take {}", request.uri().path(), request.method());
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, cause)
        })
        // The guard enforces `max_upload` instead.
        .layer(DefaultBodyLimit::disable())
        .layer(from_fn_with_state(Arc::clone(app), trace::record));
    guard::cors(&app.settings).into_iter().fold(router, Router::layer).with_state(Arc::clone(app))
}

/// A recording of a voice to clone.
#[derive(Deserialize, ToSchema)]
struct VoiceSample {
    audio: Upload,
    /// What is said in it, which S2-Pro needs.
    text: Option<String>,
}

impl From<VoiceSample> for Reference {
    fn from(VoiceSample { audio, text }: VoiceSample) -> Self {
        voices::sample(audio.0, text)
    }
}
