//! Decides when a live session's audio is transcribed, and what is said of it.
//!
//! Audio that is complete is transcribed in order, one pass at a time. While there is none, the open
//! turn gets a *draft*. A draft that starts in a pause becomes the turn's final pass if the pause
//! ends the turn. Any draft's text counts towards the partials.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::sync::Parker;

use super::event::{SessionEvent, TurnText};
use super::loan::Lender;
use super::pass::Pass;
use crate::audio::{Converter, SpeechWindow, TurnCut, TurnCutter};
use crate::engine::inner::{EngineInner, Recogniser};
use crate::engine::scheduler::jobs::{Priority, Submission};
use crate::engine::transcribe::timeline::seconds;
use crate::engine::transcribe::windowing;
use crate::families::ASR_SAMPLE_RATE;
use crate::options::{Cancel, LiveOptions, TranscribeOptions};
use crate::text::{Agreement, joiner, rest_after};

/// A model that takes longer windows still gives a final this often.
const LONGEST_WINDOW: usize = 30 * ASR_SAMPLE_RATE as usize;
/// No more audio is taken while this many turns, or parts of one, wait for the model.
const MOST_WAITING: usize = 4;
/// The least seconds of audio between the starts of two passes for partials.
const PARTIAL_INTERVAL: f64 = 0.5;
/// Audio that is this many seconds ahead of the clock is a recording, and goes ahead of no file.
const MOST_AHEAD: f64 = 30.0;
/// An open turn gives the model back once no speech has come for this long, on top of the silence
/// that would end it. Until then, its draft can become its final pass.
const STALLED: Duration = Duration::from_millis(1500);

pub enum Command {
    /// Samples and their rate.
    Audio(Vec<f32>, u32),
    Commit,
    Clear,
    Configure(Box<LiveOptions>),
}

pub struct Session {
    options: LiveOptions,
    converter: Converter,
    cutter: TurnCutter,
    /// The number of the turn that is open, or else of the next.
    turn: u64,
    began_at: Option<f64>,
    waiting: VecDeque<Complete>,
    draft: Option<Draft>,
    /// The second of audio before which no pass for partials starts.
    next_partial: f64,
    /// The turn whose text is being given: the oldest that has had no final.
    oldest: TurnProgress,
    language: Option<String>,
    started: Instant,
    /// When the open turn last had speech, or a draft at work.
    last_busy: Instant,
    parker: Parker,
    report: Box<dyn FnMut(SessionEvent) + Send>,
    // Dropped last, so that the jobs are cancelled before the model's thread is joined.
    lender: Lender,
}

/// Audio to which nothing can be added: a turn, or a full window of one.
struct Complete {
    turn: u64,
    windows: Vec<SpeechWindow>,
    pass: Option<Pass>,
    /// The seconds at which the turn began and ended, if this is its last audio.
    ends: Option<(f64, f64)>,
}

struct Draft {
    pass: Pass,
    /// For a draft that can still become the final pass: where the speech paused, and its audio.
    early: Option<(u64, Vec<SpeechWindow>)>,
    began: Instant,
    is_finished: bool,
}

#[derive(Default)]
struct TurnProgress {
    /// The text of the turn's earlier windows.
    settled: TurnText,
    failure: Option<crate::Error>,
    /// What the partials have said of those windows, which may differ from their text.
    said: String,
    /// What they have said of the audio since.
    agreement: Agreement,
}

impl Session {
    pub fn new(
        model: &Recogniser,
        lender: Lender,
        options: LiveOptions,
        parker: Parker,
        report: Box<dyn FnMut(SessionEvent) + Send>,
    ) -> Self {
        // Each turn has its own language anyway, so a brief pause need not end a window.
        let whole = TranscribeOptions { mixed_languages: false, ..options.transcribe.clone() };
        let windows = windowing::cutter(model, &whole, LONGEST_WINDOW);
        let mut cutter = TurnCutter::new(windows, options.turn_silence);
        cutter.set_threshold(options.speech_threshold);
        Self {
            cutter,
            options,
            converter: Converter::with_short_delay(ASR_SAMPLE_RATE),
            turn: 0,
            began_at: None,
            waiting: VecDeque::new(),
            draft: None,
            next_partial: 0.0,
            oldest: TurnProgress::default(),
            language: None,
            started: Instant::now(),
            last_busy: Instant::now(),
            parker,
            report,
            lender,
        }
    }

    /// Runs until the last final after `commands` close, or until it is cancelled.
    pub fn run(mut self, commands: &Receiver<Command>, cancel: &Cancel) {
        if let Err(error) = self.serve(commands, cancel) {
            (self.report)(SessionEvent::Failed(error.into()));
        }
    }

