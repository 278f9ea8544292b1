//! A request for a transcript: all its audio, up to `audio-stop`, is one turn.

use std::sync::Arc;

use serde_json::json;

use super::client::{Client, Outcome, Received};
use super::event::{Event, Transcribe};
use crate::engine::{SessionEvent, TurnText};
use crate::options::{LiveOptions, TranscribeOptions};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::limits::sessions::SessionPermit;
use crate::server::live::{Command, Ending, Expect, Progress, Recognition};

/// `first` is `transcribe`, or the first audio event of a client that sends none.
pub async fn answer(app: &Arc<App>, client: &mut Client, first: Event) -> anyhow::Result<Outcome> {
    let (request, audio) = match first {
        Event::Transcribe(request) => (request, None),
        Event::AudioChunk(bytes, format) => (Transcribe::default(), Some((bytes, format))),
        _ => (Transcribe::default(), None),
    };
    let language = request.language.clone();
    let mut recognition = match start(app, &client.permit, request) {
        Ok(started) => started,
        Err(refusal) => return client.refuse(refusal).await,
    };
    audio.into_iter().for_each(|(bytes, format)| recognition.send(Command::Audio(bytes, format)));
    client.send("transcript-start", json!({ "language": language })).await?;
    let (heard, fault) = follow(app, client, &mut recognition).await?;
    drop(recognition);
    match heard {
        Ok(TurnText { text, language, .. }) => {
            client.send("transcript", json!({ "text": text, "language": language })).await?;
            client.send("transcript-stop", json!({})).await?;
        }
        Err(failure) => return client.refuse(failure).await,
    }
    let Some(fault) = fault else { return Ok(Ok(())) };
    client.refuse(fault).await
}

fn start(app: &Arc<App>, permit: &Arc<SessionPermit>, request: Transcribe) -> Result<Recognition> {
    let needs = TranscribeOptions { language: request.language, ..TranscribeOptions::new() };
    let name = request.name.as_deref();
    let model = app.models()?.find_transcriber(name, &needs, &[])?;
    let keywords = request.transcript_names.iter().chain(&request.transcript_terms).flatten();
    let transcribe = model.with_hints(needs, None, keywords)?;
    let options = LiveOptions::new().transcribe(transcribe).turn_silence(None);
    Recognition::start(app, &model, permit, &options)
}

/// Passes audio in and partial text out. Gives the text, and the fault that ended the audio early,
/// if one did.
async fn follow(
    app: &App,
    client: &mut Client,
    recognition: &mut Recognition,
) -> anyhow::Result<(Result<TurnText>, Option<ApiError>)> {
    let (mut shown, mut fault, mut has_stopped) = (String::new(), None, false);
    // The turn's text grows with its audio, so that has a limit.
    let (mut seconds, most) = (0.0, app.settings.max_audio.as_secs_f64());
    loop {
        let can_read = !has_stopped && !recognition.is_backed_up();
        let expect = if can_read { Expect::More } else { Expect::Nothing };
        tokio::select! {
            progress = recognition.next() => {
                let (text, is_final) = match progress {
                    Progress::Event(SessionEvent::Partial { text, .. }) => (text, false),
                    Progress::Event(SessionEvent::Final { text: Ok(text), .. }) => (text, true),
                    Progress::Event(
                        SessionEvent::Final { text: Err(error), .. } | SessionEvent::Failed(error),
                    ) => return Ok((Err(error.into()), fault)),
                    Progress::Finished => anyhow::bail!("the transcription ended with no text"),
                    _ => continue,
                };
                // Each chunk replaces the last.
                if text.text != shown {
                    shown.clone_from(&text.text);
                    client.send("transcript-chunk", json!({ "text": shown })).await?;
                }
                if is_final {
                    return Ok((Ok(text), fault));
                }
            }
            received = client.receive(expect) => {
                match received? {
                    Received::Event(Event::AudioChunk(bytes, format)) => {
                        seconds += format.seconds_in(bytes.len());
                        recognition.send(Command::Audio(bytes, format));
                        let cause = || format!("the audio is longer than the limit of {most} s");
                        fault = (seconds > most).then(|| ApiError::invalid(cause()));
                    }
                    Received::Event(Event::AudioStop) | Received::Ending(Ending::Drain) => has_stopped = true,
                    Received::Ending(Ending::Fault(last)) => fault = Some(last),
                    other => client.answer_aside(other).await?,
                }
                has_stopped |= fault.is_some();
                if has_stopped {
                    recognition.send(Command::Commit);
                }
            }
        }
    }
}
