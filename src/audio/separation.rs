//! Tells a recording with a speaker on each channel from one whose channels all hear everybody.

use anyhow::Result;

use super::Audio;
use super::decode::AudioDecoder;

/// Levels are compared in frames of 0.1 s, for up to this many frames that are louder than -50 dB.
const FRAMES_PER_SECOND: usize = 10;
const MAX_FRAMES: usize = 120 * FRAMES_PER_SECOND;
const QUIET_POWER: f32 = 1e-5;
/// The channels are apart if one has ten times the power of the rest in a fifth of those frames.
const DOMINANCE: f32 = 10.0;
const LEAST_SHARE: f32 = 0.2;
/// No more than this many seconds are read to find them.
const MAX_SECONDS: f64 = 600.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separation {
    Mono,
    /// As in a mono recording that was saved as stereo, or one from two microphones in a room.
    Mixed,
    /// Also a recording that is too quiet to tell.
    Apart,
}

impl Separation {
    /// Reads the recording's first minutes.
    pub fn of(audio: Audio) -> Result<Self> {
        let mut decoder = AudioDecoder::open(audio)?;
        let channels = decoder.peek().map_or(1, |block| block.channels);
        if channels == 1 {
            return Ok(Self::Mono);
        }
        let (mut energies, mut length) = (vec![0.0; channels], 0);
        let (mut loud, mut dominated, mut seconds) = (0, 0, 0.0);
        while loud < MAX_FRAMES
            && seconds < MAX_SECONDS
            && let Some(block) = decoder.next()?
        {
            seconds += block.seconds();
            for samples in block.samples.chunks(block.channels) {
                energies.iter_mut().zip(samples).for_each(|(sum, it)| *sum += it * it);
                length += 1;
                if length * FRAMES_PER_SECOND >= block.rate as usize {
                    let top = energies.iter().copied().fold(0.0, f32::max);
                    if top > QUIET_POWER * length as f32 {
                        loud += 1;
                        dominated +=
                            usize::from(top > DOMINANCE * (energies.iter().sum::<f32>() - top));
                    }
                    energies.fill(0.0);
                    length = 0;
                }
            }
        }
        Ok(if (dominated as f32) < LEAST_SHARE * loud as f32 { Self::Mixed } else { Self::Apart })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two people take turns of a second, and each channel hears the other at this gain.
    fn call(crosstalk: f32) -> Separation {
        let frame = |index: usize| {
            let voice = 0.3 * (index as f32 * 0.2).sin();
            if (index / 8000).is_multiple_of(2) {
                [voice, crosstalk * voice]
            } else {
                [crosstalk * voice, voice]
            }
        };
        let bytes = Vec::from_iter((0..32_000).flat_map(frame).flat_map(f32::to_le_bytes));
        Separation::of(Audio::bytes(bytes).raw("f32le:8000:2".parse().unwrap())).unwrap()
    }

    #[test]
    fn channels_are_apart_unless_each_hears_the_other_speaker_well() {
        use Separation::{Apart, Mixed, Mono};
        assert_eq!([0.0, 0.2, 0.5, 1.0, -1.0].map(call), [Apart, Apart, Mixed, Mixed, Mixed]);
        assert_eq!(Separation::of(Audio::samples(vec![0.1; 800], 8000)).unwrap(), Mono);
    }
}
