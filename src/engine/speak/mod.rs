//! A request for speech: its text goes to the model piece by piece, and the audio gets its pauses,
//! its speed and its captions.

mod captions;
mod codes;
mod output;
pub mod pushed_text;
mod script;
mod source;
mod utterances;

use std::sync::Arc;

use anyhow::{Context, Result};
use tracing::Span;
use voxlet_numerics::sampler::ensure_finite;

use self::captions::Captions;
use self::codes::Codes;
use self::script::Script;
pub use self::script::TextSource;
use self::source::Source;
use self::utterances::Utterances;
use super::Engine;
use super::inner::EngineInner;
use crate::audio::{SilencePadder, Stretcher};
use crate::error::reject;
use crate::families::{Carryover, Voicing};
use crate::options::SpeakOptions;
use crate::store::Voice;
use crate::text::{self, Segment, Style, Transcript, find_language, primary_language};
use crate::warning::{Warning, WarningKind, Warnings};

const GIVEN_BACK: &str = "the speech has given its model back";

/// Mono samples from -1 to 1, block by block as they are made. Dropping it cancels the work.
pub struct Speech {
    script: Script,
    /// Whether the model has a job of pieces that are still to be spoken.
    has_job: bool,
    /// The most pieces in one job, and the number that have been in jobs.
    job_pieces: usize,
    pieces_taken: usize,
    /// Whether the next job may be submitted.
    is_cued: bool,
    padder: SilencePadder,
    /// The seconds of silence after each of the job's pieces that is still to end.
    pauses: std::vec::IntoIter<f32>,
    /// Time-stretches the audio, for a family that can't set the speed itself.
    stretcher: Option<Stretcher>,
    /// The samples that a second of the output has before any stretching.
    samples_per_second: f32,
    sample_rate: u32,
    /// The samples that have been given.
    length: usize,
    captions: Option<Captions>,
    cut_short: bool,
    /// Whether a failure has lost some of the samples, so that the rest would be no whole file.
    has_lost_audio: bool,
    options: SpeakOptions,
    carryover: Carryover,
    warnings: Warnings,
    /// The span that the request was made in. Rendering runs in it, whichever thread iterates.
    span: Span,
    held: Option<HeldModel>,
}

/// All of a speech that keeps its model in memory.
struct HeldModel {
    source: Box<dyn Source>,
    // Dropped last, so that the work is cancelled before the model's thread is joined.
    model: Arc<EngineInner>,
}

pub enum SpeechProgress {
    /// Never empty.
    Audio(Vec<f32>),
    /// A job has been spoken, and the next one follows [`Speech::wait_for_text`].
    NeedsText,
    Ended,
}

impl Speech {
    pub(super) fn start(
        model: &Arc<EngineInner>,
        text: TextSource<'_>,
        mut options: SpeakOptions,
        job_pieces: usize,
    ) -> Result<Self> {
        let (is_whole, warnings) = (matches!(text, TextSource::Whole(_)), Warnings::default());
        // The text is refused before a voice is encoded for it.
        let script = Script::new(text, &check(model, &options)?, &options, &warnings)?;
        options.decoding.seed.get_or_insert_with(rand::random);
        let synthesizer = model.synthesizer()?;
        let sample_rate = synthesizer.sample_rate();
        let speed = options.speed.filter(|speed| *speed != 1.0 && !synthesizer.sets_speed(*speed));
        let samples_per_second = sample_rate as f32 * speed.unwrap_or(1.0);
        let mut speech = Self {
            script,
            has_job: false,
            job_pieces,
            pieces_taken: 0,
            is_cued: false,
            padder: SilencePadder::default(),
            pauses: Vec::new().into_iter(),
            stretcher: speed.map(|speed| Stretcher::new(sample_rate, speed)),
            samples_per_second,
            sample_rate,
            length: 0,
            captions: options.captions.then(|| Captions::new(samples_per_second)),
            cut_short: false,
            has_lost_audio: false,
            options,
            carryover: Carryover::default(),
            warnings,
            span: Span::current(),
            held: None,
        };
        speech.hold(model)?;
        speech.warnings.extend(speech.options.voice.iter().flat_map(Voice::warnings));
        if is_whole {
            speech.submit()?;
        }
        Ok(speech)
    }

