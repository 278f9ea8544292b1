//! What a request can say about who speaks.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::audio::{Audio, Channels, Clip, resample};
use crate::error::reject;

pub const MAX_SPEAKERS: usize = 100;
const MAX_SAMPLES: usize = 32;
const MAX_SAMPLE_SECONDS: f64 = 60.0;
const MAX_NAME_CHARS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct SpeakerOptions {
    pub count: Option<usize>,
    pub known: Vec<KnownSpeaker>,
}

impl SpeakerOptions {
    pub fn check(&self) -> Result<()> {
        if let Some(count) = self.count.filter(|count| !(1..=MAX_SPEAKERS).contains(count)) {
            reject!(InvalidInput, "there can be 1 to {MAX_SPEAKERS} speakers, not {count}");
        }
        Self::check_samples(self.known.len())
    }

    /// For a caller that has yet to decode them.
    pub fn check_samples(count: usize) -> Result<()> {
        if count > MAX_SAMPLES {
            reject!(
                InvalidInput,
                "there are {count} speakers' samples; the limit is {MAX_SAMPLES}"
            );
        }
        Ok(())
    }
}

/// A person's name, and a sample of their voice. Clones share the sample.
#[derive(Clone)]
pub struct KnownSpeaker {
    pub(crate) name: String,
    pub(crate) samples: Arc<[f32]>,
}

impl KnownSpeaker {
    pub(crate) const RATE: u32 = 16_000;

    /// Decodes a sample of up to 60 s. Five to ten seconds of that person alone are best.
    ///
    /// A name is one line of up to 64 characters.
    pub fn new(name: &str, sample: Audio) -> crate::Result<Self> {
        let name = name.trim().to_owned();
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control)
        {
            reject!(
                InvalidInput,
                "a speaker's name must be one line of 1 to {MAX_NAME_CHARS} characters"
            );
        }
        let decode = || {
            let (longest, always) = (MAX_SAMPLE_SECONDS, || Ok(()));
            let clip = Clip::decode_within(sample, Channels::Average, longest, Self::RATE, always)?;
            resample(&clip.samples, clip.rate, Self::RATE)
        };
        let samples = decode().with_context(|| format!("the sample of {name:?}"))?.into();
        Ok(Self { name, samples })
    }
}

impl fmt::Debug for KnownSpeaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KnownSpeaker").field("name", &self.name).finish_non_exhaustive()
    }
}
