//! Whisper (<https://arxiv.org/abs/2212.04356>): an encoder over 30 s windows, and a decoder that
//! writes text between timestamps.

mod align;
mod attempt;
mod rules;
mod scores;
mod segments;
#[cfg(test)]
mod tests;
mod vocabulary;
mod words;

use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Context, Result, bail};
use ndarray::Array2;

use self::attempt::{Attempt, Ending, Verdict};
use self::scores::{Scorer, Scores};
use self::vocabulary::Vocabulary;
use super::{
    Capabilities, Job, JobOutput, Model, Progress, TranscribeJob, Transcriber, WindowTranscript,
};
use crate::audio::LogMel;
use crate::error::reject;
use crate::load::Loader;
use crate::options::TranscribeOptions;
use crate::runtime::{Call, Decoder, Graph, Table};
use crate::sampler::{argmax, log_sum_exp};

/// Samples in one encoder frame, which is also the step between timestamps: 20 ms.
const FRAME_SAMPLES: usize = 320;
const FRAME_SECONDS: f64 = 0.02;

pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    let model = Whisper::load(loader)?;
    let languages = model.vocabulary.language_codes();
    let transcriber = Transcriber {
        mel: LogMel::new(model.vocabulary.mel_bands),
        pads: true,
        window_samples: model.vocabulary.frames * FRAME_SAMPLES,
        translates: languages.len() > 1,
        languages,
        resumes: true,
        takes_prompt: true,
        times_words: true,
    };
    Ok((Box::new(model), Capabilities { transcriber: Some(transcriber), synthesizer: None }))
}

struct Whisper {
    vocabulary: Vocabulary,
    encoder: Graph,
    decoder: Decoder,
    scorer: Scorer,
    tokens: Table,
    positions: Table,
    sequences: Vec<Option<WhisperSequence>>,
}

/// A window that is being decoded.
struct WhisperSequence {
    options: TranscribeOptions,
    /// Encoder frames that hold audio rather than padding.
    frames: usize,
    language: String,
    /// The tokens that say what to do, from the start token on.
    task: Vec<u32>,
    /// The position and the token that end the prompt, where a retry begins.
    prompt_end: (usize, u32),
    no_speech_probability: f32,
    attempt: Attempt,
}

impl Whisper {
    fn load(loader: &Loader) -> Result<Self> {
        // Parsing the tokenizer takes as long as opening the graphs.
        std::thread::scope(|scope| {
            let vocabulary = scope.spawn(|| Vocabulary::load(loader));
            let encoder = loader.graph("encoder")?;
            let (decoder, head) = (loader.decoder()?, loader.head("head")?);
            let vocabulary = vocabulary.join().ok().context("the tokenizer can't be read")??;
            Ok(Self {
                scorer: Scorer::new(head, &vocabulary, loader.bundle.table("tokens")?.rows)?,
                vocabulary,
                encoder,
                decoder,
                tokens: loader.table("tokens")?,
                positions: loader.table("positions")?,
                sequences: (0..loader.plan.slots).map(|_| None).collect(),
            })
        })
    }

    /// Computes the slot's cross-attention keys and values, once for the window.
    fn encode(&mut self, slot: usize, mel: &Array2<f32>) -> Result<()> {
        let values = mel.as_slice().context("the mel is not contiguous")?;
        let call = Call::new().input("mel", &[1, mel.nrows(), mel.ncols()], values);
        self.encoder.run(&self.decoder.writing_context(slot, call)?).map(drop)
    }

    /// The decoder's input for tokens that follow what the slot holds.
    fn embed(&self, slot: usize, ids: &[u32]) -> Result<Vec<f32>> {
        let mut embeddings = self.tokens.gather(ids)?;
        for (index, row) in embeddings.chunks_exact_mut(self.tokens.width()).enumerate() {
            self.positions.add_row(self.decoder.length(slot) + index, row)?;
        }
        Ok(embeddings)
    }

    fn prefill(&mut self, slot: usize, ids: &[u32]) -> Result<()> {
        let embeddings = self.embed(slot, ids)?;
        self.decoder.prefill(slot, &embeddings)
    }

    /// What follows the start token: a language, or the token for no speech.
    fn opening_logits(&mut self, slot: usize) -> Result<Vec<f32>> {
        self.prefill(slot, &[self.vocabulary.tokens.start])?;
        self.scorer.raw(self.decoder.states(&[slot]))
    }

