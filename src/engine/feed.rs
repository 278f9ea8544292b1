//! Reads a recording's channels in step, for a transcription that must not block on a stalled pipe.

use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};

use anyhow::{Result, bail};
use tracing::Span;

use super::bell::Bell;
use crate::audio::Reader;

/// The next samples of one channel.
pub struct ChannelBlock {
    pub channel: usize,
    /// `None` at the channel's end.
    pub samples: Option<Vec<f32>>,
    /// The seconds that the file claims.
    pub duration_hint: Option<f64>,
}

pub enum Feed {
    /// A file, whose reads never wait for long.
    Direct(InStep),
    /// A stream, which a thread of its own reads.
    Piped(Receiver<Result<ChannelBlock>>),
}

/// Each channel's reader and the samples that it has given, or `None` once it has ended.
pub struct InStep(Vec<Option<(Reader, usize)>>);

impl Feed {
    /// With a `bell`, the readers get a thread, which rings it for each block.
    pub fn new(readers: Vec<Reader>, bell: Option<Bell>) -> Result<Self> {
        let mut readers = InStep(readers.into_iter().map(|reader| Some((reader, 0))).collect());
        let Some(bell) = bell else { return Ok(Self::Direct(readers)) };
        let ((sender, blocks), span) = (sync_channel(1), Span::current());
        std::thread::Builder::new().name("reader".to_owned()).spawn(move || {
            // Locals are dropped in reverse, so the last ring follows the channel's closing.
            let (_entered, bell, sender) = (span.enter(), bell, sender);
            while let Some(block) = readers.read().transpose() {
                let has_failed = block.is_err();
                if sender.send(block).is_err() || has_failed {
                    return;
                }
                bell.ring();
            }
        })?;
        Ok(Self::Piped(blocks))
    }

    /// The next block, if it has arrived. Some channel must not have ended yet.
    pub fn poll(&mut self) -> Result<Option<ChannelBlock>> {
        match self {
            Self::Direct(readers) => readers.read(),
            Self::Piped(blocks) => match blocks.try_recv() {
                Ok(block) => block.map(Some),
                Err(TryRecvError::Empty) => Ok(None),
                Err(TryRecvError::Disconnected) => bail!("the reading thread has stopped"),
            },
        }
    }
}

impl InStep {
    /// Reads the channel that has given least, which bounds the audio that waits in memory.
    fn read(&mut self) -> Result<Option<ChannelBlock>> {
        let open = self.0.iter_mut().enumerate().filter_map(|(at, it)| Some((at, it.as_mut()?)));
        let Some((channel, (reader, given))) = open.min_by_key(|(_, (_, given))| *given) else {
            return Ok(None);
        };
        let (samples, duration_hint) = (reader.read()?, reader.duration_hint());
        match &samples {
            Some(samples) => *given += samples.len(),
            None => self.0[channel] = None,
        }
        Ok(Some(ChannelBlock { channel, samples, duration_hint }))
    }
}
