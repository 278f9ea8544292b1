//! `/v1/audio/transcriptions` and `/v1/audio/translations`.

use std::sync::Arc;

use axum::response::Response;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::speakers::SpeakerRequest;
use super::transcript_reply::{Format, TranscriptReply};
use crate::audio::Audio;
use crate::options::{Decoding, TranscribeOptions};
use crate::server::api::{Routes, State};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::payload::{Payload, Raw, Upload};
use crate::server::http::request::RequestInfo;
use crate::server::work::transcription;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(transcribe)).routes(routes!(translate))
}

/// The fields from `vad` on are voxlet's own.
#[derive(Deserialize, ToSchema)]
struct TranscriptionRequest {
    /// The recording. Its format is detected from its contents.
    file: Upload,
    /// A served model, or `whisper-1` for the default.
    model: Option<String>,
    /// A code such as `es`, or `multi` to decide at every pause. By default it is detected.
    language: Option<String>,
    /// The languages that may be spoken. One is the same as `language`; among several it is detected.
    languages: Option<Vec<String>>,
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
    /// For a stream: `progress` adds `end` and `duration` to each delta, and `subtitles` adds `srt`
    /// and `vtt` to the last event. OpenAI's `logprobs` is ignored.
    include: Option<Vec<String>>,
    /// For `diarized_json`: the names of people who may speak.
    known_speaker_names: Option<Vec<String>>,
    /// A sample of each one's voice, of up to 60 s, as a data URL or a file.
    known_speaker_references: Option<Vec<Upload>>,
    /// With `false`, voice activity detection is off, and the model gets all the audio.
    vad: Option<bool>,
    /// For `diarized_json`: how many people speak. By default they are counted.
    speakers: Option<usize>,
    raw: Option<Raw>,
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
        if self.speakers.is_some() && format != Format::DiarizedJson {
            return Err(ApiError::invalid("only diarized_json has speakers").param("speakers"));
        }
        let options = self.options(format, translate);
        let languages = self.languages.as_deref().unwrap_or_default();
        let model = app.models()?.find_transcriber(self.model.as_deref(), &options, languages)?;
        // A prompt and keywords are only hints. GPA's own server also ignores a prompt.
        let options = model.with_hints(options, self.prompt, self.keywords.iter().flatten())?;
        let reply = TranscriptReply {
            format,
            translated: translate,
            has_words: options.word_timestamps,
            has_languages: self.model.iter().any(|name| name.starts_with("gpt-transcribe")),
            has_progress: includes(&self.include, "progress"),
            has_subtitles: includes(&self.include, "subtitles"),
            warnings: RequestInfo::current().warnings,
        };
        let speakers = (format == Format::DiarizedJson).then(|| {
            let names = self.known_speaker_names.unwrap_or_default();
            let samples = self.known_speaker_references.unwrap_or_default();
            SpeakerRequest::new(self.speakers, names, samples, app.diarizer.get().is_some())
        });
        let speakers = speakers.transpose()?;
        let open = move |options: &mut TranscribeOptions| {
            let track = || {
                self.track.into_iter().fold(self.file.clone().into_audio(self.raw), Audio::track)
            };
            if let Some(speakers) = speakers {
                speakers.apply(self.channel.is_none().then(track), options)?;
            }
            Ok(self.channel.into_iter().fold(track(), Audio::channel))
        };
        let job = transcription::start(app, &model, options, open).await?;
        match streams {
            Some(true) => reply.stream(job).await,
            _ => Ok(reply.whole(job.into_transcript().await?)),
        }
    }

    fn options(&self, format: Format, translate: bool) -> TranscribeOptions {
        let mut granularities = self.timestamp_granularities.iter().flatten();
        let only_language = self.languages.as_ref().filter(|all| all.len() == 1).map(|all| &all[0]);
        TranscribeOptions {
            language: self.language.as_ref().or(only_language).cloned(),
            translate,
            word_timestamps: format == Format::VerboseJson
                && granularities.any(|asked| *asked == Granularity::Word),
            for_subtitles: matches!(format, Format::Srt | Format::Vtt)
                || includes(&self.include, "subtitles"),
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

fn includes(extras: &Option<Vec<String>>, extra: &str) -> bool {
    extras.iter().flatten().any(|asked| asked == extra)
}
