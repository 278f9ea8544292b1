//! BiCodec's detokenizer: semantic tokens to audio, a window at a time.
//!
//! A token's audio depends on `reach` tokens on each side. A window carries those beside the tokens
//! that it renders, so windows join exactly. `export/voxlet_export/families/gpa/window.py` says how
//! the graph treats the ends of a clip.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use ndarray::Array3;
use serde::Deserialize;

use crate::families::Renderer;
use crate::load::Loader;
use crate::runtime::{Call, Graph, ThreadBound};

/// Tokens in a request's first block. Each block doubles the last, so playback never waits while
/// tokens come at twice the speed of speech.
const FIRST_HOP: usize = 8;

#[derive(Clone, Copy, Deserialize)]
pub struct DetokenizerConfig {
    pub sample_rate: u32,
    /// Audio samples for each token.
    token_samples: usize,
    /// The receptive field: tokens on each side that affect a token's audio.
    reach: usize,
    /// The most tokens that are rendered at once.
    window: usize,
}

/// The graph's input for some tokens of a clip.
struct WindowInput {
    tokens: Vec<i64>,
    /// 1 for a token of the clip, and 0 for padding.
    inside: Vec<f32>,
}

impl WindowInput {
    /// `clip[wanted]` with `reach` more on each side. The range may pass the end of the clip.
    fn new(clip: &[i32], wanted: Range<usize>, reach: usize) -> Self {
        let token = |at: usize| clip.get(at.checked_sub(reach)?);
        let found = (wanted.start..wanted.end + 2 * reach).map(token);
        let (tokens, inside) = found.map(|it| it.map_or((0, 0.0), |&it| (it.into(), 1.0))).unzip();
        Self { tokens, inside }
    }
}

pub struct Detokenizer {
    config: DetokenizerConfig,
    graph: Graph,
}

impl Detokenizer {
    pub fn load(loader: &Loader, config: DetokenizerConfig) -> Result<Self> {
        let mut detokenizer = Self { config, graph: loader.replayable_graph("detokenizer")? };
        if detokenizer.graph.captures() {
            // Each length is captured by one run and checked by the next. The longest goes first,
            // and sizes the arena for all.
            let voice = vec![0.0; detokenizer.graph.input("voice")?.1.iter().product()];
            let mut lengths: Vec<_> =
                (1..=config.window).rev().map(|n| detokenizer.padded(n)).collect();
            lengths.dedup();
            for (length, token) in lengths.into_iter().flat_map(|length| [(length, 0), (length, 1)])
            {
                detokenizer.render(&vec![token; length], 0..length, &voice)?;
            }
        }
        Ok(detokenizer)
    }

    /// The audio of `clip[wanted]`, which is at most a window long.
    pub fn render(
        &mut self,
        clip: &[i32],
        wanted: Range<usize>,
        voice: &[f32],
    ) -> Result<Vec<f32>> {
        let length = self.padded(wanted.len());
        let window = WindowInput::new(clip, wanted.start..wanted.start + length, self.config.reach);
        let audio: Array3<f32> =
            self.graph.replay(&call(&window, voice, "audio"))?.floats("audio")?;
        let mut samples = audio.into_raw_vec_and_offset().0;
        let count = wanted.len() * self.config.token_samples;
        ensure!(samples.len() >= count, "the codec gave {} of {count} samples", samples.len());
        samples.truncate(count);
        Ok(samples)
    }

    /// The length that `tokens` are padded to. Each length is its own CUDA graph, so there are few.
    fn padded(&self, tokens: usize) -> usize {
        let step = if tokens <= FIRST_HOP { FIRST_HOP } else { 2 * FIRST_HOP };
        let rounded = tokens.max(1).next_multiple_of(step).min(self.config.window);
        if self.graph.captures() { rounded } else { tokens }
    }

    /// One of the graph's outputs for a whole clip in one run.
    #[cfg(test)]
    pub fn inspect(
        &mut self,
        clip: &[i32],
        voice: &[f32],
        output: &str,
    ) -> Result<ndarray::ArrayD<f32>> {
        self.graph
            .run(&call(&WindowInput::new(clip, 0..clip.len(), self.config.reach), voice, output))?
            .floats(output)
    }
}

fn call<'a>(window: &'a WindowInput, voice: &'a [f32], output: &'a str) -> Call<'a> {
    let length = window.tokens.len();
    Call::new()
        .input("tokens", &[1, length], &window.tokens)
        .input("inside", &[1, length, 1], &window.inside)
        .input("voice", &[1, voice.len()], voice)
        .fetch(output)
}

/// Renders one request's tokens as they arrive.
///
/// Its windows depend on the tokens alone and not on when they arrive, so a seed gives the same
/// samples under any load.
pub struct GpaRenderer {
    detokenizer: Arc<ThreadBound<Detokenizer>>,
    config: DetokenizerConfig,
    look_ahead: usize,
    voice: Arc<[f32]>,
    /// The piece's tokens, from at most `reach` before the first that is still to be rendered.
    tokens: Vec<i32>,
    rendered: usize,
    hop: usize,
}

impl GpaRenderer {
    pub fn new(
        detokenizer: Arc<ThreadBound<Detokenizer>>,
        config: DetokenizerConfig,
        look_ahead: Option<usize>,
        voice: Vec<f32>,
    ) -> Self {
        Self {
            detokenizer,
            config,
            look_ahead: look_ahead.unwrap_or(config.reach).min(config.reach),
            voice: voice.into(),
            tokens: Vec::new(),
            rendered: 0,
            hop: FIRST_HOP.min(config.window),
        }
    }

    fn waiting(&self) -> usize {
        self.tokens.len() - self.rendered
    }

    /// Renders the next `count` tokens, with at most `look_ahead` later ones as context.
    fn advance(&mut self, count: usize, look_ahead: usize) -> Result<Vec<f32>> {
        let wanted = self.rendered..self.rendered + count;
        let clip = self.tokens[..self.tokens.len().min(wanted.end + look_ahead)].to_vec();
        let forgotten = wanted.end.saturating_sub(self.config.reach);
        self.tokens.drain(..forgotten);
        self.rendered = wanted.end - forgotten;
        let voice = Arc::clone(&self.voice);
        self.detokenizer.with(move |detokenizer| detokenizer.render(&clip, wanted, &voice))
    }
}

impl Renderer for GpaRenderer {
    fn push(&mut self, codes: &[i32]) -> Result<Vec<f32>> {
        self.tokens.extend(codes);
        let mut samples = Vec::new();
        while self.waiting() >= self.hop + self.look_ahead {
            samples.extend(self.advance(self.hop, self.look_ahead)?);
            self.hop = (2 * self.hop).min(self.config.window);
        }
        Ok(samples)
    }

    fn end_piece(&mut self) -> Result<Vec<f32>> {
        let mut samples = Vec::new();
        while self.waiting() > 0 {
            samples
                .extend(self.advance(self.waiting().min(self.config.window), self.config.reach)?);
        }
        self.tokens.clear();
        self.rendered = 0;
        Ok(samples)
    }
}
