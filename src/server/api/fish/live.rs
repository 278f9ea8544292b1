//! `/v1/tts/live`: speech for text that is still being written.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde::{Deserialize, Serialize, Serializer};
use tungstenite::Message;
use utoipa_axum::routes;

use super::{FishSpeechRequest, choose_model};
use crate::audio::AudioFormat;
use crate::server::api::{Routes, State};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::payload::msgpack_message;
use crate::server::http::request::RequestInfo;
use crate::server::live::{ClientLeft, Ending, Expect, LiveSpeech, Socket, SocketUpgrade, Stop};

/// Room for 45 s of a reference as a WAV file at 44.1 kHz.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// Half of the message size that Fish's SDK accepts.
const MOST_AUDIO_BYTES: usize = 32 << 10;
/// Pipecat discards a message with this much audio or less.
const DISCARDED_BYTES: usize = 1024;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(fish_tts_live))
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum ClientEvent {
    Start { request: Box<FishSpeechRequest> },
    Text { text: String },
    Flush,
    Stop,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum ServerEvent<'a> {
    Audio {
        #[serde(serialize_with = "as_bytes")]
        audio: &'a [u8],
    },
    /// Fish's SDK shows this text, and LiveKit's plugin shows that of the `finish` which follows.
    Error { error: &'a str },
    Finish {
        reason: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        message: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
    },
}

fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// Speak text as it is sent, over a WebSocket.
///
/// Messages are MessagePack: `start`, `text`, `flush` and `stop` from the client, and `audio`, `error`
/// and `finish` from the server. Another `start` may follow `finish`.
#[utoipa::path(get, path = "/v1/tts/live", tag = "Fish Speech", responses(
    (status = 101, description = "The WebSocket"),
))]
async fn fish_tts_live(app: State, headers: HeaderMap, upgrade: SocketUpgrade) -> Result<Response> {
    app.models()?;
    upgrade.serve(MAX_MESSAGE_BYTES, move |socket| session(app.0, headers, socket)).await
}

/// Speaks one reply after another.
async fn session(app: Arc<App>, headers: HeaderMap, mut socket: Socket) -> Result<(), ClientLeft> {
    loop {
        let mut request = RequestInfo::current();
        request.warnings = Default::default();
        let ending = match socket.receive(Expect::Start).await {
            Ok(first) => request.clone().scope(reply(&app, &headers, &mut socket, first)).await?,
            Err(Stop::Left) => return Err(ClientLeft),
            Err(Stop::Ending(Ending::Drain)) => return socket.close(Ending::Drain).await,
            Err(Stop::Ending(fault)) => Some(fault),
        };
        let (reason, message) = match &ending {
            Some(Ending::Fault(fault)) => ("error", Some(fault.message.as_str())),
            Some(Ending::Drain) | None => ("stop", None),
        };
        if let Some(error) = message {
            send(&mut socket, ServerEvent::Error { error }).await?;
        }
        let warnings = request.warnings.all();
        send(&mut socket, ServerEvent::Finish { reason, message, warnings }).await?;
        if let Some(ending) = ending {
            return socket.close(ending).await;
        }
    }
}

/// Whatever ends the text, all of it that has arrived is spoken first, unless the key is removed.
/// Gives the reason for which no other reply can follow, if there is one.
async fn reply(
    app: &Arc<App>,
    headers: &HeaderMap,
    socket: &mut Socket,
    first: Bytes,
) -> Result<Option<Ending>, ClientLeft> {
    let (mut speech, format) = match start(app, headers, socket, first).await {
        Ok(started) => started,
        Err(refusal) => return Ok(Some(Ending::Fault(refusal))),
    };
    // A compressed stream can't wait for a kilobyte, which is a fair part of a word.
    let is_compressed = matches!(format, AudioFormat::Mp3 | AudioFormat::Opus | AudioFormat::Flac);
    let (mut held, mut ending) = (Vec::new(), None);
    let outcome = loop {
        let expect = if speech.takes_text() { Expect::More } else { Expect::Nothing };
        tokio::select! {
            block = speech.next() => match block {
                Ok(Some(block)) if is_compressed || held.len() + block.len() > DISCARDED_BYTES => {
                    // The block is kept until it has gone, so that no more is made before then.
                    let start = std::mem::take(&mut held);
                    let joined = (!start.is_empty()).then(|| [&start, &block[..]].concat());
                    send_audio(socket, joined.as_deref().unwrap_or(&block)).await?;
                }
                Ok(Some(block)) => held.extend_from_slice(&block),
                end => break end,
            },
            received = socket.receive(expect) => match obey(app, &mut speech, received).await {
                Ok(()) => {}
                Err(Stop::Left) => return Err(ClientLeft),
                Err(Stop::Ending(Ending::Fault(fault))) if fault.status == StatusCode::UNAUTHORIZED => break Err(fault),
                Err(Stop::Ending(cause)) => {
                    speech.finish();
                    ending = Some(cause);
                }
            },
        }
    };
    send_audio(socket, &held).await?;
    Ok(outcome.err().map(Ending::Fault).or(ending))
}

async fn start(
    app: &Arc<App>,
    headers: &HeaderMap,
    socket: &mut Socket,
    message: Bytes,
) -> Result<(LiveSpeech, AudioFormat)> {
    let ClientEvent::Start { request } = msgpack_message(app, message).await? else {
        return Err(ApiError::invalid("a reply's first event must be `start`"));
    };
    let format = request.format()?;
    let mut synthesis = request.into_synthesis(format)?;
    let model = choose_model(app, headers, &mut synthesis).await?;
    Ok((LiveSpeech::start(app, &model, &socket.permit, synthesis, false).await?, format))
}

async fn obey(
    app: &App,
    speech: &mut LiveSpeech,
    message: Result<Bytes, Stop>,
) -> Result<(), Stop> {
    match msgpack_message(app, message?).await? {
        ClientEvent::Start { .. } => {
            return Err(ApiError::invalid("`start` may come only once before `stop`").into());
        }
        ClientEvent::Text { text } => speech.push(&text)?,
        ClientEvent::Flush => speech.flush()?,
        ClientEvent::Stop => speech.finish(),
    }
    Ok(())
}

/// The messages are of about one size, so that none is tiny, and hold whole 16-bit samples.
async fn send_audio(socket: &mut Socket, bytes: &[u8]) -> Result<(), ClientLeft> {
    let count = bytes.len().div_ceil(MOST_AUDIO_BYTES).max(1);
    for audio in bytes.chunks(bytes.len().div_ceil(count).next_multiple_of(2).max(2)) {
        send(socket, ServerEvent::Audio { audio }).await?;
        socket.permit.touch();
    }
    Ok(())
}

async fn send(socket: &mut Socket, event: ServerEvent<'_>) -> Result<(), ClientLeft> {
    // Writing these types to memory can't fail.
    socket.send(Message::binary(rmp_serde::to_vec_named(&event).unwrap_or_default())).await
}
