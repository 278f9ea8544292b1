//! `/v1/audio/transcriptions` and `/v1/audio/translations`.

use std::sync::Arc;

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::event_stream;
use crate::audio::Audio;
use crate::options::{Decoding, TranscribeOptions};
use crate::plan::Task;
use crate::server::api::{Routes, State};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::job::Update;
use crate::server::payload::{Payload, Upload};
use crate::server::served::ServedModel;
use crate::server::transcription::{self, TranscriptJob};
use crate::text::{Segment, SubtitleFormat, SubtitleWriter, Transcript};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(transcribe)).routes(routes!(translate))
}

/// The fields from `vad` on are voxlet's own.
#[derive(Deserialize, ToSchema)]
struct TranscriptionRequest {
    /// The recording. Its format is detected from its contents.
    file: Upload,
    /// A loaded model, or `whisper-1` for the default.
    model: Option<String>,
    /// A code such as `es`, or `multi` to decide at every pause. By default it is detected.
    language: Option<String>,
    /// Text whose names and spellings the transcript should follow, if the model takes any.
    prompt: Option<String>,
    /// Names and terms that are likely to be said, if the model takes any.
    keywords: Option<Vec<String>>,
    response_format: Option<Format>,
    /// At 0, the default, it is raised only for a window that fails.
    temperature: Option<f32>,
    /// For `verbose_json`.
    timestamp_granularities: Option<Vec<Granularity>>,
    /// Send each segment as an event, for `json`, `text` or `diarized_json`.
    stream: Option<bool>,
    /// With `false`, voice activity detection is off, and the model gets all the audio.
    vad: Option<bool>,
    /// The audio track to read, counting from 1. By default it is the file's default track.
    track: Option<usize>,
    /// The one channel to hear, counting from 1. By default all are averaged.
    channel: Option<usize>,
    /// Search with this many beams, up to the model's slots. The default, 1, is greedy.
    beam_size: Option<usize>,
    /// The token limit for each window of audio.
    max_new_tokens: Option<usize>,
    seed: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Text,
    Srt,
    Vtt,
    VerboseJson,
    /// Each channel is a speaker.
    DiarizedJson,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Granularity {
    Segment,
    Word,
}

/// Turn a recording into text.
#[utoipa::path(
    post, path = "/v1/audio/transcriptions", tag = "OpenAI",
    request_body(content = TranscriptionRequest, content_type = "multipart/form-data"),
    responses(
        (status = 200, description = "The transcript, in the format that was asked for"),
        (status = 429, description = "The queue is full"),
    ),
)]
async fn transcribe(
    app: State,
    Payload(request): Payload<TranscriptionRequest>,
) -> Result<Response> {
    request.answer(&app, false).await
}

/// Turn a recording in any language into English text.
#[utoipa::path(
    post, path = "/v1/audio/translations", tag = "OpenAI",
    request_body(content = TranscriptionRequest, content_type = "multipart/form-data"),
    responses(
        (status = 200, description = "The translation, in the format that was asked for"),
        (status = 429, description = "The queue is full"),
    ),
)]
async fn translate(
    app: State,
    Payload(request): Payload<TranscriptionRequest>,
) -> Result<Response> {
    request.answer(&app, true).await
}

impl TranscriptionRequest {
    async fn answer(self, app: &Arc<App>, translate: bool) -> Result<Response> {
        let (format, streams) = (self.response_format.unwrap_or(Format::Json), self.stream);
        let can_stream = matches!(format, Format::Json | Format::Text | Format::DiarizedJson);
        if streams == Some(true) && !can_stream {
            let message = "only json, text and diarized_json can be streamed";
            return Err(ApiError::invalid(message).param("stream"));
        }
        let mut options = self.options(format, translate);
        let suits = |model: &ServedModel| model.can_transcribe(&options);
        let model = app.models()?.find(self.model.as_deref(), Task::Transcribe, suits)?;
        // A prompt and keywords are only hints. GPA's own server also ignores a prompt.
        let transcriber = model.engine.transcriber()?;
        if transcriber.takes_prompt {
            options.prompt = self.prompt;
        }
        if transcriber.takes_keywords {
            options = options.keywords(self.keywords.iter().flatten());
        }
        let has_words = options.word_timestamps;
        let open = move || {
            let audio = self.track.into_iter().fold(Audio::bytes(self.file.0), Audio::track);
            Ok(self.channel.into_iter().fold(audio, Audio::channel))
        };
        let job = transcription::start(app, model, options, open)?;
        if streams == Some(true) {
            return deltas(job).await;
        }
        let transcript = job.into_transcript().await?;
        Ok(match format {
            Format::Json => {
                let reply = json!({ "text": transcript.text, "usage": usage(&transcript) });
                Json(with_cut_short(reply, &transcript)).into_response()
            }
            Format::Text => (transcript.text + "\n").into_response(),
            Format::Srt => subtitles(&transcript, SubtitleFormat::Srt).into_response(),
            Format::Vtt => {
                let media_type = [(CONTENT_TYPE, "text/vtt; charset=utf-8")];
                (media_type, subtitles(&transcript, SubtitleFormat::Vtt)).into_response()
            }
            Format::DiarizedJson => Json(diarized(&transcript, translate)).into_response(),
            Format::VerboseJson => Json(verbose(&transcript, translate, has_words)).into_response(),
        })
    }

