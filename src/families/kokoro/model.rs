//! Runs the three graphs: `text` for durations, `prosody` for the pitch, and `vocoder` for samples.

use std::iter::{repeat_n, zip};

use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array3, ArrayView2, Axis, Ix2, Ix3, s};
use serde::Deserialize;

use super::source::{HOP, SPECTRUM, Source};
use super::symbols::{PAD, Symbols};
use super::voices::WIDTH;
use crate::config::Kernels;
use crate::families::{OnePassModel, Speaker, Spoken, Utterance};
use crate::load::Loader;
use crate::runtime::{Call, Device, Graph};

/// Samples in a frame.
const FRAME: usize = 600;
/// Sentences share a run of the vocoder only if each fills this share of its row.
const LEAST_FILL: f32 = 0.8;
/// The model starts with about 0.4 s of silence, which would only delay a reply. A frame is silent
/// below this peak, and this many such frames are kept.
const SILENT_PEAK: f32 = 0.002;
const KEPT_SILENCE: usize = 2;
/// A phoneme is heard about this many frames before its duration begins.
const EARLY_FRAMES: f32 = 2.0;

#[derive(Deserialize)]
pub struct Limits {
    /// In one sentence, and in all the rows of a run of the vocoder.
    pub max_frames: usize,
    max_sentences: usize,
    max_tokens: usize,
}

pub struct KokoroModel {
    text: Graph,
    prosody: Graph,
    vocoder: Graph,
    source: Source,
    symbols: Symbols,
    pub(super) limits: Limits,
}

/// An utterance on its way through the graphs.
struct Sentence<'a> {
    /// Its place in the batch.
    row: usize,
    utterance: &'a Utterance,
    /// The frames of each id.
    durations: Vec<usize>,
    frames: usize,
    /// The pitch and the energy, twice for each frame.
    curves: Vec<f32>,
}

impl KokoroModel {
    pub fn load(loader: &Loader) -> Result<Self> {
        let bundle = &loader.bundle;
        let mut limits: Limits = bundle.model_config()?;
        // cuBLAS rounds by the batch's shape, which can change a duration, and the CPU gains nothing.
        if !loader.plan.provider.is_gpu() || loader.plan.kernels != Kernels::Own {
            limits.max_sentences = 1;
        }
        let mut model = Self {
            text: loader.graph_without_shapes("text")?,
            prosody: loader.graph_without_shapes("prosody")?,
            vocoder: loader.graph_without_shapes("vocoder")?,
            source: bundle.model_config()?,
            symbols: bundle.model_config()?,
            limits,
        };
        if let Device::Cuda(_) = model.vocoder.device() {
            let rows = model.limits.max_sentences.min(loader.plan.slots);
            model.warm_up(rows).context("the warm-up failed")?;
        }
        Ok(model)
    }

    /// Makes each graph's largest run. An arena never joins its blocks, so it stays level only if
    /// the largest come first.
    fn warm_up(&mut self, rows: usize) -> Result<()> {
        let Limits { max_frames, max_tokens, .. } = self.limits;
        let speaker = Speaker::Embedding(vec![0.0; WIDTH]);
        let ids = vec![PAD; max_tokens];
        let batch = vec![Utterance { ids, speaker, speed: 1.0, temperature: 0.0, seed: 0 }; rows];
        let (mut sentences, [prosody, phonemes]) = self.read(&batch)?;
        for frames in [max_frames, max_frames.div_ceil(rows)] {
            sentences.iter_mut().for_each(|it| (it.durations, it.frames) = (vec![frames], frames));
            self.add_curves(&mut sentences, &prosody)?;
        }
        self.vocode(&sentences, &phonemes).map(drop)
    }

