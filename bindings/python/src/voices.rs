//! Voices to clone, and the folder that stores them.

use std::path::PathBuf;

use pyo3::prelude::*;
use voxlet::{Cancel, Config};

use crate::audio::Source;
use crate::error::exception;
use crate::wait::wait;

/// A voice to clone, from a few seconds of one speaker.
///
/// `audio` is as for `Engine.transcribe`. `text` is what it says, which S2-Pro needs.
#[pyclass(module = "voxlet", frozen)]
pub struct Voice(pub voxlet::Voice);

#[pymethods]
impl Voice {
    #[new]
    #[pyo3(signature = (audio, text=None, *, sample_rate=None))]
    fn new(
        audio: &Bound<'_, PyAny>,
        text: Option<String>,
        sample_rate: Option<u32>,
    ) -> PyResult<Self> {
        let source = Source::new(audio, sample_rate)?;
        wait(audio.py(), &Cancel::new(), move || {
            let voice = match source {
                Source::File(path) => voxlet::Voice::from_file(path),
                Source::Bytes(bytes) => voxlet::Voice::from_bytes(bytes),
                Source::Samples(samples, rate) => {
                    voxlet::Voice::from_samples(&samples.mono(), rate)
                }
            }?;
            voice.check()?;
            Ok(Self(text.into_iter().fold(voice, voxlet::Voice::with_transcript)))
        })
    }

    /// One voice from several recordings of the same speaker.
    #[staticmethod]
    fn combine(voices: Vec<Bound<'_, Self>>) -> PyResult<Self> {
        voxlet::Voice::combine(voices.iter().map(|it| &it.get().0)).map(Self).map_err(exception)
    }

    /// The name that it is stored under, if it is stored.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.0.name()
    }
}

/// A folder of named voices: by default, the one that the command and the server use.
#[pyclass(module = "voxlet", frozen)]
pub struct Voices(voxlet::Voices);

#[pymethods]
impl Voices {
    #[new]
    #[pyo3(signature = (folder=None))]
    fn new(folder: Option<PathBuf>) -> PyResult<Self> {
        let usual = || voxlet::Voices::for_config(&Config::from_env()?);
        folder.map(voxlet::Voices::at).map_or_else(usual, Ok).map(Self).map_err(exception)
    }

    /// The stored voices' names, sorted.
    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        py.detach(|| self.0.list()).map_err(exception)
    }

    fn get(&self, py: Python<'_>, name: &str) -> PyResult<Voice> {
        py.detach(|| self.0.get(name)).map(Voice).map_err(exception)
    }

    /// Stores a voice, and returns it under its new name.
    #[pyo3(signature = (name, voice, *, overwrite=false))]
    fn add(&self, py: Python<'_>, name: &str, voice: &Voice, overwrite: bool) -> PyResult<Voice> {
        py.detach(|| self.0.add(name, &voice.0, overwrite)).map(Voice).map_err(exception)
    }

    /// Removes a voice, and all that was computed from it.
    fn remove(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        py.detach(|| self.0.remove(name)).map_err(exception)
    }

    fn rename(&self, py: Python<'_>, old: &str, new: &str) -> PyResult<()> {
        py.detach(|| self.0.rename(old, new)).map_err(exception)
    }
}
