//! The flags that ask who spoke when.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};

use crate::audio::Audio;
use crate::options::{KnownSpeaker, SpeakerOptions};

#[derive(clap::Args)]
pub struct SpeakerArgs {
    /// Tell speakers apart by their voices, as A, B, ...; --format rttm does so too
    #[arg(long)]
    diarize: bool,
    /// Diarize, and find this many speakers [default: counted]
    #[arg(long, value_name = "N")]
    speakers: Option<usize>,
    /// Diarize, and give NAME to the voice in FILE, a sample of some seconds; may be repeated
    #[arg(long, value_name = "NAME=FILE")]
    speaker: Vec<OsString>,
}

impl SpeakerArgs {
    /// `None` unless a flag asks for speakers, or they are `implied`.
    pub fn options(&self, implied: bool) -> Result<Option<SpeakerOptions>> {
        let known: Vec<_> = self.speaker.iter().map(|it| known(it)).collect::<Result<_>>()?;
        let is_asked = implied || self.diarize || self.speakers.is_some() || !known.is_empty();
        Ok(is_asked.then_some(SpeakerOptions { count: self.speakers, known }))
    }
}

fn known(argument: &OsStr) -> Result<KnownSpeaker> {
    let bytes = argument.as_bytes();
    let at = bytes.iter().position(|byte| *byte == b'=').with_context(|| {
        format!("--speaker takes NAME=FILE, not {argument:?}; --speakers takes a count")
    })?;
    let sample = Audio::file(OsStr::from_bytes(&bytes[at + 1..]));
    Ok(KnownSpeaker::new(&String::from_utf8_lossy(&bytes[..at]), sample)?)
}
