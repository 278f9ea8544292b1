//! The requests that are timed.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use crate::audio::{Audio, AudioFormat, Channels, Clip, Encoder};
use crate::engine::Engine;
use crate::options::{Decoding, SpeakOptions, TranscribeOptions};
use crate::plan::Task;
use crate::sample;
use crate::store::{Reference, Voice};

/// One sentence, so that every family speaks it as one piece.
pub const TEXT: &str = "The ferry leaves the harbour at dawn and crosses the sound in under an hour, \
                    so we can be on the island well before the market opens.";
/// The length of the built-in reference, and of the speech that is asked for.
pub const SECONDS: f64 = 10.0;

pub enum Work {
    Transcribe(Vec<Arc<[u8]>>, TranscribeOptions),
    Speak(String, SpeakOptions),
}

/// One request, in seconds.
#[derive(Clone)]
pub struct Timing {
    pub audio: f64,
    pub first_output: f64,
    pub total: f64,
}

impl Timing {
    pub fn real_time_factor(&self) -> f64 {
        self.total / self.audio
    }

    pub fn first_output_ms(&self) -> f64 {
        1e3 * self.first_output
    }

    pub fn total_ms(&self) -> f64 {
        1e3 * self.total
    }
}

impl Work {
    /// The built-in recording or text, with the built-in voice if the model `clones`.
    pub fn built_in(task: Task, decoding: Decoding, clones: bool) -> Result<Self> {
        if task == Task::Transcribe {
            let options = TranscribeOptions::new().decoding(decoding);
            return Ok(Self::Transcribe(vec![sample::RECORDING.into()], options));
        }
        let voice = clones.then(built_in_voice).transpose()?;
        Ok(Self::Speak(TEXT.into(), SpeakOptions { voice, decoding, ..SpeakOptions::new() }))
    }

    /// How many different requests there are.
    pub fn inputs(&self) -> usize {
        match self {
            Self::Transcribe(recordings, _) => recordings.len(),
            Self::Speak(..) => 1,
        }
    }

    pub fn request(&self, engine: &Engine, index: usize) -> Result<Timing> {
        let (began, mut first_output) = (Instant::now(), None);
        let mut note_output = || _ = first_output.get_or_insert_with(|| began.elapsed());
        let audio = match self {
            Self::Transcribe(recordings, options) => {
                let recording = Audio::bytes(Arc::clone(&recordings[index % recordings.len()]));
                let mut transcription = engine.transcribe_stream(recording, options)?;
                transcription.try_for_each(|segment| segment.map(|_| note_output()))?;
                transcription.duration()
            }
            Self::Speak(text, options) => {
                let (mut speech, mut samples) = (engine.speak(text, options)?, 0);
                for block in &mut speech {
                    samples += block?.len();
                    note_output();
                }
                samples as f64 / f64::from(speech.sample_rate())
            }
        };
        let total = began.elapsed();
        let first_output = first_output.unwrap_or(total).as_secs_f64();
        Ok(Timing { audio, first_output, total: total.as_secs_f64() })
    }
}

/// The sample recording, repeated to the standard length.
pub fn built_in_voice() -> Result<Voice> {
    let Clip { samples, rate } =
        Clip::decode(Audio::bytes(sample::RECORDING), Channels::Average, SECONDS)?;
    let length = (SECONDS * f64::from(rate)) as usize;
    let text = vec![sample::TEXT; length / samples.len()].join(" ");
    let mut encoder = Encoder::new(AudioFormat::Wav, rate, None)?;
    let start = encoder.push(&samples.into_iter().cycle().take(length).collect::<Vec<_>>())?;
    let audio = Some([start, encoder.finish()?.tail].concat().into());
    Ok(Voice::from_references(vec![Reference { audio, text: Some(text), imported: None }]))
}

/// The CPU time that all of this process's threads have taken.
pub fn cpu_seconds() -> Option<f64> {
    /// Linux counts it in these for every program, whatever its own clock's rate.
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat: procfs_core::process::Stat =
        procfs_core::FromRead::from_file("/proc/self/stat").ok()?;
    Some((stat.utime + stat.stime) as f64 / TICKS_PER_SECOND)
}
