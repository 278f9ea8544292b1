//! The manifest's `model` field.

use serde::Deserialize;

use super::stream::StreamingConfig;
use super::vocabulary::TokenIds;

/// The family's name in manifests and stored voices.
pub const FAMILY: &str = "fish";

#[derive(Deserialize)]
pub struct FishConfig {
    pub vocabulary: TokenIds,
    pub codec: CodecConfig,
}

#[derive(Clone, Deserialize)]
pub struct CodecConfig {
    pub sample_rate: u32,
    /// Audio samples in one frame.
    pub frame_samples: usize,
    pub codebook_sizes: Vec<i32>,
    pub features: StreamingConfig,
    pub quantizer: StreamingConfig,
    pub decoder: StreamingConfig,
}

impl CodecConfig {
    pub fn frames_per_second(&self) -> f64 {
        f64::from(self.sample_rate) / self.frame_samples as f64
    }
}
