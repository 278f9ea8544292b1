//! Recognition of audio that is pushed as it is spoken.
//!
//! A [`session`] runs on a thread of its own, so that a turn's text is ready on time whatever the
//! caller's threads are doing. It cuts the audio into turns, and transcribes each in a [`pass`]. It
//! holds the model only as a [`loan`], while it has a turn in hand.

mod event;
mod loan;
mod pass;
mod session;

use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use crossbeam_utils::sync::{Parker, Unparker};
use tracing::Span;

pub use self::event::{LiveEvent, SessionEvent, TurnText};
use self::loan::Lender;
use self::session::{Command, Session};
use super::inner::Recogniser;
use super::transcribe::options::normalize_live_options;
use super::{Engine, waking};
use crate::audio::{check_rate, finite};
use crate::options::{Cancel, LiveOptions};

/// Audio is queued in blocks of up to this many samples, and this many blocks may wait: 4 MiB.
const BLOCK_SAMPLES: usize = 4096;
const QUEUED_BLOCKS: usize = 256;

/// Takes the audio of a [`LiveTranscription`]. Dropping it is the same as [`Self::finish`].
pub struct AudioInput {
    commands: waking::Sender<Command>,
    sample_rate: u32,
}

impl AudioInput {
    /// Adds mono samples between -1 and 1, in blocks of any size.
    ///
    /// It returns at once, unless the model has fallen several turns behind. Then it waits.
    pub fn push(&mut self, samples: &[f32]) -> crate::Result<()> {
        for block in samples.chunks(BLOCK_SAMPLES) {
            self.send(Command::Audio(
                block.iter().copied().map(finite).collect(),
                self.sample_rate,
            ))?;
        }
        Ok(())
    }

    /// Ends the turn here. It gets a [`LiveEvent::Final`], whose text is empty if nobody spoke.
    pub fn commit(&mut self) -> crate::Result<()> {
        Ok(self.send(Command::Commit)?)
    }

    /// Ends the audio. The events end after the last turn's text.
    pub fn finish(self) {}

    /// Forgets the turn that is open.
    pub(crate) fn clear(&mut self) -> Result<()> {
        self.send(Command::Clear)
    }

    /// Sets the rate of the samples that are pushed from now on.
    pub(crate) fn set_sample_rate(&mut self, sample_rate: u32) -> Result<()> {
        check_rate(sample_rate).map(|()| self.sample_rate = sample_rate)
    }

    /// Replaces the options for the turns that are still to end.
    pub(crate) fn set_options(&mut self, options: CheckedOptions) -> Result<()> {
        self.send(Command::Configure(Box::new(options.0)))
    }

    fn send(&self, command: Command) -> Result<()> {
        self.commands.send(command).ok().context("the live transcription has ended")
    }
}

/// Options that a model has accepted, with what depends on the model filled in.
pub struct CheckedOptions(LiveOptions);

impl Recogniser {
    pub fn check_live(&self, options: &LiveOptions) -> Result<CheckedOptions> {
        let mut options = options.clone();
        normalize_live_options(&mut options, &self.transcriber, &self.name)?;
        Ok(CheckedOptions(options))
    }

    /// Both functions are called on the session's thread. For each turn, `lend` gives the engine and
    /// a value to drop when the turn is done with it. It may wait, and its error ends the session.
    /// `report` gets each event, and is dropped after the last.
    pub fn start_session<T: Send + 'static>(
        &self,
        sample_rate: u32,
        options: &LiveOptions,
        lend: impl FnMut() -> Result<(Engine, T)> + Send + 'static,
        report: impl FnMut(SessionEvent) + Send + 'static,
    ) -> Result<(AudioInput, SessionThread)> {
        let CheckedOptions(options) = self.check_live(options)?;
        check_rate(sample_rate)?;
        let (parker, cancel, span) = (Parker::new(), Cancel::default(), Span::current());
        let unparker = parker.unparker().clone();
        let (commands, inbox) = waking::channel(QUEUED_BLOCKS, Some(unparker.clone()));
        let session = Session::new(self, Lender::new(lend), options, parker, Box::new(report));
        let cancelled = cancel.clone();
        let thread = std::thread::Builder::new()
            .name("live".to_owned())
            .spawn(move || span.in_scope(|| session.run(&inbox, &cancelled)))?;
        let input = AudioInput { commands, sample_rate };
        Ok((input, SessionThread { cancel, unparker, thread: Some(thread) }))
    }
}

/// The text of audio that is still arriving, in order. Dropping it cancels the work.
///
/// Iterating waits for the next event. An error takes the place of one turn's final text, and later
/// turns may still follow it.
pub struct LiveTranscription {
    events: Receiver<crate::Result<LiveEvent>>,
    _thread: SessionThread,
}

impl LiveTranscription {
    pub(super) fn start(
        engine: &Engine,
        sample_rate: u32,
        options: &LiveOptions,
    ) -> Result<(AudioInput, Self)> {
        let (sender, events) = channel();
        let report = move |event: SessionEvent| drop(event.public().map(|it| sender.send(it)));
        let (input, thread) = engine.start_session(sample_rate, options, report)?;
        Ok((input, Self { events, _thread: thread }))
    }

    /// The next event if it is ready, for a program that pushes and reads on one thread.
    pub fn try_next(&mut self) -> Option<crate::Result<LiveEvent>> {
        self.events.try_recv().ok()
    }
}

impl Iterator for LiveTranscription {
    type Item = crate::Result<LiveEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        self.events.recv().ok()
    }
}

/// A running session. Dropping it cancels the work, and waits for the thread to let go of the model.
pub struct SessionThread {
    cancel: Cancel,
    unparker: Unparker,
    thread: Option<JoinHandle<()>>,
}

impl SessionThread {
    /// A function that cancels the work from any thread, and doesn't wait.
    pub fn canceller(&self) -> impl Fn() + Send + Sync + use<> {
        let (cancel, unparker) = (self.cancel.clone(), self.unparker.clone());
        move || {
            cancel.set();
            unparker.unpark();
        }
    }

    /// Waits for the last event. The input must have been finished.
    pub fn join(mut self) {
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for SessionThread {
    fn drop(&mut self) {
        self.canceller()();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests;
