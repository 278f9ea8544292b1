//! A request for a transcript. Each window of the recording is a job; several run at once, and their
//! segments come out in order.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tracing::Span;

use super::loaded::LoadedModel;
use super::request::JobHandle;
use super::window_reader::WindowReader;
use crate::audio::{Audio, SpeechWindow};
use crate::error::reject;
use crate::families::{
    ASR_SAMPLE_RATE, Job, JobOutput, TranscribeJob, Transcriber, WindowTranscript,
};
use crate::options::TranscribeOptions;
use crate::text::{Segment, Transcript, joined};

/// Samples in one STFT frame. A shorter window has no spectrogram, and is skipped.
const SHORTEST_WINDOW: usize = 400;

/// The segments of a recording, in order, as they are recognised. Dropping it cancels the work.
pub struct Transcription {
    in_flight: VecDeque<(SpeechWindow, JobHandle)>,
    ready: VecDeque<Segment>,
    windows: WindowReader,
    options: TranscribeOptions,
    cut_short: bool,
    failed: bool,
    /// The span that the request was made in. Its jobs carry it, whichever thread iterates.
    span: Span,
    // Dropped last, so that the jobs are cancelled before the model's thread is joined.
    model: Arc<LoadedModel>,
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
            windows: WindowReader::open(audio, transcriber, !options.no_vad)?,
            options,
            cut_short: false,
            failed: false,
            span: Span::current(),
            model,
        })
    }

    /// The language's code, once it is known.
    pub fn language(&self) -> Option<&str> {
        self.options.language.as_deref()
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
        let (language, duration) = (self.options.language.clone(), self.duration());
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
        let finished = self.in_flight.front().and_then(|(_, job)| job.poll());
        if finished.is_none() && self.has_room()? && !self.windows.is_exhausted() {
            if let Some(window) =
                self.windows.read()?.filter(|w| w.samples.len() >= SHORTEST_WINDOW)
            {
                let submitted = self.submit(window)?;
                self.in_flight.push_back(submitted);
            }
            return Ok(true);
        }
        let Some((window, job)) = self.in_flight.pop_front() else { return Ok(false) };
        let Some(JobOutput::Transcript(transcript)) = finished.unwrap_or_else(|| job.wait())?
        else {
            bail!("the model gave no text for a window");
        };
        self.accept(&window, transcript)?;
        Ok(true)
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

    fn submit(&self, window: SpeechWindow) -> Result<(SpeechWindow, JobHandle)> {
        let job = TranscribeJob {
            mel: self.model.transcriber()?.mel_of(&window.samples),
            sample_count: window.samples.len(),
            speech_end: window.speech.last().map(|speech| speech.end),
            options: self.options.clone(),
        };
        Ok((window, self.model.worker.submit(Job::Transcribe(job))?))
    }

    fn accept(&mut self, window: &SpeechWindow, transcript: WindowTranscript) -> Result<()> {
        self.options.language = self.options.language.take().or(transcript.language);
        for mut segment in transcript.segments {
            segment.language.clone_from(&self.options.language);
            segment.seek = window.start * 100 / u64::from(ASR_SAMPLE_RATE);
            (segment.start, segment.end) = recording_times(window, segment.start, segment.end);
            for word in &mut segment.words {
                (word.start, word.end) = recording_times(window, word.start, word.end);
            }
            segment.start = segment.words.first().map_or(segment.start, |word| word.start);
            self.ready.push_back(segment);
        }
        self.cut_short |= transcript.cut_short;
        if let Some(rest) =
            transcript.resume_at.and_then(|sample| self.windows.resume(window, sample))
        {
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

/// Turns times in a window into times in the recording. Models count the pause before some text as
/// part of it, so the start moves up to where speech was detected.
fn recording_times(window: &SpeechWindow, start: f64, end: f64) -> (f64, f64) {
    let rate = f64::from(ASR_SAMPLE_RATE);
    let [start, end] =
        [start, end].map(|time| ((time * rate).round() as usize).min(window.samples.len()));
    let seconds = |sample: usize| (window.start + sample as u64) as f64 / rate;
    (seconds(window.onset(start..end).unwrap_or(start)), seconds(end))
}

/// Refuses options that the model doesn't support, and turns the language into the model's code.
pub(super) fn normalize_options(
    options: &mut TranscribeOptions,
    transcriber: &Transcriber,
    model: &str,
) -> Result<()> {
    options.check()?;
    let features = [
        (options.translate && !transcriber.translates, "translate"),
        (options.prompt.is_some() && !transcriber.takes_prompt, "take a prompt"),
        (options.word_timestamps && !transcriber.times_words, "give word timestamps"),
        (options.beams().get() > 1 && !transcriber.searches_beams, "search with beams"),
    ];
    if let Some((_, feature)) = features.iter().find(|(missing, _)| *missing) {
        reject!(Unsupported, "{model} can't {feature}; a multilingual Whisper model can");
    }
    // `en-US` and `EN` both mean `en`.
    let code =
        |asked: &str| asked.trim().split(['-', '_']).next().unwrap_or_default().to_lowercase();
    let language = options.language.as_deref().map(code);
    options.language = language.filter(|code| !code.is_empty() && code != "auto");
    let known = &transcriber.languages;
    if let Some(code) =
        options.language.as_ref().filter(|c| !known.is_empty() && !known.contains(c))
    {
        reject!(
            InvalidInput,
            "{model} has no language {code:?}; its codes are {}",
            known.join(", ")
        );
    }
    // A model that takes no language accepts any well-formed code, and repeats it in the transcript.
    let is_code =
        |code: &str| matches!(code.len(), 2 | 3) && code.bytes().all(|c| c.is_ascii_lowercase());
    if let Some(code) = options.language.as_ref().filter(|c| known.is_empty() && !is_code(c)) {
        reject!(InvalidInput, "{code:?} is not a language's code; give 2 or 3 letters, such as en");
    }
    Ok(())
}
