//! A request for speech. The model's thread gives codes, and the caller's turns them into audio.

pub mod pushed_text;
mod script;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tracing::Span;

use self::script::Script;
pub use self::script::TextSource;
use super::Engine;
use super::inner::EngineInner;
use super::scheduler::jobs::JobHandle;
use crate::audio::{AudioFile, AudioFormat, SilencePadder, Stretcher};
use crate::error::{ErrorKind, reject};
use crate::families::{Carryover, EncodedReference, Job, JobOutput, Renderer, SpeakJob};
use crate::options::SpeakOptions;
use crate::sampler::ensure_finite;
use crate::store::Voice;
use crate::text::Style;
use crate::warning::{Warning, WarningKind, Warnings};

/// The most outputs that are rendered together for a reader who has fallen behind. It bounds the
/// size of a block.
const MAX_BATCHED_OUTPUTS: usize = 256;
const GIVEN_BACK: &str = "the speech has given its model back";

/// Mono samples from -1 to 1, block by block as they are made. Dropping it cancels the work.
pub struct Speech {
    /// `None` once the text so far has been spoken.
    job: Option<JobHandle>,
    script: Script,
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
    cut_short: bool,
    options: SpeakOptions,
    carryover: Carryover,
    warnings: Warnings,
    /// The span that the request was made in. Rendering runs in it, whichever thread iterates.
    span: Span,
    // Dropped last, so that the job is cancelled before the model's thread is joined.
    held: Option<HeldModel>,
}

/// All of a speech that keeps its model in memory.
struct HeldModel {
    references: Vec<EncodedReference>,
    renderer: Box<dyn Renderer>,
    model: Arc<EngineInner>,
}

impl HeldModel {
    fn new(model: &Arc<EngineInner>, options: &SpeakOptions, warnings: &Warnings) -> Result<Self> {
        let begun = model.synthesizer()?.begin(options, warnings);
        let (references, renderer) = begun.map_err(|error| model.explain(error))?;
        Ok(Self { references, renderer, model: Arc::clone(model) })
    }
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
        let held = Some(HeldModel::new(model, &options, &warnings)?);
        warnings.extend(options.voice.iter().flat_map(Voice::warnings));
        let mut speech = Self {
            job: None,
            script,
            job_pieces,
            pieces_taken: 0,
            is_cued: false,
            padder: SilencePadder::default(),
            pauses: Vec::new().into_iter(),
            stretcher: speed.map(|speed| Stretcher::new(sample_rate, speed)),
            samples_per_second: sample_rate as f32 * speed.unwrap_or(1.0),
            sample_rate,
            cut_short: false,
            options,
            carryover: Carryover::default(),
            warnings,
            span: Span::current(),
            held,
        };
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

    /// The seconds of silence that pauses have added so far, before any stretching.
    pub(crate) fn added_silence(&self) -> f64 {
        self.padder.added as f64 / f64::from(self.sample_rate)
    }

    /// Writes the rest of the speech to a `.wav`, `.flac`, `.mp3`, `.opus` or `.pcm` file, which
    /// appears only once it is complete.
    pub fn save(&mut self, path: impl AsRef<Path>) -> crate::Result<()> {
        let path = path.as_ref();
        let format = format_of(path).ok_or_else(|| {
            let name = path.display();
            ErrorKind::InvalidInput
                .error(format!("{name} should end in .wav, .flac, .mp3, .opus or .pcm"))
        })?;
        let mut file = AudioFile::create(path, format, self.sample_rate, None)?;
        for block in self {
            file.write(&block?)?;
        }
        Ok(file.finish()?)
    }

