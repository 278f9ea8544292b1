//! Audio in and out: decoding, resampling, speech detection and encoding.
//!
//! Everything streams, so memory doesn't grow with the length of a recording.

mod decode;
mod detect;
mod downmix;
mod earshot;
mod encode;
mod input;
mod mixer;
mod raw;
mod reader;
mod resample;
mod separation;
mod silence;
mod speech_window;
mod stretch;
#[cfg(test)]
mod testing;
mod turns;
mod windows;

pub use decode::{Block, LateDecoder, Losses, PushedPcm, has_media_signature};
pub use detect::{AutoGain, DETECTOR_STEP, FRAME as DETECTOR_FRAME, SpeechDetector};
pub use downmix::mix_to_mono;
pub use encode::{AudioFile, AudioFormat, Encoder, regular_target};
pub use input::Audio;
pub use mixer::Mixer;
pub use raw::RawFormat;
pub use reader::{Channels, Clip, Playback, Reader};
pub use resample::{Converter, resample};
pub use separation::Separation;
pub use silence::{SilencePadder, audible_part};
#[cfg(test)]
pub use speech_window::Splice;
pub use speech_window::{SpeechWindow, speech_in};
pub use stretch::Stretcher;
pub use turns::{TurnCut, TurnCutter};
use voxlet_numerics::energy;
pub use voxlet_numerics::{Fbank, LogMel, Mel, MelSpec};
pub use windows::{Pause, WindowCutter};

pub use self::earshot::Earshot;
use crate::error::reject;

const MIN_RATE: u32 = 1_000;
const MAX_RATE: u32 = 384_000;
const MAX_CHANNELS: usize = 64;
/// Floating-point audio may exceed 1, but its power must not overflow.
const MAX_LEVEL: f32 = 32_768.0;

pub fn check_rate(rate: u32) -> anyhow::Result<()> {
    if !(MIN_RATE..=MAX_RATE).contains(&rate) {
        reject!(InvalidInput, "a sample rate of {rate} Hz is outside {MIN_RATE} to {MAX_RATE} Hz");
    }
    Ok(())
}

fn check_channels(channels: usize) -> anyhow::Result<()> {
    if !(1..=MAX_CHANNELS).contains(&channels) {
        reject!(InvalidInput, "the audio has {channels} channels; 1 to {MAX_CHANNELS} can be read");
    }
    Ok(())
}

/// The sample within its limits, or silence in place of one that is NaN or infinite.
pub fn finite(sample: f32) -> f32 {
    if sample.is_finite() { sample.clamp(-MAX_LEVEL, MAX_LEVEL) } else { 0.0 }
}
