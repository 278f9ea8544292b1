//! The codec's decoder, which turns a request's frames into audio as they arrive.

use std::sync::Arc;

use anyhow::Result;
use ndarray::Array3;

use super::config::CodecConfig;
use super::stream::{StreamingGraph, StreamingState};
use crate::families::Renderer;
use crate::load::Loader;
use crate::runtime::{Call, Device, ThreadBound};

/// Frames in the first block of audio.
const FIRST_BLOCK: usize = 2;
/// A run costs much the same for few frames as for many, so each block is longer by a quarter of the
/// frames so far. Playback never waits if frames come at 1.25 times real time.
const GROWTH_DIVISOR: usize = 4;

/// The decoder's graph, which all requests share.
#[derive(Clone)]
pub struct Vocoder {
    stream: Arc<ThreadBound<StreamingGraph>>,
    hop: usize,
    codebook_sizes: Vec<i32>,
}

impl Vocoder {
    pub fn load(loader: &Loader, config: &CodecConfig) -> Result<Self> {
        let (own, decoder) = (loader.clone(), config.decoder.clone());
        let open = move || StreamingGraph::new(own.graph(&decoder.graph)?, decoder);
        let vocoder = Self {
            stream: Arc::new(ThreadBound::spawn("fish-decoder", open)?),
            hop: config.decoder.hop,
            codebook_sizes: config.codebook_sizes.clone(),
        };
        if let Device::Cuda(_) = loader.device() {
            // Warm up with the largest block first, so that smaller ones reuse its arena memory.
            let mut renderer = vocoder.renderer();
            for frames in [vocoder.hop, FIRST_BLOCK] {
                renderer.pending = vec![0; frames * vocoder.codebook_sizes.len()];
                renderer.end_piece()?;
            }
        }
        Ok(vocoder)
    }

    pub fn renderer(&self) -> FishRenderer {
        FishRenderer { vocoder: self.clone(), state: None, pending: Vec::new(), rendered: 0 }
    }
}

/// Renders one request. The codec's state carries over between chunks, so nothing clicks there.
///
/// The blocks don't depend on when frames arrive, so equal codes give equal samples.
pub struct FishRenderer {
    vocoder: Vocoder,
    /// Absent until the first block, so that a waiting request holds no device memory.
    state: Option<StreamingState>,
    /// `[frames, codebooks]`.
    pending: Vec<i32>,
    rendered: usize,
}

impl FishRenderer {
    fn pending_frames(&self) -> usize {
        self.pending.len() / self.vocoder.codebook_sizes.len()
    }

    fn next_block(&self) -> usize {
        (FIRST_BLOCK + self.rendered / GROWTH_DIVISOR).min(self.vocoder.hop)
    }

    fn render(&mut self, frames: usize) -> Result<Vec<f32>> {
        let sizes = &self.vocoder.codebook_sizes;
        let shape = [1, frames, sizes.len()];
        // The fast model can draw codes that the smaller codebooks don't have.
        let block = self.pending.drain(..frames * sizes.len()).zip(sizes.iter().cycle());
        let codes: Vec<i32> = block.map(|(code, size)| code.min(size - 1)).collect();
        let state = self.state.take();
        let (state, audio) = self.vocoder.stream.with(move |stream| {
            let mut state = state.map_or_else(|| stream.start(), Ok)?;
            let call = Call::new().input("codes", &shape, &codes).fetch("audio");
            let audio: Array3<f32> = stream.run(&mut state, frames, call)?.floats("audio")?;
            Ok((state, audio))
        })?;
        self.state = Some(state);
        self.rendered += frames;
        Ok(audio.into_raw_vec_and_offset().0)
    }
}

impl Renderer for FishRenderer {
    fn push(&mut self, codes: &[i32]) -> Result<Vec<f32>> {
        self.pending.extend(codes);
        let mut samples = Vec::new();
        while self.pending_frames() >= self.next_block() {
            samples.extend(self.render(self.next_block())?);
        }
        Ok(samples)
    }

    fn end_piece(&mut self) -> Result<Vec<f32>> {
        match self.pending_frames() {
            0 => Ok(Vec::new()),
            frames => self.render(frames),
        }
    }
}