    fn options(&self, format: Format, translate: bool) -> TranscribeOptions {
        let mut granularities = self.timestamp_granularities.iter().flatten();
        TranscribeOptions {
            language: self.language.clone(),
            translate,
            word_timestamps: format == Format::VerboseJson
                && granularities.any(|asked| *asked == Granularity::Word),
            for_subtitles: matches!(format, Format::Srt | Format::Vtt),
            split_channels: format == Format::DiarizedJson,
            no_vad: self.vad == Some(false),
            beam_size: self.beam_size,
            decoding: Decoding {
                temperature: self.temperature.filter(|temperature| *temperature != 0.0),
                max_new_tokens: self.max_new_tokens,
                seed: self.seed,
                ..Decoding::new()
            },
            ..TranscribeOptions::new()
        }
    }
}

/// An event for each segment. Without speakers they are deltas, which run together into the text.
async fn deltas(job: TranscriptJob) -> Result<Response> {
    let (mut last, mut ids) = (None, 0..);
    Ok(event_stream(job.stream().await?.map_ok(move |event| match event {
        Update::Part(segment) if segment.speaker.is_some() => {
            diarized_segment(ids.next().unwrap_or_default(), &segment)
        }
        Update::Part(segment) => {
            let delta = segment.separator(last.as_ref()) + &segment.text;
            last = Some(segment);
            json!({ "type": "transcript.text.delta", "delta": delta })
        }
        Update::End(transcript) => with_cut_short(
            json!({ "type": "transcript.text.done", "text": transcript.text }),
            &transcript,
        ),
    })))
}

/// Adds `cut_short` only if it is true, so that an ordinary reply has only OpenAI's fields.
fn with_cut_short(mut reply: Value, transcript: &Transcript) -> Value {
    if transcript.cut_short {
        reply["cut_short"] = true.into();
    }
    reply
}

fn subtitles(transcript: &Transcript, format: SubtitleFormat) -> String {
    let mut writer = SubtitleWriter::new(format);
    let file: String = transcript.segments.iter().map(|it| writer.push(it.clone())).collect();
    file + &writer.finish(transcript.duration)
}

fn usage(transcript: &Transcript) -> Value {
    json!({ "type": "duration", "seconds": transcript.duration.ceil() as u64 })
}

fn task(translated: bool) -> &'static str {
    if translated { "translate" } else { "transcribe" }
}

fn rounded(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

fn diarized(transcript: &Transcript, translated: bool) -> Value {
    let segments = transcript.segments.iter().enumerate();
    let reply = json!({
        "task": task(translated),
        "duration": rounded(transcript.duration),
        "text": transcript.text,
        "segments": Value::from_iter(segments.map(|(id, segment)| diarized_segment(id, segment))),
        "usage": usage(transcript),
    });
    with_cut_short(reply, transcript)
}

fn diarized_segment(id: usize, segment: &Segment) -> Value {
    json!({
        "type": "transcript.text.segment",
        "id": format!("seg_{id}"),
        "start": rounded(segment.start),
        "end": rounded(segment.end),
        "speaker": segment.speaker,
        "text": segment.text,
    })
}

fn verbose(transcript: &Transcript, translated: bool, has_words: bool) -> Value {
    // Widened as it is, a temperature of 0.2 would be written as 0.20000000298023224.
    let score = |value: f32| (f64::from(value) * 1e6).round() / 1e6;
    let segments = transcript.segments.iter().enumerate().map(|(id, segment)| {
        json!({
            "id": id,
            "seek": segment.seek,
            "start": rounded(segment.start),
            "end": rounded(segment.end),
            "text": segment.text,
            "language": segment.language,
            "tokens": segment.tokens,
            "temperature": score(segment.temperature),
            "avg_logprob": score(segment.avg_logprob),
            "compression_ratio": score(segment.compression_ratio),
            "no_speech_prob": score(segment.no_speech_prob),
        })
    });
    let mut reply = json!({
        "task": task(translated),
        "language": if translated { "en" } else { transcript.language.as_deref().unwrap_or_default() },
        "duration": rounded(transcript.duration),
        "text": transcript.text,
        "segments": Value::from_iter(segments),
        "usage": usage(transcript),
        "cut_short": transcript.cut_short,
    });
    if has_words {
        let words = transcript.segments.iter().flat_map(|segment| &segment.words).map(|word| {
            json!({
                "word": word.text,
                "start": rounded(word.start),
                "end": rounded(word.end),
                "probability": score(word.probability),
            })
        });
        reply["words"] = words.collect();
    }
    reply
}
