//! What a request must pass before it reaches a route: its origin, its key and its size.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{
    AUTHORIZATION, CONTENT_LENGTH, EXPECT, RETRY_AFTER, SEC_WEBSOCKET_PROTOCOL,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::StreamExt;
use subtle::{Choice, ConstantTimeEq};
use tokio::time::{Instant, timeout};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use super::request::RequestInfo;
use super::site::{self, is_listed};
use super::trace::{self, REQUEST_ID};
use super::warnings::WARNING;
use crate::config::{Secret, ServerSettings};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::limits::pressure::PRESSED_GRACE;
use crate::server::limits::upload::{check_size, receive, size_limit, too_slow};
use crate::server::work::synthesis::SAMPLE_RATE;

/// How long a refused upload is read and thrown away. Closing on a client that is still sending
/// would reset the connection, and lose the reply.
const LINGER: Duration = Duration::from_secs(5);

pub async fn check(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    let (head, body) = request.into_parts();
    let (settings, mut chunks) = (&app.settings, body.into_data_stream());
    let limit = size_limit(settings, head.uri.path());
    let received = match check_head(&app, &head, limit) {
        // With `Expect: 100-continue` the client hasn't sent its body, so there is none to discard.
        Err(refusal) if head.headers.contains_key(EXPECT) => return Err(refusal),
        Err(refusal) => Err(refusal),
        Ok(()) => timeout(settings.request_timeout, receive(&app, &mut chunks, limit))
            .await
            .unwrap_or_else(|_| Err(too_slow())),
    };
    match received {
        Ok((bytes, reserved)) => {
            if !bytes.is_empty() {
                RequestInfo::current().record().uploaded = Some(std::time::Instant::now());
            }
            Ok(trace::hold(next.run(Request::from_parts(head, Body::from(bytes))).await, reserved))
        }
        Err(refusal) if refusal.status == StatusCode::REQUEST_TIMEOUT => Err(refusal),
        Err(refusal) => {
            let discard = async { while let Some(Ok(_)) = chunks.next().await {} };
            tokio::select! {
                _ = timeout(LINGER, discard) => {}
                () = app.pressure.after(Instant::now() + PRESSED_GRACE) => {}
            }
            Err(refusal)
        }
    }
}

/// `None` unless origins are configured.
pub fn cors(settings: &ServerSettings) -> Option<CorsLayer> {
    let origins = settings.cors_origins.clone();
    (!origins.is_empty()).then(|| {
        CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(move |origin, _| is_listed(&origins, origin)))
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([REQUEST_ID, RETRY_AFTER, SAMPLE_RATE, WARNING])
    })
}

fn check_head(app: &App, head: &Parts, limit: u64) -> Result<()> {
    let (keys, headers) = (app.api_keys(), &head.headers);
    site::check(&app.settings, !keys.is_empty(), head)?;
    check_key(&keys, headers)?;
    let declared = headers.get(CONTENT_LENGTH).and_then(|bytes| bytes.to_str().ok()?.parse().ok());
    check_size(declared.unwrap_or_default(), limit)
}

/// The key in `Authorization`, or else in a subprotocol, which is all that a browser's WebSocket can
/// send. A subprotocol can't hold every character, so the page sends its key in base64.
fn given_key(headers: &HeaderMap) -> Option<Vec<u8>> {
    if let Some(value) = headers.get(AUTHORIZATION) {
        let (scheme, key) = value.as_bytes().split_at_checked("Bearer ".len())?;
        return scheme.eq_ignore_ascii_case(b"Bearer ").then(|| key.trim_ascii().to_vec());
    }
    subprotocols(headers).find_map(|name| match name.split_once('.')? {
        ("openai-insecure-api-key", key) => Some(key.into()),
        ("base64url-api-key", key) => BASE64_URL_SAFE_NO_PAD.decode(key).ok(),
        _ => None,
    })
}

pub fn subprotocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).into_iter().flat_map(HeaderValue::to_str);
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

/// Waits until SIGHUP removes the key that these headers gave, and gives the refusal.
pub async fn key_removed(app: &App, headers: &HeaderMap) -> ApiError {
    let _ = app.watch_api_keys().wait_for(|keys| check_key(keys, headers).is_err()).await;
    let cause = "the session's API key is no longer accepted";
    ApiError::new(StatusCode::UNAUTHORIZED, cause).code("invalid_api_key")
}

fn check_key(keys: &[Secret], headers: &HeaderMap) -> Result<()> {
    let given = given_key(headers).unwrap_or_default();
    let matches = keys.iter().map(|key| key.0.as_bytes().ct_eq(&given));
    if keys.is_empty() || matches.fold(Choice::from(0), |any, one| any | one).into() {
        return Ok(());
    }
    let cause = "the API key is wrong or missing; send `Authorization: Bearer KEY`";
    Err(ApiError::new(StatusCode::UNAUTHORIZED, cause).code("invalid_api_key"))
}
