//! `/v1/realtime`, for transcription.

mod settings;
mod turns;

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use utoipa_axum::routes;

use self::settings::{Dialect, Patch, Settings};
use self::turns::Turns;
use crate::server::api::{Routes, State};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::http::guard::subprotocols;
use crate::server::http::payload::{Upload, json_message};
use crate::server::http::request::RequestInfo;
use crate::server::live::{
    ClientLeft, Command, Ending, Expect, Progress, Recognition, Socket, SocketUpgrade, Stop,
};
use crate::server::models::served::ServedModel;

/// OpenAI allows 15 MiB of base64 in one event.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The least seconds of audio that can be committed, less a rounding error.
const SHORTEST_COMMIT: f64 = 0.1 - 1e-6;
/// How long a session whose key is removed may wait for the text of its audio.
const LAST_TEXT: Duration = Duration::from_secs(2);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(realtime))
}

#[derive(Deserialize)]
struct Query {
    model: Option<String>,
    language: Option<String>,
}

#[derive(Deserialize)]
struct ClientEvent {
    r#type: String,
    event_id: Option<String>,
    audio: Option<Upload>,
    session: Option<Patch>,
}

/// Transcribe audio as it is spoken, over a WebSocket.
///
/// It follows OpenAI's Realtime API for transcription sessions, in its current and its beta dialect.
#[utoipa::path(
    get, path = "/v1/realtime", tag = "OpenAI",
    params(("model" = Option<String>, Query), ("language" = Option<String>, Query)),
    responses(
        (status = 101, description = "The WebSocket"),
        (status = 429, description = "The model has as many speakers as it can keep on time"),
    ),
)]
async fn realtime(
    app: State,
    uri: Uri,
    headers: HeaderMap,
    upgrade: Result<SocketUpgrade>,
) -> Result<Response> {
    let query: Query = serde_urlencoded::from_str(uri.query().unwrap_or_default())
        .map_err(|cause| ApiError::invalid(format!("can't read the query: {cause}")))?;
    // The beta SDK always names a model here, and its examples name one for conversations.
    let is_for_talk = |name: &str| {
        name.starts_with("gpt-") && name.contains("realtime") && !name.contains("whisper")
    };
    let settings = Settings::new(query.model.filter(|name| !is_for_talk(name)), query.language);
    let model = choose_model(&app, &settings)?;
    RequestInfo::current().record().model = Some(model.name.clone());
    // A session that is open would wait for its turn, but a new one can still go to another replica.
    let limit = model.turns.limit();
    if model.turns.in_use() >= limit {
        return Err(ApiError::busy(format!(
            "as many live sessions are speaking as the model can keep on time ({limit}); try again shortly"
        )));
    }
    let is_beta = headers.contains_key("openai-beta")
        || subprotocols(&headers).any(|name| name.starts_with("openai-beta."));
    let dialect = if is_beta { Dialect::Beta } else { Dialect::Current };
    // This is checked last, so that a plain GET tells a browser why its WebSocket was refused.
    let session = move |socket| {
        let (turns, recognition, app) = (Turns::default(), None, app.0);
        let (appended, committed) = (0.0, 0.0);
        Session { app, socket, dialect, settings, model, recognition, turns, appended, committed }
            .run()
    };
    upgrade?.protocol("realtime").serve(MAX_MESSAGE_BYTES, session).await
}

/// A model that can follow the settings.
fn choose_model(app: &App, settings: &Settings) -> Result<Arc<ServedModel>> {
    let (name, needs) = (settings.model.as_deref(), settings.needs());
    let model = app.models()?.find_transcriber(name, &needs, settings.languages())?;
    settings.options(&model).map(|_| model)
}

struct Session {
    app: Arc<App>,
    socket: Socket,
    dialect: Dialect,
    settings: Settings,
    model: Arc<ServedModel>,
    /// `None` until the first audio, since the client may yet choose another model.
    recognition: Option<Recognition>,
    turns: Turns,
    /// The seconds of audio that have arrived, and that had at the last commit or clear.
    appended: f64,
    committed: f64,
}

/// What a client's event asks for, once it has been checked.
enum Action {
    Send(Command),
    /// The settings, their model, and the dialect of the reply.
    Update(Settings, Arc<ServedModel>, Dialect),
}

impl Session {
    /// However it ends, the audio that has arrived is transcribed for a client that is still there.
    async fn run(mut self) -> Result<(), ClientLeft> {
        let Err(Stop::Ending(ending)) = self.serve().await else { return Err(ClientLeft) };
        let lost_key =
            matches!(&ending, Ending::Fault(it) if it.status == StatusCode::UNAUTHORIZED);
        let patience = if lost_key { LAST_TEXT } else { Duration::MAX };
        if let Ok(Err(Stop::Left)) = timeout(patience, self.finish_recognition()).await {
            return Err(ClientLeft);
        }
        if let Ending::Fault(fault) = &ending {
            self.send_error(fault, None).await?;
        }
        self.recognition = None;
        self.socket.close(ending).await
    }

