//! From a recording's blocks to mono signals at one rate.

use anyhow::Result;

use super::decode::Block;
use super::downmix::Downmix;
use super::{Converter, check_rate};

/// Makes one signal, or one for each channel.
pub struct Mixer(Vec<(Mix, Converter)>);

pub enum Mix {
    Average(Downmix),
    /// Holds the channel's index.
    Channel(usize),
}

impl Mixer {
    pub fn new(mixes: impl IntoIterator<Item = Mix>, rate: u32) -> Result<Self> {
        check_rate(rate)?;
        Ok(Self(mixes.into_iter().map(|mix| (mix, Converter::new(rate))).collect()))
    }

    /// See [`Converter::with_short_delay`]. It must not have been given a block yet.
    pub fn shorten_delay(&mut self, rate: u32) {
        self.0.iter_mut().for_each(|(_, converter)| *converter = Converter::with_short_delay(rate));
    }

    pub fn signals(&self) -> usize {
        self.0.len()
    }

    /// Takes the next block, or `None` at the end. Gives each signal's next samples, if any.
    pub fn push(&mut self, block: Option<&Block>) -> Result<Vec<Vec<f32>>> {
        let convert = |(mix, converter): &mut (Mix, Converter)| match (block, mix) {
            (None, _) => converter.flush(),
            (Some(block), Mix::Average(downmix)) => converter.push(&downmix.mix(block), block.rate),
            (Some(block), Mix::Channel(index)) => {
                converter.push(&block.channel(*index), block.rate)
            }
        };
        self.0.iter_mut().map(convert).collect()
    }
}
