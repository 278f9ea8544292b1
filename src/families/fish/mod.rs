//! Fish Audio S2: a slow model steps through frames, a fast one fills each frame with codes, and a
//! codec turns codes into audio.
//!
//! A step is two graph runs for the whole batch: `frame` draws every code of a frame from the slow
//! model's hidden state, and the decoder takes that frame in.

mod chunks;
mod codec;
mod conversation;
mod encoder;
mod frame;
mod renderer;
mod resample;
mod sequence;
mod stream;
#[cfg(test)]
mod tests;
mod vocabulary;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use self::codec::{CodecConfig, FishSynthesizer};
use self::frame::FrameGraph;
use self::sequence::FishSequence;
use self::vocabulary::{Column, TokenIds, Vocabulary};
use super::{Capabilities, Job, Model, Progress};
use crate::load::Loader;
use crate::runtime::Decoder;

/// The family's name in manifests and stored voices.
const FAMILY: &str = "fish";

#[derive(Deserialize)]
struct FishConfig {
    vocabulary: TokenIds,
    codec: CodecConfig,
}

pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    let model = Fish::load(loader)?;
    let codec = FishSynthesizer::load(loader, loader.bundle.model_config()?)?;
    Ok((Box::new(model), Capabilities { transcriber: None, synthesizer: Some(Box::new(codec)) }))
}

struct Fish {
    vocabulary: Vocabulary,
    decoder: Decoder,
    frames: FrameGraph,
    frames_per_second: f64,
    sequences: Vec<Option<FishSequence>>,
    /// What each free slot's cache still holds of its last request: the voice, and nothing else.
    voices: Vec<Vec<Column>>,
}

impl Fish {
    fn load(loader: &Loader) -> Result<Self> {
        let FishConfig { vocabulary: ids, codec } = loader.bundle.model_config()?;
        std::thread::scope(|scope| {
            let vocabulary = scope.spawn(|| Vocabulary::load(loader, ids));
            Ok(Self {
                decoder: loader.decoder()?,
                frames: FrameGraph::load(loader)?,
                vocabulary: vocabulary.join().ok().context("the tokenizer can't be read")??,
                frames_per_second: codec.frames_per_second(),
                sequences: (0..loader.plan.slots).map(|_| None).collect(),
                voices: vec![Vec::new(); loader.plan.slots],
            })
        })
    }

    /// Feeds the prompt of the slot's next chunk, unless a chunk is under way.
    fn prompt(&mut self, slot: usize) -> Result<()> {
        let request = self.sequences[slot].as_mut().context("the slot is empty")?;
        if request.is_speaking() {
            return Ok(());
        }
        let voice_length = request.voice().len();
        let (kept, columns) = request.open_chunk(&self.vocabulary)?;
        self.decoder.rewind(slot, kept);
        // A voice is fed by itself, so that the rest is rounded alike whether or not it was kept.
        let (voice, rest) = columns.split_at(voice_length.saturating_sub(kept));
        self.decoder.prefill(slot, &self.vocabulary.embed(voice)?)?;
        self.decoder.prefill(slot, &self.vocabulary.embed(rest)?)
    }
}

impl Model for Fish {
    fn start(&mut self, slot: usize, job: Job) -> Result<()> {
        let Job::Speak(speak) = job else { bail!("Fish S2 can't transcribe") };
        let capacity = self.decoder.capacity();
        let mut request =
            FishSequence::new(speak, &self.vocabulary, capacity, self.frames_per_second)?;
        let kept = std::mem::take(&mut self.voices[slot]);
        if kept == request.voice() {
            request.cached = kept;
        } else {
            self.decoder.release(slot)?;
        }
        self.sequences[slot] = Some(request);
        self.prompt(slot)
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<Progress>>> {
        let prompted: Vec<Result<()>> = slots.iter().map(|&slot| self.prompt(slot)).collect();
        let (mut batch, mut ready) = (self.frames.batch(), Vec::new());
        for (&slot, _) in slots.iter().zip(&prompted).filter(|(_, prompted)| prompted.is_ok()) {
            self.sequences[slot].as_mut().context("the slot is empty")?.join(&mut batch);
            ready.push(slot);
        }
        let mut frames = self.frames.draw(self.decoder.states(&ready), batch)?.into_iter();

        let (mut reports, mut stepping, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (&slot, prompted) in slots.iter().zip(prompted) {
            let request = self.sequences[slot].as_mut().context("the slot is empty")?;
            reports.push(prompted.and_then(|()| {
                let draws = frames.next().context("a frame is missing")??;
                let (progress, next) = request.take_frame(&draws, &self.vocabulary)?;
                if let Some(column) = next {
                    stepping.push(slot);
                    columns.push(column);
                }
                Ok(progress)
            }));
        }
        self.decoder.step(&stepping, &self.vocabulary.embed(&columns)?)?;
        Ok(reports)
    }

    fn cached_positions(&self) -> usize {
        self.decoder.total_length() - self.voices.iter().map(Vec::len).sum::<usize>()
    }

    fn release(&mut self, slot: usize) -> Result<()> {
        let request = self.sequences[slot].take();
        let voice = request.as_ref().map(FishSequence::voice);
        let fed = voice.filter(|voice| voice.len() <= self.decoder.length(slot));
        self.voices[slot] = fed.unwrap_or_default().to_vec();
        self.decoder.release_after(slot, self.voices[slot].len())
    }
}
