//! GPA-v1.5 (<https://github.com/AutoArk/GPA>): one Qwen2 decoder for both tasks. It transcribes
//! from an audio encoder's embeddings, and speaks by generating BiCodec's tokens from text.

mod config;
mod detokenizer;
mod encoder;
mod generation;
mod renderer;
mod spelling;
mod synthesizer;
#[cfg(test)]
mod tests;
mod vocabulary;
mod voice;

use std::collections::VecDeque;

use anyhow::{Context, Result, bail};
use voxlet_numerics::sampler::Sampling;

use self::config::{GpaConfig, MAX_SPEECH_TOKENS, MAX_TEXT_TOKENS};
use self::encoder::AudioEncoder;
use self::generation::{Draw, Generation};
use self::synthesizer::GpaSynthesizer;
use self::vocabulary::Vocabulary;
use super::{
    ASR_SAMPLE_RATE, Capabilities, Carryover, Job, JobOutput, Model, Next, SpeakJob, StepResult,
    TranscribeJob, WindowTranscript,
};
use crate::error::reject;
use crate::load::Loader;
use crate::options::Decoding;
use crate::plan::Task;
use crate::runtime::{Decoder, Embeddings, Head, Table};
use crate::text::{Piece, Segment, compression_ratio};

pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    let model = Gpa::load(loader)?;
    let mut capabilities = Capabilities::default();
    if let Some(encoder) = &model.encoder {
        // With a small KV cache, windows shrink so that audio and text still share it in proportion.
        let room =
            model.decoder.capacity().saturating_sub(model.vocabulary.transcription_overhead());
        let rows = room * encoder.max_rows() / (encoder.max_rows() + MAX_TEXT_TOKENS);
        capabilities.transcriber = Some(encoder.transcriber(rows.clamp(1, encoder.max_rows())));
    }
    if loader.plan.speaks() {
        let room = model.decoder.capacity().saturating_sub(model.vocabulary.speech_overhead());
        capabilities.synthesizer = Some(Box::new(GpaSynthesizer::load(loader, room)?));
    }
    Ok((Box::new(model), capabilities))
}

struct Gpa {
    vocabulary: Vocabulary,
    /// The checkpoint's settings, which both tasks' defaults start from.
    sampling: Sampling,
    encoder: Option<AudioEncoder>,
    decoder: Decoder,
    heads: Vec<(Task, Head)>,
    tokens: Table,
    sequences: Vec<Option<GpaSequence>>,
}

/// A job that is being decoded.
struct GpaSequence {
    state: TaskState,
    generation: Generation,
}

enum TaskState {
    Transcribing {
        seconds: f64,
        text: Vec<u32>,
    },
    /// `pieces` are those that haven't been prefilled yet.
    Speaking {
        voice: Vec<i32>,
        pieces: VecDeque<Piece>,
        carryover: Carryover,
    },
}

impl TaskState {
    fn task(&self) -> Task {
        match self {
            Self::Transcribing { .. } => Task::Transcribe,
            Self::Speaking { .. } => Task::Speak,
        }
    }
}

impl Gpa {
    fn load(loader: &Loader) -> Result<Self> {
        let GpaConfig { top_k, top_p, tokens, encoder, speaker, .. } =
            loader.bundle.model_config()?;
        let tasks = &loader.plan.tasks;
        let head = |&task| {
            let name = if task == Task::Speak { "speech_head" } else { "text_head" };
            Ok((task, loader.head(name)?))
        };
        // Parsing the tokenizer takes as long as opening the graphs.
        std::thread::scope(|scope| {
            let vocabulary =
                scope.spawn(|| Vocabulary::new(tokens, loader.tokenizer()?, speaker.voice_length));
            let transcribes = tasks.contains(&Task::Transcribe);
            Ok(Self {
                sampling: Sampling { temperature: 0.0, top_k, top_p, repetition_penalty: 1.0 },
                encoder: transcribes.then(|| AudioEncoder::load(loader, encoder)).transpose()?,
                decoder: loader.decoder()?,
                heads: tasks.iter().map(head).collect::<Result<_>>()?,
                tokens: loader.table("tokens")?,
                sequences: (0..loader.plan.slots).map(|_| None).collect(),
                vocabulary: vocabulary.join().ok().context("the tokenizer can't be read")??,
            })
        })
    }