    /// Like [`Iterator::next`], but doesn't wait for text.
    pub(crate) fn advance(&mut self) -> crate::Result<SpeechProgress> {
        let _entered = self.span.clone().entered();
        self.next_block().map_err(|error| {
            (self.job, self.script, self.stretcher) = (None, Script::default(), None);
            match &self.held {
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
        let held = self.held.insert(HeldModel::new(&engine.0, &self.options, &self.warnings)?);
        held.renderer.skip(self.pieces_taken);
        Ok(())
    }

    fn next_block(&mut self) -> Result<SpeechProgress> {
        loop {
            let mut samples = if let Some(job) = self.job.take() {
                self.render(job)?
            } else if !self.script.is_over() {
                if !std::mem::take(&mut self.is_cued) {
                    return Ok(SpeechProgress::NeedsText);
                }
                self.submit()?;
                // With no words, the text is only a pause.
                if self.job.is_some() { Vec::new() } else { self.padder.flush() }
            } else {
                let last = self.stretcher.take().map(Stretcher::finish).filter(|it| !it.is_empty());
                return Ok(last.map_or(SpeechProgress::Ended, SpeechProgress::Audio));
            };
            if let Some(stretcher) = &mut self.stretcher {
                samples = stretcher.push(&samples);
            }
            if !samples.is_empty() {
                return Ok(SpeechProgress::Audio(samples));
            }
        }
    }

    fn submit(&mut self) -> Result<()> {
        let (pieces, pauses) = self.script.take(self.job_pieces)?;
        self.pauses = pauses.into_iter();
        self.open_next_pause();
        if !pieces.is_empty() {
            let HeldModel { references, model, .. } = self.held.as_ref().context(GIVEN_BACK)?;
            let synthesizer = model.synthesizer()?;
            pieces.iter().for_each(|piece| synthesizer.check_text(&piece.text, &self.warnings));
            self.pieces_taken += pieces.len();
            let (references, options) = (references.clone(), self.options.clone());
            let job = SpeakJob { pieces, references, options, carryover: self.carryover.clone() };
            self.job = Some(model.worker.submit(Job::Speak(job))?);
        }
        Ok(())
    }

    fn open_next_pause(&mut self) {
        let seconds = self.pauses.next().unwrap_or_default();
        self.padder.pause((seconds * self.samples_per_second) as usize);
    }

    /// Waits for codes, and renders them with any others that have arrived.
    fn render(&mut self, job: JobHandle) -> Result<Vec<f32>> {
        let HeldModel { renderer, model, .. } = self.held.as_mut().context(GIVEN_BACK)?;
        let (mut codes, mut finished) = (Vec::new(), false);
        let mut piece_ended = renderer.is_ending();
        let arrived = std::iter::once_with(|| job.wait()).chain(std::iter::from_fn(|| job.poll()));
        for output in arrived.take(if piece_ended { 0 } else { MAX_BATCHED_OUTPUTS }) {
            match output? {
                Some(JobOutput::Codes(more)) => codes.extend(more),
                Some(JobOutput::PieceEnd { cut_short }) => {
                    self.cut_short |= cut_short;
                    piece_ended = true;
                }
                Some(JobOutput::Transcript(_)) => bail!("the model gave text instead of speech"),
                None => finished = true,
            }
            if piece_ended || finished {
                break;
            }
        }
        let mut samples = if codes.is_empty() { Vec::new() } else { renderer.push(&codes)? };
        if piece_ended {
            samples.extend(renderer.end_piece()?);
            piece_ended = !renderer.is_ending();
        }
        if let Some(took) = renderer.take_run_time() {
            let plays = Duration::from_secs(samples.len() as u64) / self.sample_rate;
            model.vitals.record_utterance(plays, took);
        }
        ensure_finite(&samples)?;
        samples = self.padder.push(&samples);
        if piece_ended || finished {
            samples.extend(self.padder.flush());
            self.open_next_pause();
        }
        self.job = (!finished).then_some(job);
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
    Ok(synthesizer.style(options))
}

fn format_of(path: &Path) -> Option<AudioFormat> {
    AudioFormat::from_extension(path.extension()?.to_str()?)
}

#[cfg(test)]
mod tests;
