//! The routes of GPA's own server, except `register-path`, which would read any file that a client
//! names. The fields for precision are ignored, since the plan has chosen one.

mod excerpt;
mod outputs;

use std::sync::Arc;

use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use self::outputs::AudioCache;
use super::{Routes, State};
use crate::audio::AudioFormat;
use crate::options::{Decoding, TranscribeOptions};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::payload::{Payload, Raw, Upload};
use crate::server::http::request::RequestInfo;
use crate::server::work::job::blocking;
use crate::server::work::synthesis::SynthesisRequest;
use crate::server::work::transcription;
use crate::server::work::voices::sample;
use crate::store::voice_names::DEFAULT_VOICE;

const FAMILY: &str = "gpa";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(gpa_tts))
        .routes(routes!(gpa_output))
        .layer(Extension(Arc::new(AudioCache::default())))
        .routes(routes!(gpa_asr))
        .routes(routes!(gpa_register))
        .routes(routes!(gpa_voices))
        .routes(routes!(gpa_health))
}

#[derive(Deserialize, ToSchema)]
struct GpaSpeechRequest {
    text: String,
    voice_name: Option<String>,
    temperature: Option<f32>,
    repetition_penalty: Option<f32>,
    max_new_tokens: Option<usize>,
    seed: Option<u64>,
    /// voxlet's own: `wav` (the default), or another format of `/v1/audio/speech`.
    response_format: Option<String>,
    sample_rate: Option<u32>,
}

/// Turn text into speech, and keep the file for a while.
#[utoipa::path(post, path = "/api/tts", tag = "GPA", request_body = GpaSpeechRequest, responses(
    (status = 200, description = "`audio_url`, where this replica has the file"),
    (status = 404, description = "No such voice"),
))]
async fn gpa_tts(
    app: State,
    outputs: Extension<Arc<AudioCache>>,
    Payload(request): Payload<GpaSpeechRequest>,
) -> Result<Json<Value>> {
    let GpaSpeechRequest {
        text,
        voice_name,
        temperature,
        repetition_penalty,
        max_new_tokens,
        seed,
        response_format,
        sample_rate,
    } = request;
    let format = response_format.as_deref().map_or(Ok(AudioFormat::Wav), str::parse)?;
    let voice = voice_name.unwrap_or_else(|| DEFAULT_VOICE.to_owned());
    let mut synthesis = SynthesisRequest::new(text, format);
    synthesis.sample_rate = sample_rate;
    synthesis.voice = Some(voice.clone());
    synthesis.options.decoding =
        Decoding { temperature, repetition_penalty, max_new_tokens, seed, ..Decoding::new() };
    let model = synthesis
        .choose_model(&app, |models, suits| models.synthesizers.of_family(FAMILY, suits))
        .await?;
    let (file, summary) = synthesis.start(&app, &model).await?.into_file(&app).await?;
    let spoken = summary.seconds - summary.added_silence;
    Ok(Json(RequestInfo::current().warnings.add_to(json!({
        "ok": true,
        "audio_url": format!("/outputs/{}", outputs.keep(file, format)),
        "voice": voice_record(&voice),
        "semantic_count": model.token_rate.map(|rate| (rate * spoken).round() as u64),
        "cut_short": summary.cut_short,
        "temperature": temperature,
        "repetition_penalty": repetition_penalty,
        "max_new_tokens": max_new_tokens,
    }))))
}

/// A file that `/api/tts` made.
#[utoipa::path(get, path = "/outputs/{name}", tag = "GPA", params(("name" = String, Path)), responses(
    (status = 200, description = "The audio", content_type = "audio/*"),
    (status = 404, description = "It has expired"),
))]
async fn gpa_output(
    outputs: Extension<Arc<AudioCache>>,
    Path(name): Path<String>,
) -> Result<impl IntoResponse> {
    let missing = || ApiError::not_found("this audio has expired, or another replica made it");
    let file = outputs.get(&name).ok_or_else(missing)?;
    Ok(([(CONTENT_TYPE, AudioFormat::of(&name)?.mime())], file))
}

