//! Turns a recording into mono signals while earlier audio is being transcribed. Nothing here waits.
//!
//! A file goes through the [`Pool`] in batches, and in three stages that run side by side:
//!
//! | Stage | Batches at once |
//! |---|---|
//! | Reading, which decodes all but MP3 and Opus | One |
//! | Decoding MP3 and Opus | Any number |
//! | Mixing and resampling | One |
//!
//! The samples are the same with any number of threads, and from a pipe.

mod batch;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError};

use anyhow::{Result, bail};
use crossbeam_utils::sync::Unparker;
use tracing::Span;

pub use self::batch::ChannelBlock;
use self::batch::{Batch, BatchReader};
use crate::audio::{LateDecoder, Losses, Mixer, Playback, Reader};
use crate::engine::pool::{Pending, Pool};
use crate::engine::waking;

/// A recording holds a batch for each thread, and two that wait, but no more than this.
const MAX_BATCHES: usize = 8;
/// How many blocks a stream's thread may be ahead.
const PIPED_BLOCKS: usize = 32;

/// It gives the channels' blocks in step, and wakes the pool's reader when it may have more.
pub enum Feed {
    File(Box<Pipeline>),
    /// A stream can stall, so it is read on a thread of its own and never waits for a full batch.
    Piped(Receiver<Result<ChannelBlock>>),
}

pub struct Pipeline {
    pool: Pool,
    reading: Stage<BatchReader, (Batch, LateDecoder)>,
    /// The file, once all of it has been read.
    ended: Option<Playback>,
    decoding: VecDeque<Pending<(Batch, Losses)>>,
    losses: Losses,
    mixing: Stage<Mixer, VecDeque<ChannelBlock>>,
    /// None is empty.
    mixed: VecDeque<VecDeque<ChannelBlock>>,
}

/// Work whose state passes from each batch to the next. It has ended when both fields are empty.
struct Stage<State, Output> {
    idle: Option<State>,
    running: Option<Pending<(State, Output)>>,
}

impl Feed {
    pub fn new(reader: Reader, can_stall: bool, pool: Pool) -> Result<Self> {
        let (playback, mixer) = reader.into_stages();
        let reader = BatchReader::new(playback);
        if can_stall {
            return Self::piped(reader, mixer, pool.reader());
        }
        Ok(Self::File(Box::new(Pipeline {
            pool,
            reading: Stage::new(reader),
            ended: None,
            losses: Losses::default(),
            decoding: VecDeque::new(),
            mixing: Stage::new(mixer),
            mixed: VecDeque::new(),
        })))
    }

    fn piped(reader: BatchReader, mixer: Mixer, unparker: Unparker) -> Result<Self> {
        let ((sender, blocks), span) =
            (waking::channel(PIPED_BLOCKS, Some(unparker)), Span::current());
        std::thread::Builder::new().name("reader".to_owned()).spawn(move || {
            let _entered = span.enter();
            if let Err(error) = stream(reader, mixer, |block| sender.send(Ok(block)).is_ok()) {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Self::Piped(blocks))
    }

    /// The next block, if it is ready. Some channel must not have ended yet.
    pub fn poll(&mut self) -> Result<Option<ChannelBlock>> {
        match self {
            Self::File(pipeline) => pipeline.poll(),
            Self::Piped(blocks) => match blocks.try_recv() {
                Ok(block) => block.map(Some),
                Err(TryRecvError::Empty) => Ok(None),
                Err(TryRecvError::Disconnected) => bail!("the reading thread has stopped"),
            },
        }
    }
}

impl Pipeline {
    fn poll(&mut self) -> Result<Option<ChannelBlock>> {
        self.advance()?;
        let block = self.mixed.front_mut().and_then(VecDeque::pop_front);
        self.mixed.pop_front_if(|blocks| blocks.is_empty());
        Ok(block)
    }

    /// Passes on what each stage has finished, and gives the idle ones more.
    fn advance(&mut self) -> Result<()> {
        if let Some((mut batch, mut decoder)) = self.reading.poll()? {
            self.ended = self.reading.idle.take_if(|_| batch.is_last).map(|it| it.playback);
            self.decoding.push_back(self.pool.spawn(move || {
                let mut losses = Losses::default();
                batch.fill(&mut decoder, &mut losses).map(|()| (batch, losses))
            }));
        }
        self.mixed.extend(self.mixing.poll()?.filter(|blocks| !blocks.is_empty()));
        if self.mixing.idle.is_some()
            && let Some((batch, losses)) = self.decoding.front().map_or(Ok(None), Pending::poll)?
        {
            self.decoding.pop_front();
            self.losses.add(losses);
            if let Some(mut playback) = self.ended.take_if(|_| batch.is_last) {
                playback.conclude(std::mem::take(&mut self.losses))?;
            }
            self.mixing.start(&self.pool, |mixer| batch.mix(mixer));
        }
        let most = match self.pool.threads() {
            0 => 1,
            threads => (threads + 2).min(MAX_BATCHES),
        };
        if self.batches() < most {
            self.reading.start(&self.pool, BatchReader::read);
        }
        Ok(())
    }

    /// Those that have been read, and not yet given out in full.
    fn batches(&self) -> usize {
        self.decoding.len() + usize::from(self.mixing.running.is_some()) + self.mixed.len()
    }
}

impl<State: Send + 'static, Output: Send + 'static> Stage<State, Output> {
    fn new(state: State) -> Self {
        Self { idle: Some(state), running: None }
    }

    /// Does nothing unless the stage is idle.
    fn start(
        &mut self,
        pool: &Pool,
        work: impl FnOnce(&mut State) -> Result<Output> + Send + 'static,
    ) {
        if let Some(mut state) = self.idle.take() {
            self.running = Some(pool.spawn(move || work(&mut state).map(|output| (state, output))));
        }
    }

    fn poll(&mut self) -> Result<Option<Output>> {
        let finished = self.running.as_ref().map_or(Ok(None), Pending::poll)?;
        Ok(finished.map(|(state, output)| {
            *self = Self::new(state);
            output
        }))
    }
}

/// Takes a block at a time through the stages, for as long as `send` says that they are wanted.
fn stream(
    mut reader: BatchReader,
    mut mixer: Mixer,
    send: impl Fn(ChannelBlock) -> bool,
) -> Result<()> {
    let mut losses = Losses::default();
    loop {
        let batch = reader.read_block(&mut losses)?;
        let is_last = batch.is_last;
        if is_last {
            reader.playback.conclude(std::mem::take(&mut losses))?;
        }
        if !batch.mix(&mut mixer)?.into_iter().all(&send) || is_last {
            return Ok(());
        }
    }
}
