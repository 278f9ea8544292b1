//! Many recordings, transcribed side by side.

use std::collections::VecDeque;
use std::thread::{self, JoinHandle};

use anyhow::{Context, anyhow};
use tracing::Span;

use super::Engine;
use crate::audio::Audio;
use crate::error::Result;
use crate::options::TranscribeOptions;
use crate::text::Transcript;

/// Each recording in hand holds tens of megabytes of audio, so this many is the most unless the
/// settings name more `slots`.
pub const MOST_RECORDINGS: usize = 16;

/// Recordings that are being transcribed. Iterating gives the oldest one's transcript, and ends
/// whenever none is left. Dropping it cancels the work.
pub struct Batch {
    engine: Engine,
    options: TranscribeOptions,
    running: VecDeque<Running>,
}

struct Running {
    thread: JoinHandle<anyhow::Result<Transcript>>,
    can_stall: bool,
}

impl Engine {
    /// Transcribes recordings side by side, and gives their transcripts in order. One that fails
    /// doesn't stop the others.
    ///
    /// `recordings` is read only a little ahead of the results. Load the engine
    /// [batched](crate::LoadOptions::batched), or with several `slots`.
    pub fn transcribe_many<I: IntoIterator<Item = Audio>>(
        &self,
        recordings: I,
        options: &TranscribeOptions,
    ) -> Result<impl Iterator<Item = Result<Transcript>> + use<I>> {
        let (mut batch, mut recordings) = (self.batch(options)?, recordings.into_iter().fuse());
        Ok(std::iter::from_fn(move || {
            let room = batch.capacity() - batch.running.len();
            let pushed = recordings.by_ref().take(room).try_for_each(|audio| batch.push(audio));
            pushed.err().map(Err).or_else(|| batch.next())
        }))
    }

    /// Like [`Engine::transcribe_many`], for a caller who pushes the recordings.
    pub fn batch(&self, options: &TranscribeOptions) -> Result<Batch> {
        self.check_transcription(options)?;
        let options = options.clone().cancel(options.cancel.child());
        Ok(Batch { engine: self.clone(), options, running: VecDeque::new() })
    }

    /// How many recordings are worth transcribing side by side.
    pub(crate) fn recordings_at_once(&self, options: &TranscribeOptions) -> usize {
        (self.plan().slots() / options.beams()).min(self.0.most_recordings).max(1)
    }
}

impl Batch {
    /// How many unread recordings keep the model busy, even while the oldest holds up the rest.
    pub fn capacity(&self) -> usize {
        2 * self.engine.recordings_at_once(&self.options)
    }

    /// Starts on a recording, with a thread of its own.
    pub fn push(&mut self, audio: Audio) -> Result<()> {
        let (engine, options, span) = (self.engine.clone(), self.options.clone(), Span::current());
        let (name, can_stall) = (audio.name(), audio.can_stall());
        let work = move || span.in_scope(|| engine.transcribe(audio, &options)).context(name);
        let thread = thread::Builder::new().name("batch".to_owned()).spawn(work);
        let thread = thread.context("can't start a thread")?;
        self.running.push_back(Running { thread, can_stall });
        Ok(())
    }
}

impl Iterator for Batch {
    type Item = Result<Transcript>;

    fn next(&mut self) -> Option<Self::Item> {
        let ended = self.running.pop_front()?.thread.join();
        let result = ended.unwrap_or_else(|_| Err(anyhow!("a transcribing thread has stopped")));
        Some(result.map_err(Into::into))
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.options.cancel.set();
        // The threads let go of the model, so that it can close before the process does.
        for running in self.running.drain(..).filter(|it| !it.can_stall) {
            let _ = running.thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Task, Workload};
    use crate::store::ResolvedModel;
    use crate::{Cancel, Config, testing};

    #[test]
    fn only_slots_that_the_settings_name_let_many_recordings_run_at_once() {
        let model = ResolvedModel::resolve(&testing::random("parakeet").to_string_lossy(), true);
        let capacity = |slots| {
            let workload = |_: &_, _| Workload { tasks: vec![Task::Transcribe], wanted_slots: 40 };
            let config = Config { slots, ..testing::config() };
            let engine = Engine::load_workload(model.as_ref().unwrap(), &config, workload).unwrap();
            assert_eq!(engine.plan().slots(), 40);
            engine.batch(&TranscribeOptions::new()).unwrap().capacity()
        };
        assert_eq!([None, Some(40)].map(capacity), [2 * MOST_RECORDINGS, 80]);
    }

    #[test]
    fn results_keep_their_order_and_a_cancel_outlives_its_batch() {
        let engine = testing::engine(testing::random("whisper"), &testing::config());
        let cancel = Cancel::new();
        let options = TranscribeOptions::new().cancel(cancel.clone());
        let run = || {
            // The first is refused, for having no channel.
            let silence = |count| Audio::interleaved(vec![0.0; 8000 * count * count], count, 8000);
            let results = engine.transcribe_many((0..5).map(silence), &options).unwrap();
            Vec::from_iter(results.map(|result| Some(result.ok()?.duration)))
        };
        assert_eq!(run(), [None, Some(1.0), Some(2.0), Some(3.0), Some(4.0)]);
        assert!(!cancel.is_set());
        cancel.set();
        assert_eq!(run(), [None; 5]);
    }
}
