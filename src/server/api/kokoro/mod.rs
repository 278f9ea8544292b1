//! The route that Kokoro-FastAPI adds to OpenAI's (<https://github.com/remsky/Kokoro-FastAPI>).

pub mod dialect;

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{TryStreamExt, future};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::openai::speech::SpeechRequest;
use super::{Routes, State};
use crate::audio::AudioFormat;
use crate::server::error::Result;
use crate::server::http::payload::Payload;
use crate::server::work::job::Update;
use crate::text::{Segment, to_the_millisecond};

const FAMILY: &str = "kokoro";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(captioned_speech))
}

#[derive(Serialize, ToSchema)]
struct CaptionedSpeech {
    /// In base64. The chunks of a stream make one file together.
    audio: String,
    /// The media type.
    audio_format: &'static str,
    timestamps: Vec<Timestamp>,
}

/// A written word, in seconds from the start of the speech.
#[derive(Serialize, ToSchema)]
struct Timestamp {
    /// A whole sentence, from a model that doesn't time words.
    word: String,
    #[serde(serialize_with = "to_the_millisecond")]
    start_time: f64,
    #[serde(serialize_with = "to_the_millisecond")]
    end_time: f64,
}

impl CaptionedSpeech {
    fn new(audio: &[u8], format: AudioFormat, captions: Vec<Segment>) -> Self {
        let stamp = |word, start_time, end_time| Timestamp { word, start_time, end_time };
        let stamps = |Segment { text, start, end, words, .. }| match words.is_empty() {
            true => vec![stamp(text, start, end)],
            false => words.into_iter().map(|it| stamp(it.text, it.start, it.end)).collect(),
        };
        let timestamps = captions.into_iter().flat_map(stamps).collect();
        Self { audio: BASE64_STANDARD.encode(audio), audio_format: format.mime(), timestamps }
    }
}

/// Turn text into speech, with the time of each word.
///
/// Unless `stream` is false, the reply is one such object a line. With no `model`, Kokoro speaks if
/// it is served.
#[utoipa::path(
    post, path = "/dev/captioned_speech", tag = "Kokoro-FastAPI", request_body = SpeechRequest,
    responses((status = 200, description = "The audio and its words", body = CaptionedSpeech)),
)]
async fn captioned_speech(
    app: State,
    Payload(mut request): Payload<SpeechRequest>,
) -> Result<Response> {
    let (name, streams) = (request.model.take(), request.stream != Some(false));
    request.captions.get_or_insert(true);
    let mut synthesis = request.into_synthesis()?;
    let model = synthesis
        .choose_model(&app, |models, suits| match &name {
            Some(name) => models.synthesizers.find(Some(name), suits),
            None => models.synthesizers.of_family(FAMILY, suits),
        })
        .await?;
    let format = synthesis.format;
    let job = synthesis.start(&app, &model).await?;
    if !streams {
        let (file, summary) = job.into_file(&app).await?;
        return Ok(Json(CaptionedSpeech::new(&file, format, summary.captions)).into_response());
    }
    let lines = job.stream().await?.try_filter_map(move |update| {
        let Update::Part(part) = update else { return future::ok(None) };
        let chunk = json!(CaptionedSpeech::new(&part.audio, format, part.captions));
        future::ok(Some(format!("{chunk}\n")))
    });
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(lines)).into_response())
}
