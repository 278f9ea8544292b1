//! The graph that samples every code of a frame, and the random numbers that it samples with.
//!
//! A draw ranks the likeliest tokens, drops the ranks outside `top_p`, and takes the largest
//! probability times noise. With exponential `E`, noise of `E^-T` makes that a draw at temperature
//! `T`, and noise of 0 removes a rank, so the noise alone carries the temperature and `top_k`. This
//! is the Gumbel-max trick.

use anyhow::{Result, bail};
use ndarray::Array3;
use rand::distr::Open01;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use voxlet_numerics::sampler::{Sampling, ensure_finite};

use crate::error::reject;
use crate::load::Loader;
use crate::options::Decoding;
use crate::runtime::{Call, Device, Head, Matrix, Outputs, Selection};

const DEFAULTS: Sampling =
    Sampling { temperature: 1.0, top_k: 30, top_p: 0.9, repetition_penalty: 1.0 };
/// The graph samples among this many of the likeliest tokens (`CANDIDATES` in `frame.py`).
const CANDIDATES: usize = 256;
/// The highest temperature that the reference implementation accepts.
const MAX_TEMPERATURE: f32 = 2.0;
/// A slow token that repeats a recent one is replaced by a second draw, at this temperature.
const REPEAT_TEMPERATURE: f32 = 1.0;
/// The bias that bans the end token. It is finite, because the graph multiplies it by zero for the
/// other tokens.
const BANNED: f32 = -1e9;
/// An entry of `recent` or `forced` that holds no token.
const NONE: i64 = -1;

/// One request's sampling settings and random numbers. The same seed and hidden states give the
/// same frames.
pub struct FrameSampler {
    settings: Sampling,
    ban_end: bool,
    random: ChaCha8Rng,
}

impl FrameSampler {
    pub fn new(decoding: &Decoding) -> Result<Self> {
        let mut settings = decoding.sampling(DEFAULTS);
        if settings.temperature > MAX_TEMPERATURE {
            let asked = settings.temperature;
            reject!(InvalidInput, "S2 takes a temperature up to {MAX_TEMPERATURE}, not {asked}");
        }
        if settings.temperature == 0.0 {
            settings.top_k = 1;
        }
        if !(1..=CANDIDATES).contains(&settings.top_k) {
            reject!(
                InvalidInput,
                "S2 takes a top-k from 1 to {CANDIDATES}, not {}",
                settings.top_k
            );
        }
        let random = ChaCha8Rng::seed_from_u64(decoding.seed.unwrap_or_default());
        Ok(Self { settings, ban_end: decoding.ignore_end, random })
    }

    fn fill_noise(&mut self, temperature: f32, noise: &mut [f32]) {
        for rank in noise.iter_mut().take(self.settings.top_k) {
            *rank = (-self.random.sample::<f32, _>(Open01).ln()).powf(-temperature);
        }
    }
}

#[derive(Clone, Copy)]
struct FrameSizes {
    /// Draws in one frame: the slow token, then a code for each further codebook.
    draws: usize,
    /// How many recent slow tokens a new one is compared with, to detect a repeat.
    window: usize,
}

/// The graph's inputs beside the hidden states, with a row for each request.
pub struct FrameBatch {
    sizes: FrameSizes,
    /// `[rows, draws + 1, CANDIDATES]`. The extra entry is for the slow token's second draw.
    noise: Vec<f32>,
    top_p: Vec<f32>,
    end_bias: Vec<f32>,
    recent: Vec<i64>,
    /// Draws to take instead of the random ones, so that tests can follow a known path.
    pub forced: Vec<i64>,
}

impl FrameBatch {
    /// Adds a request's row. `earlier` holds the slow tokens that its chunk has drawn so far.
    pub fn push(&mut self, earlier: &[u32], sampler: &mut FrameSampler) {
        let row = self.rows();
        self.resize(row + 1);
        let FrameSizes { draws, window } = self.sizes;
        self.top_p[row] = sampler.settings.top_p;
        self.end_bias[row] = if sampler.ban_end { BANNED } else { 0.0 };
        for (recent, &token) in self.recent[row * window..].iter_mut().zip(earlier.iter().rev()) {
            *recent = token.into();
        }
        let noise = self.noise.chunks_exact_mut(CANDIDATES).skip(row * (draws + 1));
        for (draw, noise) in noise.enumerate() {
            let is_second = draw == draws;
            sampler.fill_noise(
                if is_second { REPEAT_TEMPERATURE } else { sampler.settings.temperature },
                noise,
            );
        }
    }

