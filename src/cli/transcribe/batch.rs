//! Transcribes as many recordings at once as the engine has slots for.

use std::sync::mpsc::{Receiver, SendError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use crate::audio::Audio;
use crate::engine::Engine;
use crate::options::TranscribeOptions;
use crate::text::{Segment, Transcript};

/// What a recording's thread reports. A `Transcript` in an event holds only metadata, such as the
/// language and the duration, and no text or segments.
pub enum BatchEvent {
    Segment(Segment, FileProgress),
    End(Transcript),
    Failure(crate::Error),
}

pub struct FileProgress {
    pub metadata: Transcript,
    /// Seconds, as the file's header claims.
    pub length: Option<f64>,
}

pub struct Batch(Vec<JoinHandle<()>>);

impl Batch {
    /// Gives each recording's events, in the recordings' order. Dropping them stops the work.
    pub fn start(
        engine: &Engine,
        recordings: Vec<Audio>,
        options: &TranscribeOptions,
    ) -> (Self, Vec<Receiver<BatchEvent>>) {
        let threads = (engine.plan().slots() / options.beams()).max(1).min(recordings.len());
        let (senders, receivers): (Vec<_>, _) = recordings.iter().map(|_| channel()).unzip();
        let queue = Arc::new(Mutex::new(recordings.into_iter().zip(senders)));
        let spawn = |_| {
            let (engine, options, queue) = (engine.clone(), options.clone(), Arc::clone(&queue));
            let next = move || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
            std::thread::spawn(move || {
                let mut work = std::iter::from_fn(next);
                let _ = work.try_for_each(|(audio, to)| transcribe(&engine, audio, &options, &to));
            })
        };
        (Self((0..threads).map(spawn).collect()), receivers)
    }

    /// Waits until the threads have let go of the engine, so that it closes before the process.
    pub fn wait(self) {
        self.0.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn transcribe(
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