    fn generation(&self, task: Task, decoding: &Decoding) -> Generation {
        if task == Task::Speak {
            let defaults = Sampling { temperature: 0.3, repetition_penalty: 1.1, ..self.sampling };
            Generation::new(decoding, defaults, MAX_SPEECH_TOKENS).never_empty()
        } else {
            Generation::new(decoding, self.sampling, MAX_TEXT_TOKENS).scored()
        }
    }

    fn start_transcription(&mut self, slot: usize, job: TranscribeJob) -> Result<GpaSequence> {
        let TranscribeJob { mel, sample_count, options, .. } = job;
        let rows = self.encoder.as_mut().context("the encoder is not loaded")?.encode(&mel)?;
        let [before, after] = &self.vocabulary.around_audio;
        let prompt = [before.as_slice(), after].concat();
        let (before, after) = (self.tokens.gather(before)?, self.tokens.gather(after)?);
        let parts = [Embeddings::Host(&before), rows, Embeddings::Host(&after)];
        replace_prompt(&mut self.decoder, slot, &parts)?;

        let mut generation = self.generation(Task::Transcribe, &options.decoding);
        generation.begin(self.vocabulary.rows(Task::Transcribe), &prompt, self.decoder.room(slot));
        let seconds = sample_count as f64 / f64::from(ASR_SAMPLE_RATE);
        Ok(GpaSequence { state: TaskState::Transcribing { seconds, text: Vec::new() }, generation })
    }

    /// A sequence whose first piece is still to be prefilled.
    fn speech_sequence(&self, job: SpeakJob) -> Result<GpaSequence> {
        let voice = job.references.into_iter().next().context("speech needs a voice")?.codes.values;
        let generation = job.carryover.take();
        Ok(GpaSequence {
            state: TaskState::Speaking {
                voice,
                pieces: job.pieces.into(),
                carryover: job.carryover,
            },
            generation: generation
                .unwrap_or_else(|| self.generation(Task::Speak, &job.options.decoding)),
        })
    }

    /// Each slot's next token, with one run of each head that has work.
    fn draw(&mut self, slots: &[usize]) -> Result<Vec<Result<Draw>>> {
        let mut drawn = Vec::with_capacity(slots.len());
        for (task, head) in &mut self.heads {
            let mut indices = Vec::new();
            for (index, &slot) in slots.iter().enumerate() {
                let sequence = self.sequences[slot].as_ref().context("the slot is empty")?;
                if sequence.state.task() == *task {
                    indices.push(index);
                }
            }
            if indices.is_empty() {
                continue;
            }
            let rows = self.vocabulary.rows(*task);
            let own: Vec<usize> = indices.iter().map(|&index| slots[index]).collect();
            let mut logits = head.logits(self.decoder.states(&own))?;
            for (index, mut logits) in indices.into_iter().zip(logits.rows_mut()) {
                let logits = logits.as_slice_mut().context("logits are not contiguous")?;
                let sequence =
                    self.sequences[slots[index]].as_mut().context("the slot is empty")?;
                drawn.push((index, sequence.generation.draw(rows, logits)));
            }
        }
        if drawn.len() != slots.len() {
            bail!("a request's task is not loaded");
        }
        drawn.sort_unstable_by_key(|(index, _)| *index);
        Ok(drawn.into_iter().map(|(_, draw)| draw).collect())
    }

