//! A refusal or failure, and its shape in each API.

use std::fmt;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::error::ErrorKind;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Messages may quote what a client sent, which can be of any length.
const MAX_MESSAGE_BYTES: usize = 1000;
const RETRY_SECONDS: &str = "1";
const FISH_ROUTES: [&str; 5] = ["/v1/tts", "/v1/asr", "/v1/health", "/v1/references", "/v1/vqgan"];
const GPA_ROUTES: [&str; 2] = ["/api/", "/outputs/"];

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
    /// The request's field that is at fault.
    param: Option<String>,
    code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { status, message, param: None, code: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message).code("rate_limit_exceeded")
    }

    pub fn param(self, param: impl Into<String>) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn openai_body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        let Self { message, param, code, .. } = self;
        json!({ "error": { "message": message, "type": kind, "param": param, "code": code } })
    }

    /// The body that the clients of `path` expect.
    pub fn body_for(&self, path: &str) -> Value {
        let is_under = |routes: &[&str]| routes.iter().any(|route| path.starts_with(route));
        if is_under(&FISH_ROUTES) {
            // Fish's server writes the first three, and its SDK reads `detail`.
            json!({
                "statusCode": self.status.as_u16(),
                "message": self.message,
                "error": self.status.canonical_reason(),
                "detail": self.message,
            })
        } else if is_under(&GPA_ROUTES) {
            json!({ "detail": self.message })
        } else {
            self.openai_body()
        }
    }

    /// Gives a response that was made from an error its body, and returns that error.
    pub fn complete(response: &mut Response, path: &str) -> Option<Self> {
        let error: Self = response.extensions_mut().remove()?;
        let (json, body) = Json(error.body_for(path)).into_response().into_parts();
        response.headers_mut().remove(axum::http::header::CONTENT_LENGTH);
        response.headers_mut().extend(json.headers);
        *response.body_mut() = body;
        Some(error)
    }
}

impl IntoResponse for ApiError {
    /// The body depends on the route, so [`ApiError::complete`] adds it.
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        let header = match self.status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, RETRY_SECONDS))
            }
            _ => None,
        };
        if let Some((name, value)) = header {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response.extensions_mut().insert(self);
        response
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        // A refusal may have come back through the engine.
        if let Some(refusal) = error.downcast_ref::<Self>() {
            return refusal.clone();
        }
        let status = match ErrorKind::of(&error) {
            ErrorKind::InvalidInput | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyExists => StatusCode::CONFLICT,
            ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::OutOfMemory | ErrorKind::DeviceLost => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Other => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{error:#}"))
    }
}

impl From<crate::Error> for ApiError {
    fn from(error: crate::Error) -> Self {
        error.into_inner().into()
    }
}
