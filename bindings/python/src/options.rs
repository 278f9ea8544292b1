//! Keyword arguments as the library's settings and options. Each has a line in `_native.pyi` too.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use voxlet::{
    Cancel, Config, Decoding, KnownSpeaker, Lexicon, LoadOptions, SpeakOptions, TranscribeOptions,
};

use crate::audio::Source;
use crate::error::exception;
use crate::keywords::Keywords;

/// As with the command, settings beat `VOXLET_*` variables, which beat the file.
pub fn config(file: Option<PathBuf>, settings: Option<Bound<'_, PyDict>>) -> PyResult<Config> {
    let config = match file {
        Some(file) => Config::from_file(file).and_then(Config::with_env),
        None => Config::from_env(),
    };
    let mut config = config.map_err(exception)?;
    for (key, value) in settings.iter().flatten().filter(|(_, value)| !value.is_none()) {
        config.set(&key.to_string(), &as_text(&value)?).map_err(exception)?;
    }
    Ok(config)
}

/// A setting as a flag would spell it.
fn as_text(value: &Bound<'_, PyAny>) -> PyResult<String> {
    let items = if let Ok(entries) = value.cast::<PyDict>() {
        entries.iter().map(|(name, value)| format!("{name}={value}")).collect()
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        value.try_iter()?.map(|item| Ok(item?.to_string())).collect::<PyResult<_>>()?
    } else {
        vec![value.to_string()]
    };
    Ok(items.join(","))
}

pub fn load(task: Option<&str>) -> PyResult<LoadOptions> {
    let task = task.map(str::parse).transpose().map_err(exception)?;
    Ok(task.into_iter().fold(LoadOptions::new().batched(true), LoadOptions::task))
}

pub fn transcribe(given: &mut Keywords<'_>, cancel: &Cancel) -> PyResult<TranscribeOptions> {
    let mut it = TranscribeOptions::new().cancel(cancel.clone());
    it = given.apply("language", it, |it, code: String| it.language(code))?;
    it = given.apply("translate", it, TranscribeOptions::translate)?;
    it = given.apply("prompt", it, |it, text: String| it.prompt(text))?;
    it = given.apply("keywords", it, |it, phrases: Vec<String>| it.keywords(phrases))?;
    it = given.apply("word_timestamps", it, TranscribeOptions::word_timestamps)?;
    it = given.apply("detect_speech", it, TranscribeOptions::detect_speech)?;
    it = given.apply("split_channels", it, TranscribeOptions::split_channels)?;
    it = given.apply("beam_size", it, TranscribeOptions::beam_size)?;
    Ok(it.decoding(decoding(given)?))
}

/// The options that need a whole recording, and so can't be live.
pub fn speakers(
    given: &mut Keywords<'_>,
    mut it: TranscribeOptions,
    sample_rate: Option<u32>,
) -> PyResult<TranscribeOptions> {
    it = given.apply("diarize", it, TranscribeOptions::diarize)?;
    it = given.apply("speakers", it, TranscribeOptions::speakers)?;
    let Some(known) = given.object("known_speakers")? else { return Ok(it) };
    let refusal = |_| PyTypeError::new_err("`known_speakers` must be a dict of names and audio");
    for (name, sample) in known.cast::<PyDict>().map_err(refusal)? {
        let (name, sample) = (name.to_string(), Source::new(&sample, sample_rate)?.into());
        let speaker = known.py().detach(|| KnownSpeaker::new(&name, sample));
        it = it.known_speaker(speaker.map_err(exception)?);
    }
    Ok(it)
}

/// All but the voice, which depends on the model.
pub fn speak(given: &mut Keywords<'_>, cancel: &Cancel) -> PyResult<SpeakOptions> {
    let mut it = SpeakOptions::new().cancel(cancel.clone());
    it = given.apply("language", it, |it, code: String| it.language(code))?;
    it = given.apply("captions", it, SpeakOptions::captions)?;
    it = given.apply("speed", it, SpeakOptions::speed)?;
    it = given.apply("pause_scale", it, SpeakOptions::pause_scale)?;
    it = given.apply("raw_text", it, SpeakOptions::raw_text)?;
    if let Some(file) = given.get::<PathBuf>("lexicon")? {
        it = it.lexicon(Lexicon::from_file(file).map_err(exception)?);
    }
    Ok(it.decoding(decoding(given)?))
}

fn decoding(given: &mut Keywords<'_>) -> PyResult<Decoding> {
    let mut it = Decoding::new();
    it = given.apply("temperature", it, Decoding::temperature)?;
    it = given.apply("top_k", it, Decoding::top_k)?;
    it = given.apply("top_p", it, Decoding::top_p)?;
    it = given.apply("repetition_penalty", it, Decoding::repetition_penalty)?;
    it = given.apply("max_new_tokens", it, Decoding::max_new_tokens)?;
    given.apply("seed", it, Decoding::seed)
}
