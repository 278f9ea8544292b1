//! A request for speech, whose text comes whole or in chunks.

use std::sync::Arc;

use anyhow::Context;
use serde_json::{Value, json};

use super::client::{Abandoned, Client, Outcome};
use super::event::{Event, Synthesize, Voice};
use crate::audio::AudioFormat;
use crate::plan::Task;
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::job::Update;
use crate::server::live::LiveSpeech;
use crate::server::served::ServedModel;
use crate::server::synthesis::SynthesisRequest;
use crate::text::{find_language, primary_language};

/// Whole samples, and little enough for a satellite's buffer.
const CHUNK_BYTES: usize = 4096;

pub async fn whole(
    app: &Arc<App>,
    client: &mut Client,
    request: Synthesize,
) -> anyhow::Result<Outcome> {
    let started = async {
        let (synthesis, model, format) = prepare(app, request).await?;
        let mut job = synthesis.start(app, &model).await?;
        // A refusal comes in place of the first audio, and so before `audio-start`.
        Result::<_>::Ok((job.next().await?, job, format))
    };
    let (mut update, mut job, format) = match started.await {
        Ok(started) => started,
        Err(refusal) => return client.refuse(refusal).await,
    };
    client.send("audio-start", format.clone()).await?;
    while let Update::Part(block) = update {
        send_audio(client, &format, &block).await?;
        update = match job.next().await {
            Ok(next) => next,
            Err(failure) => return client.refuse(failure).await,
        };
    }
    client.send("audio-stop", json!({})).await.map(Ok)
}

pub async fn streamed(
    app: &Arc<App>,
    client: &mut Client,
    request: Synthesize,
) -> anyhow::Result<Outcome> {
    let started = async {
        let (synthesis, model, format) = prepare(app, request).await?;
        Result::<_>::Ok((LiveSpeech::start(app, &model, synthesis).await?, format))
    };
    let mut has_stopped = false;
    let outcome = match started.await {
        Ok((speech, format)) => follow(client, speech, &format, &mut has_stopped).await?,
        Err(refusal) => Err(refusal),
    };
    if let Err(failure) = &outcome {
        client.send_error(failure).await?;
    }
    // Home Assistant waits for this event, even after an error.
    client.send("synthesize-stopped", json!({})).await?;
    if !has_stopped {
        client.abandon(Abandoned::Speech);
    }
    Ok(outcome)
}

/// Passes text in and audio out. Whatever ends the text, all that has arrived is spoken first.
async fn follow(
    client: &mut Client,
    mut speech: LiveSpeech,
    format: &Value,
    has_stopped: &mut bool,
) -> anyhow::Result<Outcome> {
    client.send("audio-start", format.clone()).await?;
    let mut outcome = Ok(());
    loop {
        tokio::select! {
            block = speech.next() => match block {
                Ok(Some(block)) => send_audio(client, format, &block).await?,
                end => {
                    client.send("audio-stop", json!({})).await?;
                    return Ok(end.and(outcome));
                }
            },
            received = client.receive(), if speech.takes_text() => {
                match received? {
                    Ok(Event::SynthesizeChunk(text)) => outcome = speech.push(&text),
                    Ok(Event::Ping { text }) => client.pong(text).await?,
                    // This also drops `synthesize`, which repeats the text for older servers.
                    Ok(event) => *has_stopped = matches!(event, Event::SynthesizeStop),
                    Err(refusal) if client.is_readable() => client.send_error(&refusal).await?,
                    Err(fault) => outcome = Err(fault),
                }
                if *has_stopped || outcome.is_err() {
                    speech.finish();
                }
            }
        }
    }
}

/// Gives the request, its model, and the format that its audio will have.
async fn prepare(
    app: &Arc<App>,
    request: Synthesize,
) -> Result<(SynthesisRequest, Arc<ServedModel>, Value)> {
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
        .choose_model(app, |all, suits| all.find(name, Task::Speak, |it| suits(it) && speaks(it)))
        .await?;
    let rate = model.sample_rate.context("the model can't speak")?;
    Ok((synthesis, model, json!({ "rate": rate, "width": 2, "channels": 1 })))
}

async fn send_audio(client: &mut Client, format: &Value, block: &[u8]) -> anyhow::Result<()> {
    for chunk in block.chunks(CHUNK_BYTES) {
        client.send_with_payload("audio-chunk", format.clone(), chunk).await?;
    }
    Ok(())
}
