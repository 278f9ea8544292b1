//! `/v1/audio/speech`.

use std::time::Duration;

use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::event_stream;
use crate::audio::AudioFormat;
use crate::options::{Decoding, SpeakOptions};
use crate::server::api::kokoro::dialect;
use crate::server::api::{Routes, State, VoiceSample};
use crate::server::error::{ApiError, Result};
use crate::server::http::payload::Payload;
use crate::server::http::request::RequestInfo;
use crate::server::work::job::Update;
use crate::server::work::speech_output::{SpeechPart, SpeechSummary};
use crate::server::work::synthesis::{SAMPLE_RATE, SynthesisRequest};

/// The sample rate that OpenAI's clients assume for `pcm`.
const PCM_RATE: u32 = 24_000;
/// A WAV header can give the length only of speech that has ended. So for a text of up to this
/// many characters, the first audio is held back for up to [`MAX_HOLD`].
const MAX_HELD_CHARS: usize = 300;
const MAX_HOLD: Duration = Duration::from_secs(1);
const MAX_GAIN: f32 = 10.0;
/// OpenAI counts `usage` in tokens. Here one is a character of text, or 20 ms of audio.
const TOKENS_PER_SECOND: f64 = 50.0;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(speech))
}

/// The fields from `stream` to `allow_voice_tags` are Kokoro-FastAPI's, and the rest voxlet's own.
#[derive(Deserialize, ToSchema)]
pub struct SpeechRequest {
    /// A served model, or `tts-1` for the default.
    pub model: Option<String>,
    input: String,
    voice: Option<VoiceName>,
    /// `mp3` (the default), `opus`, `flac`, `wav`, `pcm`, `ulaw` or `alaw`.
    response_format: Option<String>,
    /// From 0.25 to 4.
    speed: Option<f32>,
    /// If it is given, even `flac` or a short `wav` is streamed, with no length in its header.
    stream_format: Option<StreamFormat>,
    /// If it is false, the reply waits for the whole file.
    pub stream: Option<bool>,
    /// The text's language, as a tag or as the first letter of its Kokoro voices.
    lang_code: Option<String>,
    /// From 0 to 10.
    volume_multiplier: Option<f32>,
    /// Refused if the text has such a tag.
    allow_voice_tags: Option<bool>,
    /// By default the model's own; 24,000 for `pcm`, and 8,000 for `ulaw` and `alaw`.
    sample_rate: Option<u32>,
    /// With `sse`, adds a `speech.caption` event for each sentence.
    #[serde(alias = "return_timestamps")]
    pub captions: Option<bool>,
    /// From 0 to 10; multiplies the pauses between sentences, paragraphs and the like.
    pause_scale: Option<f32>,
    /// A voice to clone, in place of `voice`.
    references: Option<Vec<VoiceSample>>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    repetition_penalty: Option<f32>,
    /// The token limit for each piece of the text.
    max_new_tokens: Option<usize>,
    seed: Option<u64>,
    /// Decode exactly `max_new_tokens`, as a benchmark needs.
    ignore_eos: Option<bool>,
}

