//! A recording's transcript: of its one mono signal, or of each of its channels, merged by time.

mod doubts;
mod feed;
pub mod mono;
pub mod options;
mod rehearing;
pub mod timeline;
pub mod windowing;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use crossbeam_utils::sync::Parker;
use tracing::Span;

use self::feed::{ChannelBlock, Feed};
use self::mono::MonoTranscription;
use self::options::normalize_options;
use self::windowing::Windowing;
use super::inner::EngineInner;
use super::scheduler::jobs::{Priority, Submission};
use crate::audio::{Audio, Reader};
use crate::error::reject;
use crate::families::ASR_SAMPLE_RATE;
use crate::options::TranscribeOptions;
use crate::text::{Segment, Transcript, joined};
use crate::warning::Warning;

/// The segments of a recording, in order, as they are recognised. Dropping it cancels the work.
pub struct Transcription {
    /// Never empty, and one unless channels are split.
    channels: Vec<MonoTranscription>,
    feed: Feed,
    /// A block that its channel has had no room for yet.
    next_block: Option<ChannelBlock>,
    duration_hint: Option<f64>,
    max_seconds: Option<f64>,
    /// Woken by the feed, by the windows' features and by their text.
    parker: Parker,
    failed: bool,
    /// The span that the request was made in. Its jobs carry it, whichever thread iterates.
    span: Span,
    // Dropped last, so that the jobs are cancelled before the model's thread is joined.
    model: Arc<EngineInner>,
}

impl Transcription {
    pub(super) fn start(
        model: Arc<EngineInner>,
        audio: Audio,
        mut options: TranscribeOptions,
    ) -> Result<Self> {
        normalize_options(&mut options, model.transcriber()?, &model.name)?;
        let (parker, warnings) = (Parker::new(), audio.warnings.clone());
        let (can_stall, pool) = (audio.can_stall(), model.pool(parker.unparker().clone()));
        let reader = match options.split_channels {
            true => Reader::open_channels(audio, ASR_SAMPLE_RATE)?,
            false => Reader::open(audio, ASR_SAMPLE_RATE)?,
        };
        let submission =
            Submission { priority: Priority::Normal, reader: parker.unparker().clone() };
        let start = |_| {
            let windows = Windowing::new(&model, &options, &pool)?;
            Ok(MonoTranscription::new(
                Arc::clone(&model),
                windows,
                options.clone(),
                submission.clone(),
                warnings.clone(),
            ))
        };
        Ok(Self {
            channels: (0..reader.signals()).map(start).collect::<Result<_>>()?,
            duration_hint: reader.duration_hint(),
            feed: Feed::new(reader, can_stall, pool)?,
            next_block: None,
            max_seconds: options.max_seconds,
            parker,
            failed: false,
            span: Span::current(),
            model,
        })
    }

    /// The code of the language that most of the text so far is in, once one is known.
    pub fn language(&self) -> Option<&str> {
        let mut totals = BTreeMap::new();
        for (code, tokens) in self.channels.iter().flat_map(MonoTranscription::tokens_by_language) {
            *totals.entry(code.as_str()).or_insert(0) += tokens;
        }
        let commonest = totals.into_iter().max_by_key(|(_, tokens)| *tokens).map(|(code, _)| code);
        commonest.or_else(|| self.channels.iter().find_map(MonoTranscription::latest_language))
    }

    /// Whether some window so far reached a limit before the model ended it.
    pub fn cut_short(&self) -> bool {
        self.channels.iter().any(MonoTranscription::cut_short)
    }

    /// What the text so far lacks, and why. Damage to the recording is known only at its end.
    pub fn warnings(&self) -> Vec<Warning> {
        // The channels share one list.
        self.channels[0].warnings()
    }

    /// Seconds of audio read so far: at the end, the recording's length.
    pub fn duration(&self) -> f64 {
        self.channels.iter().map(MonoTranscription::duration).fold(0.0, f64::max)
    }

    /// The seconds that the file's header claims.
    pub(crate) fn duration_hint(&self) -> Option<f64> {
        self.duration_hint
    }

    /// A transcript of these segments, with what is known so far.
    pub(crate) fn transcript_of(&self, segments: Vec<Segment>) -> Transcript {
        Transcript {
            text: joined(&segments),
            language: self.language().map(String::from),
            duration: self.duration(),
            segments,
            cut_short: self.cut_short(),
            warnings: self.warnings(),
        }
    }

    pub(super) fn into_transcript(mut self) -> crate::Result<Transcript> {
        let segments = self.by_ref().collect::<crate::Result<_>>()?;
        Ok(self.transcript_of(segments))
    }

    /// The earliest segment of any channel, once no other channel can have an earlier one.
    fn take_earliest(&mut self) -> Option<Segment> {
        let is_split = self.channels.len() > 1;
        let channels = self.channels.iter_mut().enumerate();
        let (index, channel) =
            channels.min_by(|(_, a), (_, b)| a.earliest_start().total_cmp(&b.earliest_start()))?;
        Some(Segment { speaker: is_split.then(|| speaker(index)), ..channel.take_segment()? })
    }

    /// Moves the windows on, or else pushes a block, or else waits until one of them can be done.
    fn advance(&mut self) -> Result<()> {
        let seconds = self.duration().max(self.duration_hint.unwrap_or_default());
        if let Some(most) = self.max_seconds.filter(|most| seconds > *most) {
            reject!(InvalidInput, "the recording is longer than the limit of {most} s");
        }
        let (mut moved, mut wants_audio) = (false, false);
        for channel in &mut self.channels {
            moved |= channel.advance()?;
            wants_audio |= channel.wants_audio()?;
        }
        if !(moved || wants_audio && self.push_block()?) {
            self.parker.park();
        }
        Ok(())
    }

    /// Says whether the next block had arrived, and its channel wanted it.
    fn push_block(&mut self) -> Result<bool> {
        let next = self.next_block.take().map_or_else(|| self.feed.poll(), |it| Ok(Some(it)))?;
        let Some(block) = next else { return Ok(false) };
        let channel = &mut self.channels[block.channel];
        if !channel.wants_audio()? {
            self.next_block = Some(block);
            return Ok(false);
        }
        self.duration_hint = block.duration_hint;
        channel.push(block.samples).map(|()| true)
    }
}

impl Iterator for Transcription {
    type Item = crate::Result<Segment>;

    fn next(&mut self) -> Option<Self::Item> {
        let _entered = self.span.clone().entered();
        while !self.failed {
            if let Some(segment) = self.take_earliest() {
                return Some(Ok(segment));
            }
            if self.channels.iter().all(MonoTranscription::is_finished) {
                break;
            }
            if let Err(error) = self.advance() {
                self.failed = true;
                self.channels.iter_mut().for_each(MonoTranscription::cancel);
                return Some(Err(self.model.explain(error)));
            }
        }
        None
    }
}

/// `A` to `Z`, and then `AA`, for the channel at `index`.
fn speaker(index: usize) -> String {
    let earlier = if index < 26 { String::new() } else { speaker(index / 26 - 1) };
    format!("{earlier}{}", char::from(b'A' + (index % 26) as u8))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_channel_has_its_own_letters() {
        assert_eq!([0, 1, 25, 26, 63].map(super::speaker), ["A", "B", "Z", "AA", "BL"]);
    }
}
