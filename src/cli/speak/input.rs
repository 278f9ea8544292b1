//! The text to speak: whole, or from a pipe that is still being written.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::cli::hints::with_encoding_flag;
use crate::engine::TextInput;
use crate::text::{Decoder, Encoding, MAX_TEXT_CHARS};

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
    decoder: Decoder,
    /// What arrived before the model was loaded.
    start: Vec<u8>,
}

impl Text {
    pub fn from_stdin(encoding: Encoding) -> Result<Self> {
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
        let (mut start, deadline) = (Vec::new(), Instant::now() + WHOLE_WITHIN);
        loop {
            match chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(chunk) => start.extend(chunk?),
                Err(RecvTimeoutError::Timeout) => {
                    return Ok(Self::Growing(Pipe { chunks, decoder: encoding.decoder(), start }));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return encoding.decode(&start).map(Self::Whole).map_err(with_encoding_flag);
                }
            }
            check_length(&start)?;
        }
    }
}

impl Pipe {
    /// Pushes the text as it arrives.
    pub fn pour(self, input: &mut TextInput) -> Result<()> {
        let Self { chunks, mut decoder, start } = self;
        let mut push = |bytes: &[u8], is_last| -> Result<()> {
            Ok(input.push(&decoder.push(bytes, is_last).map_err(with_encoding_flag)?)?)
        };
        push(&start, false)?;
        chunks.iter().try_for_each(|chunk| push(&chunk?, false))?;
        push(&[], true)
    }
}

/// Stops reading soon after the text is known to be too long.
pub fn read_bounded(source: impl Read, encoding: Encoding) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_length(&bytes)?;
    encoding.decode(&bytes).map_err(with_encoding_flag)
}

fn check_length(bytes: &[u8]) -> Result<()> {
    if bytes.len() > MOST_BYTES {
        bail!("the text is longer than {MAX_TEXT_CHARS} characters; speak it in parts");
    }
    Ok(())
}
