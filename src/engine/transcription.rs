//! The transcript of one mono signal that is pushed to it: a file's, or a live turn's. Each of its
//! windows is a job; several run at once, and their segments come out in order. Nothing here waits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use ndarray::Array2;

use super::loaded::LoadedModel;
use super::request::{JobHandle, Priority, Submission};
use super::windowing::Windowing;
use super::{lost_speech, timeline};
use crate::audio::SpeechWindow;
use crate::families::{ASR_SAMPLE_RATE, JobOutput, LanguageBasis, TranscribeJob, WindowTranscript};
use crate::options::TranscribeOptions;
use crate::text::Segment;
use crate::warning::{Warning, WarningKind, Warnings};

/// Samples in one STFT frame. A shorter window has no spectrogram, and is skipped.
const SHORTEST_WINDOW: usize = 400;

pub struct MonoTranscription {
    in_flight: VecDeque<Submitted>,
    ready: VecDeque<Segment>,
    windows: Windowing,
    options: TranscribeOptions,
    submission: Submission,
    /// The language that was given, or else the latest window's.
    latest_language: Option<String>,
    tokens_by_language: BTreeMap<String, usize>,
    cut_short: bool,
    warnings: Warnings,
    // Dropped last, so that the jobs are cancelled before the model's thread is joined.
    model: Arc<LoadedModel>,
}

/// A window that the model is working on.
struct Submitted {
    window: SpeechWindow,
    /// The samples of silence that the model hears before it.
    lead_in: usize,
    earlier_language: Option<String>,
    job: JobHandle,
}

impl MonoTranscription {
    /// The options must have been normalized.
    pub fn new(
        model: Arc<LoadedModel>,
        windows: Windowing,
        options: TranscribeOptions,
        submission: Submission,
        warnings: Warnings,
    ) -> Self {
        Self {
            in_flight: VecDeque::new(),
            ready: VecDeque::new(),
            windows,
            latest_language: options.language.clone(),
            tokens_by_language: BTreeMap::new(),
            options,
            submission,
            cut_short: false,
            warnings,
            model,
        }
    }

    /// Goes on from earlier audio, which was in this language.
    pub fn following(mut self, language: Option<String>) -> Self {
        self.latest_language = self.latest_language.or(language);
        self
    }

    pub fn set_priority(&mut self, priority: Priority) {
        self.submission.priority = priority;
        self.in_flight.iter().for_each(|submitted| submitted.job.set_priority(priority));
    }

    pub fn latest_language(&self) -> Option<&str> {
        self.latest_language.as_deref()
    }

    pub fn tokens_by_language(&self) -> &BTreeMap<String, usize> {
        &self.tokens_by_language
    }

    /// Whether some window so far reached a limit before the model ended it.
    pub fn cut_short(&self) -> bool {
        self.cut_short
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings.to_vec()
    }

    /// Seconds of audio read so far: at the end, the recording's length.
    pub fn duration(&self) -> f64 {
        self.windows.seconds_read()
    }

    /// Whether every window has been submitted.
    fn has_read_all(&self) -> bool {
        self.windows.is_exhausted()
    }

    /// Whether every segment has been made. Some may still be waiting to be taken.
    pub fn is_finished(&self) -> bool {
        self.has_read_all() && self.in_flight.is_empty()
    }

    /// The next segment, if it has been made.
    pub fn take_segment(&mut self) -> Option<Segment> {
        self.ready.pop_front()
    }

    /// When the next segment starts or, until it has been made, the earliest second that it can.
    pub fn earliest_start(&self) -> f64 {
        let seconds = |sample| sample as f64 / f64::from(ASR_SAMPLE_RATE);
        match (self.ready.front(), self.in_flight.front()) {
            (Some(segment), _) => segment.start,
            (None, Some(oldest)) => seconds(oldest.window.start),
            (None, None) if self.has_read_all() => f64::INFINITY,
            (None, None) => seconds(self.windows.earliest_start()),
        }
    }

    pub fn cancel(&mut self) {
        self.in_flight.clear();
    }

    /// Whether more audio would let a window be submitted, or be prepared ahead.
    pub fn wants_audio(&self) -> Result<bool> {
        Ok(self.windows.reads_ahead() || self.windows.needs_audio() && self.has_room()?)
    }

    /// Takes the next block, or `None` at the recording's end.
    pub fn push(&mut self, block: Option<Vec<f32>>) -> Result<()> {
        self.windows.push(block)
    }

    /// Takes the oldest window's text, or submits a window. Says whether it could do either.
    pub fn advance(&mut self) -> Result<bool> {
        ensure!(!self.options.cancel.is_set(), "the request was cancelled");
        let Some(finished) = self.in_flight.front().and_then(|oldest| oldest.job.poll()) else {
            let next = if self.has_room()? { self.windows.take_window()? } else { None };
            let Some((window, mel)) = next else { return Ok(false) };
            if window.samples.len() >= SHORTEST_WINDOW {
                let lead_in = self.model.transcriber()?.lead_in(window.samples.len());
                let submitted = self.submit_after(lead_in, window, mel)?;
                self.in_flight.push_back(submitted);
            }
            return Ok(true);
        };
        let (
            Some(Submitted { window, lead_in, earlier_language, .. }),
            Some(JobOutput::Transcript(transcript)),
        ) = (self.in_flight.pop_front(), finished?)
        else {
            bail!("the model gave no text for a window");
        };
        let transcriber = self.model.transcriber()?;
        // A lead-in is the last resort for speech that got no words.
        let may_be_lost = transcriber.skips_speech && lead_in == 0 && !transcript.cut_short;
        let again = self.to_repeat(&window, earlier_language, &transcript, may_be_lost);
        if again.is_empty() {
            let has_room =
                window.samples.len() + lost_speech::LEAD_IN <= transcriber.window_samples;
            if may_be_lost && has_room && lost_speech::needs_lead_in(&window, &transcript.segments)
            {
                let submitted = self.submit_after(lost_speech::LEAD_IN, window, None)?;
                self.in_flight.push_front(submitted);
            } else {
                self.accept(&window, lead_in, transcript)?;
            }
        }
        for (index, window) in again.into_iter().enumerate() {
            let submitted = self.submit(window)?;
            self.in_flight.insert(index, submitted);
        }
        Ok(true)
    }

