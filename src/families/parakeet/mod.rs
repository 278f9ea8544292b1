//! Parakeet TDT: a FastConformer encoder under a token-and-duration transducer
//! (<https://arxiv.org/abs/2304.06795>). It matches `ParakeetForTDT` of Transformers, and has
//! NeMo's limit on the tokens of one frame.

mod config;
mod encoder;
mod features;
mod keywords;
mod search;
mod segments;
#[cfg(test)]
mod tests;
mod transducer;

use std::rc::Rc;

use anyhow::{Context, Result, bail};
use tokenizers::Tokenizer;

use self::config::{FRAME_SAMPLES, ParakeetConfig};
use self::encoder::{ConformerEncoder, frames_of};
use self::features::FeatureExtractor;
use self::keywords::KeywordTree;
use self::search::Search;
use self::transducer::{StepInput, Transducer};
use super::{
    ASR_SAMPLE_RATE, Capabilities, Job, JobOutput, Model, NewJob, Next, StepResult, TranscribeJob,
    Transcriber, WindowTranscript,
};
use crate::error::ErrorKind;
use crate::load::Loader;
use crate::warning::WarningKind;

pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    let model = Parakeet::load(loader)?;
    let config = &model.config;
    let extractor = FeatureExtractor::new(config.mel_bands);
    let features = move |samples: &[f32]| extractor.compute(samples);
    let transcriber = Transcriber {
        languages: config.languages.clone(),
        skips_speech: true,
        takes_keywords: true,
        times_words: true,
        ..Transcriber::plain(features, config.window_frames * FRAME_SAMPLES)
    };
    Ok((Box::new(model), Capabilities { transcriber: Some(transcriber), synthesizer: None }))
}

struct Parakeet {
    config: ParakeetConfig,
    tokenizer: Tokenizer,
    encoder: ConformerEncoder,
    transducer: Transducer,
    sequences: Vec<Option<ParakeetSequence>>,
    /// The last keywords that a job had, and their tree, which all the windows of a request share.
    keywords: (Vec<String>, Rc<KeywordTree>),
}

/// A window that is being decoded.
struct ParakeetSequence {
    search: Search,
    seconds: f64,
}

impl Parakeet {
    fn load(loader: &Loader) -> Result<Self> {
        let config = ParakeetConfig::load(loader)?;
        Ok(Self {
            tokenizer: loader.tokenizer()?,
            encoder: ConformerEncoder::load(loader, &config)?,
            transducer: Transducer::load(loader, &config)?,
            sequences: (0..loader.plan.slots).map(|_| None).collect(),
            keywords: Default::default(),
            config,
        })
    }

    /// Encodes the windows in one run, and gives each to its slot.
    fn begin(&mut self, batch: &[NewJob]) -> Result<()> {
        let jobs = batch.iter().map(|new| window_of(&new.job)).collect::<Result<Vec<_>>>()?;
        let (encoded, firsts) =
            self.encoder.encode(&Vec::from_iter(jobs.iter().map(|it| &it.mel)))?;
        for ((new, job), first) in batch.iter().zip(jobs).zip(firsts) {
            let (slot, frames) = (new.slots[0], frames_of(&job.mel));
            self.transducer.begin(slot, encoded, first, frames)?;
            let keywords = &job.options.keywords;
            if *keywords != self.keywords.0 {
                let tree = KeywordTree::new(keywords, &self.tokenizer)?;
                self.keywords = (keywords.clone(), Rc::new(tree));
            }
            if let ignored @ [first, ..] = &self.keywords.1.ignored[..] {
                let count = ignored.len();
                let topic = format!("Ignoring {count} of the keywords: the model can't spell them");
                job.warnings.add_first(WarningKind::IgnoredInput, &topic, first);
            }
            self.sequences[slot] = Some(ParakeetSequence {
                search: Search::new(frames, &job.options.decoding, Rc::clone(&self.keywords.1)),
                seconds: job.sample_count as f64 / f64::from(ASR_SAMPLE_RATE),
            });
        }
        Ok(())
    }

    fn step_input(&self, slot: usize) -> Result<StepInput> {
        let search = &self.sequences[slot].as_ref().context("the slot is empty")?.search;
        let token = search.tokens.last().map_or(self.config.blank, |token| token.id);
        Ok(StepInput { slot, frame: search.frame, token })
    }
}

impl ParakeetSequence {
    fn report(&self, tokenizer: &Tokenizer) -> Result<StepResult> {
        if !self.search.is_finished() {
            return Ok(StepResult::without_output(Next::Step));
        }
        let spell = |id| tokenizer.id_to_token(id);
        let mut segments = segments::segments(&self.search.tokens, spell, self.seconds)?;
        for segment in &mut segments {
            segment.temperature = self.search.temperature();
        }
        let cut_short = self.search.is_cut_short();
        let transcript = WindowTranscript { segments, cut_short, ..WindowTranscript::default() };
        Ok(StepResult::last(JobOutput::Transcript(transcript)))
    }
}

fn window_of(job: &Job) -> Result<&TranscribeJob> {
    let Job::Transcribe(job) = job else { bail!("Parakeet can't speak") };
    Ok(job)
}

impl Model for Parakeet {
    fn start(&mut self, slots: &[usize], job: Job) -> Result<()> {
        self.begin(&[NewJob { slots: slots.to_vec(), job }])
    }

    fn can_join(&self, batch: &[NewJob], job: &Job) -> bool {
        let frames = |job: &Job| window_of(job).map_or(0, |window| frames_of(&window.mel));
        let lengths = Vec::from_iter(batch.iter().map(|new| frames(&new.job)));
        self.encoder.can_join(&lengths, frames(job))
    }

    fn start_batch(&mut self, batch: Vec<NewJob>) -> Vec<Result<()>> {
        let begun = self.begin(&batch);
        let copy = |error: &anyhow::Error| ErrorKind::of(error).error(format!("{error:#}"));
        batch.iter().map(|_| begun.as_ref().copied().map_err(copy)).collect()
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<StepResult>>> {
        let inputs = slots.iter().map(|&slot| self.step_input(slot)).collect::<Result<Vec<_>>>()?;
        let logits = self.transducer.step(&inputs)?;

        let (mut reports, mut moved) = (Vec::new(), Vec::new());
        for (row, (&slot, logits)) in slots.iter().zip(logits.rows()).enumerate() {
            let sequence = self.sequences[slot].as_mut().context("the slot is empty")?;
            let logits = logits.as_slice().context("the logits are not contiguous")?;
            let gave_token = sequence.search.advance(&self.config, logits);
            if let Ok(true) = gave_token {
                moved.push((slot, row));
            }
            reports.push(gave_token.and_then(|_| sequence.report(&self.tokenizer)));
        }
        self.transducer.commit(moved)?;
        Ok(reports)
    }

    fn release(&mut self, slot: usize) -> Result<()> {
        self.sequences[slot] = None;
        Ok(())
    }
}
