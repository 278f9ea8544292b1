//! Tells a recording with a speaker on each channel from one whose channels all hear everybody.

use anyhow::Result;

use super::Audio;
use super::decode::AudioDecoder;

/// Levels are compared in frames of 0.1 s, for up to this many frames that are louder than -50 dB.
const FRAMES_PER_SECOND: usize = 10;
const MAX_FRAMES: usize = 120 * FRAMES_PER_SECOND;
const QUIET_POWER: f32 = 1e-5;
/// The channels are apart if some channel has ten times the power of the rest in a fifth of those
/// frames, and two channels each do in `LEAST_FRAMES`.
const DOMINANCE: f32 = 10.0;
const LEAST_SHARE: f32 = 0.2;
const LEAST_FRAMES: usize = 3;
/// No more than this many seconds are read to find them, or to wait for a second speaker.
const MAX_SECONDS: f64 = 600.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Separation {
    Mono,
    /// As in a mono recording that was saved as stereo, one from two microphones in a room, or one
    /// with sound on a single channel.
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
        let (mut energies, mut length) = (vec![0.0_f32; channels], 0);
        let (mut loud, mut dominated, mut seconds) = (0, vec![0; channels], 0.0);
        let speakers =
            |dominated: &[usize]| dominated.iter().filter(|it| **it >= LEAST_FRAMES).count();
        while (loud < MAX_FRAMES || speakers(&dominated) == 1)
            && seconds < MAX_SECONDS
            && let Some(block) = decoder.next()?
        {
            seconds += block.seconds();
            for samples in block.samples.chunks(block.channels) {
                energies.iter_mut().zip(samples).for_each(|(sum, it)| *sum += it * it);
                length += 1;
                if length * FRAMES_PER_SECOND >= block.rate as usize {
                    let total: f32 = energies.iter().sum();
                    if total > QUIET_POWER * length as f32 {
                        loud += 1;
                        for (count, own) in dominated.iter_mut().zip(&energies) {
                            *count += usize::from(*own > DOMINANCE * (total - own));
                        }
                    }
                    energies.fill(0.0);
                    length = 0;
                }
            }
        }
        let is_often = dominated.iter().sum::<usize>() as f32 >= LEAST_SHARE * loud as f32;
        let is_apart = loud == 0 || is_often && speakers(&dominated) > 1;
        Ok(if is_apart { Self::Apart } else { Self::Mixed })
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
