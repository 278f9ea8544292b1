//! Who spoke when, by pyannote's segmentation 3.0 and CAM++.
//!
//! | Step | Code | Gives |
//! |---|---|---|
//! | The segmenter hears windows of 10 s that overlap by half | `tracks` | Which of three tracks speak in each 17 ms |
//! | Speech is cut up and embedded, each second once | `pieces` | A vector for each 1.5 s, and for each third of that |
//! | At the recording's end, the vectors are clustered | `clustering` | The voices |
//! | Each third goes to a voice | `attribution`, `names` | Speaker turns |
//! | Each word goes to a turn | `words` | Segments of one speaker |
//!
//! `listener` takes the first two steps as the audio streams by, and keeps 3 kB for each piece.

mod attribution;
mod chain;
mod clustering;
mod listener;
mod names;
mod networks;
mod pieces;
#[cfg(test)]
mod tests;
mod tracks;
mod words;

use anyhow::Result;

use self::listener::Listener;
use self::names::Known;
use self::networks::Networks;
pub use self::words::{Speakers, handovers};
use crate::error::reject;
use crate::load::Loader;
use crate::options::{KnownSpeaker, SpeakerOptions};
use crate::text::SpeakerTurn;

const RATE: u32 = KnownSpeaker::RATE;

/// The loaded speaker models. Clones share them, and may be used from any thread.
#[derive(Clone)]
pub struct Diarizer(Networks);

/// The work on one recording at 16 kHz.
pub struct Diarization {
    listener: Listener,
    count: Option<usize>,
    known: Known,
}

impl Diarizer {
    pub fn open(loader: &Loader) -> Result<Self> {
        Networks::open(loader).map(Self)
    }

    /// Hears the known speakers' samples. Of several voices in one, it takes the one that speaks most.
    pub fn start(&self, options: &SpeakerOptions) -> Result<Diarization> {
        let mut known = Known::new();
        for KnownSpeaker { name, samples } in &options.known {
            let mut listener = Listener::new(self.0.clone());
            listener.push(samples)?;
            let Some(voice) = clustering::voices(&listener.finish()?, None).into_iter().next()
            else {
                reject!(InvalidInput, "the sample of {name:?} holds no speech");
            };
            known.entry(name.clone()).or_default().push(voice);
        }
        Ok(Diarization { listener: Listener::new(self.0.clone()), count: options.count, known })
    }
}

impl Diarization {
    pub fn push(&mut self, samples: &[f32]) -> Result<()> {
        self.listener.push(samples)
    }

    /// The speaker turns, in order of start.
    pub fn finish(self) -> Result<Vec<SpeakerTurn>> {
        let pieces = self.listener.finish()?;
        let centres = clustering::voices(&pieces, self.count);
        Ok(names::turns(attribution::spans(&pieces, &centres), &centres, &self.known))
    }
}
