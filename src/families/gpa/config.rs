//! The manifest's `model` field, and the limits that the reference implementation sets.

use serde::Deserialize;

use super::detokenizer::DetokenizerConfig;
use super::encoder::EncoderConfig;
use super::vocabulary::TokenConfig;
use super::voice::VoiceConfig;

/// The default limit on one window's transcript.
pub const MAX_TEXT_TOKENS: usize = 256;
/// The default limit on one piece's speech.
pub const MAX_SPEECH_TOKENS: usize = 1024;

#[derive(Deserialize)]
pub struct GpaConfig {
    pub top_k: usize,
    pub top_p: f32,
    pub tokens: TokenConfig,
    pub encoder: EncoderConfig,
    pub speaker: VoiceConfig,
    pub detokenizer: DetokenizerConfig,
}
