//! What a live session reports.

use crate::text::Word;
use crate::warning::Warning;

/// News of the turn that is being spoken, or has just been.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum LiveEvent {
    /// The turn's words so far. Each partial begins with the one before it, and a turn may have none.
    Partial(TurnText),
    /// The whole turn's text, which replaces its partials. It is empty if the sound held no word.
    Final(TurnText),
}

/// What was said in one turn.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TurnText {
    /// With no space around it.
    pub text: String,
    /// Seconds from the start of the audio to the start of the speech.
    pub start: f64,
    /// Seconds from the start of the audio to the end of the speech. For a partial, it is the end
    /// of what the model has heard, which may be after the last word of `text`.
    pub end: f64,
    /// The spoken language as a code such as `es`, when it is known.
    pub language: Option<String>,
    /// A final's words; empty unless word timestamps were asked for.
    pub words: Vec<Word>,
    /// Whether some speech may be missing because a limit was reached.
    pub cut_short: bool,
    /// What a final's text lacks, and why.
    pub warnings: Vec<Warning>,
}

/// The fuller account that the server's protocols need. Turns are numbered from 0, and times are
/// seconds from the start of the audio.
pub enum SessionEvent {
    Began {
        turn: u64,
        at: f64,
    },
    /// Silence, a full window or a commit has closed the turn. Its `Final` will follow.
    Ended {
        turn: u64,
        at: f64,
    },
    /// It comes only once every earlier turn has had its `Final`.
    Partial {
        turn: u64,
        text: TurnText,
    },
    Final {
        turn: u64,
        text: crate::Result<TurnText>,
    },
    /// The open turn was forgotten, and will have no `Final`.
    Cleared,
    /// The session can't go on.
    Failed(crate::Error),
}

impl SessionEvent {
    pub fn public(self) -> Option<crate::Result<LiveEvent>> {
        match self {
            Self::Began { .. } | Self::Ended { .. } | Self::Cleared => None,
            Self::Partial { text, .. } => Some(Ok(LiveEvent::Partial(text))),
            Self::Final { text, .. } => Some(text.map(LiveEvent::Final)),
            Self::Failed(error) => Some(Err(error)),
        }
    }
}
