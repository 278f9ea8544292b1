//! The routes of Fish Speech's server, and the one that its SDK transcribes with.

mod live;
mod references;

use std::sync::Arc;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, State, VoiceSample};
use crate::audio::AudioFormat;
use crate::options::{Decoding, SpeakOptions, TranscribeOptions};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::payload::{Payload, Raw, Upload};
use crate::server::http::request::RequestInfo;
use crate::server::models::served::ServedModel;
use crate::server::work::job::blocking;
use crate::server::work::synthesis::{SAMPLE_RATE, SynthesisRequest};
use crate::server::work::transcription;

const FAMILY: &str = "fish";
/// The sample rate that Fish Speech's clients assume for audio with no header.
const RAW_RATE: u32 = 44_100;
/// The defaults of Fish Speech's server, which differ from those of its command line.
const TEMPERATURE: f32 = 0.8;
const TOP_P: f32 = 0.8;
const CHUNK_LENGTH: usize = 200;
const MAX_NEW_TOKENS: usize = 1024;
const MAX_DECIBELS: f32 = 20.0;
/// What LiveKit's plugin asks for when it is given no voice.
const LIVEKIT_VOICE: &str = "933563129e564b19a115bedd57b7406a";

pub fn routes() -> Routes {
    references::routes().merge(live::routes()).routes(routes!(fish_tts)).routes(routes!(fish_asr))
}

/// Like Fish Speech, it ignores `repetition_penalty`, `normalize` and `latency`.
#[derive(Deserialize, ToSchema)]
struct FishSpeechRequest {
    text: String,
    references: Option<Vec<VoiceSample>>,
    /// A stored voice. If it is given, `references` is ignored.
    reference_id: Option<String>,
    /// `wav` (the default), `mp3`, `opus`, `flac`, `pcm`, `ulaw` or `alaw`.
    format: Option<String>,
    /// With `wav`: send 16-bit samples with no header as they are made, as Fish Speech does.
    /// With `flac`: stream it, with no length in its header.
    streaming: Option<bool>,
    sample_rate: Option<u32>,
    prosody: Option<Prosody>,
    chunk_length: Option<usize>,
    /// For each chunk; 0 for as many as fit.
    max_new_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    seed: Option<i64>,
}

#[derive(Default, Deserialize, ToSchema)]
struct Prosody {
    speed: Option<f32>,
    /// Decibels, from -20 to 20.
    volume: Option<f32>,
}

impl FishSpeechRequest {
    fn format(&self) -> Result<AudioFormat> {
        Ok(self.format.as_deref().map_or(Ok(AudioFormat::Wav), str::parse)?)
    }

    fn into_synthesis(self, format: AudioFormat) -> Result<SynthesisRequest> {
        let Prosody { speed, volume } = self.prosody.unwrap_or_default();
        let decibels = volume.unwrap_or_default();
        if !(-MAX_DECIBELS..=MAX_DECIBELS).contains(&decibels) {
            return Err(ApiError::invalid(format!("the volume must be within ±{MAX_DECIBELS} dB")));
        }
        let voice = self.reference_id.filter(|id| !id.is_empty());
        let references = self.references.filter(|_| voice.is_none()).unwrap_or_default();
        let decoding = Decoding {
            temperature: self.temperature,
            top_p: self.top_p,
            max_new_tokens: self.max_new_tokens.map(|n| if n == 0 { usize::MAX } else { n }),
            seed: self.seed.map(i64::cast_unsigned),
            ..Decoding::new()
        };
        let chunk_length = self.chunk_length;
        Ok(SynthesisRequest {
            voice,
            references: references.into_iter().map(Into::into).collect(),
            options: SpeakOptions { speed, chunk_length, decoding, ..SpeakOptions::new() },
            sample_rate: self.sample_rate.or((format == AudioFormat::Pcm).then_some(RAW_RATE)),
            gain: 10_f32.powf(decibels / 20.0),
            ..SynthesisRequest::new(self.text, format)
        })
    }
}

