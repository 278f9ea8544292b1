//! Cuts a request's tokens into the blocks that the detokenizer renders.

use std::sync::Arc;

use anyhow::Result;

use super::detokenizer::{Block, DetokenizerConfig, FIRST_HOP, SharedDetokenizer};
use crate::families::Renderer;

/// Renders one request's tokens as they arrive.
///
/// Its windows depend on the tokens alone and not on when they arrive, so a seed gives the same
/// samples under any load, but for a GPU's rounding.
pub struct GpaRenderer {
    detokenizer: Arc<SharedDetokenizer>,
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
        detokenizer: Arc<SharedDetokenizer>,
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
        self.detokenizer.render(Block { clip, wanted, voice })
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