    /// Samples in a second.
    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// Whether some piece of the text so far reached a limit before the model ended it.
    pub fn cut_short(&self) -> bool {
        self.cut_short
    }

    /// What the speech so far lacks, and what was left out of its text or its voice.
    pub fn warnings(&self) -> Vec<Warning> {
        // With `ignore_end`, the caller asked for the limit to be reached.
        let cut_short = (self.cut_short && !self.options.decoding.ignore_end).then(|| {
            WarningKind::CutShort
                .warning("The speech was cut short; raise `max_new_tokens`, or raise `max_seq_len`")
        });
        self.warnings.to_vec().into_iter().chain(cut_short).collect()
    }

    /// The sentences that have been spoken so far, as they were written, if the options asked for
    /// [captions](SpeakOptions::captions). Kokoro and Piper also time each word.
    pub fn captions(&self) -> &[Segment] {
        self.captions.as_ref().map_or(&[], |captions| &captions.segments)
    }

    /// The [captions](Self::captions) so far, as a transcript of the speech.
    pub fn transcript(&self) -> Transcript {
        Transcript {
            text: text::joined(self.captions()),
            language: self.options.language.as_deref().map(primary_language),
            duration: self.length as f64 / f64::from(self.sample_rate),
            segments: self.captions().to_vec(),
            speaker_turns: Vec::new(),
            cut_short: self.cut_short,
            warnings: self.warnings(),
        }
    }

    /// The seconds of silence that pauses have added so far, before any stretching.
    pub(crate) fn added_silence(&self) -> f64 {
        self.padder.added as f64 / f64::from(self.sample_rate)
    }

    /// Like [`Iterator::next`], but doesn't wait for text.
    pub(crate) fn advance(&mut self) -> crate::Result<SpeechProgress> {
        let _entered = self.span.clone().entered();
        self.next_block().map_err(|error| {
            (self.has_job, self.script, self.stretcher) = (false, Script::default(), None);
            self.has_lost_audio = true;
            match self.held.take() {
                Some(held) => held.model.explain(error),
                None => error.into(),
            }
        })
    }

    /// Waits until [`Self::advance`] can go on, and says whether the model will have work.
    pub(crate) fn wait_for_text(&mut self) -> bool {
        self.is_cued = true;
        self.span.in_scope(|| self.script.has_words(true))
    }

    /// Whether the next job's words are here already.
    pub(crate) fn has_words(&mut self) -> bool {
        self.span.in_scope(|| self.script.has_words(false))
    }

    /// Lets go of the model between two jobs. Pauses and the text's end need none.
    pub(crate) fn give_back(&mut self) {
        self.held = None;
    }

    /// Takes the same model again, which may have been reloaded since.
    pub(crate) fn resume(&mut self, engine: &Engine) -> Result<()> {
        self.hold(&engine.0)
    }

    fn hold(&mut self, model: &Arc<EngineInner>) -> Result<()> {
        let (options, synthesizer) = (&self.options, model.synthesizer()?);
        let begun = synthesizer.begin(options, &self.warnings);
        let source: Box<dyn Source> = match begun.map_err(|error| model.explain(error))? {
            Voicing::Codes(references, renderer) => {
                Box::new(Codes::new(references, renderer, options, &self.carryover))
            }
            Voicing::OnePass(pronouncer) => {
                // A pass takes only a sentence, so even raw text is split.
                if options.raw_text && self.pieces_taken == 0 {
                    self.script.split_raw_text(synthesizer.style(options).max_chars)?;
                }
                Box::new(Utterances::new(pronouncer, options, self.pieces_taken))
            }
        };
        self.held = Some(HeldModel { source, model: Arc::clone(model) });
        Ok(())
    }

