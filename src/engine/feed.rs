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
//! Where a batch ends depends only on the file, so the samples don't depend on the threads.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};

use anyhow::{Result, bail};
use tracing::Span;

use super::bell::Bell;
use super::pool::{Pool, Task};
use crate::audio::{Block, LateDecoder, Losses, Mixer, Playback, Reader};

/// A batch ends at either limit. It takes a few milliseconds in each stage: long enough that waking
/// a thread and a decoder's pre-roll cost little, and short enough that other recordings get their turn.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_SECONDS: f64 = 10.0;
/// A recording holds a batch for each thread, and two that wait, but no more than this.
const MAX_BATCHES: usize = 8;
/// How many blocks a stream's thread may be ahead.
const PIPED_BLOCKS: usize = 32;

/// The next samples of one channel.
pub struct ChannelBlock {
    pub channel: usize,
    /// `None` at the channel's end.
    pub samples: Option<Vec<f32>>,
    /// The seconds that the file claims.
    pub duration_hint: Option<f64>,
}

/// It gives the channels' blocks in step, and rings the pool's bell when it may have more.
pub enum Feed {
    File(Box<Pipeline>),
    /// A stream can stall, so it is read on a thread of its own and never waits for a full batch.
    Piped(Receiver<Result<ChannelBlock>>),
}

pub struct Pipeline {
    pool: Pool,
    reading: Stage<Reading, (Batch, LateDecoder)>,
    /// The file, once all of it has been read.
    ended: Option<Playback>,
    decoding: VecDeque<Task<(Batch, Losses)>>,
    losses: Losses,
    mixing: Stage<Mixer, VecDeque<ChannelBlock>>,
    /// None is empty.
    mixed: VecDeque<VecDeque<ChannelBlock>>,
}

struct Reading {
    playback: Playback,
    /// For the next batch.
    decoder: LateDecoder,
}

struct Batch {
    blocks: Vec<Block>,
    is_last: bool,
    duration_hint: Option<f64>,
}

/// Work whose state passes from each batch to the next. It has ended when both fields are empty.
struct Stage<State, Output> {
    idle: Option<State>,
    running: Option<Task<(State, Output)>>,
}

impl Feed {
    pub fn new(reader: Reader, can_stall: bool, pool: Pool) -> Result<Self> {
        if can_stall {
            return Self::piped(reader, pool.bell());
        }
        let (playback, mixer) = reader.into_stages();
        Ok(Self::File(Box::new(Pipeline {
            pool,
            reading: Stage::new(Reading { playback, decoder: LateDecoder::default() }),
            ended: None,
            losses: Losses::default(),
            decoding: VecDeque::new(),
            mixing: Stage::new(mixer),
            mixed: VecDeque::new(),
        })))
    }

    fn piped(mut reader: Reader, bell: Bell) -> Result<Self> {
        let ((sender, blocks), span) = (sync_channel(PIPED_BLOCKS), Span::current());
        std::thread::Builder::new().name("reader".to_owned()).spawn(move || {
            // Locals are dropped in reverse, so the last ring follows the channel's closing.
            let (_entered, bell, sender) = (span.enter(), bell, sender);
            let send = |block| sender.send(block).map(|()| bell.ring()).is_ok();
            loop {
                let signals = match reader.read_signals() {
                    Ok(signals) => signals,
                    Err(error) => {
                        send(Err(error));
                        return;
                    }
                };
                let (is_last, hint) = (signals.is_none(), reader.duration_hint());
                let blocks = by_channel(signals, reader.signals(), hint);
                if !blocks.into_iter().map(Ok).all(send) || is_last {
                    return;
                }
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
                batch.blocks.iter_mut().try_for_each(|block| decoder.fill(block, &mut losses))?;
                Ok((batch, losses))
            }));
        }
        self.mixed.extend(self.mixing.poll()?.filter(|blocks| !blocks.is_empty()));
        if self.mixing.idle.is_some()
            && let Some((batch, losses)) = self.decoding.front().map_or(Ok(None), Task::poll)?
        {
            self.decoding.pop_front();
            self.losses.add(losses);
            if let Some(playback) = self.ended.take_if(|_| batch.is_last) {
                playback.conclude(std::mem::take(&mut self.losses))?;
            }
            self.mixing.start(&self.pool, |mixer| batch.mix(mixer));
        }
        let most = match self.pool.threads() {
            0 => 1,
            threads => (threads + 2).min(MAX_BATCHES),
        };
        if self.batches() < most {
            self.reading.start(&self.pool, Reading::read);
        }
        Ok(())
    }

    /// Those that have been read, and not yet given out in full.
    fn batches(&self) -> usize {
        self.decoding.len() + usize::from(self.mixing.running.is_some()) + self.mixed.len()
    }
}

impl Reading {
    /// The next batch, and the decoder for it.
    fn read(&mut self) -> Result<(Batch, LateDecoder)> {
        let (mut blocks, mut bytes, mut seconds, mut is_last) = (Vec::new(), 0, 0.0, false);
        while bytes < BATCH_BYTES && seconds < BATCH_SECONDS && !is_last {
            let block = self.playback.next_unfilled()?;
            is_last = block.is_none();
            bytes += block.as_ref().map_or(0, Block::bytes);
            seconds += block.as_ref().map_or(0.0, Block::seconds);
            blocks.extend(block);
        }
        let decoder = std::mem::replace(&mut self.decoder, LateDecoder::after(&blocks));
        Ok((Batch { blocks, is_last, duration_hint: self.playback.duration_hint() }, decoder))
    }
}

impl Batch {
    fn mix(self, mixer: &mut Mixer) -> Result<VecDeque<ChannelBlock>> {
        let (mut mixed, channels) = (VecDeque::new(), mixer.signals());
        for block in self.blocks.into_iter().map(Some).chain(self.is_last.then_some(None)) {
            let signals = mixer.push(block.as_ref())?;
            mixed.extend(by_channel(Some(signals), channels, self.duration_hint));
        }
        if self.is_last {
            mixed.extend(by_channel(None, channels, self.duration_hint));
        }
        Ok(mixed)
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
        let finished = self.running.as_ref().map_or(Ok(None), Task::poll)?;
        Ok(finished.map(|(state, output)| {
            *self = Self::new(state);
            output
        }))
    }
}

/// A block for each of the `signals` or, without them, the end of each channel.
fn by_channel(
    signals: Option<Vec<Vec<f32>>>,
    channels: usize,
    duration_hint: Option<f64>,
) -> Vec<ChannelBlock> {
    let mut signals = signals.into_iter().flatten();
    let block = |channel| ChannelBlock { channel, samples: signals.next(), duration_hint };
    (0..channels).map(block).collect()
}

#[cfg(test)]
mod tests;
