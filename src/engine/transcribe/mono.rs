//! The transcript of one mono signal that is pushed to it: a file's, or a live turn's. Each of its
//! windows is a job; several run at once, and their segments come out in order. Nothing here waits.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use ndarray::Array2;

use super::doubts::{self, Doubt};
use super::rehearing::{Heard, Rehearing};
use super::timeline::{self, seconds};
use super::windowing::Windowing;
use crate::audio::SpeechWindow;
use crate::engine::inner::EngineInner;
use crate::engine::scheduler::jobs::{JobHandle, Priority, Submission};
use crate::families::{JobOutput, LanguageBasis, TranscribeJob, WindowTranscript};
use crate::options::TranscribeOptions;
use crate::text::Segment;
use crate::warning::{Warning, WarningKind, Warnings};

/// Samples in one STFT frame. A shorter window has no spectrogram, and is skipped.
const SHORTEST_WINDOW: usize = 400;

pub struct MonoTranscription {
    in_flight: VecDeque<Hearing>,
    ready: VecDeque<Segment>,
    /// The second at which the latest segment or word starts.
    latest_start: f64,
    windows: Windowing,
    options: TranscribeOptions,
    submission: Submission,
    /// The language that was given, or else the latest window's.
    latest_language: Option<String>,
    tokens_by_language: BTreeMap<String, usize>,
    cut_short: bool,
    warnings: Warnings,
    // Dropped last, so that the jobs are cancelled before the model's thread is joined.
    model: Arc<EngineInner>,
}

/// One window of the recording, from its first job until all its text is accepted.
#[derive(Default)]
struct Hearing {
    /// Text that stands, and waits only for the windows before it.
    settled: Vec<Heard>,
    /// Lasts while its parts are first in `jobs`.
    rehearing: Option<Rehearing>,
    jobs: VecDeque<Submitted>,
}

impl Hearing {
    /// The first sample whose text has not been accepted.
    fn start(&self) -> Option<u64> {
        let settled = self.settled.first().map(|heard| heard.window.start);
        let submitted = self.jobs.front().map(|job| job.window.start);
        settled.or(self.rehearing.as_ref().map(Rehearing::start)).or(submitted)
    }
}

/// A window, or a part of one, that the model is working on.
struct Submitted {
    window: SpeechWindow,
    /// The samples of silence that the model hears before it.
    lead_in: usize,
    earlier_language: Option<String>,
    part: Option<Part>,
    job: JobHandle,
}

/// Marks a window that belongs to the rehearing.
#[derive(Clone, Copy)]
struct Part {
    /// The least samples of silence that the model hears before it.
    lead_in: usize,
}

