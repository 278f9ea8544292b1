//! GPA-v1.5 (<https://github.com/AutoArk/GPA>): one Qwen2 decoder that writes text after an
//! encoder's rows, and BiCodec's tokens after text.

mod detokenizer;
mod encoder;
mod generation;
mod spelling;
mod synthesizer;
#[cfg(test)]
mod tests;
mod vocabulary;
mod voice;

use std::collections::VecDeque;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use self::encoder::AudioEncoder;
use self::generation::{Generation, Next};
use self::synthesizer::GpaSynthesizer;
use self::vocabulary::Vocabulary;
use super::{
    ASR_SAMPLE_RATE, Capabilities, Job, JobOutput, Model, Progress, SpeakJob, TranscribeJob,
    WindowTranscript,
};
use crate::error::reject;
use crate::load::Loader;
use crate::options::Decoding;
use crate::plan::Task;
use crate::runtime::{Decoder, Embeddings, Head, Table};
use crate::sampler::Sampling;
use crate::text::{Piece, Segment};

/// The default limits on one window's text and one piece's speech, as in the model's own code.
const MAX_TEXT_TOKENS: usize = 256;
const MAX_SPEECH_TOKENS: usize = 1024;

/// The manifest's `model` field.
#[derive(Deserialize)]
struct GpaConfig {
    top_k: usize,
    top_p: f32,
    tokens: vocabulary::TokenConfig,
    encoder: encoder::EncoderConfig,
    speaker: voice::VoiceConfig,
    detokenizer: detokenizer::DetokenizerConfig,
}

pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    let model = Gpa::load(loader)?;
    let mut capabilities = Capabilities::default();
    if let Some(encoder) = &model.encoder {
        // A small cache gets shorter windows, and keeps the same share of itself for their text.
        let room =
            model.decoder.capacity().saturating_sub(model.vocabulary.transcription_overhead());
        let rows = room * encoder.max_rows() / (encoder.max_rows() + MAX_TEXT_TOKENS);
        capabilities.transcriber = Some(encoder.transcriber(rows.clamp(1, encoder.max_rows())));
    }
    if loader.plan.tasks.contains(&Task::Speak) {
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
    Transcribing { seconds: f64, text: Vec<u32> },
    Speaking { voice: Vec<i32>, later: VecDeque<Piece> },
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
            let listens = tasks.contains(&Task::Transcribe);
            Ok(Self {
                sampling: Sampling { temperature: 0.0, top_k, top_p, repetition_penalty: 1.0 },
                encoder: listens.then(|| AudioEncoder::load(loader, encoder)).transpose()?,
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
            Generation::new(decoding, self.sampling, MAX_TEXT_TOKENS)
        }
    }

    fn listen(&mut self, slot: usize, listen: TranscribeJob) -> Result<GpaSequence> {
        let TranscribeJob { mel, sample_count, options, .. } = listen;
        let rows = self.encoder.as_mut().context("the encoder is not loaded")?.encode(&mel)?;
        let [before, after] = &self.vocabulary.around_audio;
        let prompt = [before.as_slice(), after].concat();
        let (before, after) = (self.tokens.gather(before)?, self.tokens.gather(after)?);
        let parts = [Embeddings::Host(&before), rows, Embeddings::Host(&after)];
        prefill(&mut self.decoder, slot, &parts)?;

        let mut generation = self.generation(Task::Transcribe, &options.decoding);
        generation.begin(self.vocabulary.rows(Task::Transcribe), &prompt, self.decoder.room(slot));
        let seconds = sample_count as f64 / f64::from(ASR_SAMPLE_RATE);
        Ok(GpaSequence { state: TaskState::Transcribing { seconds, text: Vec::new() }, generation })
    }

    fn speak(&mut self, slot: usize, job: SpeakJob) -> Result<GpaSequence> {
        let voice = job.references.into_iter().next().context("speech needs a voice")?.codes.values;
        let mut request = GpaSequence {
            state: TaskState::Speaking { voice, later: job.pieces.into() },
            generation: self.generation(Task::Speak, &job.options.decoding),
        };
        if !self.begin_piece(slot, &mut request)? {
            reject!(InvalidInput, "there is nothing to speak");
        }
        Ok(request)
    }

    /// Prompts for the request's next piece of text, and says whether it had one.
    fn begin_piece(&mut self, slot: usize, request: &mut GpaSequence) -> Result<bool> {
        let TaskState::Speaking { voice, later } = &mut request.state else { return Ok(false) };
        let Some(piece) = later.pop_front() else { return Ok(false) };
        let prompt = self.vocabulary.speech_prompt(voice, &piece.text)?;
        check_room(&self.decoder, prompt.len())?;
        prefill(&mut self.decoder, slot, &[Embeddings::Host(&self.tokens.gather(&prompt)?)])?;
        let rows = self.vocabulary.rows(Task::Speak);
        request.generation.begin(rows, &prompt, self.decoder.room(slot));
        Ok(true)
    }

    /// Each slot's next token, with one run of each head that has work.
    fn draw(&mut self, slots: &[usize]) -> Result<Vec<Result<Next>>> {
        let mut drawn = Vec::with_capacity(slots.len());
        for (task, head) in &mut self.heads {
            let mut places = Vec::new();
            for (place, &slot) in slots.iter().enumerate() {
                let request = self.sequences[slot].as_ref().context("the slot is empty")?;
                if request.state.task() == *task {
                    places.push(place);
                }
            }
            if places.is_empty() {
                continue;
            }
            let rows = self.vocabulary.rows(*task);
            let own: Vec<usize> = places.iter().map(|&place| slots[place]).collect();
            let mut logits = head.logits(self.decoder.states(&own))?;
            for (place, mut logits) in places.into_iter().zip(logits.rows_mut()) {
                let logits = logits.as_slice_mut().context("logits are not contiguous")?;
                let request = self.sequences[slots[place]].as_mut().context("the slot is empty")?;
                drawn.push((place, request.generation.draw(rows, logits)));
            }
        }
        if drawn.len() != slots.len() {
            bail!("a request's task is not loaded");
        }
        drawn.sort_unstable_by_key(|(place, _)| *place);
        Ok(drawn.into_iter().map(|(_, next)| next).collect())
    }

    /// Hands a drawn token on, and moves to the next piece of text if it ended one.
    fn accept(&mut self, slot: usize, next: Next) -> Result<Progress> {
        let mut request = self.sequences[slot].take().context("the slot is empty")?;
        let (token, cut_short) = (next.token(), matches!(next, Next::Last(_)));
        let ended = !matches!(next, Next::More(_));
        let mut outputs = Vec::new();
        match &mut request.state {
            TaskState::Transcribing { seconds, text } => {
                text.extend(token.map(|token| token.id));
                if ended {
                    outputs.push(JobOutput::Transcript(self.heard(text, *seconds, cut_short)?));
                }
            }
            TaskState::Speaking { .. } => {
                // The speech head's rows are in the codec's order.
                outputs.extend(token.map(|token| JobOutput::Codes(vec![token.row as i32])));
                outputs.extend(ended.then_some(JobOutput::PieceEnd { cut_short }));
            }
        }
        let finished = ended && !self.begin_piece(slot, &mut request)?;
        self.sequences[slot] = Some(request);
        Ok(Progress { outputs, finished })
    }

    /// The model gives no times, so a window's text is one segment.
    fn heard(&self, tokens: &[u32], seconds: f64, cut_short: bool) -> Result<WindowTranscript> {
        let text = self.vocabulary.text(tokens)?;
        let segment = Segment { start: 0.0, end: seconds, text, words: Vec::new() };
        let segments = if segment.text.is_empty() { Vec::new() } else { vec![segment] };
        Ok(WindowTranscript { segments, cut_short, ..WindowTranscript::default() })
    }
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
fn prefill(decoder: &mut Decoder, slot: usize, prompt: &[Embeddings]) -> Result<()> {
    check_room(decoder, prompt.iter().map(|part| part.rows(decoder.width())).sum())?;
    decoder.rewind(slot, 0);
    decoder.prefill_fetching(slot, prompt, &[]).map(drop)
}

impl Model for Gpa {
    fn start(&mut self, slot: usize, job: Job) -> Result<()> {
        self.sequences[slot] = Some(match job {
            Job::Transcribe(listen) => self.listen(slot, listen)?,
            Job::Speak(speak) => self.speak(slot, speak)?,
        });
        Ok(())
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<Progress>>> {
        let (mut reports, mut stepping, mut ids) = (Vec::new(), Vec::new(), Vec::new());
        for (&slot, next) in slots.iter().zip(self.draw(slots)?) {
            if let Ok(Next::More(token)) = next {
                stepping.push(slot);
                ids.push(token.id);
            }
            reports.push(next.and_then(|next| self.accept(slot, next)));
        }
        self.decoder.step(&stepping, &self.tokens.gather(&ids)?)?;
        Ok(reports)
    }

    fn cached_positions(&self) -> usize {
        self.decoder.total_length()
    }

    fn release(&mut self, slot: usize) -> Result<()> {
        self.sequences[slot] = None;
        self.decoder.release(slot)
    }
}
