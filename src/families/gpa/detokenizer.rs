//! BiCodec's detokenizer: semantic tokens to audio, a window at a time.
//!
//! A token's audio depends on `reach` tokens on each side. A window carries those beside the tokens
//! that it renders, so windows join exactly. `export/voxlet_export/families/gpa/window.py` says how
//! the graph treats the ends of a clip.
//!
//! One window is too little to fill a GPU, so the streams that wait with windows of one length share
//! a run. None waits for another to come.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Context, Result, ensure};
use ndarray::Array3;
use serde::Deserialize;

use crate::load::Loader;
use crate::runtime::{Call, Device, Graph, ThreadBound};

const GRAPH: &str = "detokenizer";
/// Tokens in a request's first block. Each block doubles the last, so playback never waits while
/// tokens come at twice the speed of speech.
pub const FIRST_HOP: usize = 8;

#[derive(Clone, Copy, Deserialize)]
pub struct DetokenizerConfig {
    pub sample_rate: u32,
    /// Audio samples for each token.
    token_samples: usize,
    /// The receptive field: tokens on each side that affect a token's audio.
    pub reach: usize,
    /// The most tokens that are rendered at once.
    pub window: usize,
}

/// A request for the audio of `clip[wanted]`, which is at most a window long.
#[derive(Clone)]
pub struct Block {
    pub clip: Vec<i32>,
    pub wanted: Range<usize>,
    pub voice: Arc<[f32]>,
}

/// The graph's input for some blocks.
#[derive(Default)]
struct Windows {
    count: usize,
    tokens: Vec<i64>,
    /// 1 for a token of the clip, and 0 for padding.
    inside: Vec<f32>,
    voices: Vec<f32>,
}

impl Windows {
    /// `length` tokens of each, with `reach` more on each side. They may pass the end of its clip.
    fn new(blocks: &[&Block], length: usize, reach: usize) -> Self {
        let mut windows = Self { count: blocks.len(), ..Self::default() };
        for Block { clip, wanted, voice } in blocks {
            for at in wanted.start..wanted.start + length + 2 * reach {
                let token = at.checked_sub(reach).and_then(|at| clip.get(at));
                windows.tokens.push(token.map_or(0, |&token| token.into()));
                windows.inside.push(token.map_or(0.0, |_| 1.0));
            }
            windows.voices.extend(voice.iter());
        }
        windows
    }

    fn call<'a>(&'a self, output: &'a str) -> Call<'a> {
        let (count, length) = (self.count, self.tokens.len() / self.count);
        Call::new()
            .input("tokens", &[count, length], &self.tokens)
            .input("inside", &[count, length, 1], &self.inside)
            .input("voice", &[count, self.voices.len() / count], &self.voices)
            .fetch(output)
    }
}

pub struct Detokenizer {
    config: DetokenizerConfig,
    graph: Graph,
    /// The most blocks in a run, and the most of them that may be a whole window.
    most_blocks: usize,
    most_windows: usize,
}

impl Detokenizer {
    pub fn load(loader: &Loader, config: DetokenizerConfig) -> Result<Self> {
        let (graph, slots) = (loader.replayable_graph(GRAPH)?, loader.plan.slots);
        let voice_shape = graph.input("voice")?.1;
        let cost = loader.bundle.footprint().graphs.iter().find(|graph| graph.name == GRAPH);
        let (most_blocks, most_windows) = match (&voice_shape[..], cost) {
            ([0, _], Some(cost)) => (slots, cost.batch(slots)),
            _ => (1, 1),
        };
        let mut detokenizer = Self { config, graph, most_blocks, most_windows };
        if let Device::Cuda(_) = detokenizer.graph.device() {
            detokenizer.warm_up(vec![0.0; voice_shape.last().copied().unwrap_or(0)].into())?;
        }
        Ok(detokenizer)
    }

    /// The largest run goes first, and sizes the arena for all. Then each length is captured by one
    /// run and checked by the next.
    fn warm_up(&mut self, voice: Arc<[f32]>) -> Result<()> {
        let block = |length, token| Block {
            clip: vec![token; length],
            wanted: 0..length,
            voice: Arc::clone(&voice),
        };
        if self.most_windows > 1 {
            self.render(&vec![&block(self.config.window, 0); self.most_windows])?;
        }
        if self.graph.captures() {
            let mut lengths = Vec::from_iter((1..=self.config.window).map(|n| self.rounded(n)));
            lengths.dedup();
            for length in lengths.into_iter().rev() {
                self.render(&[&block(length, 0)])?;
                self.render(&[&block(length, 1)])?;
            }
        }
        Ok(())
    }

    /// The audio of each block, from one run.
    pub fn render(&mut self, blocks: &[&Block]) -> Result<Vec<Vec<f32>>> {
        let longest = blocks.iter().map(|block| block.wanted.len()).max().context("no block")?;
        // A batch has too many shapes to capture, and is long enough to hide its launches.
        let replays = self.graph.captures() && blocks.len() == 1;
        let length = if replays { self.rounded(longest) } else { longest };
        let windows = Windows::new(blocks, length, self.config.reach);
        let run = if replays { Graph::replay } else { Graph::run };
        let audio: Array3<f32> = run(&mut self.graph, &windows.call("audio"))?.floats("audio")?;
        let take = |(block, audio): (&&Block, ndarray::ArrayView2<f32>)| {
            let count = block.wanted.len() * self.config.token_samples;
            ensure!(audio.len() >= count, "the codec gave {} of {count} samples", audio.len());
            Ok(audio.iter().take(count).copied().collect())
        };
        blocks.iter().zip(audio.outer_iter()).map(take).collect()
    }

