//! One transcription of a turn's audio, by the same code that transcribes a file's windows.

use std::sync::Arc;

use anyhow::Result;

use super::event::TurnText;
use crate::audio::SpeechWindow;
use crate::engine::inner::EngineInner;
use crate::engine::scheduler::jobs::{Priority, Submission};
use crate::engine::transcribe::mono::MonoTranscription;
use crate::engine::transcribe::windowing::Windowing;
use crate::options::TranscribeOptions;
use crate::text::{Segment, joined};
use crate::warning::Warnings;

/// Dropping it cancels the work.
pub struct Pass {
    transcription: MonoTranscription,
    segments: Vec<Segment>,
}

impl Pass {
    /// `language` is that of the turns so far.
    pub fn new(
        model: &Arc<EngineInner>,
        windows: Vec<SpeechWindow>,
        options: TranscribeOptions,
        language: Option<String>,
        submission: Submission,
    ) -> Self {
        let windows = Windowing::already_cut(windows, &options);
        let transcription = MonoTranscription::new(
            Arc::clone(model),
            windows,
            options,
            submission,
            Warnings::default(),
        )
        .following(language);
        Self { transcription, segments: Vec::new() }
    }

    pub fn set_priority(&mut self, priority: Priority) {
        self.transcription.set_priority(priority);
    }

    /// Does what can be done without waiting, and gives the text if it is complete.
    pub fn poll(&mut self) -> Result<Option<TurnText>> {
        while self.transcription.advance()? {}
        self.segments.extend(std::iter::from_fn(|| self.transcription.take_segment()));
        Ok(self.transcription.is_finished().then(|| TurnText {
            text: joined(&self.segments),
            start: self.segments.first().map_or(0.0, |first| first.start),
            end: self.segments.last().map_or(0.0, |last| last.end),
            language: self.transcription.latest_language().map(String::from),
            words: self.segments.iter().flat_map(|segment| segment.words.clone()).collect(),
            cut_short: self.transcription.cut_short(),
            warnings: self.transcription.warnings(),
        }))
    }
}
