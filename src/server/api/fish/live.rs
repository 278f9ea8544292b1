//! `/v1/tts/live`: speech for text that is still being written.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::Message;
use axum::http::HeaderMap;
use axum::response::Response;
use serde::{Deserialize, Serialize, Serializer};
use tokio::time::sleep_until;
use utoipa_axum::routes;

use super::{FishSpeechRequest, choose_model};
use crate::audio::AudioFormat;
use crate::server::api::{Routes, State};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::live::{ClientLeft, Ending, LiveSpeech, Socket, SocketUpgrade};
use crate::server::payload::msgpack_message;
use crate::server::request::RequestInfo;

/// Room for 45 s of a reference as a WAV file at 44.1 kHz.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// Half of the message size that Fish's SDK accepts.
const MOST_AUDIO_BYTES: usize = 32 << 10;
/// Pipecat discards a message with this much audio or less.
const DISCARDED_BYTES: usize = 1024;
/// During a drain, a text that has stopped for this long is taken to be complete.
const DRAIN_QUIET: Duration = Duration::from_secs(2);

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
/// Messages are MessagePack: `start`, `text`, `flush` and `stop` from the client, and `audio` and
/// `finish` from the server.
#[utoipa::path(get, path = "/v1/tts/live", tag = "Fish Speech", responses(
    (status = 101, description = "The WebSocket"),
))]
async fn fish_tts_live(app: State, headers: HeaderMap, upgrade: SocketUpgrade) -> Result<Response> {
    app.models()?;
    Ok(upgrade.serve(MAX_MESSAGE_BYTES, move |mut socket| async move {
        let ending = session(&app, &headers, &mut socket).await?;
        let (reason, message) = match &ending {
            Ending::Fault(fault) => ("error", Some(fault.message.as_str())),
            Ending::Done | Ending::Drain => ("stop", None),
        };
        let warnings = RequestInfo::current().warnings.all();
        send(&mut socket, ServerEvent::Finish { reason, message, warnings }).await?;
        socket.close(ending).await
    }))
}

/// Whatever ends the text, all of it that has arrived is spoken first.
async fn session(
    app: &Arc<App>,
    headers: &HeaderMap,
    socket: &mut Socket,
) -> Result<Ending, ClientLeft> {
    let first = tokio::select! {
        first = socket.receive() => first?,
        () = app.drain.begun() => return Ok(Ending::Drain),
    };
    let (mut speech, format) = match start(app, headers, first).await {
        Ok(started) => started,
        Err(refusal) => return Ok(Ending::Fault(refusal)),
    };
    // A compressed stream can't wait for a kilobyte, which is a fair part of a word.
    let is_compressed = !matches!(format, AudioFormat::Pcm | AudioFormat::Wav);
    let (mut held, mut ending, mut can_read) = (Vec::new(), Ending::Done, true);
    let outcome = loop {
        let quiet = socket.last_active() + DRAIN_QUIET;
        let drained = async { tokio::join!(app.drain.begun(), sleep_until(quiet)) };
        tokio::select! {
            block = speech.next() => match block {
                Ok(Some(block)) => held.extend_from_slice(&block),
                end => break end,
            },
            // The socket is read after the text has ended too, to notice a client that leaves.
            received = socket.receive(), if can_read => {
                can_read = received.as_ref().is_ok_and(Result::is_ok);
                let message = received?;
                if speech.takes_text() && let Err(fault) = obey(app, &mut speech, message).await {
                    speech.finish();
                    ending = Ending::Fault(fault);
                }
            }
            _ = drained, if speech.takes_text() => {
                speech.finish();
                ending = Ending::Drain;
            }
        }
        if is_compressed || held.len() > DISCARDED_BYTES {
            send_audio(socket, &std::mem::take(&mut held)).await?;
        }
    };
    send_audio(socket, &held).await?;
    Ok(outcome.map_or_else(Ending::Fault, |_| ending))
}

async fn start(
    app: &Arc<App>,
    headers: &HeaderMap,
    message: Result<Bytes>,
) -> Result<(LiveSpeech, AudioFormat)> {
    let ClientEvent::Start { request } = msgpack_message(app, message?).await? else {
        return Err(ApiError::invalid("the first event must be `start`"));
    };
    let format = request.format()?;
    let mut synthesis = request.into_synthesis(format)?;
    let model = choose_model(app, headers, &mut synthesis).await?;
    Ok((LiveSpeech::start(app, &model, synthesis).await?, format))
}

async fn obey(app: &App, speech: &mut LiveSpeech, message: Result<Bytes>) -> Result<()> {
    match msgpack_message(app, message?).await? {
        ClientEvent::Start { .. } => return Err(ApiError::invalid("`start` may come only once")),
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
    }
    Ok(())
}

async fn send(socket: &mut Socket, event: ServerEvent<'_>) -> Result<(), ClientLeft> {
    // Writing these types to memory can't fail.
    socket.send(Message::binary(rmp_serde::to_vec_named(&event).unwrap_or_default())).await
}