/// A stored voice, a model's own voice or speaker, or one of OpenAI's names for the default.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a voice's name, or an object with its id")]
enum VoiceName {
    Name(String),
    Object { id: String },
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum StreamFormat {
    Audio,
    Sse,
}

impl SpeechRequest {
    pub fn into_synthesis(self) -> Result<SynthesisRequest> {
        let format = self.response_format.as_deref().map_or(Ok(AudioFormat::Mp3), str::parse);
        let format = format.map_err(|error| ApiError::from(error).param("response_format"))?;
        let Self { temperature, top_k, top_p, repetition_penalty, max_new_tokens, seed, .. } = self;
        let ignore_end = self.ignore_eos.unwrap_or(false);
        if ignore_end && max_new_tokens.is_none() {
            return Err(ApiError::invalid("ignore_eos needs max_new_tokens").param("ignore_eos"));
        }
        let gain = self.volume_multiplier.unwrap_or(1.0);
        if !(0.0..=MAX_GAIN).contains(&gain) {
            let cause = format!("the volume multiplier must be from 0 to {MAX_GAIN}");
            return Err(ApiError::invalid(cause).param("volume_multiplier"));
        }
        if self.allow_voice_tags == Some(true) && self.input.to_lowercase().contains("[voice:") {
            let cause = "a [voice:NAME] tag can't change the voice; send a request for each voice";
            return Err(ApiError::invalid(cause).param("allow_voice_tags"));
        }
        let language = self.lang_code.as_deref().filter(|code| !code.is_empty());
        let decoding = Decoding {
            temperature,
            top_k,
            top_p,
            repetition_penalty,
            max_new_tokens,
            seed,
            ignore_end,
        };
        Ok(SynthesisRequest {
            voice: self.voice.map(|(VoiceName::Name(id) | VoiceName::Object { id })| id),
            references: self.references.into_iter().flatten().map(Into::into).collect(),
            options: SpeakOptions {
                speed: self.speed,
                pause_scale: self.pause_scale,
                language: language.map(|code| dialect::language(code).into()),
                captions: self.captions == Some(true),
                decoding,
                ..SpeakOptions::new()
            },
            sample_rate: self.sample_rate.or((format == AudioFormat::Pcm).then_some(PCM_RATE)),
            gain,
            ..SynthesisRequest::new(dialect::with_ssml(&self.input), format)
        })
    }
}

/// Turn text into speech, streamed as one continuous file.
#[utoipa::path(post, path = "/v1/audio/speech", tag = "OpenAI", request_body = SpeechRequest, responses(
    (status = 200, description = "The audio, or with `sse` its blocks as events", content_type = "audio/*"),
    (status = 429, description = "The queue is full"),
))]
async fn speech(app: State, Payload(mut request): Payload<SpeechRequest>) -> Result<Response> {
    let (name, stream_format) = (request.model.take(), request.stream_format);
    let is_whole = request.stream == Some(false);
    if request.captions == Some(true) && stream_format != Some(StreamFormat::Sse) {
        let cause = "captions need the stream_format sse, or the route /dev/captioned_speech";
        return Err(ApiError::invalid(cause).param("captions"));
    }
    let mut synthesis = request.into_synthesis()?;
    let model = synthesis
        .choose_model(&app, |models, suits| models.synthesizers.find(name.as_deref(), suits))
        .await?;
    let (format, rate) = (synthesis.format, synthesis.stated_rate());
    let (characters, warnings) = (synthesis.text.chars().count(), RequestInfo::current().warnings);
    let job = synthesis.start(&app, &model).await?;
    let mut response = match (stream_format, format) {
        (Some(StreamFormat::Sse), _) => {
            let events = move |update: Update<_, SpeechSummary>| match update {
                Update::Part(part) => deltas(part),
                Update::End(summary) => vec![warnings.add_to(done(characters, summary.seconds))],
            };
            let each = move |update| stream::iter(events(update).into_iter().map(Ok));
            event_stream(job.stream().await?.map_ok(each).try_flatten())
        }
        // libsndfile can't read a FLAC that has no length, though it can such a WAV.
        (None, _) if is_whole || format == AudioFormat::Flac => {
            job.into_file_or_stream(&app, format, app.settings.request_timeout).await?
        }
        (None, AudioFormat::Wav) if characters <= MAX_HELD_CHARS => {
            job.into_file_or_stream(&app, format, MAX_HOLD).await?
        }
        _ => job.into_stream(format).await?,
    };
    response.headers_mut().extend(rate.map(|rate| (SAMPLE_RATE, rate.into())));
    Ok(response)
}

/// A caption comes before the audio that its sentence ends in.
fn deltas(SpeechPart { audio, captions }: SpeechPart) -> Vec<Value> {
    let caption = |segment| json!({ "type": "speech.caption", "segment": segment });
    let delta = || json!({ "type": "speech.audio.delta", "audio": BASE64_STANDARD.encode(&audio) });
    captions.iter().map(caption).chain((!audio.is_empty()).then(delta)).collect()
}

fn done(input_tokens: usize, seconds: f64) -> Value {
    let output_tokens = (seconds * TOKENS_PER_SECOND).round() as usize;
    let usage = json!({
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
    });
    json!({ "type": "speech.audio.done", "usage": usage })
}
