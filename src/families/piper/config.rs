//! A voice's settings, as its bundle has them.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use crate::error::reject;

/// How many speakers an error message lists; some voices have a thousand.
const LISTED_SPEAKERS: usize = 8;

#[derive(Deserialize)]
pub struct PiperConfig {
    pub sample_rate: u32,
    /// `None` for a voice that takes letters instead of phonemes.
    pub espeak_voice: Option<String>,
    pub english: bool,
    /// VITS's `noise_scale`, `length_scale` and `noise_w`.
    pub scales: [f32; 3],
    pub speaker_count: i64,
    pub speakers: BTreeMap<String, i64>,
    default_speaker: i64,
}

impl PiperConfig {
    /// Looks for a name before a number, because some voices' names are numbers.
    pub fn speaker_id(&self, asked: Option<&str>) -> Result<i64> {
        let Some(asked) = asked else { return Ok(self.default_speaker) };
        let numbered = asked.parse().ok().filter(|id| (0..self.speaker_count).contains(id));
        if let Some(id) = self.speakers.get(asked).copied().or(numbered) {
            return Ok(id);
        }
        if self.speaker_count == 1 {
            reject!(NotFound, "this voice has a single speaker, and none named {asked:?}");
        }
        let mut choices = format!("a number from 0 to {}", self.speaker_count - 1);
        if !self.speakers.is_empty() {
            let names: Vec<_> = self.speakers.keys().take(LISTED_SPEAKERS).cloned().collect();
            choices += &format!(", or a name such as {}", names.join(", "));
        }
        reject!(NotFound, "this voice has no speaker {asked:?}; give {choices}")
    }
}
