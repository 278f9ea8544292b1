//! Whisper (<https://arxiv.org/abs/2212.04356>): an encoder over 30 s windows, and a decoder that
//! writes text between timestamps.

mod attempt;
mod beams;
mod keywords;
mod language;
mod repeats;
mod rules;
mod scores;
mod segments;
#[cfg(test)]
mod tests;
mod vocabulary;
mod words;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ndarray::{Array2, Array4, Axis, s};
use voxlet_numerics::align;
use voxlet_numerics::sampler::log_sum_exp;

use self::attempt::{Attempt, AttemptOutcome, Decoded, FinishReason};
use self::beams::{BeamSearch, Branch, SearchStep};
use self::language::Language;
use self::scores::{Needed, Scorer, Scores};
use self::segments::Segmentation;
use self::vocabulary::{FRAME_SAMPLES, Vocabulary};
use super::coverage::needs_word_times;
use super::{
    Capabilities, Job, JobOutput, Model, Next, StepResult, TranscribeJob, Transcriber,
    WindowTranscript,
};
use crate::audio::LogMel;
use crate::error::reject;
use crate::load::Loader;
use crate::options::TranscribeOptions;
use crate::runtime::{Call, Decoder, Embeddings, Graph, Table};
use crate::text::Segment;
use crate::warning::Warnings;

