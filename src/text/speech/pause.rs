//! The silences that a text's structure calls for.

use std::time::Duration;

/// What separates two stretches of text, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pause {
    /// The start or end of the text, or a cut inside a sentence.
    #[default]
    None,
    /// At a dash or a parenthesis.
    Phrase,
    Sentence,
    /// Between the cells of a table's row.
    Cell,
    /// Between list items, table rows or lines of code.
    Item,
    Paragraph,
    /// After a heading.
    Heading,
    /// Before a heading, or at a scene break.
    Section,
    /// SSML's `<break>`. It replaces the pause that would be there without it.
    Break(Duration),
}

impl Pause {
    /// The pause where both meet. Breaks add up, and otherwise the stronger one holds.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Break(first), Self::Break(second)) => Self::Break(first.saturating_add(second)),
            _ => self.max(other),
        }
    }

    /// Its length. `scale` multiplies every kind but a break, whose length the text states.
    pub fn seconds(self, scale: f32) -> f32 {
        let usual = match self {
            Self::None => 0.0,
            Self::Phrase => 0.2,
            Self::Sentence | Self::Cell => 0.3,
            Self::Item => 0.5,
            Self::Paragraph => 0.7,
            Self::Heading => 1.0,
            Self::Section => 1.5,
            Self::Break(length) => return length.as_secs_f32(),
        };
        usual * scale
    }

    /// A character for each kind, with which tests write out a text's structure.
    #[cfg(test)]
    pub(super) fn sign(self) -> String {
        match self {
            Self::None => "",
            Self::Phrase => "'",
            Self::Sentence => "·",
            Self::Cell => "¦",
            Self::Item => "/",
            Self::Paragraph => "¶",
            Self::Heading => "‖",
            Self::Section => "§",
            Self::Break(length) => return format!("({})", length.as_millis()),
        }
        .to_owned()
    }
}
