//! The async side of a live transcription.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::sync::mpsc::{Receiver, Sender, UnboundedReceiver, channel, unbounded_channel};
use tokio::task::spawn_blocking;
use tracing::Span;

use crate::audio::{PushedPcm, RawFormat};
use crate::engine::{AudioInput, Recogniser, SessionEvent, SessionThread};
use crate::families::ASR_SAMPLE_RATE;
use crate::options::LiveOptions;
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::http::request::RequestInfo;
use crate::server::limits::sessions::SessionPermit;
use crate::server::models::served::ServedModel;
use crate::server::work::job::wait_for;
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

/// It holds the model only for each turn. Dropping it cancels the work.
pub struct Recognition {
    commands: Sender<Command>,
    unsent: VecDeque<Command>,
    events: UnboundedReceiver<SessionEvent>,
    /// When each turn that still lacks its final ended.
    ended: VecDeque<Instant>,
    cancel: Box<dyn Fn() + Send + Sync>,
    permit: Arc<SessionPermit>,
    app: Arc<App>,
    model: Arc<ServedModel>,
    request: RequestInfo,
}

impl Recognition {
    pub fn start(
        app: &Arc<App>,
        model: &Arc<ServedModel>,
        permit: &Arc<SessionPermit>,
        options: &LiveOptions,
    ) -> Result<Self> {
        let (request, recogniser) = (RequestInfo::current(), model.recogniser()?.clone());
        request.record().model = Some(model.name.clone());
        let ((commands, inbox), (outbox, events)) = (channel(1), unbounded_channel());
        let lend = {
            let (model, permit, outbox) = (Arc::clone(model), Arc::clone(permit), outbox.clone());
            let runtime = Handle::current();
            move || {
                let (_entered, at_work) = (runtime.enter(), permit.work());
                let lease = wait_for(model.admit_turn(), outbox.closed())?;
                Ok((lease.engine().clone(), (lease, at_work)))
            }
        };
        let (own, span) = (outbox.clone(), Span::current());
        let report = move |event| drop(own.send(event));
        let (input, session) = recogniser.start_session(ASR_SAMPLE_RATE, options, lend, report)?;
        let cancel = Box::new(session.canceller());
        spawn_blocking(move || {
            if let Err(error) = span.in_scope(|| feed(&recogniser, inbox, input, session)) {
                let _ = outbox.send(SessionEvent::Failed(error.into()));
            }
        });
        let (app, model, permit) = (Arc::clone(app), Arc::clone(model), Arc::clone(permit));
        let (unsent, ended) = Default::default();
        Ok(Self { commands, unsent, events, ended, cancel, permit, app, model, request })
    }

    pub fn send(&mut self, command: Command) {
        if let Command::Audio(bytes, format) = &command {
            let seconds = format.seconds_in(bytes.len());
            *self.request.record().audio.get_or_insert_default() += seconds;
            self.app.metrics.recognition(&self.model).count(seconds);
            // During a drain only speech keeps a session open, and speech is work.
            if !bytes.is_empty() && !self.app.drain.has_begun() {
                self.permit.touch();
            }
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
        if !matches!(event, Some(SessionEvent::Cleared)) {
            self.permit.touch();
        }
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
        (self.cancel)();
    }
}

/// Runs on a thread of its own, since pushing audio blocks while the model is behind.
fn feed(
    recogniser: &Recogniser,
    mut commands: Receiver<Command>,
    mut input: AudioInput,
    session: SessionThread,
) -> anyhow::Result<()> {
    let mut decoder: Option<PushedPcm> = None;
    while let Some(command) = commands.blocking_recv() {
        match command {
            Command::Audio(bytes, format) => {
                let current = decoder.take().filter(|decoder| decoder.format() == format);
                let decoder = decoder.insert(current.map_or_else(|| PushedPcm::new(format), Ok)?);
                input.set_sample_rate(format.rate())?;
                decoder.push(&bytes, |samples| Ok(input.push(samples)?))?;
            }
            Command::Commit => input.commit()?,
            Command::Clear => {
                decoder = None;
                input.clear()?;
            }
            Command::Configure(options) => input.set_options(recogniser.check_live(&options)?)?,
            Command::Finish => {
                input.finish();
                session.join();
                break;
            }
        }
    }
    Ok(())
}

/// Turns a turn's partials and its final into pieces that run together, for a protocol that can't
/// take text back.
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
