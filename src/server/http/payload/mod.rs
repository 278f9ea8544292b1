//! A request's body as a struct, from JSON, MessagePack or a form alike.

mod form;
mod limits;

use std::fmt;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

use self::form::FormData;
use self::limits::FieldLimits;
use crate::audio::{Audio, RawFormat};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::work::job::blocking;

/// No request nests this far, and the parser's own bound is too deep for a thread's stack.
const MAX_MSGPACK_DEPTH: usize = 32;

pub struct Payload<T>(pub T);

impl<T: DeserializeOwned + Send + 'static> FromRequest<Arc<App>> for Payload<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let limits = FieldLimits::new(app.settings.max_text);
        let header = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = header.and_then(|value| value.split(';').next()).unwrap_or_default();
        let parse: fn(&[u8], FieldLimits) -> Result<T> =
            match media_type.trim().to_lowercase().as_str() {
                "multipart/form-data" => {
                    let form = FormData::from_multipart(request, limits).await?;
                    return blocking(|| read(form.into_deserializer())).await.map(Self);
                }
                "application/json" | "" => from_json,
                "application/msgpack" | "application/x-msgpack" => from_msgpack,
                "application/x-www-form-urlencoded" => from_urlencoded,
                other => {
                    let cause = format!("can't read {other}; send JSON, MessagePack or a form");
                    return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
                }
            };
        let bytes = Bytes::from_request(request, &()).await.map_err(malformed)?;
        blocking(move || parse(&bytes, limits)).await.map(Self)
    }
}

/// A live protocol's message in JSON, under the same limits as a body.
pub async fn json_message<T: DeserializeOwned + Send + 'static>(
    app: &App,
    bytes: Bytes,
) -> Result<T> {
    let limits = FieldLimits::new(app.settings.max_text);
    blocking(move || from_json(&bytes, limits)).await
}

/// The same in MessagePack.
pub async fn msgpack_message<T: DeserializeOwned + Send + 'static>(
    app: &App,
    bytes: Bytes,
) -> Result<T> {
    if bytes.starts_with(b"{") {
        return Err(ApiError::invalid(
            "a message must be MessagePack, and this one looks like JSON",
        ));
    }
    let limits = FieldLimits::new(app.settings.max_text);
    blocking(move || from_msgpack(&bytes, limits)).await
}

fn from_json<T: DeserializeOwned>(bytes: &[u8], limits: FieldLimits) -> Result<T> {
    limits.scan(&mut serde_json::Deserializer::from_slice(bytes))?;
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = read(&mut json)?;
    json.end().map_err(malformed)?;
    Ok(value)
}

fn from_msgpack<T: DeserializeOwned>(bytes: &[u8], limits: FieldLimits) -> Result<T> {
    let open = || {
        let mut msgpack = rmp_serde::Deserializer::from_read_ref(bytes);
        msgpack.set_max_depth(MAX_MSGPACK_DEPTH);
        msgpack
    };
    limits.scan(&mut open())?;
    read(&mut open())
}

fn from_urlencoded<T: DeserializeOwned>(bytes: &[u8], limits: FieldLimits) -> Result<T> {
    // `curl -d` sends JSON with a form's content type, unless it is given another.
    if bytes.trim_ascii_start().starts_with(b"{") {
        return from_json(bytes, limits);
    }
    read(FormData::from_urlencoded(bytes, limits)?.into_deserializer())
}

fn read<'de, T: Deserialize<'de>>(deserializer: impl Deserializer<'de>) -> Result<T> {
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let field = error.path().iter().next().map(ToString::to_string);
        field.into_iter().fold(malformed(&error), ApiError::param)
    })
}

fn malformed(cause: impl fmt::Display) -> ApiError {
    ApiError::invalid(format!("can't read the request: {cause}"))
}

/// An audio file: a form's file, MessagePack's bytes, or base64, bare or in a data URL.
#[derive(Clone, ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct Upload(pub Arc<[u8]>);

impl Upload {
    pub fn into_audio(self, raw: Option<Raw>) -> Audio {
        raw.into_iter().fold(Audio::bytes(self.0), |audio, Raw(format)| audio.raw(format))
    }
}

/// The format of a recording that has no header: `ENCODING:RATE[:CHANNELS]`, such as `s16le:16000`.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String)]
pub struct Raw(RawFormat);

impl TryFrom<String> for Raw {
    type Error = crate::Error;

    fn try_from(text: String) -> crate::Result<Self> {
        text.parse().map(Self)
    }
}

impl<'de> Deserialize<'de> for Upload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UploadVisitor)
    }
}

struct UploadVisitor;

impl Visitor<'_> for UploadVisitor {
    type Value = Upload;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the contents of an audio file")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Upload, E> {
        Ok(Upload(bytes.into()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Upload, E> {
        let in_url = text.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
        let bytes =
            BASE64_STANDARD.decode(in_url.map_or(text, |(_, data)| data).trim()).map_err(|_| {
                E::custom(
                    "expected a file's contents (in JSON, as base64), and not a path or a URL",
                )
            })?;
        Ok(Upload(bytes.into()))
    }
}