    /// One of few lengths, since each is its own CUDA graph, and only equal ones share a run.
    fn rounded(&self, tokens: usize) -> usize {
        let step = if tokens <= FIRST_HOP { FIRST_HOP } else { 2 * FIRST_HOP };
        tokens.max(1).next_multiple_of(step).min(self.config.window)
    }

    /// How many blocks of this length fit in the memory of the largest run.
    fn batch_size(&self, tokens: usize) -> usize {
        let DetokenizerConfig { window, reach, .. } = self.config;
        // The exporter's `_widest_signal` counts a window in the same way.
        let size = |tokens| tokens + reach / 4;
        (self.most_windows * size(window) / size(self.rounded(tokens))).min(self.most_blocks)
    }

    /// One of the graph's outputs for a whole clip in one run.
    #[cfg(test)]
    pub fn inspect(&mut self, block: &Block, output: &str) -> Result<ndarray::ArrayD<f32>> {
        let windows = Windows::new(&[block], block.wanted.len(), self.config.reach);
        self.graph.run(&windows.call(output))?.floats(output)
    }
}

/// The detokenizer on a thread of its own, which all streams share.
pub struct SharedDetokenizer {
    thread: ThreadBound<Batcher>,
    blocks: Sender<(u64, Block)>,
    next_ticket: AtomicU64,
}

/// Blocks by their tickets, until their callers' turns on the thread.
struct Batcher {
    detokenizer: Detokenizer,
    arriving: Receiver<(u64, Block)>,
    waiting: BTreeMap<u64, Block>,
    rendered: HashMap<u64, Vec<f32>>,
}

impl SharedDetokenizer {
    pub fn load(loader: &Loader, config: DetokenizerConfig) -> Result<Self> {
        let (loader, (blocks, arriving)) = (loader.clone(), channel());
        let thread = ThreadBound::spawn("codec", move || {
            let detokenizer = Detokenizer::load(&loader, config)?;
            Ok(Batcher {
                detokenizer,
                arriving,
                waiting: BTreeMap::new(),
                rendered: HashMap::new(),
            })
        })?;
        Ok(Self { thread, blocks, next_ticket: AtomicU64::new(0) })
    }

    pub fn render(&self, block: Block) -> Result<Vec<f32>> {
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        // If the thread has stopped, the next line says so.
        let _ = self.blocks.send((ticket, block));
        self.thread.with(move |batcher| batcher.redeem(ticket))
    }
}

impl Batcher {
    /// A block's audio. Unless an earlier caller's run has made it, this one runs it with the
    /// oldest that are as long. If the run fails, those go on waiting, and are tried again.
    fn redeem(&mut self, ticket: u64) -> Result<Vec<f32>> {
        self.waiting.extend(self.arriving.try_iter());
        if let Some(own) = self.waiting.remove(&ticket) {
            let length = |block: &Block| self.detokenizer.rounded(block.wanted.len());
            let others = self.waiting.iter().filter(|(_, other)| length(other) == length(&own));
            let batch = [(&ticket, &own)].into_iter().chain(others);
            let (tickets, blocks): (Vec<u64>, Vec<_>) =
                batch.take(self.detokenizer.batch_size(own.wanted.len())).unzip();
            let audio = self.detokenizer.render(&blocks)?;
            self.waiting.retain(|ticket, _| !tickets.contains(ticket));
            self.rendered.extend(tickets.into_iter().zip(audio));
        }
        self.rendered.remove(&ticket).context("the codec lost a block")
    }
}

#[cfg(test)]
mod tests {
    use super::super::config::GpaConfig;
    use super::*;
    use crate::config::Quantize;
    use crate::testing::{self, Tolerance, assert_close};

    #[test]
    fn waiting_blocks_of_one_length_share_a_run_and_sound_as_they_do_alone() {
        let (model, config) = (testing::random("gpa"), testing::config());
        let mut loader = testing::loader(&model, &config);
        if loader.plan.kernels != crate::config::Kernels::Own || !loader.plan.provider.is_gpu() {
            loader = testing::own_graphs_on_cpu(&model, Quantize::None);
        }
        loader.plan.slots = 3;
        let codec = loader.bundle.model_config::<GpaConfig>().unwrap().detokenizer;
        let mut detokenizer = Detokenizer::load(&loader, codec).unwrap();
        let digits = detokenizer.graph.input("voice").unwrap().1[1];
        let block = |(seed, wanted): (i32, Range<usize>)| Block {
            clip: (0..wanted.end as i32 + seed).map(|at| at * 37 + seed).collect(),
            voice: (0..digits).map(|at| (at as f32 * (1.0 + seed as f32)).sin()).collect(),
            wanted,
        };
        let blocks = Vec::from_iter((0..).zip([0..8, 8..24, 70..75, 3..11, 0..8]).map(block));
        let alone = Vec::from_iter(blocks.iter().map(|it| detokenizer.render(&[it]).unwrap()));

        let (sender, arriving) = channel();
        (0..).zip(blocks).for_each(|numbered| sender.send(numbered).unwrap());
        let (waiting, rendered) = Default::default();
        let mut batcher = Batcher { detokenizer, arriving, waiting, rendered };
        for (ticket, left) in [&[1, 4][..], &[4], &[4], &[4], &[]].into_iter().enumerate() {
            let (audio, expected) = (batcher.redeem(ticket as u64).unwrap(), &alone[ticket][0]);
            assert_close("audio", &audio, &ndarray::arr1(expected), Tolerance::Relative(0.01));
            assert!(batcher.waiting.keys().eq(left), "after {ticket}");
        }
        assert!(batcher.rendered.is_empty());
    }
}