    fn serve(&mut self, commands: &Receiver<Command>, cancel: &Cancel) -> Result<()> {
        let mut is_open = true;
        while !cancel.is_set() {
            self.poll_waiting()?;
            let patience = self.hold_model()?;
            self.poll_draft();
            if !is_open && self.waiting.is_empty() {
                break;
            }
            match (is_open && self.waiting.len() < MOST_WAITING).then(|| commands.try_recv()) {
                Some(Ok(command)) => self.obey(command)?,
                Some(Err(TryRecvError::Disconnected)) => {
                    is_open = false;
                    self.commit(false)?;
                }
                // A draft starts only now, since audio that had already arrived would outdate it.
                Some(Err(TryRecvError::Empty)) if self.start_draft() => {}
                _ => self.parker.park_timeout(patience),
            }
        }
        Ok(())
    }

    /// Borrows the model for the open turn, or gives it back. Says how long that choice holds.
    fn hold_model(&mut self) -> Result<Duration> {
        if !self.waiting.is_empty() {
            return Ok(Duration::MAX);
        }
        if self.draft.as_ref().is_some_and(|draft| !draft.is_finished) {
            self.last_busy = Instant::now();
        }
        let patience = STALLED + self.options.turn_silence.unwrap_or_default();
        match patience.checked_sub(self.last_busy.elapsed()) {
            Some(left) if self.cutter.holds_speech() => self.lender.borrow().map(|_| left),
            _ => {
                self.draft = None;
                self.lender.give_back();
                Ok(Duration::MAX)
            }
        }
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Audio(samples, rate) => {
                let cuts = self.cutter.push(&self.converter.push(&samples, rate)?)?;
                cuts.into_iter().for_each(|cut| self.follow(cut));
                if self.cutter.paused_at().is_none() {
                    self.last_busy = Instant::now();
                }
            }
            Command::Commit => self.commit(true)?,
            Command::Clear => {
                let cuts = self.cutter.push(&self.converter.flush()?)?;
                cuts.into_iter().for_each(|cut| self.follow(cut));
                self.cutter.commit(false)?;
                self.waiting.retain(|complete| complete.turn != self.turn);
                if self.waiting.is_empty() {
                    self.oldest = TurnProgress::default();
                }
                (self.report)(SessionEvent::Cleared);
                (self.turn, self.began_at, self.draft) = (self.turn + 1, None, None);
            }
            Command::Configure(options) => {
                self.cutter.set_silence(options.turn_silence);
                self.cutter.set_threshold(options.speech_threshold);
                (self.options, self.draft) = (*options, None);
            }
        }
        Ok(())
    }

    fn commit(&mut self, must_answer: bool) -> Result<()> {
        let mut cuts = self.cutter.push(&self.converter.flush()?)?;
        cuts.extend(self.cutter.commit(must_answer)?);
        cuts.into_iter().for_each(|cut| self.follow(cut));
        Ok(())
    }

    fn follow(&mut self, cut: TurnCut) {
        let turn = self.turn;
        match cut {
            TurnCut::Began(sample) => {
                let at = seconds(sample);
                (self.began_at, self.next_partial) = (Some(at), at + 2.0 * PARTIAL_INTERVAL);
                (self.report)(SessionEvent::Began { turn, at });
            }
            TurnCut::Part(window) => {
                self.draft = None;
                let windows = vec![window];
                self.waiting.push_back(Complete { turn, windows, pass: None, ends: None });
            }
            TurnCut::Ended(windows, sample) => {
                let at = seconds(sample);
                let is_of_this_audio =
                    |draft: &Draft| draft.early.as_ref().is_some_and(|(_, its)| *its == windows);
                let mut pass = self.draft.take().filter(is_of_this_audio).map(|draft| draft.pass);
                pass.iter_mut().for_each(|pass| pass.set_priority(self.priority(Priority::Final)));
                let ends = Some((self.began_at.take().unwrap_or(at), at));
                self.waiting.push_back(Complete { turn, windows, pass, ends });
                self.turn += 1;
                (self.report)(SessionEvent::Ended { turn, at });
            }
        }
    }

    /// Moves the complete audio on, oldest first, as far as can be done without waiting for a pass.
    fn poll_waiting(&mut self) -> Result<()> {
        while let Some(mut oldest) = self.waiting.pop_front() {
            let model = self.lender.borrow()?;
            let start = || self.pass(&model, std::mem::take(&mut oldest.windows), Priority::Final);
            match oldest.pass.get_or_insert_with(start).poll() {
                Ok(None) => {
                    self.waiting.push_front(oldest);
                    break;
                }
                Ok(Some(text)) => {
                    self.language = text.language.clone().or(self.language.take());
                    self.oldest.settle(text);
                }
                Err(error) => self.oldest.failure = Some(model.explain(error)),
            }
            // Callers who wait for the model now get it before this one's next audio.
            drop((oldest.pass, model));
            self.lender.give_back();
            match oldest.ends {
                Some(span) => {
                    let text = std::mem::take(&mut self.oldest).finish(span);
                    (self.report)(SessionEvent::Final { turn: oldest.turn, text });
                }
                None => self.report_partial(oldest.turn, self.oldest.settled.end),
            }
        }
        Ok(())
    }

    fn poll_draft(&mut self) {
        let Some(mut draft) = self.draft.take() else { return };
        let paused_at = self.cutter.paused_at();
        if draft.early.take_if(|(at, _)| Some(*at) != paused_at).is_some() {
            // The speech has resumed, so this is no final. It may still serve the partials.
            let is_crowded = |model: &Arc<EngineInner>| model.worker.activity().waiting > 0;
            if !self.options.partials || self.lender.model().is_some_and(is_crowded) {
                return;
            }
            draft.pass.set_priority(Priority::Partial);
        }
        if !draft.is_finished {
            let polled = draft.pass.poll();
            draft.is_finished = !matches!(polled, Ok(None));
            match polled {
                Ok(None) => {}
                Ok(Some(heard)) if self.oldest.agreement.add(&heard.text) => {
                    self.report_partial(self.turn, heard.end);
                }
                Ok(Some(_)) => {}
                // It was shed. Or else the final pass will meet the same fault, and report it.
                Err(_) => draft.early.iter_mut().for_each(|(_, windows)| windows.clear()),
            }
            // The model rests for half as long as it worked.
            let rested = self.now() + draft.began.elapsed().as_secs_f64() / 2.0;
            if draft.is_finished {
                self.next_partial = self.next_partial.max(rested);
            }
        }
        self.draft = (!draft.is_finished || draft.early.is_some()).then_some(draft);
    }

    /// Says whether one was due.
    fn start_draft(&mut self) -> bool {
        let is_open = self.waiting.is_empty() && self.cutter.holds_speech();
        let Some(model) = self.lender.model().filter(|_| is_open) else { return false };
        let (early, priority) = match (self.cutter.paused_at(), &self.draft) {
            (Some(at), None | Some(Draft { early: None, .. })) => (Some(at), Priority::Early),
            (None, None) if self.is_partial_due(model) => (None, Priority::Partial),
            _ => return false,
        };
        // The last draft stops first, so that the model is free by the time that the mel is made.
        self.draft = None;
        self.next_partial = self.now() + PARTIAL_INTERVAL;
        let windows = self.cutter.peek();
        let early = early.map(|at| (at, windows.clone()));
        let pass = self.pass(model, windows, priority);
        self.draft = Some(Draft { pass, early, began: Instant::now(), is_finished: false });
        true
    }

    fn is_partial_due(&self, model: &EngineInner) -> bool {
        self.options.partials
            && self.now() >= self.next_partial
            && !self.is_recording()
            && model.worker.has_time_to_spare()
    }

    fn pass(
        &self,
        model: &Arc<EngineInner>,
        windows: Vec<SpeechWindow>,
        priority: Priority,
    ) -> Pass {
        let mut options = self.options.transcribe.clone();
        if priority == Priority::Partial {
            // One greedy attempt. Agreement weeds out what a retry or a beam would have mended.
            (options.beam_size, options.word_timestamps) = (None, false);
            options.decoding.temperature = Some(0.0);
        }
        let submission = Submission {
            priority: self.priority(priority),
            reader: self.parker.unparker().clone(),
        };
        Pass::new(model, windows, options, self.language.clone(), submission)
    }

    fn priority(&self, wanted: Priority) -> Priority {
        if self.is_recording() { wanted.min(Priority::Normal) } else { wanted }
    }

    fn is_recording(&self) -> bool {
        Duration::from_secs_f64((self.now() - MOST_AHEAD).max(0.0)) > self.started.elapsed()
    }

    /// In seconds of audio.
    fn now(&self) -> f64 {
        seconds(self.cutter.position())
    }

    fn report_partial(&mut self, turn: u64, end: f64) {
        let TurnProgress { settled, said, agreement, .. } = &self.oldest;
        let text = [said, joiner(said, agreement.text()), agreement.text()].concat();
        if self.options.partials && !text.is_empty() {
            let start = if said.is_empty() { self.began_at.unwrap_or(end) } else { settled.start };
            let language = self.language.clone();
            let text =
                TurnText { text, start, end: end.max(start), language, ..TurnText::default() };
            (self.report)(SessionEvent::Partial { turn, text });
        }
    }
}

impl TurnProgress {
    /// Adds the text of the turn's next windows.
    fn settle(&mut self, next: TurnText) {
        let agreement = std::mem::take(&mut self.agreement);
        let said = [agreement.text(), rest_after(agreement.text(), &next.text)].concat();
        self.said.extend([joiner(&self.said, &said), &said]);

        let settled = &mut self.settled;
        (settled.language, settled.cut_short) = (next.language, settled.cut_short | next.cut_short);
        for warning in next.warnings {
            settled.warnings.extend((!settled.warnings.contains(&warning)).then_some(warning));
        }
        if !next.text.is_empty() {
            let start = if settled.text.is_empty() { next.start } else { settled.start };
            (settled.start, settled.end) = (start, next.end);
            settled.text.extend([joiner(&settled.text, &next.text), &next.text]);
            settled.words.extend(next.words);
        }
    }

    /// A turn with no words has the times of its sound.
    fn finish(mut self, sound: (f64, f64)) -> crate::Result<TurnText> {
        if self.settled.text.is_empty() {
            (self.settled.start, self.settled.end) = sound;
        }
        self.failure.map_or(Ok(self.settled), Err)
    }
}