pub fn load(loader: &Loader) -> Result<(Box<dyn Model>, Capabilities)> {
    let model = Whisper::load(loader)?;
    let decoder_layers = loader.bundle.footprint().cache.as_ref().map_or(0, |cache| cache.layers);
    let mel = LogMel::new(model.vocabulary.mel_bands);
    let window_samples = model.vocabulary.frames * FRAME_SAMPLES;
    let transcriber = Transcriber {
        mel: Arc::new(move |samples| mel.compute(samples, Some(window_samples))),
        window_samples,
        detects_language: true,
        translates: model.vocabulary.translates(decoder_layers),
        languages: model.vocabulary.language_codes(),
        default_language: model.vocabulary.default_language(),
        needs_lead_in: true,
        resumes: true,
        takes_prompt: true,
        takes_keywords: true,
        times_words: true,
        searches_beams: true,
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
    speech: Vec<Range<usize>>,
    warnings: Warnings,
    language: Language,
    /// The start token, then the language and the task if the model is multilingual.
    task: Vec<u32>,
    /// The prompt's last position and token. A retry rewinds to there and feeds that token in an
    /// ordinary step, so it needs no prefill.
    prompt_end: (usize, u32),
    no_speech_probability: f32,
    attempt: Attempt,
    /// Only the first attempt searches. A retry samples, in the job's first slot.
    search: Option<BeamSearch>,
    /// The text that was decoded without keywords, while it is decoded again with them.
    plain: Option<Decoded>,
    /// The decoded text, while it waits for the prefill that gives its word timestamps.
    unaligned: Option<Segmentation>,
}

impl WhisperSequence {
    fn is_spaced(&self) -> bool {
        self.options.translate || words::is_spaced(&self.language.code)
    }

    /// The job's last report.
    fn finished(&self, cut: &Segmentation, mut segments: Vec<Segment>) -> StepResult {
        let maybe_foreign = self.language.least_likely(&cut.spans, &segments, &self.speech);
        segments.retain(|segment| !segment.text.is_empty());
        StepResult::last(JobOutput::Transcript(WindowTranscript {
            segments,
            language: Some(self.language.code.clone()),
            language_basis: self.language.basis,
            maybe_foreign,
            cut_short: cut.cut_short,
            resume_at: cut.resume_frame.map(|frame| frame * FRAME_SAMPLES),
        }))
    }

    /// The slots that a step scores for this window, and the logits that each needs.
    fn rows(&self, first_slot: usize) -> Vec<(usize, Needed)> {
        let Some(search) = &self.search else { return vec![(first_slot, self.attempt.needed(1))] };
        let needed = self.attempt.needed(search.candidates_needed());
        search.beams().iter().map(|beam| (beam.slot, needed)).collect()
    }
}

/// What a step leaves a window with: a token to feed to each of its slots, or a report.
type Advance = ControlFlow<StepResult, Vec<(usize, u32)>>;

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

    fn feed(&mut self, slot: usize, ids: &[u32]) -> Result<()> {
        let embeddings = self.embed(slot, ids)?;
        self.decoder.prefill(slot, &embeddings)
    }

    fn feed_prompt(&mut self, slot: usize, prompt: &[u32]) -> Result<()> {
        if prompt.len() >= self.decoder.room(slot) {
            reject!(
                InvalidInput,
                "a prompt of {} tokens leaves no room in {} positions: raise `max_seq_len`",
                prompt.len(),
                self.decoder.capacity()
            );
        }
        self.feed(slot, prompt)
    }

    /// The logits after the start token, which score each language and the token for no speech.
    fn opening_logits(&mut self, slot: usize) -> Result<Vec<f32>> {
        self.feed(slot, &[self.vocabulary.tokens.start])?;
        self.scorer.raw(self.decoder.states(&[slot]))
    }

    fn begin(&mut self, slot: usize, job: TranscribeJob) -> Result<WhisperSequence> {
        let TranscribeJob { mel, sample_count, speech, earlier_language, options, warnings } = job;
        self.encode(slot, &mel)?;
        let logits = self.opening_logits(slot)?;
        let no_speech = logits[self.vocabulary.tokens.no_speech as usize] - log_sum_exp(&logits);
        let language =
            language::choose(&self.vocabulary.languages, &logits, &options, earlier_language);
        let task = self.vocabulary.task(&language.code, options.translate);

        // The start token is in the cache already, unless earlier text has to come before it.
        let mut prompt = self.vocabulary.earlier_text(&options, &[], &warnings)?;
        if prompt.is_empty() && task.len() > 1 {
            prompt.extend(&task[1..]);
        } else {
            self.decoder.rewind(slot, 0);
            prompt.extend(&task);
        }
        self.feed_prompt(slot, &prompt)?;
        Ok(WhisperSequence {
            attempt: Attempt::first(&options.decoding, self.decoder.room(slot), &speech),
            frames: sample_count.div_ceil(FRAME_SAMPLES),
            prompt_end: (self.decoder.length(slot) - 1, prompt[prompt.len() - 1]),
            no_speech_probability: no_speech.exp(),
            search: None,
            plain: None,
            unaligned: None,
            speech,
            warnings,
            options,
            language,
            task,
        })
    }

    /// Chooses the window's next tokens from the scores of its rows, or ends its decoding.
    fn advance(&mut self, slot: usize, mut scores: Vec<Scores>) -> Result<Advance> {
        let sequence = self.sequences[slot].as_mut().context("the slot is empty")?;
        let Some(search) = &mut sequence.search else {
            let scores = scores.pop().context("the slot has no scores")?;
            return match sequence.attempt.draw(&self.vocabulary, scores) {
                Continue(token) => Ok(Continue(vec![(slot, token)])),
                Break(ending) => self.conclude(slot, ending),
            };
        };
        let candidates = search.beams().iter().zip(&mut scores).map(|(beam, scores)| {
            sequence.attempt.restrict(&self.vocabulary, &beam.text.tokens, scores);
            scores.likeliest(search.candidates_needed())
        });
        match search.advance(&Vec::from_iter(candidates)) {
            SearchStep::Continue(branches) => {
                for Branch { from, to, differing } in branches {
                    self.decoder.branch(from, to, differing)?;
                }
                let beams = search.beams().iter();
                let fed = beams.filter_map(|beam| Some((beam.slot, *beam.text.tokens.last()?)));
                Ok(Continue(fed.collect()))
            }
            SearchStep::Finished(text, ending) => {
                sequence.search = None;
                sequence.attempt.adopt(text.tokens, text.log_probabilities);
                self.conclude(slot, ending)
            }
        }
    }

    /// Keeps the text of an attempt that has ended, drops it, or begins another attempt.
    fn conclude(&mut self, slot: usize, ending: FinishReason) -> Result<Advance> {
        let sequence = self.sequences[slot].as_mut().context("the slot is empty")?;
        let silence = sequence.no_speech_probability;
        let outcome = sequence.attempt.judge(&self.vocabulary, ending, silence)?;
        let (keywords, spaced) = (&sequence.options.keywords, sequence.is_spaced());
        let decoded = match (outcome, sequence.plain.take()) {
            (AttemptOutcome::Keep(hinted), Some(plain)) => {
                keywords::respell(&self.vocabulary, plain, &hinted, keywords, spaced)?
            }
            (_, Some(plain)) => plain,
            (AttemptOutcome::Keep(plain), None) if keywords.is_empty() => plain,
            (AttemptOutcome::Keep(plain), None) => {
                sequence.plain = Some(plain);
                return Ok(Break(StepResult::without_output(Next::Prefill)));
            }
            (AttemptOutcome::Retry, None) => {
                let (position, token) = sequence.prompt_end;
                self.decoder.rewind(slot, position);
                return Ok(Continue(vec![(slot, token)]));
            }
            (AttemptOutcome::Silence, None) => {
                let language_basis = sequence.language.basis;
                let nothing = WindowTranscript { language_basis, ..WindowTranscript::default() };
                return Ok(Break(StepResult::last(JobOutput::Transcript(nothing))));
            }
        };
        let cut = segments::cut(&self.vocabulary, decoded, sequence.frames, &sequence.options);
        let segments = cut.to_segments(&self.vocabulary)?;
        // The times of its words show whether doubtful text passed over some speech.
        let is_doubtful = !cut.cut_short && needs_word_times(&segments, &sequence.speech);
        if is_doubtful || sequence.options.word_timestamps && !segments.is_empty() {
            sequence.unaligned = Some(cut);
            return Ok(Break(StepResult::without_output(Next::Prefill)));
        }
        Ok(Break(sequence.finished(&cut, segments)))
    }

    /// Begins one greedy attempt with the keywords in its prompt.
    fn begin_hinted(&mut self, slot: usize, mut sequence: WhisperSequence) -> Result<StepResult> {
        let WhisperSequence { options, warnings, task, speech, .. } = &sequence;
        let earlier = self.vocabulary.earlier_text(options, &options.keywords, warnings)?;
        self.decoder.rewind(slot, 0);
        self.feed_prompt(slot, &[&earlier[..], task].concat())?;
        let greedy = options.decoding.clone().temperature(0.0);
        sequence.attempt = Attempt::first(&greedy, self.decoder.room(slot), speech);
        self.sequences[slot] = Some(sequence);
        Ok(StepResult::without_output(Next::Step))
    }

    /// Prefills the window's text again without timestamps, and gives each alignment head's
    /// cross-attention weights over the first frames, `[text + 1, frames]`. Row `i` is from the
    /// position that predicts token `i`, and the last is from the one that predicts the end.
    fn cross_attention(
        &mut self,
        slot: usize,
        task: &[u32],
        text: &[u32],
        frames: usize,
    ) -> Result<Vec<Array2<f32>>> {
        let ids = [task, &[self.vocabulary.tokens.no_timestamps], text].concat();
        if ids.len() > self.decoder.capacity() {
            reject!(
                InvalidInput,
                "word timestamps need {} positions: raise `max_seq_len`",
                ids.len()
            );
        }
        let heads = &self.vocabulary.alignment_heads;
        let layers: BTreeSet<usize> = heads.iter().map(|(layer, _)| *layer).collect();
        let names: Vec<String> = layers.iter().map(|layer| format!("alignment.{layer}")).collect();

        self.decoder.rewind(slot, 0);
        let embeddings = self.embed(slot, &ids)?;
        let fetch: Vec<&str> = names.iter().map(String::as_str).collect();
        let mut weights = vec![Array2::zeros((0, frames)); heads.len()];
        let prompt = [Embeddings::Host(&embeddings)];
        for mut outputs in self.decoder.prefill_fetching(slot, &prompt, &fetch)? {
            for (layer, name) in layers.iter().zip(&names) {
                let all: Array4<f32> = outputs.floats(name)?;
                for ((_, head), rows) in
                    heads.iter().zip(&mut weights).filter(|(h, _)| h.0 == *layer)
                {
                    rows.append(Axis(0), all.slice(s![0, *head, .., ..frames]))?;
                }
            }
        }
        Ok(weights.into_iter().map(|rows| rows.slice_move(s![task.len().., ..])).collect())
    }
}