impl MonoTranscription {
    /// The options must have been normalized.
    pub fn new(
        model: Arc<EngineInner>,
        windows: Windowing,
        options: TranscribeOptions,
        submission: Submission,
        warnings: Warnings,
    ) -> Self {
        Self {
            in_flight: VecDeque::new(),
            ready: VecDeque::new(),
            latest_start: 0.0,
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
        self.jobs().for_each(|submitted| submitted.job.set_priority(priority));
    }

    fn jobs(&self) -> impl Iterator<Item = &Submitted> {
        self.in_flight.iter().flat_map(|hearing| &hearing.jobs)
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
        match (self.ready.front(), self.in_flight.iter().find_map(Hearing::start)) {
            (Some(segment), _) => segment.start,
            (None, Some(sample)) => seconds(sample),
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

    /// Takes a job's text, or submits a window. Says whether it could do either.
    pub fn advance(&mut self) -> Result<bool> {
        ensure!(!self.options.cancel.is_set(), "the request was cancelled");
        // A detected language passes from each window to the next. Other windows are independent, and
        // are heard again side by side, since one window's parts would leave a GPU nearly idle.
        let reviewable = if self.model.transcriber()?.detects_language { 1 } else { usize::MAX };
        let mut hearings = self.in_flight.iter().take(reviewable).enumerate();
        let finished = hearings.find_map(|(at, it)| Some((at, it.jobs.front()?.job.poll()?)));
        let Some((at, output)) = finished else {
            let next = if self.has_room()? { self.windows.take_window()? } else { None };
            let Some((window, mel)) = next else { return Ok(false) };
            if window.samples.len() >= SHORTEST_WINDOW {
                let jobs = [self.submit(window, mel, None)?].into();
                self.in_flight.push_back(Hearing { jobs, ..Hearing::default() });
            }
            return Ok(true);
        };
        let (Some(submitted), Some(JobOutput::Transcript(transcript))) =
            (self.in_flight[at].jobs.pop_front(), output?)
        else {
            bail!("the model gave no text for a window");
        };
        self.review(at, submitted, transcript)?;
        let hearing = &mut self.in_flight[at];
        let has_parts_left = hearing.jobs.front().is_some_and(|next| next.part.is_some());
        if let Some(rehearing) = hearing.rehearing.take_if(|_| !has_parts_left) {
            hearing.settled.extend(rehearing.better_account());
        }
        self.accept_settled();
        Ok(true)
    }

    /// Accepts the text that has no job left before it.
    fn accept_settled(&mut self) {
        while let Some(mut oldest) = self.in_flight.pop_front() {
            oldest.settled.drain(..).for_each(|heard| self.accept(heard));
            if !oldest.jobs.is_empty() {
                return self.in_flight.push_front(oldest);
            }
        }
    }

    /// Keeps the text of a job of the hearing `at`, or queues what is to be heard in its place.
    fn review(
        &mut self,
        at: usize,
        submitted: Submitted,
        mut transcript: WindowTranscript,
    ) -> Result<()> {
        let Submitted { mut window, lead_in, earlier_language, part, .. } = submitted;
        let (basis, latest) = (transcript.language_basis, &self.latest_language);
        if basis != LanguageBasis::Own && earlier_language != *latest {
            // The language changed while this window was in flight. Decoding it again makes the
            // text the same however many windows run at once.
            return self.submit_next(at, [window], part);
        }
        let changed =
            transcript.language.as_ref().zip(latest.as_ref()).is_some_and(|(a, b)| a != b);
        if part.is_none()
            && (changed || basis == LanguageBasis::Doubted)
            && let turns = window.turns()
            && turns.len() > 1
        {
            // A change seldom comes just where a window starts, so each turn gets its own language.
            return self.submit_next(at, turns, None);
        }
        // A part must be sure of another language to leave the one that the whole was given.
        self.latest_language = transcript.language.clone().or(self.latest_language.take());

        transcript.skip_lead_in(lead_in);
        if let Some(sample) = transcript.resume_at {
            let rest = self.windows.resume(&window, sample);
            self.submit_next(at, rest, part)?;
            window = window.part(0..sample.min(window.samples.len()));
        }
        let heard = Heard { window, transcript };
        let Hearing { settled, rehearing, .. } = &mut self.in_flight[at];
        // A partial will be replaced anyway, and a lead-in is the last resort.
        let is_last_try = self.submission.priority == Priority::Partial
            || lead_in > 0
            || heard.transcript.cut_short
            || rehearing.as_mut().is_some_and(Rehearing::count_part);
        let room = self.model.transcriber()?.window_samples;
        match ((!is_last_try).then(|| Doubt::of(&heard, room)).flatten(), rehearing) {
            (None, None) => settled.push(heard),
            (None, Some(rehearing)) => rehearing.add(heard),
            (Some(Doubt { parts, lead_in, lacks_words }), rehearing) => {
                let sample = heard.window.start;
                tracing::debug!(sample, parts = parts.len(), lacks_words, "Hearing a window again");
                rehearing.get_or_insert_with(|| Rehearing::new(heard, lacks_words));
                self.submit_next(at, parts, Some(Part { lead_in }))?;
            }
        }
        Ok(())
    }

    /// Queues windows ahead of the other jobs of the hearing `at`.
    fn submit_next(
        &mut self,
        at: usize,
        windows: impl IntoIterator<Item = SpeechWindow>,
        part: Option<Part>,
    ) -> Result<()> {
        for (index, window) in windows.into_iter().enumerate() {
            let submitted = self.submit(window, None, part)?;
            self.in_flight[at].jobs.insert(index, submitted);
        }
        Ok(())
    }

    /// Whether another window may be submitted. Only one is in flight while the language is unknown,
    /// when each window depends on the last, and while all slots are taken. The last rule keeps a
    /// long recording from queueing ahead of a short one. A slot is left for live turns. A window
    /// counts until its text is accepted, since it holds its audio until then.
    fn has_room(&self) -> Result<bool> {
        let detecting =
            self.latest_language.is_none() && self.model.transcriber()?.detects_language;
        let alone = detecting || self.windows.is_sequential() || self.model.worker.is_full();
        let slots = self.model.plan.slots - usize::from(self.model.has_live_sessions());
        let most = if alone { 1 } else { (slots / self.options.beams()).max(1) };
        Ok(self.jobs().count().max(self.in_flight.len()) < most)
    }

    /// `mel` is the features of the lead-in and the window, if they have been made.
    fn submit(
        &self,
        window: SpeechWindow,
        mel: Option<Array2<f32>>,
        part: Option<Part>,
    ) -> Result<Submitted> {
        let mut options = self.options.clone();
        let transcriber = self.model.transcriber()?;
        let lead_in =
            part.map_or(0, |part| part.lead_in).max(transcriber.lead_in(window.samples.len()));
        // Word times tell on which side of a splice the text belongs.
        options.word_timestamps |= !window.splices.is_empty();
        let job = TranscribeJob {
            mel: mel.unwrap_or_else(|| transcriber.mel_of(&window.samples_after(lead_in))),
            sample_count: lead_in + window.samples.len(),
            speech: window.speech.iter().map(|it| lead_in + it.start..lead_in + it.end).collect(),
            earlier_language: self.latest_language.clone(),
            options,
            warnings: self.warnings.clone(),
        };
        let job = self.model.worker.submit_window(job, self.submission.clone())?;
        let earlier_language = self.latest_language.clone();
        Ok(Submitted { window, lead_in, earlier_language, part, job })
    }

    fn accept(&mut self, heard: Heard) {
        let texts = heard.transcript.segments.iter().flat_map(|segment| segment.text.split(' '));
        for word in texts.filter(|word| word.contains(char::REPLACEMENT_CHARACTER)) {
            let topic = "the model can't write some letters, which are marked as missing";
            self.warnings.add_first(WarningKind::MissingLetter, topic, word);
        }
        if heard.transcript.cut_short {
            self.cut_short = true;
            let message = "the text was cut short; raise `max_new_tokens`, or raise `max_seq_len`";
            self.warnings.add(WarningKind::CutShort.warning(message));
        } else if let Some(Range { start, end }) = doubts::first_missed(&heard) {
            let span = format!("{:.1} s to {:.1} s", seconds(start), seconds(end));
            self.warnings.add_first(WarningKind::MissedSpeech, "some speech got no words", &span);
        }
        self.latest_language = heard.transcript.language.clone().or(self.latest_language.take());
        for mut segment in heard.placed() {
            self.latest_start = timeline::keep_in_order(&mut segment, self.latest_start);
            segment.language.clone_from(&self.latest_language);
            if let Some(code) = segment.language.clone() {
                *self.tokens_by_language.entry(code).or_default() += segment.tokens.len();
            }
            if !self.options.word_timestamps {
                segment.words.clear();
            }
            self.ready.push_back(segment);
        }
    }
}
