//! A request for a transcript. Each window of the recording is a job; several run at once, and their
//! segments come out in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tracing::Span;

use super::loaded::LoadedModel;
use super::request::JobHandle;
use super::support::normalize_options;
use super::timeline;
use super::window_reader::WindowReader;
use crate::audio::{Audio, SpeechWindow};
use crate::error::reject;
use crate::families::{Job, JobOutput, LanguageBasis, TranscribeJob, WindowTranscript};
use crate::options::TranscribeOptions;
use crate::text::{Segment, Transcript, joined};

/// Samples in one STFT frame. A shorter window has no spectrogram, and is skipped.
const SHORTEST_WINDOW: usize = 400;

/// The segments of a recording, in order, as they are recognised. Dropping it cancels the work.
pub struct Transcription {
    in_flight: VecDeque<Submitted>,
    ready: VecDeque<Segment>,
    windows: WindowReader,
    options: TranscribeOptions,
    /// The language that was given, or else the latest window's.
    latest_language: Option<String>,
    tokens_by_language: BTreeMap<String, usize>,
    cut_short: bool,
    failed: bool,
    /// The span that the request was made in. Its jobs carry it, whichever thread iterates.
    span: Span,
    // Dropped last, so that the jobs are cancelled before the model's thread is joined.
    model: Arc<LoadedModel>,
}

/// A window that the model is working on.
struct Submitted {
    window: SpeechWindow,
    earlier_language: Option<String>,
    job: JobHandle,
}

impl Transcription {
    pub(super) fn start(
        model: Arc<LoadedModel>,
        audio: Audio,
        mut options: TranscribeOptions,
    ) -> Result<Self> {
        let transcriber = model.transcriber()?;
        normalize_options(&mut options, transcriber, &model.name)?;
        Ok(Self {
            in_flight: VecDeque::new(),
            ready: VecDeque::new(),
            windows: WindowReader::open(audio, &model, &options)?,
            latest_language: options.language.clone(),
            tokens_by_language: BTreeMap::new(),
            options,
            cut_short: false,
            failed: false,
            span: Span::current(),
            model,
        })
    }

    /// The code of the language that most of the text so far is in, once one is known.
    pub fn language(&self) -> Option<&str> {
        let commonest = self.tokens_by_language.iter().max_by_key(|(_, tokens)| **tokens);
        commonest.map(|(code, _)| code.as_str()).or(self.latest_language.as_deref())
    }

    /// Whether some window so far reached a limit before the model ended it.
    pub fn cut_short(&self) -> bool {
        self.cut_short
    }

    /// Seconds of audio read so far: at the end, the recording's length.
    pub fn duration(&self) -> f64 {
        self.windows.seconds_read()
    }

    /// The seconds that the file's header claims.
    pub(crate) fn duration_hint(&self) -> Option<f64> {
        self.windows.duration_hint()
    }

    /// A transcript of these segments, with what is known so far.
    pub(crate) fn transcript_of(&self, segments: Vec<Segment>) -> Transcript {
        let (language, duration) = (self.language().map(String::from), self.duration());
        Transcript {
            text: joined(&segments),
            language,
            duration,
            segments,
            cut_short: self.cut_short,
        }
    }

    pub(super) fn into_transcript(mut self) -> crate::Result<Transcript> {
        let segments = self.by_ref().collect::<crate::Result<_>>()?;
        Ok(self.transcript_of(segments))
    }

    /// Reads audio and submits a window, or takes the oldest window's text. `false` when all is done.
    fn advance(&mut self) -> Result<bool> {
        self.check_cancel_and_length()?;
        let finished = self.in_flight.front().and_then(|oldest| oldest.job.poll());
        if finished.is_none() && self.has_room()? && !self.windows.is_exhausted() {
            if let Some(window) =
                self.windows.read()?.filter(|w| w.samples.len() >= SHORTEST_WINDOW)
            {
                let submitted = self.submit(window)?;
                self.in_flight.push_back(submitted);
            }
            return Ok(true);
        }
        let Some(Submitted { window, earlier_language, job }) = self.in_flight.pop_front() else {
            return Ok(false);
        };
        let Some(JobOutput::Transcript(transcript)) = finished.unwrap_or_else(|| job.wait())?
        else {
            bail!("the model gave no text for a window");
        };
        let again = self.to_repeat(&window, earlier_language, &transcript);
        if again.is_empty() {
            self.accept(&window, transcript)?;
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
        let skipped = timeline::skipped_piece(window, transcript);
        skipped.map(|piece| window.split([piece.start, piece.end])).unwrap_or_default()
    }

    fn check_cancel_and_length(&self) -> Result<()> {
        ensure!(!self.options.cancel.is_set(), "the request was cancelled");
        let seconds = self.duration().max(self.duration_hint().unwrap_or_default());
        if let Some(most) = self.options.max_seconds.filter(|most| seconds > *most) {
            reject!(InvalidInput, "the recording is longer than the limit of {most} s");
        }
        Ok(())
    }

    /// Whether another window may be submitted. Only one is in flight while the language is unknown,
    /// when each window depends on the last, and while all slots are taken. The last rule keeps a
    /// long recording from queueing ahead of a short one.
    fn has_room(&self) -> Result<bool> {
        let detecting = self.language().is_none() && self.model.transcriber()?.detects_language;
        let alone = detecting || self.windows.is_sequential() || self.model.worker.is_full();
        let windows = self.model.plan.slots / self.options.beams();
        Ok(self.in_flight.len() < if alone { 1 } else { windows.max(1) })
    }

    fn submit(&self, window: SpeechWindow) -> Result<Submitted> {
        let mut options = self.options.clone();
        // Word times tell on which side of a splice the text belongs.
        options.word_timestamps |= !window.splices.is_empty();
        let transcriber = self.model.transcriber()?;
        let lead_in = transcriber.lead_in(window.samples.len());
        let samples = [&vec![0.0; lead_in][..], &window.samples].concat();
        let job = TranscribeJob {
            mel: transcriber.mel_of(&samples),
            sample_count: samples.len(),
            speech_end: window.speech.last().map(|speech| lead_in + speech.end),
            earlier_language: self.latest_language.clone(),
            options,
        };
        let job = self.model.worker.submit(Job::Transcribe(job))?;
        Ok(Submitted { window, earlier_language: self.latest_language.clone(), job })
    }

    fn accept(&mut self, window: &SpeechWindow, transcript: WindowTranscript) -> Result<()> {
        self.latest_language = transcript.language.or(self.latest_language.take());
        let lead_in = self.model.transcriber()?.lead_in(window.samples.len());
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

impl Iterator for Transcription {
    type Item = crate::Result<Segment>;

    fn next(&mut self) -> Option<Self::Item> {
        let _entered = self.span.clone().entered();
        while self.ready.is_empty() && !self.failed {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    self.failed = true;
                    self.in_flight.clear();
                    return Some(Err(self.model.explain(error)));
                }
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