    /// The sentences, and the rows of each id for `prosody` and for `vocoder`.
    fn read<'a>(
        &mut self,
        batch: &'a [Utterance],
    ) -> Result<(Vec<Sentence<'a>>, [Array3<f32>; 2])> {
        let lengths = Vec::from_iter(batch.iter().map(|it| it.ids.len() as i32));
        let longest = batch.iter().map(|it| it.ids.len()).max().unwrap_or(0);
        let tokens = padded(batch.iter().map(|it| it.ids.iter().map(|&id| id as i32)), longest);
        let styles = styles(batch.iter(), Half::Prosody)?;
        let call = with_rows(&lengths, &styles).input("tokens", &[batch.len(), longest], &tokens);
        let mut outputs =
            self.text.run(&call.fetch_all(&["duration_logits", "prosody", "phonemes"]))?;
        let logits = outputs.floats::<Ix3>("duration_logits")?;
        ensure!(logits.dim().1 == longest, "the graph text gave {:?} durations", logits.dim());

        let sentence = |(row, utterance): (usize, &'a Utterance)| {
            let logits = logits.slice(s![row, ..utterance.ids.len(), ..]);
            let durations = Vec::from_iter(logits.rows().into_iter().map(|logits| {
                let sum: f32 = logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).sum();
                ((sum / utterance.speed).round_ties_even() as usize).max(1)
            }));
            Sentence {
                row,
                utterance,
                frames: durations.iter().sum(),
                durations,
                curves: Vec::new(),
            }
        };
        let sentences = batch.iter().enumerate().map(sentence).collect();
        Ok((sentences, [outputs.floats("prosody")?, outputs.floats("phonemes")?]))
    }

    fn add_curves(&mut self, sentences: &mut [Sentence], features: &Array3<f32>) -> Result<()> {
        let (lengths, shape, frames) = by_frame(sentences, features);
        let styles = styles(sentences.iter().map(|it| it.utterance), Half::Prosody)?;
        let call = with_rows(&lengths, &styles).input("prosody", &shape, &frames);
        let curves = self.prosody.run(&call.fetch("curves"))?.floats::<Ix3>("curves")?;
        for (sentence, curves) in zip(sentences, curves.outer_iter()) {
            sentence.curves = curves.iter().take(4 * sentence.frames).copied().collect();
        }
        Ok(())
    }

    fn vocode(&mut self, sentences: &[Sentence], features: &Array3<f32>) -> Result<Vec<Spoken>> {
        let (lengths, shape @ [count, longest, _], frames) = by_frame(sentences, features);
        let spectra = longest * FRAME / HOP + 1;
        let curves = padded(sentences.iter().map(|it| it.curves.iter().copied()), 4 * longest);
        let source = padded(self.sources(sentences)?, spectra * SPECTRUM);
        let styles = styles(sentences.iter().map(|it| it.utterance), Half::Vocoder)?;
        let call = with_rows(&lengths, &styles)
            .input("phonemes", &shape, &frames)
            .input("curves", &[count, 2 * longest, 2], &curves)
            .input("source", &[count, spectra, SPECTRUM], &source);
        let samples = self.vocoder.run(&call.fetch("samples"))?.floats::<Ix2>("samples")?;
        let spoken = |(row, sentence): (usize, &Sentence)| {
            let samples = samples.slice(s![row, ..sentence.frames * FRAME]).to_vec();
            with_short_tail(without_lead_in(samples, &sentence.durations))
        };
        Ok(sentences.iter().enumerate().map(spoken).collect())
    }

    /// A GPU waits for these, so each has a thread.
    fn sources(&self, sentences: &[Sentence]) -> Result<Vec<Vec<f32>>> {
        let source = &self.source;
        let spectra = |Sentence { utterance, curves, .. }: &Sentence| {
            let pitch = Vec::from_iter(curves.iter().step_by(2).copied());
            source.spectra(&pitch, utterance.noise().map(|noise| noise * utterance.temperature))
        };
        std::thread::scope(|scope| {
            let spawn = |it| std::thread::Builder::new().spawn_scoped(scope, move || spectra(it));
            let threads = sentences.iter().map(spawn).collect::<Result<Vec<_>, _>>()?;
            threads.into_iter().map(|it| it.join().ok().context("the source failed")).collect()
        })
    }

    /// For an utterance of too many frames. The pads at the cut count towards the id before it.
    fn run_in_halves(&mut self, whole: &Utterance) -> Result<Spoken> {
        let [_, ids @ .., _] = &whole.ids[..] else { bail!("an utterance has no pads") };
        ensure!(ids.len() > 1, "one phoneme lasts more than {} frames", self.limits.max_frames);
        let (first, second) = ids.split_at(self.symbols.halfway(ids));
        let [first, second] = [first, second].map(|ids| {
            let half = Utterance { ids: [&[PAD], ids, &[PAD]].concat(), ..whole.clone() };
            self.run(&[half])?.pop().context("a half was not spoken")
        });
        let (Spoken { mut samples, mut durations }, second) = (first?, second?);
        let cut = durations.len() - 2;
        durations[cut] += durations[cut + 1] + second.durations[0];
        durations.splice(cut + 1.., second.durations[1..].iter().copied());
        samples.extend(second.samples);
        Ok(Spoken { samples, durations })
    }
}

impl OnePassModel for KokoroModel {
    fn max_batch(&self) -> usize {
        self.limits.max_sentences
    }

