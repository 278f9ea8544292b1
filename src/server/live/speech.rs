//! Speech over a live connection. It is made an utterance at a time, as its text arrives and as the
//! client reads, so a client that stops doing either holds no model and little memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::body::Bytes;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::engine::{Speech, SpeechProgress, TextInput, TextQueue, TextSource};
use crate::error::NothingToSpeak;
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::http::request::RequestInfo;
use crate::server::limits::sessions::{AtWork, SessionPermit};
use crate::server::models::residency::Lease;
use crate::server::models::served::ServedModel;
use crate::server::work::job::{BlockingJob, Update, wait_for};
use crate::server::work::speech_output::{SpeechOutput, SpeechSender};
use crate::server::work::synthesis::{SpeechJob, SynthesisRequest};

/// A client that takes an utterance's audio this soon keeps its place for the next one.
const KEEPING_UP: Duration = Duration::from_millis(50);

/// Dropping it cancels the work.
pub struct LiveSpeech {
    // Dropped first, so that the text which is held is not spoken to nobody.
    job: SpeechJob,
    /// `None` once the text has ended.
    input: Option<TextInput>,
    permit: Arc<SessionPermit>,
}

impl LiveSpeech {
    /// The request's text is the whole, or else the first that is pushed.
    pub async fn start(
        app: &Arc<App>,
        model: &Arc<ServedModel>,
        permit: &Arc<SessionPermit>,
        request: SynthesisRequest,
        is_whole: bool,
    ) -> Result<Self> {
        RequestInfo::current().record().model = Some(model.name.clone());
        let request = request.prepare(app, model).await?;
        let rate = model.sample_rate.context("the model can't speak")?;
        let (mut input, queue) = (!is_whole).then(TextQueue::new).unzip();
        if let Some(input) = &mut input {
            input.most_waiting = app.settings.max_text;
            input.push(&request.text)?;
        }
        let (cancel, model, own) =
            (request.options.cancel.clone(), Arc::clone(model), Arc::clone(permit));
        let job = BlockingJob::spawn(app, cancel, move |app, info, parts| {
            let mut output = request.output(app, rate, info, parts)?;
            let speech = Speaker { app, model: &model, permit: &own, parts }.speak(
                &request,
                queue,
                &mut output,
            )?;
            app.metrics.speech(&model).count(output.seconds());
            output.finish(speech.as_ref())
        });
        permit.touch();
        let job = if is_whole { job } else { job.without_deadline() };
        Ok(Self { job, input, permit: Arc::clone(permit) })
    }

    pub fn push(&mut self, text: &str) -> Result<()> {
        if !text.trim().is_empty() {
            self.permit.touch();
        }
        Ok(self.input.as_mut().map_or(Ok(()), |input| input.push(text))?)
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.input.as_mut().map_or(Ok(()), TextInput::flush)?)
    }

    pub fn finish(&mut self) {
        self.input = None;
    }

    pub fn takes_text(&self) -> bool {
        self.input.is_some()
    }

    /// The next block of encoded audio, or `None` at the end. It loses nothing if it is cancelled.
    /// The block counts as unread until it is dropped.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        Ok(match self.job.next().await? {
            Update::Part(part) => Some(part.audio),
            Update::End(_) => None,
        })
    }
}

/// The side that blocks.
struct Speaker<'a> {
    app: &'a App,
    model: &'a ServedModel,
    permit: &'a Arc<SessionPermit>,
    parts: &'a SpeechSender,
}

impl Speaker<'_> {
    /// Gives the speech that has ended, without its model, unless there was nothing to say.
    fn speak(
        &self,
        request: &SynthesisRequest,
        mut queue: Option<TextQueue>,
        output: &mut SpeechOutput<'_>,
    ) -> anyhow::Result<Option<Speech>> {
        // An agent opens its stream before it knows whether it will have anything to say.
        if queue.as_mut().is_some_and(|queue| !queue.wait()) {
            return Ok(None);
        }
        let (mut began, first) = (Some(Instant::now()), self.admit()?);
        let text = queue.map_or(TextSource::Whole(&request.text), TextSource::Pushed);
        let started = first.0.engine().speak_by_piece(text, &request.options);
        // Declared first, so that it is dropped after the speech.
        let mut lease = Some(first);
        let mut speech = match started {
            Err(error) if request.is_wordless(&error) => {
                return output.write_silence().map(|()| None);
            }
            started => started?,
        };
        loop {
            match speech.advance() {
                Ok(SpeechProgress::Audio(block)) => {
                    began.take().inspect(|began| {
                        self.app.metrics.record_first_audio(self.model, began.elapsed())
                    });
                    output.write(block, &[])?;
                }
                Ok(SpeechProgress::NeedsText) => {
                    let all_read = || async { timeout(KEEPING_UP, output.all_read()).await };
                    if !speech.has_words() || Handle::current().block_on(all_read()).is_err() {
                        speech.give_back();
                        drop(lease.take());
                        Handle::current().block_on(output.all_read());
                    }
                    if speech.wait_for_text() && lease.is_none() {
                        began = began.map(|_| Instant::now());
                        speech.resume(lease.insert(self.admit()?).0.engine())?;
                    }
                }
                Err(error) if !error.is::<NothingToSpeak>() => return Err(error.into()),
                Ok(SpeechProgress::Ended) | Err(_) => {
                    speech.give_back();
                    return Ok(Some(speech));
                }
            }
        }
    }

    fn admit(&self) -> anyhow::Result<(Lease, AtWork)> {
        let at_work = self.permit.work();
        Ok((wait_for(self.model.admit_utterance(), self.parts.closed())?, at_work))
    }
}
