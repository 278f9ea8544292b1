//! Transcribes as many recordings at once as the engine has slots for.

use std::path::Path;
use std::sync::mpsc::{Receiver, SendError, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::queue::{Action, Job, Queue};
use crate::audio::Audio;
use crate::engine::Engine;
use crate::options::TranscribeOptions;
use crate::text::{Segment, Transcript};

/// How many recordings may be begun after one that is not yet written. Each holds an open lock, and
/// its work is lost if the process is killed.
const MAX_AHEAD: usize = 64;

/// What a recording's thread reports. A `Transcript` in an event holds only metadata, such as the
/// language and the duration, and no text or segments.
#[derive(Serialize, Deserialize)]
pub enum BatchEvent {
    Segment(Segment, FileProgress),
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

#[derive(Serialize, Deserialize)]
pub struct FileProgress {
    pub metadata: Transcript,
    /// Seconds, as the file's header claims.
    pub length: Option<f64>,
}

pub struct Batch {
    /// Each job with its events, in the queue's order. Dropping the events stops that job's work.
    pub jobs: Receiver<(Job, Receiver<BatchEvent>)>,
    threads: Vec<JoinHandle<()>>,
}

impl Batch {
    pub fn start(
        engine: &Engine,
        queue: Queue,
        audio: impl Fn(&Path) -> Audio + Clone + Send + 'static,
        options: &TranscribeOptions,
    ) -> Self {
        let count = (engine.plan().slots() / options.beams()).max(1).min(queue.files().len());
        let (begun, jobs) = sync_channel(MAX_AHEAD);
        let queue = Arc::new(Mutex::new(queue));
        let spawn = |_| {
            let (engine, options, audio) = (engine.clone(), options.clone(), audio.clone());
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
                    let _ = transcribe(&engine, audio(&file), &options, &events);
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

pub fn transcribe(
    engine: &Engine,
    audio: Audio,
    options: &TranscribeOptions,
    events: &Sender<BatchEvent>,
) -> Result<(), SendError<()>> {
    let send = |event| events.send(event).map_err(|_| SendError(()));
    let mut transcription = match engine.transcribe_stream(audio, options) {
        Ok(transcription) => transcription,
        Err(error) => return send(BatchEvent::Failure(error)),
    };
    while let Some(segment) = transcription.next() {
        let metadata = transcription.transcript_of(Vec::new());
        let status = FileProgress { metadata, length: transcription.duration_hint() };
        match segment {
            Ok(segment) => send(BatchEvent::Segment(segment, status))?,
            Err(error) => return send(BatchEvent::Failure(error)),
        }
    }
    send(BatchEvent::End(transcription.transcript_of(Vec::new())))
}
