//! What a model needs of its text.

/// How a model wants its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Style {
    /// The hard bound on a piece, tags included. A CJK character counts as three.
    pub max_chars: usize,
    /// Join short sentences of a paragraph when the pause scale is 0. The first piece is never added
    /// to, so that the first audio comes as early as for one line.
    pub pack: bool,
    /// The model knows tags such as `[whisper]` and `<|speaker:1|>`.
    pub tags: bool,
    /// The model takes `[[phonemes]]`.
    pub phonemes: bool,
    /// False if the voice is known not to be English.
    pub english: bool,
}
