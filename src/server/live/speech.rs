//! Speech for a text that a client is still sending.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{anyhow, bail};
use axum::body::Bytes;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::engine::{Engine, Speech, SpeechProgress, TextInput};
use crate::error::{ErrorKind, NothingToSpeak};
use crate::plan::Task;
use crate::server::admission::Place;
use crate::server::app::App;
use crate::server::error::Result;
use crate::server::job::{BlockingJob, Update};
use crate::server::served::ServedModel;
use crate::server::speech_output::{SpeechOutput, SpeechSender};
use crate::server::synthesis::{SpeechJob, SynthesisRequest};

/// Dropping it cancels the work.
pub struct LiveSpeech {
    // Dropped first, so that the text which is held is not spoken to nobody.
    job: SpeechJob,
    /// `None` once the text has ended.
    input: Option<TextInput>,
}

impl LiveSpeech {
    /// The request's text is the first that is pushed.
    pub async fn start(
        app: &Arc<App>,
        model: &Arc<ServedModel>,
        request: SynthesisRequest,
    ) -> Result<Self> {
        let (mut request, permit) = request.admit(app, model).await?;
        let (lease, text) = (model.lease().await?, std::mem::take(&mut request.text));
        let (cancel, model) = (request.options.cancel.clone(), Arc::clone(model));
        let (started, input) = oneshot::channel();
        let mut job = BlockingJob::spawn(app, permit, cancel, move |app, info, parts| {
            let (mut input, mut speech) = lease.engine().speak_live(&request.options)?;
            let mut output = request.output(app, speech.sample_rate(), info, parts)?;
            input.most_waiting = app.settings.max_text;
            let _ = started.send(input);
            speak(app, &model, lease.engine(), &mut speech, &mut output, parts)?;
            app.metrics.count_audio(&model, Task::Speak, output.seconds());
            output.finish(Some(&speech))
        })
        .without_deadline();
        let Ok(input) = input.await else {
            job.next().await?;
            return Err(anyhow!("the speech ended before it began").into());
        };
        let mut speech = Self { job, input: Some(input) };
        speech.push(&text).map(|()| speech)
    }

    pub fn push(&mut self, text: &str) -> Result<()> {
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
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        Ok(match self.job.next().await? {
            Update::Part(block) => Some(block),
            Update::End(_) => None,
        })
    }
}

/// It counts as one of the model's streams only while it has text to speak.
fn speak(
    app: &App,
    model: &ServedModel,
    engine: &Engine,
    speech: &mut Speech,
    output: &mut SpeechOutput<'_>,
    parts: &SpeechSender,
) -> anyhow::Result<()> {
    let mut first_text = None;
    loop {
        let has_words = speech.wait_for_text();
        let ready = *first_text.get_or_insert_with(Instant::now);
        let _stream = has_words.then(|| wait_for_turn(model, engine, parts)).transpose()?;
        loop {
            match speech.advance() {
                Ok(SpeechProgress::Audio(block)) => {
                    if output.seconds() == 0.0 {
                        app.metrics.record_first_audio(model, ready.elapsed());
                    }
                    output.write(block)?;
                }
                Ok(SpeechProgress::NeedsText) => break,
                Ok(SpeechProgress::Ended) => return Ok(()),
                // An agent opens its stream before it knows whether it will have anything to say.
                Err(error) if error.is::<NothingToSpeak>() => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn wait_for_turn(
    model: &ServedModel,
    engine: &Engine,
    parts: &SpeechSender,
) -> anyhow::Result<Place> {
    Handle::current().block_on(async {
        tokio::select! {
            biased;
            () = parts.closed() => bail!("the client has left"),
            turn = model.admission.wait_for_stream(|| model.stream_limit(engine)) => {
                turn.map_err(|refusal| ErrorKind::Busy.error(refusal.message))
            }
        }
    })
}
