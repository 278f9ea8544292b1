//! Fish Audio S2: a slow model steps through frames, a fast one fills each frame with codes, and a
//! codec turns codes into audio.
//!
//! A step is two graph runs for the whole batch: `frame` draws every code of a frame from the slow
//! model's hidden state, and the decoder takes that frame as its next input.

mod chunks;
mod codec;
mod config;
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

use self::codec::FishSynthesizer;
use self::config::FishConfig;
use self::frame::FrameGraph;
use self::sequence::FishSequence;
use self::vocabulary::{Column, Vocabulary};
use super::{Capabilities, Job, Model, Next, StepResult};
use crate::load::Loader;
use crate::runtime::{Decoder, side_by_side};

pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    let (model, codec) = side_by_side(
        || Fish::load(loader),
        || FishSynthesizer::load(loader, loader.bundle.model_config()?),
    )?;
    Ok((Box::new(model), Capabilities { transcriber: None, synthesizer: Some(Box::new(codec)) }))
}

struct Fish {
    vocabulary: Vocabulary,
    decoder: Decoder,
    frames: FrameGraph,
    frames_per_second: f64,
    sequences: Vec<Option<FishSequence>>,
    /// For each free slot, the voice whose KV it has kept from its last job. Empty if there is none.
    voices: Vec<Vec<Column>>,
}

impl Fish {
    fn load(loader: &Loader) -> Result<Self> {
        let FishConfig { vocabulary: ids, codec } = loader.bundle.model_config()?;
        let ((decoder, frames), vocabulary) = side_by_side(
            || Ok((loader.decoder()?, FrameGraph::load(loader)?)),
            || Vocabulary::load(loader, ids),
        )?;
        Ok(Self {
            vocabulary,
            decoder,
            frames,
            frames_per_second: codec.frames_per_second(),
            sequences: (0..loader.plan.slots).map(|_| None).collect(),
            voices: vec![Vec::new(); loader.plan.slots],
        })
    }

    /// Leaves a free slot with the KV of `voice`, if it or any other has that, and otherwise empty.
    fn recall_voice(&mut self, slot: usize, voice: &[Column]) -> Result<bool> {
        if std::mem::take(&mut self.voices[slot]) == voice {
            return Ok(true);
        }
        self.decoder.release(slot)?;
        let holds = |&other: &usize| self.voice_in(other) == voice;
        let Some(holder) = (0..self.sequences.len()).find(holds) else { return Ok(false) };
        self.decoder.copy_prefix(holder, slot, voice.len()).map(|()| true)
    }

    /// The voice whose KV a slot holds, whether it is free or busy. Empty if there is none.
    fn voice_in(&self, slot: usize) -> &[Column] {
        let voice = self.sequences[slot].as_ref().map_or(&*self.voices[slot], FishSequence::voice);
        if voice.len() <= self.decoder.length(slot) { voice } else { &[] }
    }
}

impl Model for Fish {
    fn prefix_key(&self, job: &Job) -> Option<u64> {
        let Job::Speak(job) = job else { return None };
        FishSequence::voice_key(job)
    }

    fn start(&mut self, slots: &[usize], job: Job) -> Result<()> {
        let slot = slots[0];
        let Job::Speak(job) = job else { bail!("Fish S2 can't transcribe") };
        let capacity = self.decoder.capacity();
        let mut sequence =
            FishSequence::new(job, &self.vocabulary, capacity, self.frames_per_second)?;
        if self.recall_voice(slot, sequence.voice())? {
            sequence.cached = sequence.voice().to_vec();
        }
        let sequence = self.sequences[slot].insert(sequence);
        let kept = sequence.open_chunk(&self.vocabulary)?;
        self.decoder.rewind(slot, kept);
        // The voice is prefilled by itself, so that the rest rounds the same way whether or not the
        // voice's KV was reused.
        let (voice, rest) =
            sequence.cached[kept..].split_at(sequence.voice().len().saturating_sub(kept));
        self.decoder.prefill(slot, &self.vocabulary.embed(voice)?)?;
        self.decoder.prefill(slot, &self.vocabulary.embed(rest)?)
    }

    /// Prefills a later chunk's prompt. After the history is trimmed that can be thousands of
    /// positions, so each call makes one run of the decoder, and asks again if more are left.
    fn prefill(&mut self, slot: usize) -> Result<StepResult> {
        let sequence = self.sequences[slot].as_mut().context("the slot is empty")?;
        if !sequence.has_open_chunk() {
            self.decoder.rewind(slot, sequence.open_chunk(&self.vocabulary)?);
        }
        let pending = &sequence.cached[self.decoder.length(slot)..];
        let (now, later) = pending.split_at(pending.len().min(self.decoder.prefill_chunk(slot)));
        self.decoder.prefill(slot, &self.vocabulary.embed(now)?)?;
        Ok(StepResult::without_output(if later.is_empty() { Next::Step } else { Next::Prefill }))
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<StepResult>>> {
        let mut batch = self.frames.batch();
        for &slot in slots {
            self.sequences[slot].as_mut().context("the slot is empty")?.join(&mut batch);
        }
        let frames = self.frames.draw(self.decoder.states(slots), batch)?;

        let (mut reports, mut stepping, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (&slot, draws) in slots.iter().zip(frames) {
            let sequence = self.sequences[slot].as_mut().context("the slot is empty")?;
            reports.push(draws.and_then(|draws| {
                let (progress, input) = sequence.take_frame(&draws, &self.vocabulary)?;
                if let Some(column) = input {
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
        self.voices[slot] = self.voice_in(slot).to_vec();
        self.sequences[slot].take().into_iter().for_each(FishSequence::suspend);
        self.decoder.release_after(slot, self.voices[slot].len())
    }
}
