//! What a speech asks of its model, whether that decodes codes or speaks in one pass.

use std::ops::Range;

use anyhow::Result;

use crate::engine::inner::EngineInner;
use crate::text::Piece;

/// Turns pieces of text into audio, as the reader asks for it. Dropping it cancels the work.
pub trait Source: Send {
    /// Starts on more of the text. The earlier pieces have all ended.
    fn start(&mut self, model: &EngineInner, pieces: Vec<Piece>) -> Result<()>;

    /// Waits for more audio. `None` once the pieces have all ended.
    fn next(&mut self, model: &EngineInner) -> Result<Option<Block>>;
}

/// A stretch of one piece's audio, as the model made it. It may be empty.
#[derive(Default)]
pub struct Block {
    pub samples: Vec<f32>,
    /// The byte of the piece's text at which a word starts, with some of the samples that say it.
    pub words: Vec<(usize, Range<usize>)>,
    pub ends_piece: bool,
    /// The piece reached a token limit before the model ended it.
    pub cut_short: bool,
}
