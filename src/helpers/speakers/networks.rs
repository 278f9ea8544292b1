//! The two graphs, which `export/voxlet_export/families/speakers` builds.

use std::sync::Arc;

use anyhow::{Result, ensure};
use ndarray::{Array2, Array3, Axis};
use serde::Deserialize;

use super::tracks::Frame;
use crate::audio::Fbank;
use crate::load::{Loader, Reservation};
use crate::runtime::SharedGraph;

/// A CPU gains nothing from a larger batch, whose activations leave its cache.
const CPU_BATCH: usize = 4;

/// The manifest's `model`.
#[derive(Clone, Copy, Deserialize)]
pub struct Sizes {
    pub window_samples: usize,
    window_frames: usize,
    /// The samples between two of the segmenter's frames, and the one that the first is centred on.
    pub frame_step: usize,
    first_centre: usize,
    max_windows: usize,
    piece_frames: usize,
    mel_bands: usize,
    /// A piece's embeddings, and the values in each.
    embedding_shape: (usize, usize),
    max_pieces: usize,
}

impl Sizes {
    /// From a window's start to the next one's.
    pub fn hop_samples(self) -> usize {
        self.window_frames.div_ceil(2) * self.frame_step
    }

    /// The first sample that is nearest to this frame of a recording.
    pub fn frame_start(self, frame: usize) -> u64 {
        frame as u64 * self.frame_step as u64 + (self.first_centre - self.frame_step / 2) as u64
    }
}

/// Clones share the graphs. Every run has a full batch, so a GPU's libraries plan for one shape, and
/// a result doesn't depend on what else was in its batch.
#[derive(Clone)]
pub struct Networks {
    pub sizes: Sizes,
    on_gpu: bool,
    shared: Arc<Shared>,
}

struct Shared {
    segmenter: SharedGraph,
    embedder: SharedGraph,
    fbank: Fbank,
    // Dropped last, when the memory is free again.
    _reservation: Reservation,
}

impl Networks {
    pub fn open(loader: &Loader) -> Result<Self> {
        let (sizes, _reservation) =
            (loader.bundle.model_config::<Sizes>()?, Reservation::new(&loader.plan)?);
        loader.build_engines()?;
        let shared = Shared {
            segmenter: loader.shared_graph("segmenter")?,
            embedder: loader.shared_graph("embedder")?,
            fbank: Fbank::new(sizes.mel_bands),
            _reservation,
        };
        Ok(Self { sizes, on_gpu: loader.plan.provider.is_gpu(), shared: Arc::new(shared) })
    }

    pub fn windows_at_once(&self) -> usize {
        if self.on_gpu { self.sizes.max_windows } else { CPU_BATCH }
    }

    pub fn pieces_at_once(&self) -> usize {
        if self.on_gpu { self.sizes.max_pieces } else { CPU_BATCH }
    }

    pub fn piece_samples(&self) -> usize {
        Fbank::samples_in(self.sizes.piece_frames)
    }

    /// The frames of each window, which is padded with silence if it is short.
    pub fn segment(&self, windows: &[&[f32]]) -> Result<Vec<Vec<Frame>>> {
        let Sizes { window_samples, window_frames, .. } = self.sizes;
        // A gap in a track's timestamps can be hours of digital silence.
        if windows.iter().all(|window| window.iter().all(|sample| *sample == 0.0)) {
            let nobody = std::array::from_fn(|class| f32::from(class == 0));
            return Ok(vec![vec![nobody; window_frames]; windows.len()]);
        }
        let shape = [self.windows_at_once(), window_samples];
        let classes = run(&self.shared.segmenter, "samples", &shape, windows, "classes")?;
        let frames = classes.as_chunks().0.chunks(window_frames);
        Ok(frames.take(windows.len()).map(<[Frame]>::to_vec).collect())
    }

    /// The embedder's input, for at least one frame's samples. A short piece is repeated, since
    /// silence would change its voice more.
    pub fn features(&self, samples: &[f32]) -> Vec<f32> {
        let mut features = Vec::with_capacity(self.sizes.mel_bands * self.sizes.piece_frames);
        for band in self.shared.fbank.compute(samples).rows() {
            let start = features.len();
            features.extend(band.iter().cycle().take(self.sizes.piece_frames));
            let mean = features[start..].iter().sum::<f32>() / self.sizes.piece_frames as f32;
            features[start..].iter_mut().for_each(|value| *value -= mean);
        }
        features
    }

    /// For each piece, a unit vector for the whole and one for each of its equal parts.
    pub fn embed(&self, features: &[Vec<f32>]) -> Result<Vec<Array2<f32>>> {
        if features.is_empty() {
            return Ok(Vec::new());
        }
        let (batch, (rows, width)) = (self.pieces_at_once(), self.sizes.embedding_shape);
        let shape = [batch, self.sizes.mel_bands, self.sizes.piece_frames];
        let values = run(&self.shared.embedder, "features", &shape, features, "embeddings")?;
        let mut embeddings = Array3::from_shape_vec((batch, rows, width), values)?;
        for mut vector in embeddings.lanes_mut(Axis(2)) {
            vector /= vector.dot(&vector).sqrt().max(f32::MIN_POSITIVE);
        }
        Ok(embeddings.outer_iter().take(features.len()).map(|it| it.to_owned()).collect())
    }
}

/// Fills `shape` with `rows` and then with zeros.
fn run(
    graph: &SharedGraph,
    input: &'static str,
    shape: &[usize],
    rows: &[impl AsRef<[f32]>],
    output: &'static str,
) -> Result<Vec<f32>> {
    let mut values = vec![0.0; shape.iter().product()];
    for (to, row) in values.chunks_mut(shape[1..].iter().product()).zip(rows) {
        to[..row.as_ref().len()].copy_from_slice(row.as_ref());
    }
    let [results] = graph.run(&[(input, shape, &values)], [output])?;
    ensure!(
        results.iter().all(|value| value.is_finite()),
        "the speaker models' {output} hold NaN or infinity; use `dtype: fp32`"
    );
    Ok(results)
}
