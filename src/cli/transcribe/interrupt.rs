//! Ctrl-C and SIGTERM. A live stream has no other end, so its first signal only ends the input.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::cli::is_dash;

/// The capacity of a pipe, so that one read empties it.
const PIPE_BYTES: usize = 64 * 1024;
/// After a signal, a stream that gives nothing for this long has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// The default one watches for nothing.
#[derive(Clone, Default)]
pub struct Interrupt {
    /// The number of a signal that hasn't been taken, or 0.
    received: Arc<AtomicUsize>,
    ending: Arc<AtomicBool>,
}

impl Interrupt {
    pub fn watch() -> io::Result<Self> {
        let received = Arc::new(AtomicUsize::new(0));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(signal, Arc::clone(&received), signal as usize)?;
        }
        Ok(Self { received, ending: Arc::default() })
    }

    /// The signal that has come since the last call, if any.
    pub fn take(&self) -> Option<i32> {
        Some(self.received.swap(0, Ordering::Relaxed) as i32).filter(|signal| *signal != 0)
    }

    /// Makes every [`InterruptibleReader`] end after the bytes that have reached it.
    pub fn end_streams(&self) {
        self.ending.store(true, Ordering::Relaxed);
    }

    /// Starts reading standard input, a named pipe or a device.
    pub fn stream(&self, file: &Path) -> InterruptibleReader {
        let (sender, chunks) = sync_channel(0);
        let (file, ending) = (file.to_owned(), Arc::clone(&self.ending));
        std::thread::spawn(move || {
            pump(&file, &sender, &ending).or_else(|error| sender.send(Err(error)))
        });
        let ending = Arc::clone(&self.ending);
        InterruptibleReader { chunks: Some(chunks), chunk: Cursor::default(), ending }
    }
}

/// A reader that a signal can end. A separate thread does the reading, since a blocked read can't
/// be cancelled.
pub struct InterruptibleReader {
    /// `None` at the end.
    chunks: Option<Receiver<io::Result<Vec<u8>>>>,
    chunk: Cursor<Vec<u8>>,
    ending: Arc<AtomicBool>,
}

impl Read for InterruptibleReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64
            && let Some(chunks) = &self.chunks
        {
            match chunks.recv_timeout(DRAIN_TIMEOUT) {
                Ok(chunk) => self.chunk = Cursor::new(chunk?),
                Err(RecvTimeoutError::Timeout) if !self.ending.load(Ordering::Relaxed) => {}
                Err(_) => self.chunks = None,
            }
        }
        self.chunk.read(into)
    }
}

/// Whether `file` is standard input, a named pipe or a device.
pub fn is_stream(file: &Path) -> bool {
    is_dash(file) || file.exists() && !file.is_file() && !file.is_dir()
}

fn pump(file: &Path, to: &SyncSender<io::Result<Vec<u8>>>, ending: &AtomicBool) -> io::Result<()> {
    let mut source: Box<dyn Read> =
        if is_dash(file) { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut buffer = vec![0; PIPE_BYTES];
    loop {
        let is_last = ending.load(Ordering::Relaxed);
        let count = match source.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        if count == 0 || to.send(Ok(buffer[..count].to_vec())).is_err() || is_last {
            return Ok(());
        }
    }
}
