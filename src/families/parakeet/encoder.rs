//! The encoder, which takes several windows at once, padded to the longest and masked.

use anyhow::{Context, Result, ensure};
use ndarray::{Array2, ArrayViewMut3, s};

use super::config::{ParakeetConfig, SUBSAMPLING};
use crate::load::Loader;
use crate::plan::Form;
use crate::runtime::{Call, Device, Graph, Matrix};

const GRAPH: &str = "encoder";
/// Tensor cores, and the fused attention kernel's bias, need rows of a multiple of this many values.
const GPU_ALIGNMENT: usize = 8;
/// A run reads all the weights and launches all the kernels, however few frames it has. So a window
/// may add this many frames of padding to spare a run.
const CPU_RUN_FRAMES: usize = 16;
const GPU_RUN_FRAMES: usize = 128;

pub struct ConformerEncoder {
    config: ParakeetConfig,
    graph: Graph,
    limits: BatchLimits,
    /// A GPU's graph convolves its windows as one signal, so it needs padding between them.
    needs_gaps: bool,
    /// The graph's input. It is kept, since fresh pages would cost more than filling them does.
    features: Vec<f32>,
    /// The latest batch's frames, on the graph's device.
    output: Matrix,
}

/// Which windows are worth a run together.
#[derive(Clone, Copy)]
struct BatchLimits {
    windows: usize,
    /// In all the windows, padding included.
    frames: usize,
    /// The most frames of padding that one more window may add.
    padding: usize,
}

impl BatchLimits {
    /// The padding that a window of `frames` adds to those of these `lengths`, if it may join them.
    fn admit(self, lengths: &[usize], frames: usize) -> Option<usize> {
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let padded = (lengths.len() + 1) * longest.max(frames);
        let added_padding = padded - lengths.len() * longest - frames;
        (lengths.len() < self.windows && padded <= self.frames && added_padding <= self.padding)
            .then_some(added_padding)
    }
}

/// The encoder frames of a window with these features.
pub fn frames_of(features: &Array2<f32>) -> usize {
    features.ncols().div_ceil(SUBSAMPLING)
}

impl ConformerEncoder {
    pub fn load(loader: &Loader, config: &ParakeetConfig) -> Result<Self> {
        let graph = loader.graph_without_shapes(GRAPH)?;
        let width = loader.bundle.table("tokens")?.width;
        let cost = loader.bundle.footprint().graphs.iter().find(|graph| graph.name == GRAPH);
        let (placement, slots) = (loader.plan.placement(GRAPH)?, loader.plan.slots);
        let full_windows = cost.context("the model has no encoder")?.batch(slots);
        let (frames, padding) = match graph.device() {
            Device::Cpu => (config.max_frames, CPU_RUN_FRAMES),
            Device::Cuda(_) => (full_windows * config.max_frames, GPU_RUN_FRAMES),
        };
        // More windows fit in those frames if they are short. But standard ops have a bound on each
        // axis, and with a GPU's stock kernels such batches grow the arena past the plan.
        let windows = match (placement.variant.form, graph.device()) {
            (Form::Own, _) | (Form::Fused | Form::Math, Device::Cpu) => slots,
            _ => full_windows,
        };
        let mut encoder = Self {
            config: config.clone(),
            features: Vec::new(),
            output: Matrix::zeroed(graph.device(), full_windows * config.max_frames, width)?,
            needs_gaps: placement.variant.on_gpu,
            graph,
            limits: BatchLimits { windows, frames, padding },
        };
        if let Device::Cuda(_) = encoder.graph.device() {
            // Warm up with the largest batch. Otherwise each larger one would grow the arena again.
            let silence = Array2::zeros((config.mel_bands, config.window_frames * SUBSAMPLING));
            encoder.encode(&vec![&silence; full_windows])?;
        }
        Ok(encoder)
    }

    /// The padding that a window of `frames` adds to a run with those of these `lengths`, if it should
    /// share it.
    pub fn padding_to_join(
        &self,
        lengths: impl Iterator<Item = usize>,
        frames: usize,
    ) -> Option<usize> {
        let lengths = Vec::from_iter(lengths.map(|length| self.with_gap(length)));
        self.limits.admit(&lengths, self.with_gap(frames))
    }

    /// The frames that the graph gets for a window that runs alone.
    fn with_gap(&self, frames: usize) -> usize {
        let ParakeetConfig { max_frames, reach, .. } = self.config;
        match self.needs_gaps {
            true => (frames + reach).next_multiple_of(GPU_ALIGNMENT).min(max_frames),
            false => frames,
        }
    }

    /// Takes each window's features, `[bands, time]`. Gives the frames of all, and the row where
    /// each window's begin. They last until the next call.
    pub fn encode(&mut self, windows: &[&Array2<f32>]) -> Result<(&Matrix, Vec<usize>)> {
        let ParakeetConfig { mel_bands, window_frames, max_frames, .. } = self.config;
        let longest = windows.iter().copied().map(frames_of).max().unwrap_or(0);
        ensure!((1..=window_frames).contains(&longest), "a window can't have {longest} frames");
        let frames = self.with_gap(longest);

        let (count, time) = (windows.len(), frames * SUBSAMPLING);
        self.features.clear();
        self.features.resize(count * time * mel_bands, 0.0);
        let mut features = ArrayViewMut3::from_shape((count, time, mel_bands), &mut self.features)?;
        let mut mask = vec![0f32; count * time];
        for (index, window) in windows.iter().enumerate() {
            features.slice_mut(s![index, ..window.ncols(), ..]).assign(&window.t());
            mask[index * time..][..window.ncols()].fill(1.0);
        }
        let (distances, shift) = relative_positions(frames, max_frames);
        let call = Call::new()
            .input("features", &[count, time, mel_bands], &self.features)
            .input("mask", &[count, time, 1], &mask)
            .input("distances", &[2 * frames], &distances)
            .input("shift", &[frames, frames], &shift)
            .device_result("frames", self.output.view(0, &[count, frames])?);
        self.graph.run(&call)?;
        Ok((&self.output, (0..count).map(|index| index * frames).collect()))
    }
}

/// The graph's inputs `distances` and `shift`, which `Padding` in `conformer.py` describes.
fn relative_positions(frames: usize, max_frames: usize) -> (Vec<i32>, Vec<i32>) {
    let (frames, middle) = (frames as i32, max_frames as i32);
    let keys_of = |query: i32| {
        let first = query * 2 * frames + frames - 1 - query;
        first..first + frames
    };
    ((middle - frames..middle + frames).collect(), (0..frames).flat_map(keys_of).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_joins_a_batch_that_has_room_unless_it_adds_much_padding() {
        let limits = BatchLimits { windows: 3, frames: 200, padding: 10 };
        let added = |frames| limits.admit(&[50], frames);
        assert_eq!([39, 40, 50, 60, 61].map(added), [None, Some(10), Some(0), Some(10), None]);
        // A longer window pads all those before it.
        assert_eq!([55, 56].map(|it| limits.admit(&[50, 45], it)), [Some(10), None]);
        assert_eq!([100, 101].map(|it| limits.admit(&[100], it)), [Some(0), None]);
        assert_eq!(limits.admit(&[5, 5, 5], 5), None);
        assert_eq!(limits.admit(&[], 200), Some(0));
    }
}
