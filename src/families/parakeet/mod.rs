//! Parakeet TDT: a FastConformer encoder under a token-and-duration transducer
//! (<https://arxiv.org/abs/2304.06795>). It matches `ParakeetForTDT` of Transformers, and has
//! NeMo's limit on the tokens of one frame.

mod config;
mod encoder;
mod features;
mod keywords;
mod letters;
mod search;
mod segments;
mod sequence;
#[cfg(test)]
mod tests;
mod transducer;
mod words;

use std::rc::Rc;

use anyhow::{Context, Result, bail};
use tokenizers::Tokenizer;

use self::config::{FRAME_SAMPLES, ParakeetConfig};
use self::encoder::{ConformerEncoder, frames_of};
use self::features::FeatureExtractor;
use self::keywords::KeywordTree;
use self::letters::{Letters, Script};
use self::search::Steering;
use self::sequence::ParakeetSequence;
use self::transducer::{StepInput, Transducer};
use super::{
    Capabilities, Job, JobOutput, Model, NewJob, Next, StepResult, TranscribeJob, Transcriber,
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
        takes_keywords: true,
        times_words: true,
        ..Transcriber::plain(features, config.window_frames * FRAME_SAMPLES)
    };
    Ok((Box::new(model), Capabilities { transcriber: Some(transcriber), synthesizer: None }))
}

struct Parakeet {
    config: ParakeetConfig,
    tokenizer: Tokenizer,
    letters: Letters,
    encoder: ConformerEncoder,
    transducer: Transducer,
    sequences: Vec<Option<ParakeetSequence>>,
    /// The last keywords that a job had, and their tree, which all the windows of a request share.
    keywords: (Vec<String>, Rc<KeywordTree>),
}

impl Parakeet {
    fn load(loader: &Loader) -> Result<Self> {
        let (config, tokenizer) = (ParakeetConfig::load(loader)?, loader.tokenizer()?);
        Ok(Self {
            letters: Letters::new(&tokenizer),
            tokenizer,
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
        for ((new, job), first) in batch.iter().zip(&jobs).zip(firsts) {
            self.transducer.begin(new.slots[0], encoded, first, frames_of(&job.mel))?;
        }
        for (new, job) in batch.iter().zip(jobs) {
            let (slot, frames) = (new.slots[0], frames_of(&job.mel));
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
            let (steering, keywords) = (self.steering_for(job), Rc::clone(&self.keywords.1));
            self.sequences[slot] = Some(ParakeetSequence::new(job, frames, steering, keywords));
        }
        Ok(())
    }

    /// The model takes no language, so one that is given can only hold it to a script.
    fn steering_for(&self, job: &TranscribeJob) -> Steering {
        let language =
            job.options.language.as_ref().filter(|it| self.config.languages.contains(it));
        language.map_or(Steering::None, |code| Steering::Within(Script::of_language(code)))
    }

    /// Goes on to the walk with keywords, or gives the text, if the slot's walk has ended.
    fn report(&mut self, slot: usize) -> Result<StepResult> {
        let sequence = self.sequences[slot].as_mut().context("the slot is empty")?;
        if sequence.search.is_finished() {
            if !sequence.begin_hinted() {
                let transcript = sequence.transcript(|id| self.tokenizer.id_to_token(id))?;
                return Ok(StepResult::last(JobOutput::Transcript(transcript)));
            }
            self.transducer.restart(slot)?;
        }
        Ok(StepResult::without_output(Next::Step))
    }

    fn step_input(&self, slot: usize) -> Result<StepInput> {
        let search = &self.sequences[slot].as_ref().context("the slot is empty")?.search;
        let token = search.tokens.last().map_or(self.config.blank, |token| token.id);
        Ok(StepInput { slot, frame: search.frame, token })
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

    fn padding_to_join(&self, batch: &[NewJob], job: &Job) -> Option<usize> {
        let frames = |job: &Job| window_of(job).map_or(0, |window| frames_of(&window.mel));
        self.encoder.padding_to_join(batch.iter().map(|new| frames(&new.job)), frames(job))
    }

    fn start_batch(&mut self, batch: Vec<NewJob>) -> Vec<Result<()>> {
        let begun = self.begin(&batch);
        let copy = |error: &anyhow::Error| ErrorKind::of(error).error(format!("{error:#}"));
        batch.iter().map(|_| begun.as_ref().copied().map_err(copy)).collect()
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<StepResult>>> {
        let inputs = slots.iter().map(|&slot| self.step_input(slot)).collect::<Result<Vec<_>>>()?;
        let logits = self.transducer.step(&inputs)?;

        let (mut outcomes, mut moved) = (Vec::new(), Vec::new());
        for (row, (&slot, logits)) in slots.iter().zip(logits.rows()).enumerate() {
            let sequence = self.sequences[slot].as_mut().context("the slot is empty")?;
            let logits = logits.as_slice().context("the logits are not contiguous")?;
            let gave_token = sequence.search.advance(&self.config, &self.letters, logits);
            if let Ok(true) = gave_token {
                moved.push((slot, row));
            }
            outcomes.push((slot, gave_token));
        }
        self.transducer.commit(moved)?;
        Ok(outcomes.into_iter().map(|(slot, it)| it.and_then(|_| self.report(slot))).collect())
    }

    fn release(&mut self, slot: usize) -> Result<()> {
        self.sequences[slot] = None;
        Ok(())
    }
}