    fn begin(&mut self, slot: usize, listen: TranscribeJob) -> Result<WhisperSequence> {
        let TranscribeJob { mel, sample_count, speech_end, options } = listen;
        let speech_frames = speech_end.unwrap_or(0) / FRAME_SAMPLES;
        self.encode(slot, &mel)?;
        let logits = self.opening_logits(slot)?;
        let no_speech = logits[self.vocabulary.tokens.no_speech as usize] - log_sum_exp(&logits);
        let language = options.language.clone().unwrap_or_else(|| self.likeliest_language(&logits));
        let task = self.vocabulary.task(&language, options.translate);

        // The start token is in the cache already, unless earlier text has to come before it.
        let mut prompt = self.vocabulary.earlier_text(options.prompt.as_deref())?;
        if prompt.is_empty() && task.len() > 1 {
            prompt.extend(&task[1..]);
        } else {
            self.decoder.rewind(slot, 0);
            prompt.extend(&task);
        }
        if prompt.len() >= self.decoder.room(slot) {
            reject!(
                InvalidInput,
                "a prompt of {} tokens leaves no room in {} positions: raise `max_seq_len`",
                prompt.len(),
                self.decoder.capacity()
            );
        }
        self.prefill(slot, &prompt)?;
        Ok(WhisperSequence {
            attempt: Attempt::first(&options.decoding, self.decoder.room(slot), speech_frames),
            frames: sample_count.div_ceil(FRAME_SAMPLES),
            prompt_end: (self.decoder.length(slot) - 1, prompt[prompt.len() - 1]),
            no_speech_probability: no_speech.exp(),
            options,
            language,
            task,
        })
    }

    fn likeliest_language(&self, logits: &[f32]) -> String {
        let languages = &self.vocabulary.languages;
        let scores: Vec<f32> = languages.values().map(|&id| logits[id as usize]).collect();
        languages.keys().nth(argmax(&scores)).map_or("en", String::as_str).to_owned()
    }

    /// Draws the slot's next token.
    fn advance(&mut self, slot: usize, scores: Scores) -> Result<Next> {
        let window = self.sequences[slot].as_mut().context("the slot is empty")?;
        let ending = match window.attempt.draw(&self.vocabulary, scores) {
            Continue(token) => return Ok(Next::Token(token)),
            Break(ending) => ending,
        };
        let silence = window.no_speech_probability;
        match window.attempt.judge(&self.vocabulary, ending, silence)? {
            Verdict::Retry => {
                let (position, token) = window.prompt_end;
                self.decoder.rewind(slot, position);
                Ok(Next::Token(token))
            }
            Verdict::Silence => Ok(Next::Done(WindowTranscript::default())),
            Verdict::Keep(tokens, ending) => self.finish(slot, &tokens, ending).map(Next::Done),
        }
    }

    fn finish(&mut self, slot: usize, tokens: &[u32], ending: Ending) -> Result<WindowTranscript> {
        let window = self.sequences[slot].take().context("the slot is empty")?;
        let cut = segments::cut(&self.vocabulary, tokens, ending, window.frames, &window.options);
        let mut segments = cut.to_segments(&self.vocabulary)?;
        if window.options.word_timestamps && !segments.is_empty() {
            self.time_words(slot, &window, &cut.spans, &mut segments)?;
        }
        segments.retain(|segment| !segment.text.is_empty());
        Ok(WindowTranscript {
            segments,
            language: Some(window.language),
            cut_short: cut.cut_short,
            resume_at: cut.resume_frame.map(|frame| frame * FRAME_SAMPLES),
        })
    }
}

enum Next {
    Token(u32),
    Done(WindowTranscript),
}

impl Model for Whisper {
    fn start(&mut self, slot: usize, job: Job) -> Result<()> {
        let Job::Transcribe(listen) = job else { bail!("Whisper can't speak") };
        self.sequences[slot] = Some(self.begin(slot, listen)?);
        Ok(())
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<Progress>>> {
        let live = slots.iter().filter_map(|&slot| self.sequences[slot].as_ref());
        let is_greedy: Vec<bool> = live.map(|window| window.attempt.is_greedy()).collect();
        let scores = self.scorer.score(&self.vocabulary, self.decoder.states(slots), &is_greedy)?;

        let (mut reports, mut stepping, mut embeddings) = (Vec::new(), Vec::new(), Vec::new());
        for (&slot, scores) in slots.iter().zip(scores) {
            let next = scores.and_then(|scores| self.advance(slot, scores));
            if let Ok(Next::Token(token)) = next {
                stepping.push(slot);
                embeddings.extend(self.embed(slot, &[token])?);
            }
            reports.push(next.map(|next| match next {
                Next::Done(heard) => Progress::last(JobOutput::Transcript(heard)),
                Next::Token(_) => Progress::default(),
            }));
        }
        self.decoder.step(&stepping, &embeddings)?;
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
