//! The audio encoder and its adapter: they turn a clip into embeddings for the decoder's prompt.

use anyhow::Result;
use ndarray::Array2;
use serde::Deserialize;

use crate::audio::LogMel;
use crate::families::Transcriber;
use crate::load::Loader;
use crate::runtime::{Call, Device, Embeddings, Graph, Matrix, Outputs};

/// Samples in one encoder frame, which is two frames of the mel.
const FRAME_SAMPLES: usize = 320;

#[derive(Deserialize)]
pub struct EncoderConfig {
    mel_bands: usize,
    max_frames: usize,
    /// Encoder frames that the adapter merges into one row of embeddings.
    merge: usize,
}

pub struct AudioEncoder {
    config: EncoderConfig,
    graph: Graph,
    /// The latest clip's embeddings, on the device.
    rows: Matrix,
}

impl AudioEncoder {
    pub fn load(loader: &Loader, config: EncoderConfig) -> Result<Self> {
        let (graph, width) = (loader.graph("encoder")?, loader.bundle.table("tokens")?.width);
        let rows = Matrix::zeroed(graph.device(), config.max_frames / config.merge, width)?;
        let mut encoder = Self { config, graph, rows };
        if let Device::Cuda(_) = loader.device() {
            // Warm up with the longest clip. Otherwise each longer clip would grow the arena again.
            let silence = Array2::zeros((encoder.config.mel_bands, 2 * encoder.config.max_frames));
            encoder.encode(&silence)?;
        }
        Ok(encoder)
    }

    pub fn max_rows(&self) -> usize {
        self.config.max_frames / self.config.merge
    }

    /// For windows of at most `rows` embeddings. A shorter clip is not padded.
    pub fn transcriber(&self, rows: usize) -> Transcriber {
        let mel = LogMel::new(self.config.mel_bands);
        Transcriber::plain(
            move |samples| mel.compute(samples, None),
            rows * self.config.merge * FRAME_SAMPLES,
        )
    }

    pub fn encode(&mut self, mel: &Array2<f32>) -> Result<Embeddings<'_>> {
        self.run(mel, &[])?;
        Ok(Embeddings::Device(&self.rows, self.rows_of(mel)))
    }

    pub fn run(&mut self, mel: &Array2<f32>, fetches: &[&str]) -> Result<Outputs> {
        let (frames, merge) = (mel.ncols().div_ceil(2), self.config.merge);
        let by_frame: Vec<f32> = mel.t().iter().copied().collect();
        let positions: Vec<i64> = (0..frames as i64).collect();
        let rows = self.rows_of(mel);
        let merged: Vec<i64> = (0..rows * merge).map(|frame| frame.min(frames) as i64).collect();
        let call = Call::new()
            .input("mel", &[1, mel.ncols(), mel.nrows()], &by_frame)
            .input("positions", &[1, frames], &positions)
            .input("merged", &[rows, merge], &merged)
            .device_result("rows", self.rows.view(0, &[1, rows])?);
        self.graph.run(&call.fetch_all(fetches))
    }

    /// Frames that don't fill a last row are dropped. A clip too short for one row is padded.
    fn rows_of(&self, mel: &Array2<f32>) -> usize {
        (mel.ncols().div_ceil(2) / self.config.merge).max(1)
    }
}
