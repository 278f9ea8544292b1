//! A text that is ready for a model: its pieces, and the pauses between them.

use anyhow::Result;

use super::pause::Pause;
use super::piece::Piece;
use crate::error::reject;
use crate::warning::Warning;

/// A text's pauses may add up to this, plus [`PAUSE_SECONDS_PER_CHAR`] for each spoken character.
/// So a short request can't ask for days of silence.
const BASE_PAUSE_SECONDS: f64 = 3600.0;
const PAUSE_SECONDS_PER_CHAR: f64 = 0.5;

/// The most characters that one request may hold: a long novel.
pub(crate) const MAX_TEXT_CHARS: usize = 2_000_000;

/// A text as a model is to speak it.
#[derive(Debug)]
pub(crate) struct PreparedText {
    pub pieces: Vec<Piece>,
    /// The pause before each piece, and then the one after the last. Only a break comes at either
    /// end.
    pub pauses: Vec<Pause>,
    /// Those of all the text so far.
    pub warnings: Vec<Warning>,
}

impl PreparedText {
    /// The text as one piece, unchanged.
    pub fn raw(text: &str) -> Result<Self> {
        check_size(text)?;
        let pieces = vec![Piece::new(text)];
        Ok(Self { pieces, pauses: vec![Pause::None; 2], warnings: Vec::new() })
    }

    /// The seconds that each pause lasts at this scale. Too much silence in all is an error.
    pub fn pause_seconds(&self, scale: f32) -> Result<Vec<f32>> {
        let seconds: Vec<_> = self.pauses.iter().map(|pause| pause.seconds(scale)).collect();
        let total: f64 = seconds.iter().copied().map(f64::from).sum();
        let chars: usize = self.pieces.iter().map(|piece| piece.text.chars().count()).sum();
        let most = BASE_PAUSE_SECONDS + PAUSE_SECONDS_PER_CHAR * chars as f64;
        if total > most {
            reject!(
                InvalidInput,
                "the pauses add up to {total:.0} s, and this text may have at most {most:.0} s; \
                 use fewer breaks or a lower pause scale"
            );
        }
        Ok(seconds)
    }
}

/// Refuses text that is blank, or of more than [`MAX_TEXT_CHARS`] characters.
pub(crate) fn check_size(text: &str) -> Result<()> {
    if text.trim().is_empty() {
        reject!(InvalidInput, "the text is empty");
    }
    if text.len() > MAX_TEXT_CHARS && text.chars().nth(MAX_TEXT_CHARS).is_some() {
        reject!(
            InvalidInput,
            "the text has more than {MAX_TEXT_CHARS} characters; speak it in parts"
        );
    }
    Ok(())
}
