//! Speech from a decoder. The model's thread gives codes, and the caller's turns them into audio.

use anyhow::{Result, bail};

use super::source::{Block, Source};
use crate::engine::inner::EngineInner;
use crate::engine::scheduler::jobs::JobHandle;
use crate::families::{Carryover, EncodedReference, Job, JobOutput, Renderer, SpeakJob};
use crate::options::SpeakOptions;
use crate::text::Piece;

/// The most outputs that are rendered together for a reader who has fallen behind. It bounds the
/// size of a block.
const MAX_BATCHED_OUTPUTS: usize = 256;

pub struct Codes {
    /// `None` once the pieces so far have been spoken.
    job: Option<JobHandle>,
    references: Vec<EncodedReference>,
    renderer: Box<dyn Renderer>,
    options: SpeakOptions,
    carryover: Carryover,
}

impl Codes {
    pub fn new(
        references: Vec<EncodedReference>,
        renderer: Box<dyn Renderer>,
        options: &SpeakOptions,
        carryover: &Carryover,
    ) -> Self {
        let (options, carryover) = (options.clone(), carryover.clone());
        Self { job: None, references, renderer, options, carryover }
    }
}

impl Source for Codes {
    fn start(&mut self, model: &EngineInner, pieces: Vec<Piece>) -> Result<()> {
        let (references, options) = (self.references.clone(), self.options.clone());
        let job = SpeakJob { pieces, references, options, carryover: self.carryover.clone() };
        self.job = Some(model.worker.submit(Job::Speak(job))?);
        Ok(())
    }

    /// Waits for codes, and renders them with any others of their piece that have arrived.
    fn next(&mut self, _: &EngineInner) -> Result<Option<Block>> {
        let Some(job) = self.job.take() else { return Ok(None) };
        let (mut codes, mut block) = (Vec::new(), Block::default());
        let arrived = std::iter::once_with(|| job.wait()).chain(std::iter::from_fn(|| job.poll()));
        for output in arrived.take(MAX_BATCHED_OUTPUTS) {
            match output? {
                Some(JobOutput::Codes(more)) => codes.extend(more),
                Some(JobOutput::PieceEnd { cut_short }) => {
                    (block.ends_piece, block.cut_short) = (true, cut_short);
                    break;
                }
                Some(_) => bail!("the model gave no codes"),
                None => return Ok(None),
            }
        }
        if !codes.is_empty() {
            block.samples = self.renderer.push(&codes)?;
        }
        if block.ends_piece {
            block.samples.extend(self.renderer.end_piece()?);
        }
        self.job = Some(job);
        Ok(Some(block))
    }
}
