//! The events that a client sends, and the framing of all: a line of JSON, more JSON, and a payload.

use std::sync::Arc;

use axum::http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::audio::RawFormat;
use crate::config::ByteSize;
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::payload::json_message;

/// The limit on each of an event's three parts: 32 s of audio as Home Assistant sends it.
const MAX_PART_BYTES: u64 = 1 << 20;

pub enum Event {
    Describe,
    Ping { text: Option<String> },
    Transcribe(Transcribe),
    AudioStart,
    AudioChunk(Arc<[u8]>, RawFormat),
    AudioStop,
    Synthesize(Synthesize),
    SynthesizeStart(Synthesize),
    SynthesizeChunk(String),
    SynthesizeStop,
    Other,
}

#[derive(Default, Deserialize)]
pub struct Transcribe {
    /// A model.
    pub name: Option<String>,
    pub language: Option<String>,
    pub transcript_names: Option<Vec<String>>,
    pub transcript_terms: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct Synthesize {
    #[serde(default)]
    pub text: String,
    pub voice: Option<Voice>,
}

#[derive(Default, Deserialize)]
pub struct Voice {
    pub name: Option<String>,
    pub language: Option<String>,
    pub speaker: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    r#type: String,
    data: Option<Map<String, Value>>,
    data_length: Option<u64>,
    payload_length: Option<u64>,
}

#[derive(Deserialize)]
struct Text {
    text: Option<String>,
}

#[derive(Deserialize)]
struct Pcm {
    rate: u32,
    /// In bytes.
    width: u8,
    channels: u32,
}

pub enum ReadError {
    Closed,
    /// It is not known where the next event starts.
    Unframed(ApiError),
    /// Only this event is lost.
    Invalid(ApiError),
}

pub fn encode(kind: &str, data: &Value, payload: &[u8]) -> Vec<u8> {
    // Clients limit a line to 64 KiB, so the data follows it.
    let data = data.to_string();
    let header =
        json!({ "type": kind, "data_length": data.len(), "payload_length": payload.len() });
    [format!("{header}\n{data}").as_bytes(), payload].concat()
}

pub fn error(error: &ApiError) -> Vec<u8> {
    let code = error.status.canonical_reason().map(|it| it.to_lowercase().replace(' ', "-"));
    encode("error", &json!({ "text": error.message, "code": code }), &[])
}

pub async fn read(app: &App, reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Event, ReadError> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        let read = reader.take(MAX_PART_BYTES + 1).read_until(b'\n', &mut line).await;
        check_size(read.ok().filter(|count| *count > 0).ok_or(ReadError::Closed)? as u64)?;
    }
    let header: Header = json_message(app, line.into()).await.map_err(ReadError::Unframed)?;
    let more = read_part(reader, header.data_length).await?;
    let payload = read_part(reader, header.payload_length).await?;

    let mut data = header.data.unwrap_or_default();
    if !more.is_empty() {
        data.extend(json_message::<Map<_, _>>(app, more.into()).await.map_err(ReadError::Invalid)?);
    }
    Event::new(&header.r#type, data.into(), payload).map_err(ReadError::Invalid)
}

async fn read_part(
    reader: &mut (impl AsyncBufRead + Unpin),
    length: Option<u64>,
) -> Result<Vec<u8>, ReadError> {
    let (length, mut bytes) = (length.unwrap_or(0), Vec::new());
    check_size(length)?;
    let read = reader.take(length).read_to_end(&mut bytes).await;
    read.is_ok_and(|count| count as u64 == length).then_some(bytes).ok_or(ReadError::Closed)
}

fn check_size(bytes: u64) -> Result<(), ReadError> {
    if bytes > MAX_PART_BYTES {
        let cause = format!("a part of an event is over the limit of {}", ByteSize(MAX_PART_BYTES));
        return Err(ReadError::Unframed(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, cause)));
    }
    Ok(())
}

impl Event {
    fn new(kind: &str, data: Value, payload: Vec<u8>) -> Result<Self> {
        fn fields<T: DeserializeOwned>(kind: &str, data: Value) -> Result<T> {
            serde_path_to_error::deserialize(data)
                .map_err(|cause| ApiError::invalid(format!("can't read `{kind}`: {cause}")))
        }
        Ok(match kind {
            "describe" => Self::Describe,
            "ping" => Self::Ping { text: fields::<Text>(kind, data)?.text },
            "transcribe" => Self::Transcribe(fields(kind, data)?),
            "audio-start" => Self::AudioStart,
            "audio-chunk" => Self::AudioChunk(payload.into(), fields::<Pcm>(kind, data)?.format()?),
            "audio-stop" => Self::AudioStop,
            "synthesize" => Self::Synthesize(fields(kind, data)?),
            "synthesize-start" => Self::SynthesizeStart(fields(kind, data)?),
            "synthesize-chunk" => {
                Self::SynthesizeChunk(fields::<Text>(kind, data)?.text.unwrap_or_default())
            }
            "synthesize-stop" => Self::SynthesizeStop,
            _ => Self::Other,
        })
    }
}

impl Pcm {
    fn format(self) -> Result<RawFormat> {
        let Self { rate, width: width @ 2..=4, channels } = self else {
            let cause = format!("a sample's width must be 2, 3 or 4 bytes, not {}", self.width);
            return Err(ApiError::invalid(cause));
        };
        Ok(format!("s{}le:{rate}:{channels}", 8 * width).parse()?)
    }
}