impl Model for Whisper {
    fn slots_needed(&self, job: &Job) -> NonZeroUsize {
        match job {
            Job::Transcribe(job) => job.options.beams(),
            _ => NonZeroUsize::MIN,
        }
    }

    fn start(&mut self, slots: &[usize], job: Job) -> Result<()> {
        let slot = slots[0];
        let Job::Transcribe(job) = job else { bail!("Whisper can't speak") };
        let mut sequence = self.begin(slot, job)?;
        if slots.len() > 1 {
            slots[1..].iter().try_for_each(|&beam| self.decoder.fork(slot, beam))?;
            let (end, limit) = (self.vocabulary.tokens.end, sequence.attempt.limit());
            sequence.search = Some(BeamSearch::new(slots, end, limit));
        }
        self.sequences[slot] = Some(sequence);
        Ok(())
    }

    /// Aligns the decoded text with the audio, or else begins to decode it with keywords.
    fn prefill(&mut self, slot: usize) -> Result<StepResult> {
        let mut sequence = self.sequences[slot].take().context("the slot is empty")?;
        let Some(cut) = sequence.unaligned.take() else { return self.begin_hinted(slot, sequence) };
        let text: Vec<u32> = cut.spans.iter().flat_map(|span| &span.tokens).copied().collect();
        // The rest of the window gets its own text, and may say the same again.
        let frames = cut.resume_frame.unwrap_or(sequence.frames);
        let weights = self.cross_attention(slot, &sequence.task, &text, frames)?;
        let (starts, spaced) = (align::start_frames(&weights), sequence.is_spaced());
        let mut segments = cut.to_segments(&self.vocabulary)?;
        words::add_words(&self.vocabulary, &cut.spans, &starts, spaced, &mut segments)?;
        Ok(sequence.finished(&cut, segments))
    }

    fn step(&mut self, slots: &[usize]) -> Result<Vec<Result<StepResult>>> {
        let rows_of =
            |&slot: &usize| self.sequences[slot].iter().flat_map(|it| it.rows(slot)).collect();
        let rows: Vec<Vec<_>> = slots.iter().map(rows_of).collect();
        let (scored, needed): (Vec<usize>, Vec<Needed>) = rows.iter().flatten().copied().unzip();
        let states = self.decoder.states(&scored);
        let mut scores = self.scorer.score(&self.vocabulary, states, &needed)?;

        let (mut reports, mut stepping, mut embeddings) = (Vec::new(), Vec::new(), Vec::new());
        for (&slot, rows) in slots.iter().zip(rows) {
            let scores: Result<_> = scores.drain(..rows.len()).collect();
            let next = scores.and_then(|scores| self.advance(slot, scores));
            if let Ok(Continue(tokens)) = &next {
                for &(slot, token) in tokens {
                    stepping.push(slot);
                    embeddings.extend(self.embed(slot, &[token])?);
                }
            }
            reports.push(next.map(|next| match next {
                Continue(_) => StepResult::without_output(Next::Step),
                Break(progress) => progress,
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
