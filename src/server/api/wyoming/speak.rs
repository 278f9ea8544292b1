//! A request for speech, whose text comes whole or in chunks.

use std::sync::Arc;

use anyhow::Context;
use serde_json::{Value, json};

use super::client::{Client, Outcome, Received};
use super::event::{Event, Synthesize, Voice};
use crate::audio::AudioFormat;
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::limits::sessions::SessionPermit;
use crate::server::live::{Ending, Expect, LiveSpeech};
use crate::server::models::served::ServedModel;
use crate::server::work::synthesis::SynthesisRequest;
use crate::text::{find_language, primary_language};

/// Whole samples, and little enough for a satellite's buffer.
const CHUNK_BYTES: usize = 4096;

pub async fn whole(
    app: &Arc<App>,
    client: &mut Client,
    request: Synthesize,
) -> anyhow::Result<Outcome> {
    speak(app, client, request, true).await
}

pub async fn streamed(
    app: &Arc<App>,
    client: &mut Client,
    request: Synthesize,
) -> anyhow::Result<Outcome> {
    let outcome = speak(app, client, request, false).await?;
    // Home Assistant waits for this event, even after an error.
    client.send("synthesize-stopped", json!({})).await.map(|()| outcome)
}

/// Passes text in and audio out. Whatever ends the text, all that has arrived is spoken first.
async fn speak(
    app: &Arc<App>,
    client: &mut Client,
    request: Synthesize,
    is_whole: bool,
) -> anyhow::Result<Outcome> {
    let (mut speech, format) = match start(app, &client.permit, request, is_whole).await {
        Ok(started) => started,
        Err(refusal) => return client.refuse(refusal).await,
    };
    // A whole text's refusal comes in place of its first audio, and so before `audio-start`.
    let (mut has_started, mut fault) = (!is_whole, None);
    if has_started {
        client.send("audio-start", format.clone()).await?;
    }
    let end = loop {
        let expect = if speech.takes_text() { Expect::More } else { Expect::Nothing };
        tokio::select! {
            block = speech.next() => {
                if block.is_ok() && !std::mem::replace(&mut has_started, true) {
                    client.send("audio-start", format.clone()).await?;
                }
                let Ok(Some(block)) = block else { break block };
                for chunk in block.chunks(CHUNK_BYTES) {
                    client.send_with_payload("audio-chunk", &format, chunk).await?;
                }
            }
            received = client.receive(expect) => {
                match received? {
                    Received::Event(Event::SynthesizeChunk(text)) => fault = speech.push(&text).err(),
                    Received::Event(Event::SynthesizeStop) | Received::Ending(Ending::Drain) => speech.finish(),
                    Received::Ending(Ending::Fault(last)) => fault = Some(last),
                    // This also drops `synthesize`, which repeats the text for older servers.
                    other => client.answer_aside(other).await?,
                }
                if fault.is_some() {
                    speech.finish();
                }
            }
        }
    };
    // It would make a whole text's speech look complete.
    if end.is_ok() || !is_whole {
        client.send("audio-stop", json!({})).await?;
    }
    match end.err().or(fault) {
        Some(failure) => client.refuse(failure).await,
        None => Ok(Ok(())),
    }
}

/// Gives the speech, and the format that its audio will have.
async fn start(
    app: &Arc<App>,
    permit: &Arc<SessionPermit>,
    request: Synthesize,
    is_whole: bool,
) -> Result<(LiveSpeech, Value)> {
    let Voice { name, language, speaker } = request.voice.unwrap_or_default();
    // `describe` lists each model as a voice, and then the stored voices.
    let named = app.models()?.named(name.as_deref().unwrap_or_default());
    let mut synthesis = SynthesisRequest::new(request.text, AudioFormat::Pcm);
    synthesis.voice = if named.is_some() { speaker } else { name.or(speaker) };
    let language = language.filter(|_| synthesis.voice.is_none()).map(|it| primary_language(&it));
    let speaks = |model: &ServedModel| {
        language.iter().all(|code| find_language(code, &model.spoken_languages).is_some())
    };
    let name = named.as_ref().map(|model| model.name.as_str());
    let model = synthesis
        .choose_model(app, |all, suits| all.synthesizers.find(name, |it| suits(it) && speaks(it)))
        .await?;
    let rate = model.sample_rate.context("the model can't speak")?;
    let speech = LiveSpeech::start(app, &model, permit, synthesis, is_whole).await?;
    Ok((speech, json!({ "rate": rate, "width": 2, "channels": 1 })))
}