#[derive(Deserialize, ToSchema)]
struct GpaTranscriptionRequest {
    audio: Upload,
    #[schema(ignore)]
    audio_filename: Option<String>,
    raw: Option<Raw>,
    /// Seconds; negative for the start.
    begin_time: Option<f64>,
    /// Seconds; negative for the end.
    end_time: Option<f64>,
    /// Audio after this many seconds is ignored. By default there is no limit.
    max_audio_seconds: Option<f64>,
    /// The token limit for each window of audio.
    max_new_tokens: Option<usize>,
}

/// Turn a recording into text.
#[utoipa::path(
    post, path = "/api/asr", tag = "GPA",
    request_body(content = GpaTranscriptionRequest, content_type = "multipart/form-data"),
    responses((status = 200, description = "`text` and `filename`")),
)]
async fn gpa_asr(
    app: State,
    Payload(request): Payload<GpaTranscriptionRequest>,
) -> Result<Json<Value>> {
    let span = excerpt::span(request.begin_time, request.end_time, request.max_audio_seconds)?;
    let most = app.settings.max_audio.as_secs_f64();
    let decoding = Decoding { max_new_tokens: request.max_new_tokens, ..Decoding::new() };
    let options = TranscribeOptions::new().decoding(decoding);
    let cancel = options.cancel.clone();
    let open = move |_: &mut _| match (request.audio.into_audio(request.raw), span) {
        (whole, Some(span)) => excerpt::cut(whole, span, most, &cancel),
        (whole, None) => Ok(whole),
    };
    let model = app.models()?.recognisers.of_family(FAMILY, |_| true)?;
    let job = transcription::start(&app, &model, options, open).await?;
    let text = job.into_transcript().await?.text;
    let reply = json!({ "ok": true, "text": text, "filename": request.audio_filename });
    Ok(Json(RequestInfo::current().warnings.add_to(reply)))
}

#[derive(Deserialize, ToSchema)]
struct Registration {
    name: String,
    audio: Upload,
    /// Replace a voice of this name.
    overwrite: Option<bool>,
}

/// Store a voice.
#[utoipa::path(
    post, path = "/api/voices/register-upload", tag = "GPA",
    request_body(content = Registration, content_type = "multipart/form-data"),
    responses((status = 200, description = "`voice` and `voices`"), (status = 409, description = "The name is taken")),
)]
async fn gpa_register(app: State, Payload(new): Payload<Registration>) -> Result<Json<Value>> {
    blocking(move || {
        let overwrite = new.overwrite.unwrap_or(false);
        let (models, sample) = (app.models().ok(), sample(new.audio.0, None));
        let voice =
            voice_record(&app.voices.add(models.as_deref(), &new.name, sample, overwrite)?);
        let voices = voice_records(&app)?;
        Ok(Json(json!({ "ok": true, "voice": voice, "voices": voices, "result": voice })))
    })
    .await
}

/// The default voice and the stored ones.
#[utoipa::path(get, path = "/api/voices", tag = "GPA", responses((status = 200, description = "`voices`")))]
async fn gpa_voices(app: State) -> Result<Json<Value>> {
    blocking(move || Ok(Json(json!({ "ok": true, "voices": voice_records(&app)? })))).await
}

/// Like `/v1/health`, with the voices.
#[utoipa::path(get, path = "/api/health", tag = "GPA", responses(
    (status = 200, description = "`voices`"),
    (status = 503, description = "The server is loading, stopping or has failed"),
))]
async fn gpa_health(app: State) -> Result<Json<Value>> {
    app.check_ready()?;
    gpa_voices(app).await
}

fn voice_records(app: &App) -> Result<Value> {
    let stored = app.voices.ids(app.models().ok().as_deref())?;
    Ok([DEFAULT_VOICE]
        .into_iter()
        .chain(stored.iter().map(String::as_str))
        .map(voice_record)
        .collect())
}

fn voice_record(name: &str) -> Value {
    json!({ "name": name, "voice_id": name, "is_default": name == DEFAULT_VOICE })
}