    /// What to decode in place of a window whose text may be wrong; nothing if its text stands.
    fn to_repeat(
        &self,
        window: &SpeechWindow,
        earlier_language: Option<String>,
        transcript: &WindowTranscript,
        may_be_lost: bool,
    ) -> Vec<SpeechWindow> {
        let (basis, latest) = (transcript.language_basis, &self.latest_language);
        if basis != LanguageBasis::Own && earlier_language != *latest {
            // The language changed while this window was in flight. Decoding it again makes the
            // text the same however many windows run at once.
            return vec![window.clone()];
        }
        let changed =
            transcript.language.as_ref().zip(latest.as_ref()).is_some_and(|(a, b)| a != b);
        if changed || basis == LanguageBasis::Doubted {
            // A change seldom comes just where a window starts, so each turn gets its own language.
            return Some(window.turns()).filter(|turns| turns.len() > 1).unwrap_or_default();
        }
        if may_be_lost {
            let parts = lost_speech::parts_to_repeat(window, &transcript.segments);
            if !parts.is_empty() {
                let (sample, parts) = (window.start, parts.len());
                tracing::debug!(sample, parts, "Hearing a window again, since speech got no words");
            }
            return parts;
        }
        let skipped = timeline::skipped_piece(window, transcript);
        skipped.map(|piece| window.split([piece.start, piece.end])).unwrap_or_default()
    }

    /// Whether another window may be submitted. Only one is in flight while the language is unknown,
    /// when each window depends on the last, and while all slots are taken. The last rule keeps a
    /// long recording from queueing ahead of a short one. A slot is left for live turns.
    fn has_room(&self) -> Result<bool> {
        let detecting =
            self.latest_language.is_none() && self.model.transcriber()?.detects_language;
        let alone = detecting || self.windows.is_sequential() || self.model.worker.is_full();
        let slots = self.model.plan.slots - usize::from(self.model.has_live_sessions());
        let windows = slots / self.options.beams();
        Ok(self.in_flight.len() < if alone { 1 } else { windows.max(1) })
    }

    fn submit(&self, window: SpeechWindow) -> Result<Submitted> {
        self.submit_after(self.model.transcriber()?.lead_in(window.samples.len()), window, None)
    }

    /// `mel` is the features of the lead-in and the window, if they have been made.
    fn submit_after(
        &self,
        lead_in: usize,
        window: SpeechWindow,
        mel: Option<Array2<f32>>,
    ) -> Result<Submitted> {
        let mut options = self.options.clone();
        let transcriber = self.model.transcriber()?;
        // Word times tell on which side of a splice the text belongs, and what speech got no text.
        options.word_timestamps |= !window.splices.is_empty() || transcriber.skips_speech;
        let job = TranscribeJob {
            mel: mel.unwrap_or_else(|| transcriber.mel_of(&window.samples_after(lead_in))),
            sample_count: lead_in + window.samples.len(),
            speech_end: window.speech.last().map(|speech| lead_in + speech.end),
            earlier_language: self.latest_language.clone(),
            options,
            warnings: self.warnings.clone(),
        };
        let job = self.model.worker.submit_window(job, self.submission.clone())?;
        Ok(Submitted { window, lead_in, earlier_language: self.latest_language.clone(), job })
    }

    fn accept(
        &mut self,
        window: &SpeechWindow,
        lead_in: usize,
        transcript: WindowTranscript,
    ) -> Result<()> {
        if transcript.cut_short {
            let message = "the text was cut short; raise `max_new_tokens`, or raise `max_seq_len`";
            self.warnings.add(WarningKind::CutShort.warning(message));
        }
        self.latest_language = transcript.language.or(self.latest_language.take());
        for mut segment in
            transcript.segments.into_iter().flat_map(|it| timeline::place(window, lead_in, it))
        {
            segment.language.clone_from(&self.latest_language);
            if let Some(code) = segment.language.clone() {
                *self.tokens_by_language.entry(code).or_default() += segment.tokens.len();
            }
            if !self.options.word_timestamps {
                segment.words.clear();
            }
            self.ready.push_back(segment);
        }
        self.cut_short |= transcript.cut_short;
        let resume_at = transcript.resume_at.filter(|sample| *sample > lead_in);
        if let Some(rest) = resume_at.and_then(|at| self.windows.resume(window, at - lead_in)) {
            let submitted = self.submit(rest)?;
            self.in_flight.push_front(submitted);
        }
        Ok(())
    }
}
