//! `/v1/references/*`: the stored voices, as Fish Speech names them.

use std::convert::Infallible;

use anyhow::Context;
use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::server::api::{Routes, State};
use crate::server::error::Result;
use crate::server::http::payload::{Payload, Upload};
use crate::server::work::job::blocking;
use crate::server::work::voices::sample;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(add_reference))
        .routes(routes!(list_references))
        .routes(routes!(delete_reference))
        .routes(routes!(update_reference))
}

/// Replies are MessagePack, unless `?format=json` or `Accept` asks for JSON alone.
enum Reply {
    Json,
    Msgpack,
}

impl<S: Sync> FromRequestParts<S> for Reply {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let accept = head.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or("");
        let is_json = head.uri.query().unwrap_or("").split('&').any(|pair| pair == "format=json")
            || accept.contains("application/json") && !accept.contains("msgpack");
        Ok(if is_json { Self::Json } else { Self::Msgpack })
    }
}

impl Reply {
    fn success(self, message: &str, mut fields: Value) -> Result<Response> {
        (fields["success"], fields["message"]) = (true.into(), message.into());
        Ok(match self {
            Self::Json => Json(fields).into_response(),
            Self::Msgpack => {
                let bytes = rmp_serde::to_vec_named(&fields).context("can't write the reply")?;
                ([(CONTENT_TYPE, "application/msgpack")], bytes).into_response()
            }
        })
    }
}

#[derive(Deserialize, ToSchema)]
struct NewReference {
    id: String,
    audio: Upload,
    /// What is said in the recording.
    text: String,
}

/// Store a voice.
#[utoipa::path(
    post, path = "/v1/references/add", tag = "Fish Speech",
    request_body(content = NewReference, content_type = "multipart/form-data"),
    responses((status = 200, description = "`reference_id`"), (status = 409, description = "The id is taken")),
)]
async fn add_reference(
    app: State,
    reply: Reply,
    Payload(NewReference { id, audio, text }): Payload<NewReference>,
) -> Result<Response> {
    let (models, sample) = (app.models().ok(), sample(audio.0, Some(text)));
    let id = blocking(move || Ok(app.voices.add(models.as_deref(), &id, sample, false)?)).await?;
    reply.success("The voice is stored", json!({ "reference_id": id }))
}

/// The stored voices.
#[utoipa::path(get, path = "/v1/references/list", tag = "Fish Speech", responses(
    (status = 200, description = "`reference_ids`"),
))]
async fn list_references(app: State, reply: Reply) -> Result<Response> {
    let ids = blocking(move || Ok(app.voices.ids(app.models().ok().as_deref())?)).await?;
    reply.success("The stored voices", json!({ "reference_ids": ids }))
}

#[derive(Deserialize, ToSchema)]
struct ReferenceId {
    reference_id: String,
}

/// Remove a voice.
#[utoipa::path(
    delete, path = "/v1/references/delete", tag = "Fish Speech", request_body = ReferenceId,
    responses((status = 200, description = "`reference_id`"), (status = 404, description = "No such voice")),
)]
async fn delete_reference(
    app: State,
    reply: Reply,
    Payload(ReferenceId { reference_id }): Payload<ReferenceId>,
) -> Result<Response> {
    let fields = json!({ "reference_id": reference_id });
    blocking(move || Ok(app.voices.remove(&reference_id)?)).await?;
    reply.success("The voice is removed", fields)
}

#[derive(Deserialize, ToSchema)]
struct Renaming {
    old_reference_id: String,
    new_reference_id: String,
}

/// Rename a voice.
#[utoipa::path(
    post, path = "/v1/references/update", tag = "Fish Speech", request_body = Renaming,
    responses(
        (status = 200, description = "Both ids"),
        (status = 404, description = "No such voice"),
        (status = 409, description = "The new id is taken"),
    ),
)]
async fn update_reference(
    app: State,
    reply: Reply,
    Payload(Renaming { old_reference_id: old, new_reference_id: new }): Payload<Renaming>,
) -> Result<Response> {
    let fields = json!({ "old_reference_id": old, "new_reference_id": new });
    blocking(move || Ok(app.voices.rename(app.models().ok().as_deref(), &old, &new)?)).await?;
    reply.success("The voice is renamed", fields)
}