    fn rows(&self) -> usize {
        self.top_p.len()
    }

    fn resize(&mut self, rows: usize) {
        let FrameSizes { draws, window } = self.sizes;
        self.noise.resize(rows * (draws + 1) * CANDIDATES, 0.0);
        self.top_p.resize(rows, 0.0);
        self.end_bias.resize(rows, 0.0);
        self.recent.resize(rows * window, NONE);
        self.forced.resize(rows * draws, NONE);
    }
}

pub struct FrameGraph {
    head: Head,
    sizes: FrameSizes,
}

impl FrameGraph {
    pub fn load(loader: &Loader) -> Result<Self> {
        let head = loader.head("frame")?;
        let graph = head.graph();
        let (hidden, noise) = (graph.input("hidden")?.1, graph.input("noise")?.1);
        let (&[_, _, width], &[_, noise_rows @ (2..), CANDIDATES], &[_, _, window]) =
            (&hidden[..], &noise[..], &graph.input("recent")?.1[..])
        else {
            bail!("the frame graph's inputs have unexpected shapes");
        };
        let mut frames = Self { head, sizes: FrameSizes { draws: noise_rows - 1, window } };
        if let Device::Cuda(_) = loader.device() {
            frames.warm_up(&Matrix::zeroed(loader.device(), 1, width)?)?;
        }
        Ok(frames)
    }

    pub fn batch(&self) -> FrameBatch {
        FrameBatch {
            sizes: self.sizes,
            noise: Vec::new(),
            top_p: Vec::new(),
            end_bias: Vec::new(),
            recent: Vec::new(),
            forced: Vec::new(),
        }
    }

    /// Each row's draws. The first is a semantic code, or one more than the highest code if the
    /// model drew its end token.
    pub fn draw(&mut self, states: Selection, batch: FrameBatch) -> Result<Vec<Result<Vec<u32>>>> {
        let rows = batch.rows();
        if rows == 0 {
            return Ok(Vec::new());
        }
        let names: &[&str] = match self.head.graph().is_observed() {
            true => &["tokens", "witness", "slow_logits", "fast_logits"],
            false => &["tokens", "witness"],
        };
        let mut outputs = self.run(states, batch, names)?;
        let tokens: Array3<i64> = outputs.integers("tokens")?;
        // The output `witness` is finite only if all the logits were, which saves fetching them.
        let finite_check: Array3<f32> = outputs.floats("witness")?;
        let frames = tokens.outer_iter().zip(finite_check.outer_iter()).take(rows);
        Ok(frames
            .map(|(tokens, finite_check)| {
                ensure_finite(&[finite_check.sum()])?;
                Ok(tokens.iter().map(|&token| token as u32).collect())
            })
            .collect())
    }

    /// Gives the named outputs, which may have more rows than the batch.
    pub fn run(
        &mut self,
        states: Selection,
        mut batch: FrameBatch,
        outputs: &[&str],
    ) -> Result<Outputs> {
        let rows = self.head.graph().batch_for(batch.rows());
        batch.resize(rows);
        let FrameSizes { draws, window } = self.sizes;
        let call = Call::new()
            .input("noise", &[rows, draws + 1, CANDIDATES], &batch.noise)
            .input("top_p", &[rows, 1, 1], &batch.top_p)
            .input("end_bias", &[rows, 1, 1], &batch.end_bias)
            .input("recent", &[rows, 1, window], &batch.recent)
            .input("forced", &[rows, draws, 1], &batch.forced);
        self.head.run(states, call.fetch_all(outputs))
    }

    /// Captures the CUDA graph for a batch of one, and checks its replay.
    fn warm_up(&mut self, state: &Matrix) -> Result<()> {
        let mut sampler = FrameSampler::new(&Decoding::new())?;
        for wave in [f32::sin, f32::cos] {
            state.write(0, &Vec::from_iter((0..state.width()).map(|at| wave(at as f32))))?;
            let mut batch = self.batch();
            batch.push(&[], &mut sampler);
            self.draw(state.select(&[0]), batch)?;
        }
        Ok(())
    }
}
