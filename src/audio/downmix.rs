//! Mixing channels to mono.

use std::num::NonZero;

use ndarray::aview1;

use super::decode::Block;

/// How long the correlation between channels is remembered.
const MEMORY_SECONDS: f64 = 3.0;
/// A channel is inverted when its correlation with the first falls below this, ...
const OPPOSED: f64 = -0.9;
/// ... and restored when it rises above this.
const UNOPPOSED: f64 = -0.3;

/// Mixes samples that have one of each of the `channels` after another, as a recording's are mixed:
/// their mean, without letting opposite phases cancel.
pub fn mix_to_mono(interleaved: Vec<f32>, channels: NonZero<usize>) -> Vec<f32> {
    let mut samples = interleaved;
    samples.truncate(samples.len() / channels * channels.get());
    // The rate only says how soon earlier blocks are forgotten, and there are none.
    Downmix::default().mix(&Block::new(samples, channels.get(), 1))
}

/// Averages the channels, first inverting any that would cancel the first one.
#[derive(Default)]
pub struct Downmix {
    channels: Vec<Channel>,
}

#[derive(Clone, Default)]
struct Channel {
    energy: f64,
    /// The dot product with the first channel.
    cross: f64,
    inverted: bool,
}

impl Downmix {
    pub fn mix(&mut self, block: &Block) -> Vec<f32> {
        if block.channels == 1 {
            return block.samples.clone();
        }
        let channels = Vec::from_iter((0..block.channels).map(|index| block.channel(index)));
        self.observe(&channels, block.seconds());
        let mut sums = vec![0.0; channels[0].len()];
        for (samples, channel) in channels.iter().zip(&self.channels) {
            let sign = if channel.inverted { -1.0 } else { 1.0 };
            sums.iter_mut().zip(samples).for_each(|(sum, sample)| *sum += sign * sample);
        }
        sums.iter_mut().for_each(|sum| *sum /= block.channels as f32);
        sums
    }

    fn observe(&mut self, channels: &[Vec<f32>], seconds: f64) {
        self.channels.resize(channels.len(), Channel::default());
        let (decay, first) = ((-seconds / MEMORY_SECONDS).exp(), aview1(&channels[0]));
        for (samples, channel) in channels.iter().map(|it| aview1(it)).zip(&mut self.channels) {
            channel.energy = decay * channel.energy + f64::from(samples.dot(&samples));
            channel.cross = decay * channel.cross + f64::from(samples.dot(&first));
        }
        let first = self.channels[0].energy;
        for channel in &mut self.channels[1..] {
            let limit = if channel.inverted { UNOPPOSED } else { OPPOSED };
            channel.inverted = channel.cross < limit * (first * channel.energy).sqrt();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audio::testing::noise;

    fn stereo(left: &[f32], right: impl IntoIterator<Item = f32>) -> Block {
        let samples = left.iter().zip(right).flat_map(|(&left, right)| [left, right]).collect();
        Block::new(samples, 2, 16_000)
    }

    #[test]
    fn ordinary_stereo_is_the_plain_average() {
        let (left, right) = (noise(1, 4000), noise(2, 4000));
        let average: Vec<f32> = left.iter().zip(&right).map(|(l, r)| (l + r) / 2.0).collect();
        assert_eq!(Downmix::default().mix(&stereo(&left, right)), average);
    }

    #[test]
    fn the_mix_follows_a_change_of_phase() {
        let left = noise(1, 32_000);
        let mut downmix = Downmix::default();
        assert_eq!(downmix.mix(&stereo(&left, left.iter().map(|x| -x))), left);
        assert_eq!(downmix.mix(&stereo(&left, left.clone())), left);
    }
}
