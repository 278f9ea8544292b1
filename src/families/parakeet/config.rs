//! The manifest's `model` field.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::features::HOP;
use crate::families::ASR_SAMPLE_RATE;
use crate::load::Loader;

/// Frames of features in one encoder frame.
pub const SUBSAMPLING: usize = 8;
pub const FRAME_SAMPLES: usize = SUBSAMPLING * HOP;
pub const FRAME_SECONDS: f64 = FRAME_SAMPLES as f64 / ASR_SAMPLE_RATE as f64;

#[derive(Clone, Deserialize)]
pub struct ParakeetConfig {
    pub mel_bands: usize,
    /// Encoder frames in the longest window.
    pub window_frames: usize,
    /// The most frames that the encoder takes, padding included.
    pub max_frames: usize,
    /// The frames that a block's convolution reads on each side.
    pub reach: usize,
    /// The logits are those of the tokens, then of this one, and then of the durations.
    pub blank: u32,
    /// The numbers of frames that a step can advance by.
    pub durations: Vec<usize>,
    pub max_tokens_per_frame: usize,
    /// Empty if they are unknown.
    pub languages: Vec<String>,
}

impl ParakeetConfig {
    pub fn load(loader: &Loader) -> Result<Self> {
        let config: Self = loader.bundle.model_config()?;
        ensure!(!config.durations.is_empty(), "the manifest's `durations` is empty");
        ensure!(
            config.window_frames + config.reach <= config.max_frames,
            "the manifest's `max_frames` leaves no room for a window's padding"
        );
        Ok(config)
    }
}
