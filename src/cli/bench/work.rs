//! The requests that the flags of `voxlet bench` ask for.

use anyhow::{Context, Result};

use super::Args;
use crate::measure::{SECONDS, TEXT, Work, built_in_voice};
use crate::options::{SpeakOptions, TranscribeOptions};
use crate::plan::Task;
use crate::sample;
use crate::store::Voice;

/// `token_rate` is the tokens in a second of speech, for a model that has a decoder and clones.
pub fn requested(args: &Args, task: Task, token_rate: Option<f64>) -> Result<Work> {
    let mut decoding = args.decoding.checked()?;
    let token_rate = token_rate.filter(|_| task == Task::Speak);
    let default_tokens = token_rate.map(|rate| (rate * SECONDS).round() as usize);
    if let Some(tokens) = args.tokens.or(decoding.max_new_tokens.map_or(default_tokens, |_| None)) {
        (decoding.max_new_tokens, decoding.ignore_end) = (Some(tokens), true);
    }
    if task == Task::Speak {
        let voice = match &args.reference {
            Some(file) => Some(Voice::from_file(file)?.with_transcript(sample::TEXT)),
            None => token_rate.map(|_| built_in_voice()).transpose()?,
        };
        let text = args.text.as_deref().unwrap_or(TEXT).to_owned();
        // Added silence takes no work, and would flatter the real-time factor.
        let options = SpeakOptions { voice, decoding, ..SpeakOptions::new() }.pause_scale(0.0);
        return Ok(Work::Speak(text, options));
    }

    if decoding.ignore_end {
        // A fixed temperature also rules out retries.
        decoding.temperature.get_or_insert(0.0);
    }
    let read = |file: &std::path::PathBuf| {
        Ok(std::fs::read(file).with_context(|| format!("can't read {}", file.display()))?.into())
    };
    let mut recordings = args.files.iter().map(read).collect::<Result<Vec<_>>>()?;
    if recordings.is_empty() {
        recordings.push(sample::RECORDING.into());
    }
    let options = TranscribeOptions {
        language: args.language.clone(),
        beam_size: args.beam_size,
        ..TranscribeOptions::new().detect_speech(!args.no_vad).decoding(decoding)
    };
    options.check()?;
    Ok(Work::Transcribe(recordings, options))
}
