//! The async side of a live transcription.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::{Receiver, Sender, UnboundedReceiver, channel, unbounded_channel};
use tokio::task::spawn_blocking;
use tracing::Span;

use crate::audio::{PushedPcm, RawFormat};
use crate::engine::{Engine, SessionEvent};
use crate::families::ASR_SAMPLE_RATE;
use crate::options::{Cancel, LiveOptions};
use crate::plan::Task;
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::request::RequestInfo;
use crate::server::served::ServedModel;
use crate::text::rest_after;

pub enum Command {
    Audio(Arc<[u8]>, RawFormat),
    Commit,
    Clear,
    /// The model must be able to follow them.
    Configure(Box<LiveOptions>),
    /// The events end after the last turn's text.
    Finish,
}

pub enum Progress {
    Event(SessionEvent),
    /// A command was passed on, so another may be.
    Sent,
    Finished,
}

/// Dropping it cancels the work.
pub struct Recognition {
    commands: Sender<Command>,
    unsent: VecDeque<Command>,
    events: UnboundedReceiver<SessionEvent>,
    /// When each turn that still lacks its final ended.
    ended: VecDeque<Instant>,
    cancel: Cancel,
    app: Arc<App>,
    model: Arc<ServedModel>,
    request: RequestInfo,
}

impl Recognition {
    /// Loads the model if need be. The caller must hold one of its sessions.
    pub async fn start(
        app: &Arc<App>,
        model: &Arc<ServedModel>,
        options: LiveOptions,
    ) -> Result<Self> {
        let (lease, request) = (model.lease().await?, RequestInfo::current());
        request.record().model = Some(model.name.clone());
        let ((commands, inbox), (outbox, events)) = (channel(1), unbounded_channel());
        let (cancel, span) = (options.transcribe.cancel.clone(), Span::current());
        spawn_blocking(move || {
            let (_entered, own) = (span.enter(), outbox.clone());
            if let Err(error) = feed(lease.engine(), &options, inbox, move |it| drop(own.send(it)))
            {
                let _ = outbox.send(SessionEvent::Failed(error.into()));
            }
        });
        let (app, model) = (Arc::clone(app), Arc::clone(model));
        let (unsent, ended) = Default::default();
        Ok(Self { commands, unsent, events, ended, cancel, app, model, request })
    }

    pub fn send(&mut self, command: Command) {
        if let Command::Audio(bytes, format) = &command {
            let seconds = format.seconds_in(bytes.len());
            *self.request.record().audio.get_or_insert_default() += seconds;
            self.app.metrics.count_audio(&self.model, Task::Transcribe, seconds);
        }
        self.unsent.push_back(command);
    }

    /// Whether the model is behind, so that nothing more should be read from the client for now.
    pub fn is_backed_up(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// It loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Progress {
        let event = tokio::select! {
            biased;
            event = self.events.recv() => event,
            Ok(place) = self.commands.reserve(), if !self.unsent.is_empty() => {
                if let Some(command) = self.unsent.pop_front() {
                    place.send(command);
                }
                return Progress::Sent;
            }
        };
        match &event {
            Some(SessionEvent::Ended { .. }) => self.ended.push_back(Instant::now()),
            Some(SessionEvent::Final { text, .. }) => {
                let warnings = text.iter().flat_map(|text| &text.warnings);
                warnings.for_each(|warning| tracing::warn!("{warning}"));
                let waited = self.ended.pop_front().map(|ended| ended.elapsed());
                self.app.metrics.record_final(&self.model, waited.unwrap_or_default());
            }
            _ => {}
        }
        event.map_or(Progress::Finished, Progress::Event)
    }
}

impl Drop for Recognition {
    fn drop(&mut self) {
        self.cancel.set();
    }
}

/// Runs on a thread of its own, since pushing audio blocks while the model is behind.
fn feed(
    engine: &Engine,
    options: &LiveOptions,
    mut commands: Receiver<Command>,
    report: impl FnMut(SessionEvent) + Send + 'static,
) -> anyhow::Result<()> {
    let cancel = &options.transcribe.cancel;
    let (mut input, session) = engine.start_session(ASR_SAMPLE_RATE, options, report)?;
    let mut decoder: Option<PushedPcm> = None;
    while let Some(command) = commands.blocking_recv() {
        match command {
            Command::Audio(bytes, format) => {
                let current = decoder.take().filter(|decoder| decoder.format() == format);
                let decoder = decoder.insert(current.map_or_else(|| PushedPcm::new(format), Ok)?);
                input.set_sample_rate(format.rate())?;
                decoder.push(&bytes, |samples| {
                    cancel.check().and_then(|()| Ok(input.push(samples)?))
                })?;
            }
            Command::Commit => input.commit()?,
            Command::Clear => {
                decoder = None;
                input.clear()?;
            }
            Command::Configure(mut options) => {
                options.transcribe.cancel = cancel.clone();
                input.set_options(engine.check_live(&options)?)?;
            }
            Command::Finish => {
                input.finish();
                session.join();
                break;
            }
        }
    }
    Ok(())
}

/// Turns a turn's partials and its final into pieces that run together, since no protocol can take
/// text back.
#[derive(Default)]
pub struct Deltas {
    said: String,
}

impl Deltas {
    /// What the turn's latest text adds, if anything.
    pub fn next(&mut self, text: &str) -> Option<String> {
        let delta = rest_after(&self.said, text);
        self.said += delta;
        (!delta.is_empty()).then(|| delta.to_owned())
    }
}