/// Also gives the request Fish Speech's defaults, if the model is of its family.
async fn choose_model(
    app: &Arc<App>,
    headers: &HeaderMap,
    synthesis: &mut SynthesisRequest,
) -> Result<Arc<ServedModel>> {
    if synthesis.voice.as_deref() == Some(LIVEKIT_VOICE)
        && !app.models()?.voice_aliases.contains_key(LIVEKIT_VOICE)
    {
        let own = Arc::clone(app);
        let is_stored = blocking(move || Ok(own.voices.has(LIVEKIT_VOICE))).await?;
        synthesis.voice.take_if(|_| !is_stored);
    }
    let name = headers.get("model").and_then(|name| name.to_str().ok());
    let model = synthesis
        .choose_model(app, |models, suits| match name.filter(|name| models.named(name).is_some()) {
            Some(name) => models.synthesizers.find(Some(name), suits),
            None => models.synthesizers.of_family(FAMILY, suits),
        })
        .await?;
    let SpeakOptions { chunk_length, decoding, .. } = &mut synthesis.options;
    if model.family == FAMILY {
        chunk_length.get_or_insert(CHUNK_LENGTH);
        decoding.temperature.get_or_insert(TEMPERATURE);
        decoding.top_p.get_or_insert(TOP_P);
        decoding.max_new_tokens.get_or_insert(MAX_NEW_TOKENS);
    }
    Ok(model)
}

/// Turn text into speech.
///
/// The model is the one that the `model` header names if it is served, and else S2-Pro if it is.
#[utoipa::path(
    post, path = "/v1/tts", tag = "Fish Speech",
    request_body(content((FishSpeechRequest = "application/json"), (FishSpeechRequest = "application/msgpack"))),
    responses((status = 200, description = "The audio", content_type = "audio/*")),
)]
async fn fish_tts(
    app: State,
    headers: HeaderMap,
    Payload(request): Payload<FishSpeechRequest>,
) -> Result<Response> {
    let label = request.format()?;
    let streams = request.streaming == Some(true);
    let is_raw_wav = label == AudioFormat::Wav && streams;
    let mut synthesis =
        request.into_synthesis(if is_raw_wav { AudioFormat::Pcm } else { label })?;

    let model = choose_model(&app, &headers, &mut synthesis).await?;
    let (format, rate) = (synthesis.format, synthesis.stated_rate());
    let job = synthesis.start(&app, &model).await?;
    let mut response = match format {
        AudioFormat::Wav | AudioFormat::Flac if !streams => {
            job.into_file_or_stream(&app, label, app.settings.request_timeout).await?
        }
        _ => job.into_stream(label).await?,
    };
    response.headers_mut().extend(rate.map(|rate| (SAMPLE_RATE, rate.into())));
    Ok(response)
}

#[derive(Deserialize, ToSchema)]
struct FishTranscriptionRequest {
    audio: Upload,
    language: Option<String>,
    raw: Option<Raw>,
}

/// Turn a recording into text.
#[utoipa::path(
    post, path = "/v1/asr", tag = "Fish Speech",
    request_body(content = FishTranscriptionRequest, content_type = "application/msgpack"),
    responses((status = 200, description = "`text`, `duration` and `segments`, in JSON")),
)]
async fn fish_asr(
    app: State,
    Payload(request): Payload<FishTranscriptionRequest>,
) -> Result<Json<Value>> {
    let options = TranscribeOptions { language: request.language, ..TranscribeOptions::new() };
    let model = app.models()?.recognisers.best(|model| model.can_transcribe(&options))?;
    let open = move |_: &mut _| Ok(request.audio.into_audio(request.raw));
    let job = transcription::start(&app, &model, options, open).await?;
    let transcript = job.into_transcript().await?;
    Ok(Json(RequestInfo::current().warnings.add_to(json!({
        "text": transcript.text,
        "duration": transcript.duration,
        "segments": transcript.segments,
        "language_code": transcript.language,
    }))))
}
