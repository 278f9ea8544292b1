//! One text on its way through the engine: codes from the model's thread, audio on the caller's.

use std::path::Path;

use anyhow::{Result, bail};

use super::Engine;
use super::worker::JobHandle;
use crate::audio::{AudioFile, AudioFormat, Stretcher};
use crate::error::{ErrorKind, reject};
use crate::families::{Job, JobOutput, Renderer, SpeakJob};
use crate::options::SpeakOptions;
use crate::sampler::ensure_finite;
use crate::text::{self, Piece};

/// Outputs that are rendered together when the reader has fallen behind, to bound a block's size.
const MAX_BATCHED_OUTPUTS: usize = 256;

/// Mono samples from -1 to 1, block by block as they are made. Dropping it cancels the work.
pub struct Speech {
    /// `None` once the job is over.
    ticket: Option<JobHandle>,
    renderer: Box<dyn Renderer>,
    /// Sets the speed for a family that can't.
    stretcher: Option<Stretcher>,
    sample_rate: u32,
    cut_short: bool,
    // Last, so that the ticket is cancelled before the engine waits for its thread.
    engine: Engine,
}

impl Speech {
    pub(super) fn start(engine: Engine, text: &str, mut options: SpeakOptions) -> Result<Self> {
        options.check()?;
        options.decoding.seed.get_or_insert_with(rand::random);
        let (speaker, model) = (engine.synthesizer()?, engine.name());
        if options.voice.is_some() && !speaker.clones() {
            reject!(Unsupported, "{model} can't clone a voice; gpa-v1.5 and s2-pro can");
        }
        if let Some(name) = options.speaker.as_ref().filter(|_| speaker.clones()) {
            reject!(
                NotFound,
                "{model} has no speaker {name:?} of its own; give it a voice to clone"
            );
        }
        let sample_rate = speaker.sample_rate();
        let speed = options.speed.filter(|speed| *speed != 1.0 && !speaker.sets_speed(*speed));
        let stretcher = speed.map(|speed| Stretcher::new(sample_rate, speed));
        let pieces = if options.raw_text {
            whole(text)?
        } else {
            text::prepare(text, &speaker.style(&options))?
        };
        let (references, renderer) = speaker.begin(&options).map_err(|e| engine.explain(e))?;
        let ticket =
            engine.0.worker.submit(Job::Speak(SpeakJob { pieces, references, options }))?;
        Ok(Self {
            ticket: Some(ticket),
            renderer,
            stretcher,
            sample_rate,
            cut_short: false,
            engine,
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
    fn render(&mut self, ticket: JobHandle) -> Result<Vec<f32>> {
        let (mut codes, mut piece_ended, mut finished) = (Vec::new(), false, false);
        let arrived = std::iter::once(ticket.wait()).chain(std::iter::from_fn(|| ticket.poll()));
        for event in arrived.take(MAX_BATCHED_OUTPUTS) {
            match event? {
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
        }
        ensure_finite(&samples)?;
        if let Some(stretcher) = &mut self.stretcher {
            samples = stretcher.push(&samples);
        }
        if let Some(stretcher) = self.stretcher.take_if(|_| finished) {
            samples.extend(stretcher.finish());
        }
        self.ticket = (!finished).then_some(ticket);
        Ok(samples)
    }
}

impl Iterator for Speech {
    type Item = crate::Result<Vec<f32>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let ticket = self.ticket.take()?;
            match self.render(ticket) {
                Ok(samples) if samples.is_empty() => {}
                rendered => return Some(rendered.map_err(|error| self.engine.explain(error))),
            }
        }
    }
}

fn format_of(path: &Path) -> Option<AudioFormat> {
    AudioFormat::from_extension(path.extension()?.to_str()?)
}

/// The text as one untouched piece.
fn whole(text: &str) -> Result<Vec<Piece>> {
    text::check_size(text)?;
    Ok(vec![Piece { text: text.to_owned(), ends_paragraph: true }])
}