    /// Turns a draw into the job's outputs. At the end of a piece, asks for the next one's prefill.
    fn accept(&mut self, slot: usize, draw: Draw) -> Result<StepResult> {
        let sequence = self.sequences[slot].as_mut().context("the slot is empty")?;
        let (token, cut_short) = (draw.token(), matches!(draw, Draw::Last(_)));
        let ended = !matches!(draw, Draw::More(_));
        let (mut outputs, mut next) = (Vec::new(), Next::Step);
        match &mut sequence.state {
            TaskState::Transcribing { seconds, text } => {
                text.extend(token.map(|token| token.id));
                if ended {
                    let said = self.vocabulary.text(text)?;
                    let segment = Segment {
                        tokens: std::mem::take(text),
                        temperature: sequence.generation.temperature(),
                        avg_logprob: sequence.generation.mean_log_probability().unwrap_or_default(),
                        compression_ratio: compression_ratio(&said)?,
                        ..Segment::new(0.0, *seconds, said)
                    };
                    let transcript = transcript(segment, cut_short);
                    return Ok(StepResult::last(JobOutput::Transcript(transcript)));
                }
            }
            TaskState::Speaking { pieces, .. } => {
                // A token's row in the speech head is its index in the codec's codebook.
                outputs.extend(token.map(|token| JobOutput::Codes(vec![token.row as i32])));
                if ended {
                    outputs.push(JobOutput::PieceEnd { cut_short });
                    next = if pieces.is_empty() { Next::Done } else { Next::Prefill };
                }
            }
        }
        Ok(StepResult { outputs, next })
    }
}

/// The model gives no times, so a window's text is one segment.
fn transcript(segment: Segment, cut_short: bool) -> WindowTranscript {
    let segments = if segment.text.is_empty() { Vec::new() } else { vec![segment] };
    WindowTranscript { segments, cut_short, ..WindowTranscript::default() }
}

fn check_room(decoder: &Decoder, prompt_length: usize) -> Result<()> {
    let capacity = decoder.capacity();
    if prompt_length >= capacity {
        reject!(
            InvalidInput,
            "a prompt of {prompt_length} tokens leaves no room in {capacity} positions: raise \
             `max_seq_len`"
        );
    }
    Ok(())
}

/// Replaces what the slot holds with a prompt.
fn replace_prompt(decoder: &mut Decoder, slot: usize, prompt: &[Embeddings]) -> Result<()> {
    check_room(decoder, prompt.iter().map(|part| part.rows(decoder.width())).sum())?;
    decoder.rewind(slot, 0);
    decoder.prefill_fetching(slot, prompt, &[]).map(drop)
}

impl Model for Gpa {
    fn start(&mut self, slots: &[usize], job: Job) -> Result<()> {
        let slot = slots[0];
        match job {
            Job::Transcribe(job) => {
                self.sequences[slot] = Some(self.start_transcription(slot, job)?)
            }
            Job::Utterance(_) => bail!("GPA takes no utterances"),
            Job::Speak(job) => {
                self.sequences[slot] = Some(self.speech_sequence(job)?);
                self.prefill(slot)?;
            }
        }
        Ok(())
    }

    /// Prefills the next piece of text. Pieces share nothing, so it replaces what the slot holds.
    fn prefill(&mut self, slot: usize) -> Result<StepResult> {
        let Some(GpaSequence { state: TaskState::Speaking { voice, pieces, .. }, generation }) =
            &mut self.sequences[slot]
        else {
            bail!("slot {slot} is not speaking");
        };
        let Some(piece) = pieces.pop_front() else {
            reject!(InvalidInput, "there is nothing to speak")
        };
        let prompt = self.vocabulary.speech_prompt(voice, &piece.text)?;
        check_room(&self.decoder, prompt.len())?;
        replace_prompt(
            &mut self.decoder,
            slot,
            &[Embeddings::Host(&self.tokens.gather(&prompt)?)],
        )?;
        generation.begin(self.vocabulary.rows(Task::Speak), &prompt, self.decoder.room(slot));
        Ok(StepResult::without_output(Next::Step))
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<StepResult>>> {
        let (mut reports, mut stepping, mut ids) = (Vec::new(), Vec::new(), Vec::new());
        for (&slot, draw) in slots.iter().zip(self.draw(slots)?) {
            if let Ok(Draw::More(token)) = draw {
                stepping.push(slot);
                ids.push(token.id);
            }
            reports.push(draw.and_then(|draw| self.accept(slot, draw)));
        }
        self.decoder.step(&stepping, &self.tokens.gather(&ids)?)?;
        Ok(reports)
    }

    fn cached_positions(&self) -> usize {
        self.decoder.total_length()
    }

    fn release(&mut self, slot: usize) -> Result<()> {
        if let Some(GpaSequence { state: TaskState::Speaking { carryover, .. }, generation }) =
            self.sequences[slot].take()
        {
            carryover.put(generation);
        }
        self.decoder.release(slot)
    }
}
