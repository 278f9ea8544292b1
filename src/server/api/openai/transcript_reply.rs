//! A transcript in each of OpenAI's formats, whole or as events.

use std::collections::BTreeSet;

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::event_stream;
use crate::engine::TranscriptUpdate::{Draft, Segment as Final};
use crate::server::error::Result;
use crate::server::http::warnings::ReplyWarnings;
use crate::server::work::job::Update;
use crate::server::work::transcription::{Heard, TranscriptJob};
use crate::text::{Segment, SubtitleFormat, Transcript};

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Json,
    Text,
    Srt,
    Vtt,
    VerboseJson,
    /// Each segment has a speaker: its channel, or else its voice.
    DiarizedJson,
}

/// What a request asks its reply to hold.
pub struct TranscriptReply {
    pub format: Format,
    pub translated: bool,
    pub has_words: bool,
    pub has_languages: bool,
    /// In a stream's deltas.
    pub has_progress: bool,
    /// In a stream's last event.
    pub has_subtitles: bool,
    pub warnings: ReplyWarnings,
}

impl TranscriptReply {
    pub fn whole(self, transcript: Transcript) -> Response {
        let fields = match self.format {
            Format::Text => return (transcript.text + "\n").into_response(),
            Format::Srt => return transcript.subtitles(SubtitleFormat::Srt).into_response(),
            Format::Vtt => {
                let media_type = [(CONTENT_TYPE, "text/vtt; charset=utf-8")];
                return (media_type, transcript.subtitles(SubtitleFormat::Vtt)).into_response();
            }
            Format::Json => json!({ "text": transcript.text, "usage": usage(&transcript) }),
            Format::DiarizedJson => diarized(&transcript, self.translated),
            Format::VerboseJson => verbose(&transcript, self.translated, self.has_words),
        };
        Json(self.with_notes(fields, &transcript)).into_response()
    }

    /// An event for each segment. Without speakers they are deltas, which run together into the text.
    /// Speakers that are told by their voices come at the end, and deltas before that only as progress.
    pub async fn stream(self, job: TranscriptJob) -> Result<Response> {
        let (mut last, mut ids, has_progress) = (None, 0.., self.has_progress);
        let updates = job.stream().await?.try_filter(move |event| {
            let is_draft = matches!(event, Update::Part(Heard { update: Draft(_), .. }));
            std::future::ready(has_progress || !is_draft)
        });
        Ok(event_stream(updates.map_ok(move |event| match event {
            Update::Part(Heard { update: Final(segment), .. }) if segment.speaker.is_some() => {
                diarized_segment(ids.next().unwrap_or_default(), &segment)
            }
            Update::Part(Heard { update: Final(segment) | Draft(segment), duration }) => {
                let delta = segment.separator(last.as_ref()) + &segment.text;
                let mut event = json!({ "type": "transcript.text.delta", "delta": delta });
                if self.has_progress {
                    event["end"] = rounded(segment.end).into();
                    event["duration"] = duration.map(rounded).into();
                }
                last = Some(segment);
                event
            }
            Update::End(transcript) => {
                let mut event = json!({ "type": "transcript.text.done", "text": transcript.text });
                if self.has_subtitles {
                    event["srt"] = transcript.subtitles(SubtitleFormat::Srt).into();
                    event["vtt"] = transcript.subtitles(SubtitleFormat::Vtt).into();
                }
                self.with_notes(event, &transcript)
            }
        })))
    }

    /// `cut_short` and `warnings` are added only when they have something to say, so that an
    /// ordinary reply has only OpenAI's fields.
    fn with_notes(&self, mut fields: Value, transcript: &Transcript) -> Value {
        if transcript.cut_short {
            fields["cut_short"] = true.into();
        }
        if self.has_languages {
            let codes = BTreeSet::from_iter(transcript.segments.iter().flat_map(|it| &it.language));
            fields["languages"] = codes.iter().map(|code| json!({ "code": code })).collect();
        }
        self.warnings.add_to(fields)
    }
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
    json!({
        "task": task(translated),
        "duration": rounded(transcript.duration),
        "text": transcript.text,
        "segments": Value::from_iter(segments.map(|(id, segment)| diarized_segment(id, segment))),
        "usage": usage(transcript),
    })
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