    fn next_block(&mut self) -> Result<SpeechProgress> {
        loop {
            let mut samples = if self.has_job {
                self.speak_on()?
            } else if !self.script.is_over() {
                if !std::mem::take(&mut self.is_cued) {
                    return Ok(SpeechProgress::NeedsText);
                }
                self.submit()?;
                // With no words, the text is only a pause.
                if self.has_job { Vec::new() } else { self.padder.flush() }
            } else {
                let Some(stretcher) = self.stretcher.take() else {
                    return Ok(SpeechProgress::Ended);
                };
                stretcher.finish()
            };
            if let Some(stretcher) = &mut self.stretcher {
                samples = stretcher.push(&samples);
            }
            if !samples.is_empty() {
                self.length += samples.len();
                return Ok(SpeechProgress::Audio(samples));
            }
        }
    }

    fn submit(&mut self) -> Result<()> {
        let (pieces, pauses) = self.script.take(self.job_pieces)?;
        self.pauses = pauses.into_iter();
        self.open_next_pause();
        if !pieces.is_empty() {
            let HeldModel { source, model } = self.held.as_mut().context(GIVEN_BACK)?;
            let synthesizer = model.synthesizer()?;
            pieces.iter().for_each(|piece| synthesizer.check_text(&piece.text, &self.warnings));
            self.pieces_taken += pieces.len();
            self.captions.iter_mut().for_each(|captions| captions.expect(&pieces));
            source.start(model, pieces)?;
            self.has_job = true;
        }
        Ok(())
    }

    fn open_next_pause(&mut self) {
        let seconds = self.pauses.next().unwrap_or_default();
        self.padder.pause((seconds * self.samples_per_second) as usize);
    }

    /// Waits for the job's next audio, and adds what the pause before it lacks.
    fn speak_on(&mut self) -> Result<Vec<f32>> {
        let HeldModel { source, model } = self.held.as_mut().context(GIVEN_BACK)?;
        let Some(block) = source.next(model)? else {
            self.has_job = false;
            return Ok(self.padder.flush());
        };
        ensure_finite(&block.samples)?;
        self.cut_short |= block.cut_short;
        self.captions.iter_mut().for_each(|captions| captions.hear(&block));
        let mut samples = self.padder.push(&block.samples);
        if block.ends_piece {
            samples.extend(self.padder.flush());
            self.captions.iter_mut().for_each(|captions| captions.end_piece(self.padder.added));
            self.open_next_pause();
        }
        Ok(samples)
    }
}

impl Iterator for Speech {
    type Item = crate::Result<Vec<f32>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.advance() {
                Ok(SpeechProgress::Audio(samples)) => return Some(Ok(samples)),
                Ok(SpeechProgress::NeedsText) => _ = self.wait_for_text(),
                Ok(SpeechProgress::Ended) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

/// Refuses options that the model can't follow. Gives its style of text.
fn check(model: &EngineInner, options: &SpeakOptions) -> Result<Style> {
    options.check()?;
    let (synthesizer, name) = (model.synthesizer()?, &model.name);
    if options.voice.is_some() && !synthesizer.clones() {
        reject!(Unsupported, "{name} can't clone a voice; gpa-v1.5 and s2-pro can");
    }
    if let Some(asked) = options.speaker.as_ref().filter(|_| synthesizer.clones()) {
        reject!(NotFound, "{name} has no speaker {asked:?} of its own; give it a voice to clone");
    }
    if options.speaker_file.is_some() && !synthesizer.mixes_speakers() {
        reject!(Unsupported, "{name} can't read a speaker from a file; kokoro-82m can");
    }
    if let Some(asked) = options.language.as_deref() {
        let known = synthesizer.languages();
        if !known.is_empty() && find_language(&primary_language(asked), &known).is_none() {
            reject!(Unsupported, "{name} can't speak {asked:?}; it speaks {}", known.join(", "));
        }
    }
    Ok(synthesizer.style(options))
}

#[cfg(test)]
mod tests;
