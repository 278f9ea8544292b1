//! Transcribes as many recordings at once as keep the engine busy.

use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::Context;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::models::Models;
use super::queue::{Action, Job, Queue};
use crate::audio::Audio;
use crate::engine::{self, TranscriptUpdate};
use crate::options::TranscribeOptions;
use crate::text::Transcript;

/// How many recordings may be begun after one that is not yet written. Each holds an open lock, and
/// its work is lost if the process is killed.
const MAX_AHEAD: usize = 64;
/// How much audio passes between two reports of progress, where there is no text to go by.
const PROGRESS_SECONDS: f64 = 10.0;

/// What a recording's thread reports. A `Transcript` in an event holds only metadata, such as the
/// language and the duration, and no text or segments.
#[derive(Serialize, Deserialize)]
pub enum BatchEvent {
    /// In seconds of the recording.
    Progress {
        reached: f64,
        length: Option<f64>,
    },
    Text(TranscriptUpdate, Transcript),
    End(Transcript),
    #[serde(serialize_with = "as_message", deserialize_with = "from_message")]
    Failure(crate::Error),
}

fn as_message<S: Serializer>(error: &crate::Error, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(error)
}

fn from_message<'de, D: Deserializer<'de>>(deserializer: D) -> Result<crate::Error, D::Error> {
    Ok(anyhow::Error::msg(String::deserialize(deserializer)?).into())
}

pub struct Batch {
    /// Each job with its events, in the queue's order. Dropping the events stops that job's work.
    pub jobs: Receiver<(Job, Receiver<BatchEvent>)>,
    threads: Vec<JoinHandle<()>>,
}

impl Batch {
    pub fn start(
        models: &Models,
        queue: Queue,
        audio: impl Fn(&Path) -> Audio + Clone + Send + 'static,
        options: &TranscribeOptions,
    ) -> Self {
        let count = match models {
            Models::Recogniser(engine) => engine.recordings_at_once(options),
            // One is decoded while the other is heard.
            Models::Diarizer(_) => 2,
        };
        let count = count.min(queue.files().len());
        let (begun, jobs) = sync_channel(MAX_AHEAD);
        let queue = Arc::new(Mutex::new(queue));
        let spawn = |_| {
            let (models, options, audio) = (models.clone(), options.clone(), audio.clone());
            let (queue, begun) = (Arc::clone(&queue), begun.clone());
            let next = move || {
                // The lock is held until the job is announced, which keeps the jobs in order.
                let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
                let (job, (sender, events)) = (queue.next()?, channel());
                let work =
                    matches!(job.action, Action::Transcribe(_)).then(|| (job.file.clone(), sender));
                begun.send((job, events)).ok().map(|()| work)
            };
            std::thread::spawn(move || {
                for (file, events) in std::iter::from_fn(next).flatten() {
                    transcribe(&models, audio(&file), &options, &events);
                }
            })
        };
        Self { jobs, threads: (0..count).map(spawn).collect() }
    }

    /// Waits until the threads have let go of the engine, so that it closes before the process.
    pub fn wait(self) -> anyhow::Result<()> {
        let ended = self.threads.into_iter().try_for_each(JoinHandle::join);
        ended.map_err(|_| anyhow::anyhow!("a transcribing thread has stopped"))
    }
}

/// The last event is the end or a failure.
pub fn transcribe(
    models: &Models,
    audio: Audio,
    options: &TranscribeOptions,
    events: &Sender<BatchEvent>,
) {
    let end = report_until_end(models, audio, options, events).map_err(crate::Error::from);
    let _ = events.send(end.map_or_else(BatchEvent::Failure, BatchEvent::End));
}

fn report_until_end(
    models: &Models,
    audio: Audio,
    options: &TranscribeOptions,
    events: &Sender<BatchEvent>,
) -> anyhow::Result<Transcript> {
    let send = |event| events.send(event).ok().context("the results are no longer wanted");
    let engine = match models {
        Models::Recogniser(engine) => engine,
        Models::Diarizer(diarizer) => {
            let mut due = 0.0;
            return engine::diarize(diarizer, audio, options, |reached, length| {
                if reached < due {
                    return Ok(());
                }
                due = reached + PROGRESS_SECONDS;
                send(BatchEvent::Progress { reached, length })
            });
        }
    };
    let mut transcription = engine.transcribe_stream(audio, options)?;
    while let Some(update) = transcription.next_update() {
        let (update, length) = (update?, transcription.duration_hint());
        let (TranscriptUpdate::Segment(segment) | TranscriptUpdate::Draft(segment)) = &update;
        let length = length.or(Some(transcription.duration()));
        send(BatchEvent::Progress { reached: segment.end, length })?;
        send(BatchEvent::Text(update, transcription.metadata()))?;
    }
    Ok(transcription.transcript_of(Vec::new()))
}
