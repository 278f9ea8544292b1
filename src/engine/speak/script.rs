//! What a speech has still to say.

use std::collections::VecDeque;

use anyhow::Result;

use super::pushed_text::{PushedText, TextQueue};
use crate::error::{NothingToSpeak, reject};
use crate::options::SpeakOptions;
use crate::text::{self, GrowingText, Piece, PreparedText, Style};
use crate::warning::Warnings;

pub enum TextSource<'a> {
    Whole(&'a str),
    Pushed(TextQueue),
}

#[derive(Default)]
pub struct Script {
    pieces: VecDeque<Piece>,
    /// The seconds before each piece, and after the last. Empty once all have been taken.
    pauses: VecDeque<f32>,
    /// `None` unless more text may come.
    more: Option<PushedText>,
    pause_scale: f32,
    warnings: Warnings,
}

impl Script {
    pub fn new(
        source: TextSource<'_>,
        style: &Style,
        options: &SpeakOptions,
        warnings: &Warnings,
    ) -> Result<Self> {
        let (scale, lexicon) = (options.pause_scale.unwrap_or(1.0), &options.lexicon);
        // Faster speech has shorter pauses, but a break lasts as long as the text says.
        let pause_scale = scale / options.speed.unwrap_or(1.0);
        let mut script = Self { pause_scale, warnings: warnings.clone(), ..Self::default() };
        match source {
            TextSource::Whole(text) if options.raw_text => script.add(PreparedText::raw(text)?)?,
            TextSource::Whole(text) => script.add(text::prepare(text, style, lexicon, scale)?)?,
            TextSource::Pushed(_) if options.raw_text => reject!(
                InvalidInput,
                "raw text is not split into sentences, so it must be given whole"
            ),
            TextSource::Pushed(queue) => {
                let text = GrowingText::new(style, lexicon.clone(), scale);
                script.more = Some(PushedText::new(queue, text, options.cancel.clone()));
            }
        }
        Ok(script)
    }

    /// Cuts a raw text into its sentences, with no pauses between them.
    pub fn split_raw_text(&mut self, max_chars: usize) -> Result<()> {
        let sentences =
            self.pieces.iter().flat_map(|raw| text::raw_sentences(&raw.text, max_chars));
        self.pieces = sentences.map(Piece::new).collect();
        self.pauses = vec![0.0; self.pieces.len() + 1].into();
        if self.pieces.is_empty() { Err(NothingToSpeak::error()) } else { Ok(()) }
    }

    pub fn is_over(&self) -> bool {
        self.pauses.is_empty() && self.more.is_none()
    }

    /// Whether [`Self::take`] would give words. With `waits`, it first waits for anything to give.
    pub fn has_words(&mut self, waits: bool) -> bool {
        !self.pieces.is_empty() || self.more.as_mut().is_some_and(|more| more.read(waits))
    }

    /// Up to `most` pieces, with the seconds of pause before each and after the last.
    pub fn take(&mut self, most: usize) -> Result<(Vec<Piece>, Vec<f32>)> {
        if let Some(more) = self.more.as_mut().filter(|_| self.pauses.is_empty()) {
            let (text, is_last) = more.take()?;
            self.more.take_if(|_| is_last);
            self.add(text)?;
        }
        let count = most.min(self.pieces.len());
        // The pause between two takes goes with the second.
        let pauses = if count < self.pieces.len() { count } else { self.pauses.len() };
        Ok((self.pieces.drain(..count).collect(), self.pauses.drain(..pauses).collect()))
    }

    fn add(&mut self, text: PreparedText) -> Result<()> {
        self.pauses = text.pause_seconds(self.pause_scale)?.into();
        self.pieces = text.pieces.into();
        self.warnings.extend(text.warnings);
        Ok(())
    }
}
