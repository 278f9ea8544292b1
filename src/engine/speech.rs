//! A request for speech. The model's thread gives codes, and the caller's turns them into audio.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use tracing::Span;

use super::loaded::LoadedModel;
use super::request::JobHandle;
use crate::audio::{AudioFile, AudioFormat, SilencePadder, Stretcher};
use crate::error::{ErrorKind, reject};
use crate::families::{Job, JobOutput, Renderer, SpeakJob};
use crate::options::SpeakOptions;
use crate::sampler::ensure_finite;
use crate::text::{self, PreparedText, Warnings};

/// The most outputs that are rendered together for a reader who has fallen behind. It bounds the
/// size of a block.
const MAX_BATCHED_OUTPUTS: usize = 256;

/// Mono samples from -1 to 1, block by block as they are made. Dropping it cancels the work.
pub struct Speech {
    /// `None` once the job is over.
    job: Option<JobHandle>,
    renderer: Box<dyn Renderer>,
    padder: SilencePadder,
    /// The samples of silence after each piece that is still to end, before any stretching.
    pauses: std::vec::IntoIter<usize>,
    /// Time-stretches the audio, for a family that can't set the speed itself.
    stretcher: Option<Stretcher>,
    sample_rate: u32,
    cut_short: bool,
    /// The span that the request was made in. Rendering runs in it, whichever thread iterates.
    span: Span,
    // Dropped last, so that the job is cancelled before the model's thread is joined.
    model: Arc<LoadedModel>,
}

impl Speech {
    pub(super) fn start(
        model: Arc<LoadedModel>,
        text: &str,
        mut options: SpeakOptions,
    ) -> Result<Self> {
        options.check()?;
        options.decoding.seed.get_or_insert_with(rand::random);
        let (synthesizer, name) = (model.synthesizer()?, &model.name);
        if options.voice.is_some() && !synthesizer.clones() {
            reject!(Unsupported, "{name} can't clone a voice; gpa-v1.5 and s2-pro can");
        }
        if let Some(asked) = options.speaker.as_ref().filter(|_| synthesizer.clones()) {
            reject!(
                NotFound,
                "{name} has no speaker {asked:?} of its own; give it a voice to clone"
            );
        }
        let sample_rate = synthesizer.sample_rate();
        let speed = options.speed.filter(|speed| *speed != 1.0 && !synthesizer.sets_speed(*speed));
        let stretcher = speed.map(|speed| Stretcher::new(sample_rate, speed));
        let pause_scale = options.pause_scale.unwrap_or(1.0);
        let prepared = if options.raw_text {
            PreparedText::raw(text)?
        } else {
            text::prepare(text, &synthesizer.style(&options), &options.lexicon, pause_scale)?
        };
        let mut warnings = Warnings::default();
        prepared.pieces.iter().for_each(|piece| synthesizer.check_text(&piece.text, &mut warnings));

        // Faster speech has shorter pauses, but a break lasts as long as the text says.
        let scale = pause_scale / options.speed.unwrap_or(1.0);
        let samples_per_second = sample_rate as f32 * speed.unwrap_or(1.0);
        let seconds = prepared.pause_seconds(scale)?;
        let lengths = seconds.iter().map(|seconds| (seconds * samples_per_second) as usize);
        let mut pauses = lengths.collect::<Vec<_>>().into_iter();
        let mut padder = SilencePadder::default();
        padder.pause(pauses.next().unwrap_or_default());

        let (references, renderer) = synthesizer.begin(&options).map_err(|e| model.explain(e))?;
        let pieces = prepared.pieces;
        let job = model.worker.submit(Job::Speak(SpeakJob { pieces, references, options }))?;
        Ok(Self {
            job: Some(job),
            renderer,
            padder,
            pauses,
            stretcher,
            sample_rate,
            cut_short: false,
            span: Span::current(),
            model,
        })
    }

    /// Samples in a second.
    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// Whether some piece of the text so far reached a limit before the model ended it.
    pub fn cut_short(&self) -> bool {
        self.cut_short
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

    /// Waits for codes, and renders them with any others that have arrived.
    fn render(&mut self, job: JobHandle) -> Result<Vec<f32>> {
        let (mut codes, mut finished) = (Vec::new(), false);
        let mut piece_ended = self.renderer.is_ending();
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
        let mut samples = if codes.is_empty() { Vec::new() } else { self.renderer.push(&codes)? };
        if piece_ended {
            samples.extend(self.renderer.end_piece()?);
            piece_ended = !self.renderer.is_ending();
        }
        ensure_finite(&samples)?;
        samples = self.padder.push(&samples);
        if piece_ended || finished {
            samples.extend(self.padder.flush());
            self.padder.pause(self.pauses.next().unwrap_or_default());
        }
        if let Some(stretcher) = &mut self.stretcher {
            samples = stretcher.push(&samples);
        }
        if let Some(stretcher) = self.stretcher.take_if(|_| finished) {
            samples.extend(stretcher.finish());
        }
        self.job = (!finished).then_some(job);
        Ok(samples)
    }
}

impl Iterator for Speech {
    type Item = crate::Result<Vec<f32>>;

    fn next(&mut self) -> Option<Self::Item> {
        let _entered = self.span.clone().entered();
        loop {
            let job = self.job.take()?;
            match self.render(job) {
                Ok(samples) if samples.is_empty() => {}
                rendered => return Some(rendered.map_err(|error| self.model.explain(error))),
            }
        }
    }
}

fn format_of(path: &Path) -> Option<AudioFormat> {
    AudioFormat::from_extension(path.extension()?.to_str()?)
}
