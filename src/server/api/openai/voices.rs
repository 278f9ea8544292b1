//! `/v1/audio/voices`.

use axum::Json;
use axum::extract::Path;
use axum::http::Uri;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::server::api::{Routes, State};
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::http::payload::{Payload, Upload};
use crate::server::models::served::ServedModel;
use crate::server::work::job::blocking;
use crate::server::work::voices::{name_in, sample};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_voices, add_voice)).routes(routes!(remove_voice))
}

#[derive(Deserialize, ToSchema)]
struct NewVoice {
    name: String,
    /// A few seconds of one speaker. It may also be sent as `audio` or `file`.
    #[serde(alias = "audio", alias = "file")]
    audio_sample: Upload,
    /// What is said in it, which S2-Pro needs.
    text: Option<String>,
    /// Replace a voice of this name.
    overwrite: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct VoiceCard {
    /// What to give as `voice`: the name, `MODEL/SPEAKER` for one of a Piper model's speakers, or
    /// `stored/NAME` for a stored voice whose name means another.
    id: String,
    name: String,
    object: &'static str,
    /// Always `audio_sample`.
    r#type: &'static str,
    /// In Unix time; 0 for a model's own voice.
    created_at: u64,
    /// The model that has this voice built in; null for a stored voice.
    model: Option<String>,
}

impl VoiceCard {
    fn new(id: String, name: String, model: Option<String>, created_at: u64) -> Self {
        Self { id, name, object: "audio.voice", r#type: "audio_sample", created_at, model }
    }

    /// It reads the folder, so it may block.
    fn stored(app: &App, id: String) -> Self {
        let name = name_in(&id).to_owned();
        let created_at = app.voices.stored.stored_at(&name).unwrap_or_default();
        Self::new(id, name, None, created_at)
    }
}

/// A Piper model is a voice, and so is each of its speakers if it has several.
fn own_voices(model: &ServedModel) -> Vec<VoiceCard> {
    let card = |id, name: &String| VoiceCard::new(id, name.clone(), Some(model.name.clone()), 0);
    if model.mixes_speakers {
        // Clients make a mix by joining ids, so these have no prefix.
        return model.speakers.iter().map(|name| card(name.clone(), name)).collect();
    }
    let itself = model.speakers.first().map(|_| card(model.name.clone(), &model.name));
    let speakers = model.speakers.iter().filter(|_| model.speakers.len() > 1);
    let speakers = speakers.map(|name| card(format!("{}/{name}", model.name), name));
    itself.into_iter().chain(speakers).collect()
}

#[derive(Serialize, ToSchema)]
struct VoiceList {
    voices: Vec<VoiceCard>,
}

/// The stored voices, sorted by name, and then the models' own.
///
/// With `?legacy=true` they are bare ids, as Kokoro-FastAPI's older clients expect.
#[utoipa::path(get, path = "/v1/audio/voices", tag = "OpenAI", responses(
    (status = 200, description = "The voices", body = VoiceList),
))]
async fn list_voices(app: State, uri: Uri) -> Result<Json<Value>> {
    let mut query = uri.query().unwrap_or_default().split('&');
    let is_legacy = query.any(|pair| pair.eq_ignore_ascii_case("legacy=true"));
    blocking(move || {
        let models = app.models().ok();
        let stored = app.voices.ids(models.as_deref())?.into_iter();
        let stored = stored.map(|id| VoiceCard::stored(&app, id));
        let own = models.iter().flat_map(|models| models.iter()).flat_map(|it| own_voices(it));
        let voices = stored.chain(own);
        Ok(Json(match is_legacy {
            true => json!({ "voices": Vec::from_iter(voices.map(|voice| voice.id)) }),
            false => json!(VoiceList { voices: voices.collect() }),
        }))
    })
    .await
}

/// Store a voice.
#[utoipa::path(
    post, path = "/v1/audio/voices", tag = "OpenAI",
    request_body(content = NewVoice, content_type = "multipart/form-data"),
    responses(
        (status = 200, description = "It is on disk", body = VoiceCard),
        (status = 409, description = "The name is taken"),
    ),
)]
async fn add_voice(app: State, Payload(voice): Payload<NewVoice>) -> Result<Json<VoiceCard>> {
    let (sample, overwrite) =
        (sample(voice.audio_sample.0, voice.text), voice.overwrite == Some(true));
    let models = app.models().ok();
    blocking(move || {
        let name = app.voices.add(models.as_deref(), &voice.name, sample, overwrite)?;
        Ok(Json(VoiceCard::stored(&app, name)))
    })
    .await
}

/// Remove a voice.
#[utoipa::path(
    delete, path = "/v1/audio/voices/{name}", tag = "OpenAI", params(("name" = String, Path)),
    responses((status = 200, description = "It is gone"), (status = 404, description = "No such voice")),
)]
async fn remove_voice(app: State, Path(name): Path<String>) -> Result<Json<Value>> {
    let reply = json!({ "id": name, "object": "audio.voice.deleted", "deleted": true });
    blocking(move || Ok(app.voices.remove(&name)?)).await?;
    Ok(Json(reply))
}