    fn run(&mut self, batch: &[Utterance]) -> Result<Vec<Spoken>> {
        let (mut sentences, [prosody, phonemes]) = self.read(batch)?;
        let max_frames = self.limits.max_frames;
        sentences.sort_by_key(|sentence| sentence.frames);
        let mut spoken = Vec::new();
        while let Some(long) = sentences.pop_if(|sentence| sentence.frames > max_frames) {
            spoken.push((long.row, self.run_in_halves(long.utterance)?));
        }
        if !sentences.is_empty() {
            self.add_curves(&mut sentences, &prosody)?;
        }
        while let Some(longest) = sentences.last().map(|sentence| sentence.frames) {
            let alike =
                sentences.partition_point(|it| (it.frames as f32) < LEAST_FILL * longest as f32);
            let group = sentences
                .split_off(alike.max(sentences.len().saturating_sub(max_frames / longest)));
            spoken.extend(zip(group.iter().map(|it| it.row), self.vocode(&group, &phonemes)?));
        }
        spoken.sort_by_key(|&(row, _)| row);
        Ok(spoken.into_iter().map(|(_, spoken)| spoken).collect())
    }
}

/// The model ends with about 0.5 s of silence, which is more than most pauses. This keeps 0.15 s.
fn with_short_tail(Spoken { mut samples, mut durations }: Spoken) -> Spoken {
    const KEPT_FRAMES: usize = 6;
    let silent = samples.iter().rev().take_while(|sample| sample.abs() < SILENT_PEAK).count();
    let cut = (silent / FRAME).saturating_sub(KEPT_FRAMES);
    samples.truncate(samples.len() - cut * FRAME);
    let mut owed = cut as f32;
    for frames in durations.iter_mut().rev() {
        (*frames, owed) = ((*frames - owed).max(0.0), (owed - *frames).max(0.0));
    }
    Spoken { samples, durations }
}

/// The halves of a voice's row.
#[derive(Clone, Copy)]
enum Half {
    Vocoder,
    Prosody,
}

fn styles<'a>(batch: impl Iterator<Item = &'a Utterance>, half: Half) -> Result<Vec<f32>> {
    let mut styles = Vec::new();
    for utterance in batch {
        let Speaker::Embedding(row) = &utterance.speaker else { bail!("Kokoro takes a style") };
        styles.extend(&row[half as usize * row.len() / 2..][..row.len() / 2]);
    }
    Ok(styles)
}

/// A call with the inputs that every graph has.
fn with_rows<'a>(lengths: &'a [i32], styles: &'a [f32]) -> Call<'a> {
    let count = lengths.len();
    Call::new().input("lengths", &[count], lengths).input(
        "style",
        &[count, styles.len() / count],
        styles,
    )
}

/// The rows one after another, each filled up to `length` with zeros.
fn padded<T: Clone + Default>(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = T>>,
    length: usize,
) -> Vec<T> {
    let mut values = Vec::new();
    for (index, row) in rows.into_iter().enumerate() {
        values.extend(row);
        values.resize((index + 1) * length, T::default());
    }
    values
}

/// Repeats each id's `features` for its frames. Gives the sentences' lengths, a shape and its values.
fn by_frame(sentences: &[Sentence], features: &Array3<f32>) -> (Vec<i32>, [usize; 3], Vec<f32>) {
    let (longest, width) =
        (sentences.iter().map(|it| it.frames).max().unwrap_or(0), features.dim().2);
    let repeated = |sentence: &Sentence| {
        let ids =
            sentence.durations.iter().enumerate().flat_map(|(id, &count)| repeat_n(id, count));
        let own: ArrayView2<f32> = features.index_axis(Axis(0), sentence.row);
        own.select(Axis(0), &Vec::from_iter(ids))
    };
    let lengths = sentences.iter().map(|sentence| sentence.frames as i32).collect();
    (
        lengths,
        [sentences.len(), longest, width],
        padded(sentences.iter().map(repeated), longest * width),
    )
}

/// Cuts most of the silence that lies in the first pad, and gives the durations as they are heard.
fn without_lead_in(mut samples: Vec<f32>, durations: &[usize]) -> Spoken {
    let is_silent = |frame: &&[f32]| frame.iter().all(|sample| sample.abs() < SILENT_PEAK);
    let silent = samples.chunks(FRAME).take(durations[0]).take_while(is_silent).count();
    let cut = silent.saturating_sub(KEPT_SILENCE);
    samples.drain(..cut * FRAME);
    let mut durations = Vec::from_iter(durations.iter().map(|&frames| frames as f32));
    durations[0] -= cut as f32;
    let (early, last) = ((durations[0] - 1.0).clamp(0.0, EARLY_FRAMES), durations.len() - 1);
    durations[0] -= early;
    durations[last] += early;
    Spoken { samples, durations }
}
