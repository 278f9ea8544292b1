//! The text to speak: whole, or from a pipe that is still being written.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::engine::TextInput;
use crate::text::{self, MAX_TEXT_CHARS};

const MOST_BYTES: usize = 4 * (MAX_TEXT_CHARS + 1);
const CHUNK_BYTES: usize = 64 * 1024;
/// Input that ends this soon is a whole text, which is checked before any model is loaded.
const WHOLE_WITHIN: Duration = Duration::from_millis(100);

pub enum Text {
    Whole(String),
    Growing(Pipe),
}

/// Standard input, which a thread of its own reads.
pub struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    /// Read, and not yet passed on.
    bytes: Vec<u8>,
}

impl Text {
    pub fn from_stdin() -> Result<Self> {
        let (sender, chunks) = sync_channel(1);
        std::thread::spawn(move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = match io::stdin().read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|count| buffer[..count].to_vec()),
                };
                if sender.send(chunk).is_err() {
                    return;
                }
            }
        });
        let (mut pipe, deadline) =
            (Pipe { chunks, bytes: Vec::new() }, Instant::now() + WHOLE_WITHIN);
        loop {
            match pipe.chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(chunk) => pipe.hold(chunk)?,
                Err(RecvTimeoutError::Timeout) => return Ok(Self::Growing(pipe)),
                Err(RecvTimeoutError::Disconnected) => {
                    return text::decode(&pipe.bytes).map(Self::Whole);
                }
            }
        }
    }
}

impl Pipe {
    /// Pushes UTF-8 as it arrives. Any other encoding can be guessed only from all that is left.
    pub fn pour(mut self, input: &mut TextInput) -> Result<()> {
        while let Some(text) = plain_start(&self.bytes) {
            input.push(text)?;
            self.bytes.drain(..text.len());
            let Ok(chunk) = self.chunks.recv() else { break };
            self.hold(chunk)?;
        }
        while let Ok(chunk) = self.chunks.recv() {
            self.hold(chunk)?;
        }
        Ok(input.push(&text::decode(&self.bytes)?)?)
    }

    fn hold(&mut self, chunk: io::Result<Vec<u8>>) -> Result<()> {
        self.bytes.extend(chunk?);
        check_length(&self.bytes)
    }
}

/// The whole characters of `bytes`, if they are UTF-8 text that may stop inside its last character.
fn plain_start(bytes: &[u8]) -> Option<&str> {
    let length = match std::str::from_utf8(bytes) {
        Ok(text) => text.len(),
        Err(error) => error.error_len().is_none().then_some(error.valid_up_to())?,
    };
    let text = std::str::from_utf8(&bytes[..length]).ok()?;
    // Binary data, UTF-16 and ISO-2022-JP can all be valid UTF-8.
    let is_other =
        text.contains(|c| c < '\t') || text.contains("\x1B$") || text.starts_with("%PDF-");
    (!is_other).then_some(text)
}

/// Stops reading soon after the text is known to be too long.
pub fn read_bounded(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_length(&bytes)?;
    text::decode(&bytes)
}

fn check_length(bytes: &[u8]) -> Result<()> {
    if bytes.len() > MOST_BYTES {
        bail!("the text is longer than {MAX_TEXT_CHARS} characters; speak it in parts");
    }
    Ok(())
}
