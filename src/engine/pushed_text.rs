//! The two ends of a text that is spoken while it is still being written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

use anyhow::{Context, Result};

use crate::error::reject;
use crate::text::{GrowingText, MAX_TEXT_CHARS, PreparedText};

/// A long push is queued in parts of this size, so that speech starts before all of it is read.
const PART_BYTES: usize = 1024;
/// No more text is prepared while this many pieces are ready.
const MOST_PIECES: usize = 64;

/// Takes the text of a [`Speech`](crate::Speech). Dropping it is the same as [`Self::finish`].
pub struct TextInput {
    commands: Sender<Command>,
    /// The characters that are queued, or held for the end of their sentence.
    waiting: Arc<AtomicUsize>,
    pub(crate) most_waiting: usize,
}

enum Command {
    Text(String),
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
            self.send(Command::Text(part.to_owned()))?;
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

pub struct PushedText {
    commands: Receiver<Command>,
    waiting: Arc<AtomicUsize>,
    text: GrowingText,
    /// What follows the pieces that are ready. Nothing more is received until they are taken.
    then: Option<Result<Boundary>>,
}

enum Boundary {
    Flush,
    End,
}

pub fn pushed(text: GrowingText) -> (TextInput, PushedText) {
    let ((sender, commands), waiting) = (channel(), Arc::default());
    let input =
        TextInput { commands: sender, waiting: Arc::clone(&waiting), most_waiting: MAX_TEXT_CHARS };
    (input, PushedText { commands, waiting, text, then: None })
}

impl PushedText {
    /// Waits until [`Self::take`] has something to give, and says whether that has words.
    pub fn wait(&mut self) -> bool {
        while self.then.is_none() && self.text.ready_pieces() == 0 {
            self.obey(self.commands.recv().ok());
        }
        self.text.ready_pieces() > 0
    }

    /// The text that is ready, if any is, and whether it is the last.
    pub fn take(&mut self) -> Result<Option<(PreparedText, bool)>> {
        while self.then.is_none() && self.text.ready_pieces() < MOST_PIECES {
            match self.commands.try_recv() {
                Err(TryRecvError::Empty) => break,
                command => self.obey(command.ok()),
            }
        }
        let has_pieces = self.text.ready_pieces() > 0;
        // The sentences before a fault are spoken first.
        Ok(match self.then.take_if(|then| then.is_ok() || !has_pieces).transpose()? {
            Some(Boundary::End) => Some((self.text.finish()?, true)),
            // The pause is given now, which also brings the last word out of an encoder's buffer.
            Some(Boundary::Flush) => Some((self.text.take(true), false)),
            None => has_pieces.then(|| (self.text.take(false), false)),
        })
    }

    /// `None` is the end of the text.
    fn obey(&mut self, command: Option<Command>) {
        let held = self.text.held_chars();
        let (received, then) = match command {
            Some(Command::Text(text)) => {
                (text.chars().count(), self.text.push(&text).map(|()| None))
            }
            Some(Command::Flush) => (1, self.text.flush().map(|()| Some(Boundary::Flush))),
            None => (0, self.text.flush().map(|()| Some(Boundary::End))),
        };
        self.then = then.transpose();
        self.waiting.fetch_sub(held + received - self.text.held_chars(), Ordering::Relaxed);
    }
}