    async fn serve(&mut self) -> Result<Infallible, Stop> {
        self.send_settings("created").await?;
        loop {
            let expect = match &self.recognition {
                Some(recognition) if recognition.is_backed_up() => Expect::Nothing,
                // A drain lets the speaker finish the turn.
                _ if self.turns.is_open() => Expect::More,
                _ => Expect::Start,
            };
            let progress = async {
                match &mut self.recognition {
                    Some(recognition) => recognition.next().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                progress = progress => self.follow(progress).await?,
                received = self.socket.receive(expect) => self.answer(received?).await?,
            }
        }
    }

    async fn follow(&mut self, progress: Progress) -> Result<(), Stop> {
        match progress {
            Progress::Event(event) => {
                let detection = self.settings.turn_detection;
                for event in self.turns.translate(event, self.dialect, detection)? {
                    self.send(event).await?;
                }
            }
            Progress::Sent => {}
            Progress::Finished => self.recognition = None,
        }
        Ok(())
    }

    /// A bad event gets an error, and changes nothing.
    async fn answer(&mut self, message: Bytes) -> Result<(), Stop> {
        let (action, id) = match json_message::<ClientEvent>(&self.app, message.clone()).await {
            Ok(mut event) => {
                let id = event.event_id.take();
                (self.check(event), id)
            }
            Err(refusal) => (Err(refusal), event_id(&self.app, message).await),
        };
        match action {
            Ok(Action::Send(command)) => self.pass_on(command).await,
            Ok(Action::Update(settings, model, dialect)) => {
                if !Arc::ptr_eq(&model.prepared, &self.model.prepared) {
                    self.finish_recognition().await?;
                    self.model = model;
                }
                if let Some(recognition) = &mut self.recognition {
                    recognition.send(Command::Configure(settings.options(&self.model)?.into()));
                }
                (self.settings, self.dialect) = (settings, dialect);
                Ok(self.send_settings("updated").await?)
            }
            Err(refusal) => Ok(self.send_error(&refusal, id).await?),
        }
    }

    fn check(&self, event: ClientEvent) -> Result<Action> {
        let missing = |field: &str| ApiError::invalid(format!("`{field}` is missing")).param(field);
        let dialect = match event.r#type.as_str() {
            "input_audio_buffer.append" => {
                let Upload(audio) = event.audio.ok_or_else(|| missing("audio"))?;
                return Ok(Action::Send(Command::Audio(audio, self.settings.raw_format()?)));
            }
            "input_audio_buffer.commit" => {
                let seconds = self.appended - self.committed.max(self.turns.last_end());
                if seconds < SHORTEST_COMMIT {
                    let held = (1000.0 * seconds).max(0.0);
                    let cause =
                        format!("a commit needs 100 ms of audio, and the buffer has {held:.0}");
                    return Err(ApiError::invalid(cause).code("input_audio_buffer_commit_empty"));
                }
                return Ok(Action::Send(Command::Commit));
            }
            "input_audio_buffer.clear" => return Ok(Action::Send(Command::Clear)),
            "session.update" => self.dialect,
            "transcription_session.update" => Dialect::Beta,
            other => {
                let cause = format!("a transcription session takes no event of type {other:?}");
                return Err(ApiError::invalid(cause).param("type").code("invalid_event"));
            }
        };
        let settings =
            self.settings.clone().patched(event.session.ok_or_else(|| missing("session"))?)?;
        let model = choose_model(&self.app, &settings)?;
        Ok(Action::Update(settings, model, dialect))
    }

    async fn pass_on(&mut self, command: Command) -> Result<(), Stop> {
        let recognition = match &mut self.recognition {
            Some(recognition) => recognition,
            none => {
                let options = self.settings.options(&self.model)?;
                self.turns.restart(self.appended);
                none.insert(Recognition::start(
                    &self.app,
                    &self.model,
                    &self.socket.permit,
                    &options,
                )?)
            }
        };
        match &command {
            Command::Audio(bytes, format) => self.appended += format.seconds_in(bytes.len()),
            _ => self.committed = self.appended,
        }
        recognition.send(command);
        Ok(())
    }

    /// Ends the open turn, and sends the text of every turn.
    async fn finish_recognition(&mut self) -> Result<(), Stop> {
        self.recognition.iter_mut().for_each(|recognition| recognition.send(Command::Finish));
        while let Some(recognition) = &mut self.recognition {
            tokio::select! {
                progress = recognition.next() => self.follow(progress).await?,
                left = self.socket.left() => return Err(left.into()),
            }
        }
        Ok(())
    }

    async fn send_settings(&mut self, verb: &str) -> Result<(), ClientLeft> {
        let noun = if self.dialect == Dialect::Beta { "transcription_session" } else { "session" };
        let id = format!("sess_{}", RequestInfo::current().id);
        let session = self.settings.describe(self.dialect, &id, &self.model.name);
        self.send(json!({ "type": format!("{noun}.{verb}"), "session": session })).await
    }

    async fn send_error(&mut self, error: &ApiError, id: Option<String>) -> Result<(), ClientLeft> {
        let mut event = error.openai_body();
        (event["type"], event["error"]["event_id"]) = ("error".into(), id.into());
        self.send(event).await
    }

    async fn send(&mut self, mut event: Value) -> Result<(), ClientLeft> {
        event["event_id"] = format!("event_{:016x}", rand::random::<u64>()).into();
        self.socket.send(event.to_string()).await
    }
}

/// The id of an event that is otherwise unreadable.
async fn event_id(app: &App, message: Bytes) -> Option<String> {
    #[derive(Deserialize)]
    struct Id {
        event_id: String,
    }
    json_message(app, message).await.ok().map(|Id { event_id }| event_id)
}
