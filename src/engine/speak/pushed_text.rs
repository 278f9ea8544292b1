//! The two ends of a text that is spoken while it is still being written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::cancel::Cancel;
use crate::error::reject;
use crate::text::{GrowingText, HeldEnding, MAX_TEXT_CHARS, PreparedText};

/// A long push is queued in parts of this size, so that speech starts before all of it is read.
const PART_BYTES: usize = 1024;
/// No more text is prepared while this many pieces are ready.
const MOST_PIECES: usize = 64;
/// A sentence that looks whole is spoken once the text has stopped for this long, as it does when an
/// agent calls a tool. One whose stop may be a decimal point or an abbreviation's waits longer.
const WHOLE_AFTER: Duration = Duration::from_millis(500);
const DOUBTFUL_AFTER: Duration = Duration::from_secs(2);
/// How often a speech that waits for text looks whether it has been cancelled.
const CANCEL_POLL: Duration = Duration::from_millis(250);

/// Takes the text of a [`Speech`](crate::Speech). Dropping it is the same as [`Self::finish`].
pub struct TextInput {
    commands: Sender<Command>,
    /// The characters that are queued, or held for the end of their sentence.
    waiting: Arc<AtomicUsize>,
    pub(crate) most_waiting: usize,
}

enum Command {
    /// With the time at which it was pushed.
    Text(String, Instant),
    Flush,
}

impl TextInput {
    /// Adds text, which may be cut anywhere. It never waits.
    ///
    /// Text that would leave more than 2,000,000 characters unspoken is refused.
    pub fn push(&mut self, mut text: &str) -> crate::Result<()> {
        self.reserve(text.chars().count())?;
        while !text.is_empty() {
            let (part, rest) = text.split_at(text.floor_char_boundary(PART_BYTES));
            self.send(Command::Text(part.to_owned(), Instant::now()))?;
            text = rest;
        }
        Ok(())
    }

    /// Speaks the text so far, without waiting to see whether its last sentence goes on.
    pub fn flush(&mut self) -> crate::Result<()> {
        // It counts as a character, so that the queue is bounded.
        self.reserve(1)?;
        Ok(self.send(Command::Flush)?)
    }

    /// Ends the text. The speech ends after its last word.
    pub fn finish(self) {}

    fn reserve(&self, chars: usize) -> Result<()> {
        let most = self.most_waiting;
        if self.waiting.load(Ordering::Relaxed) + chars > most {
            reject!(InvalidInput, "more than {most} characters of text are waiting to be spoken");
        }
        self.waiting.fetch_add(chars, Ordering::Relaxed);
        Ok(())
    }

    fn send(&self, command: Command) -> Result<()> {
        self.commands.send(command).ok().context("the speech has ended")
    }
}

/// The other end of a [`TextInput`], before any model reads it.
pub struct TextQueue {
    commands: Receiver<Command>,
    /// The first text, if it has been waited for.
    first: Option<Command>,
    waiting: Arc<AtomicUsize>,
}

impl TextQueue {
    pub fn new() -> (TextInput, Self) {
        let ((sender, commands), waiting) = (channel(), Arc::default());
        let input = TextInput {
            commands: sender,
            waiting: Arc::clone(&waiting),
            most_waiting: MAX_TEXT_CHARS,
        };
        (input, Self { commands, first: None, waiting })
    }

    /// Waits for the first text, and says whether any came before the end.
    pub fn wait(&mut self) -> bool {
        while let Ok(command) = self.commands.recv() {
            if let Command::Text(..) = command {
                self.first = Some(command);
                return true;
            }
            self.waiting.fetch_sub(1, Ordering::Relaxed);
        }
        false
    }
}

pub struct PushedText {
    queue: TextQueue,
    text: GrowingText,
    cancel: Cancel,
    /// When the latest text was pushed, unless it has been flushed.
    last_text: Option<Instant>,
    /// What follows the pieces that are ready. Nothing more is received until they are taken.
    then: Option<Result<Boundary>>,
}

enum Boundary {
    Flush,
    End,
}

impl PushedText {
    pub fn new(queue: TextQueue, text: GrowingText, cancel: Cancel) -> Self {
        Self { queue, text, cancel, last_text: None, then: None }
    }

    /// Reads the text that has arrived, and says whether words are ready. With `waits`, it goes on
    /// until [`Self::take`] has something to give.
    pub fn read(&mut self, waits: bool) -> bool {
        while self.then.is_none() && self.text.ready_pieces() < MOST_PIECES {
            let blocks = waits && self.text.ready_pieces() == 0;
            let patience = if blocks { self.until_flush() } else { Duration::ZERO };
            let TextQueue { first, commands, waiting } = &mut self.queue;
            match first.take().map_or_else(|| commands.recv_timeout(patience.min(CANCEL_POLL)), Ok)
            {
                Err(RecvTimeoutError::Timeout) if !blocks => break,
                Err(RecvTimeoutError::Timeout) if patience > CANCEL_POLL => {
                    self.then = self.cancel.check().err().map(Err);
                }
                Err(RecvTimeoutError::Timeout) => {
                    waiting.fetch_add(1, Ordering::Relaxed);
                    self.obey(Some(Command::Flush));
                }
                command => self.obey(command.ok()),
            }
        }
        self.text.ready_pieces() > 0
    }

    /// How much longer the text may stay as it is before what is held is spoken.
    fn until_flush(&self) -> Duration {
        match (self.last_text, self.text.held_ending()) {
            (Some(at), HeldEnding::Whole) => WHOLE_AFTER.saturating_sub(at.elapsed()),
            (Some(at), HeldEnding::Doubtful) => DOUBTFUL_AFTER.saturating_sub(at.elapsed()),
            _ => Duration::MAX,
        }
    }

    /// The text that has been read and is ready, and whether it is the last.
    pub fn take(&mut self) -> Result<(PreparedText, bool)> {
        let has_pieces = self.text.ready_pieces() > 0;
        // The sentences before a fault are spoken first.
        Ok(match self.then.take_if(|then| then.is_ok() || !has_pieces).transpose()? {
            Some(Boundary::End) => (self.text.finish()?, true),
            // The pause is given now, which also brings the last word out of an encoder's buffer.
            Some(Boundary::Flush) => (self.text.take(true), false),
            None => (self.text.take(false), false),
        })
    }

    /// `None` is the end of the text.
    fn obey(&mut self, command: Option<Command>) {
        let held = self.text.held_chars();
        self.last_text = None;
        let (received, then) = match command {
            Some(Command::Text(text, at)) => {
                self.last_text = Some(at);
                (text.chars().count(), self.text.push(&text).map(|()| None))
            }
            Some(Command::Flush) => (1, self.text.flush().map(|()| Some(Boundary::Flush))),
            None => (0, self.text.flush().map(|()| Some(Boundary::End))),
        };
        self.then = then.transpose();
        self.queue.waiting.fetch_sub(held + received - self.text.held_chars(), Ordering::Relaxed);
    }
}
