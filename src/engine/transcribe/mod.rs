//! A recording's transcript: of its one mono signal, or of each of its channels, merged by time.

mod doubts;
mod feed;
pub mod mono;
pub mod options;
mod rehearing;
pub mod speakers;
pub mod timeline;
pub mod windowing;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use crossbeam_utils::sync::Parker;
use serde::{Deserialize, Serialize};
use tracing::Span;

use self::feed::{ChannelBlock, Feed};
use self::mono::MonoTranscription;
use self::options::normalize_options;
use self::speakers::Labeller;
use self::windowing::Windowing;
use super::inner::EngineInner;
use super::scheduler::jobs::{Priority, Submission};
use crate::audio::{Audio, Reader};
use crate::families::ASR_SAMPLE_RATE;
use crate::helpers::handovers;
use crate::options::TranscribeOptions;
use crate::text::{Segment, SpeakerTurn, Transcript, joined, speaker_letters};
use crate::warning::Warning;

#[derive(Serialize, Deserialize)]
pub enum TranscriptUpdate {
    Segment(Segment),
    /// Text whose speakers aren't known yet. It comes again, as segments, once they are.
    Draft(Segment),
}

/// The segments of a recording, in order, as they are recognised. Dropping it cancels the work.
pub struct Transcription {
    /// Never empty, and one unless channels are split.
    channels: Vec<MonoTranscription>,
    feed: Feed,
    /// A block that its channel has had no room for yet.
    next_block: Option<ChannelBlock>,
    duration_hint: Option<f64>,
    options: TranscribeOptions,
    /// `None` unless speakers are told apart by their voices.
    labeller: Option<Labeller>,
    /// Woken by the feed, by the windows' features and by their text.
    parker: Parker,
    has_ended: bool,
    /// Given after the last segment.
    failure: Option<crate::Error>,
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
        let (mut can_stall, pool) = (audio.can_stall(), model.pool(parker.unparker().clone()));
        let mut reader = match options.split_channels {
            true => Reader::open_channels(audio, ASR_SAMPLE_RATE)?,
            false => Reader::open(audio, ASR_SAMPLE_RATE)?,
        };
        let (duration_hint, mut cuts, mut labeller) = (reader.duration_hint(), Vec::new(), None);
        if let Some(speakers) = &options.speakers {
            let diarization = model.diarizer.get()?.start(speakers)?;
            if model.transcriber()?.times_words {
                labeller = Some(Labeller::beside(diarization, options.word_timestamps)?);
                options.word_timestamps = true;
            } else {
                let (turns, kept) = speakers::turns_first(reader, diarization, &options)?;
                (can_stall, reader) = (kept.can_stall(), Reader::open(kept, ASR_SAMPLE_RATE)?);
                (cuts, labeller) = (handovers(&turns), Some(Labeller::after(turns)));
            }
        }
        let submission =
            Submission { priority: Priority::Normal, reader: parker.unparker().clone() };
        let start = |_| {
            let windows = Windowing::new(&model, &options, &pool)?.cutting_at(&cuts);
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
            duration_hint,
            feed: Feed::new(reader, can_stall, pool)?,
            next_block: None,
            options,
            labeller,
            parker,
            has_ended: false,
            failure: None,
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

    /// Who spoke when, if that was asked for. It is empty until the first segment has come.
    pub fn speaker_turns(&self) -> &[SpeakerTurn] {
        self.labeller.as_ref().map_or(&[], Labeller::turns)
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
        let (text, speaker_turns) = (joined(&segments), self.speaker_turns().to_vec());
        Transcript { text, segments, speaker_turns, ..self.metadata() }
    }

    /// What is known so far, without what grows with the recording.
    pub(crate) fn metadata(&self) -> Transcript {
        Transcript {
            text: String::new(),
            language: self.language().map(String::from),
            duration: self.duration(),
            segments: Vec::new(),
            speaker_turns: Vec::new(),
            cut_short: self.cut_short(),
            warnings: self.warnings(),
        }
    }

    pub(super) fn into_transcript(mut self) -> crate::Result<Transcript> {
        let segments = self.by_ref().collect::<crate::Result<_>>()?;
        Ok(self.transcript_of(segments))
    }

    /// Like the iterator, and it also shows the progress of a recording whose segments are held back.
    pub(crate) fn next_update(&mut self) -> Option<crate::Result<TranscriptUpdate>> {
        let _entered = self.span.clone().entered();
        loop {
            if let Some(segment) = self.labeller.as_mut().and_then(Labeller::take_segment) {
                return Some(Ok(TranscriptUpdate::Segment(segment)));
            }
            if self.has_ended {
                return self.failure.take().map(Err);
            }
            match (self.take_earliest(), &mut self.labeller) {
                (Some(segment), None) => return Some(Ok(TranscriptUpdate::Segment(segment))),
                (Some(segment), Some(labeller)) => {
                    labeller.push_segment(segment.clone());
                    if labeller.is_listening() {
                        return Some(Ok(TranscriptUpdate::Draft(segment)));
                    }
                }
                _ if self.channels.iter().all(MonoTranscription::is_finished) => self.end(None),
                _ => self.advance().unwrap_or_else(|error| self.end(Some(error))),
            }
        }
    }

    /// The text before a failure still gets its speakers, unless nobody waits for it.
    fn end(&mut self, failure: Option<anyhow::Error>) {
        self.channels.iter_mut().for_each(MonoTranscription::cancel);
        self.labeller.take_if(|_| self.options.cancel.is_set());
        let labelled = self.labeller.as_mut().map_or(Ok(()), Labeller::end_audio);
        self.failure = failure.or(labelled.err()).map(|error| self.model.explain(error));
        self.has_ended = true;
    }

    /// The earliest segment of any channel, once no other channel can have an earlier one.
    fn take_earliest(&mut self) -> Option<Segment> {
        let is_split = self.channels.len() > 1;
        let channels = self.channels.iter_mut().enumerate();
        let (index, channel) =
            channels.min_by(|(_, a), (_, b)| a.earliest_start().total_cmp(&b.earliest_start()))?;
        Some(Segment {
            speaker: is_split.then(|| speaker_letters(index)),
            ..channel.take_segment()?
        })
    }

    /// Moves the windows on, or else pushes a block, or else waits until one of them can be done.
    fn advance(&mut self) -> Result<()> {
        self.options.check_length(self.duration().max(self.duration_hint.unwrap_or_default()))?;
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
        self.duration_hint = block.duration_hint.or(self.duration_hint);
        match (&mut self.labeller, &block.samples) {
            (Some(labeller), Some(samples)) => labeller.push_audio(samples)?,
            (Some(labeller), None) => labeller.close_audio(),
            (None, _) => {}
        }
        channel.push(block.samples).map(|()| true)
    }
}

impl Iterator for Transcription {
    type Item = crate::Result<Segment>;

    fn next(&mut self) -> Option<Self::Item> {
        std::iter::from_fn(|| self.next_update()).find_map(|update| match update {
            Ok(TranscriptUpdate::Draft(_)) => None,
            Ok(TranscriptUpdate::Segment(segment)) => Some(Ok(segment)),
            Err(error) => Some(Err(error)),
        })
    }
}
