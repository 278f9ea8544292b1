//! `voxlet.Engine`.

use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use voxlet::{Cancel, Config, LiveOptions, SpeakOptions, TranscribeOptions};

use crate::audio::Reading;
use crate::error::{InvalidInputError, exception};
use crate::keywords::Keywords;
use crate::live::{AudioInput, LiveTranscription, TextInput};
use crate::options;
use crate::plan::Plan;
use crate::speech::Speech;
use crate::transcript::Transcript;
use crate::transcription::{Transcription, Transcripts};
use crate::voices::Voice;
use crate::wait::{Handle, load, wait};

type Given<'py> = Bound<'py, PyDict>;

/// A loaded model. Any number of threads may share it, and their calls are batched together.
///
/// `model` is a catalog name, a Hugging Face id, or a checkpoint's or a bundle's folder. `task`
/// loads only what "transcribe" or "speak" needs. `settings` are the keys of a config file; they
/// beat the VOXLET_* variables, which beat the file `config`.
#[pyclass(module = "voxlet", frozen)]
pub struct Engine {
    engine: Handle<voxlet::Engine>,
    config: Config,
    /// The model, as it was named.
    #[pyo3(get)]
    model: String,
}

#[pymethods]
impl Engine {
    #[new]
    #[pyo3(signature = (model, *, task=None, config=None, **settings))]
    fn new(
        py: Python<'_>,
        model: PathBuf,
        task: Option<&str>,
        config: Option<PathBuf>,
        settings: Option<Given<'_>>,
    ) -> PyResult<Self> {
        let (model, config) = (model.display().to_string(), options::config(config, settings)?);
        let (name, settings, options) = (model.clone(), config.clone(), options::load(task)?);
        let engine = load(py, move || voxlet::Engine::load_with(&name, &settings, &options))?;
        Ok(Self { engine: Handle::new(engine, None), config, model })
    }

    /// How the model runs, and why.
    #[getter]
    fn plan(&self, py: Python<'_>) -> PyResult<Plan> {
        self.engine.call(py, |engine| Ok(Plan(engine.plan().clone())))
    }

    /// Transcribes a recording of any length.
    ///
    /// `audio` is a path, a file's bytes, a binary file object, or an array of [samples] or
    /// [samples, channels] with its `sample_rate`.
    #[pyo3(signature = (audio, **options))]
    fn transcribe(
        &self,
        audio: &Bound<'_, PyAny>,
        options: Option<Given<'_>>,
    ) -> PyResult<Transcript> {
        let (py, (reading, options, cancel)) = (audio.py(), transcribing(options)?);
        let (engine, audio) = (self.shared(py)?, reading.audio(audio)?);
        Transcript::new(py, wait(py, &cancel, move || engine.transcribe(audio, &options))?)
    }

    /// Like `transcribe`, but gives each segment as soon as it is known.
    #[pyo3(signature = (audio, **options))]
    fn transcribe_stream(
        &self,
        audio: &Bound<'_, PyAny>,
        options: Option<Given<'_>>,
    ) -> PyResult<Transcription> {
        let (py, (reading, options, cancel)) = (audio.py(), transcribing(options)?);
        let (engine, audio) = (self.shared(py)?, reading.audio(audio)?);
        let segments = wait(py, &cancel, move || engine.transcribe_stream(audio, &options))?;
        Ok(Transcription(Handle::new(segments, Some(cancel))))
    }

    /// Transcribes recordings side by side, and gives their transcripts in order.
    ///
    /// `recordings` is read only a little ahead of the results. One that fails raises in its turn
    /// or, with `return_exceptions`, gives its exception in place of a transcript.
    #[pyo3(signature = (recordings, *, return_exceptions=false, **options))]
    fn transcribe_many(
        &self,
        recordings: &Bound<'_, PyAny>,
        return_exceptions: bool,
        options: Option<Given<'_>>,
    ) -> PyResult<Transcripts> {
        let (reading, options, cancel) = transcribing(options)?;
        let batch = self.engine.call(recordings.py(), move |engine| engine.batch(&options))?;
        Transcripts::new(batch, cancel, recordings, reading, return_exceptions)
    }

    /// Transcribes audio while it is spoken. Returns where to push it, and its turns.
    ///
    /// `turn_silence` is the seconds of silence that end a turn; with None, only a commit does.
    #[pyo3(signature = (sample_rate, *, turn_silence=Some(0.5), partials=true, **options))]
    fn transcribe_live(
        &self,
        py: Python<'_>,
        sample_rate: u32,
        turn_silence: Option<f64>,
        partials: bool,
        options: Option<Given<'_>>,
    ) -> PyResult<(AudioInput, LiveTranscription)> {
        let silence = turn_silence.map(Duration::try_from_secs_f64).transpose();
        let silence = silence
            .map_err(|cause| InvalidInputError::new_err(format!("`turn_silence`: {cause}")))?;
        let each = Keywords::read(options, |given| options::transcribe(given, &Cancel::new()))?;
        let options = LiveOptions::new().transcribe(each).turn_silence(silence).partials(partials);
        let (input, events) =
            self.engine.call(py, move |engine| engine.transcribe_live(sample_rate, &options))?;
        Ok((AudioInput::new(input), LiveTranscription::new(events)))
    }

    /// Starts speaking a text of any length.
    ///
    /// `voice` is a Voice to clone, or the name of a stored voice or of the model's own speaker.
    #[pyo3(signature = (text, **options))]
    fn speak(&self, py: Python<'_>, text: String, options: Option<Given<'_>>) -> PyResult<Speech> {
        let (engine, cancel) = (self.shared(py)?, Cancel::new());
        let options = self.speaking(&engine, options, &cancel)?;
        Ok(Speech::new(wait(py, &cancel, move || engine.speak(&text, &options))?, cancel))
    }

    /// Speaks a text while it is being written. Returns where to push it, and its speech.
    ///
    /// Iterating over the speech waits for text, so push from another thread, or finish first.
    #[pyo3(signature = (**options))]
    fn speak_live(
        &self,
        py: Python<'_>,
        options: Option<Given<'_>>,
    ) -> PyResult<(TextInput, Speech)> {
        let (engine, cancel) = (self.shared(py)?, Cancel::new());
        let options = self.speaking(&engine, options, &cancel)?;
        let (input, speech) = wait(py, &cancel, move || engine.speak_live(&options))?;
        Ok((TextInput::new(input), Speech::new(speech, cancel)))
    }

    /// Frees the model's memory, as soon as no unfinished result needs it.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.engine.close(py)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(_exception.py())
    }

    fn __repr__(&self) -> String {
        format!("Engine({:?})", self.model)
    }
}

impl Engine {
    /// A clone for one call, so that calls don't wait for each other.
    fn shared(&self, py: Python<'_>) -> PyResult<voxlet::Engine> {
        self.engine.call(py, |engine| Ok(engine.clone()))
    }

    fn speaking(
        &self,
        engine: &voxlet::Engine,
        options: Option<Given<'_>>,
        cancel: &Cancel,
    ) -> PyResult<SpeakOptions> {
        Keywords::read(options, |given| {
            let (voice, options) = (given.object("voice")?, options::speak(given, cancel)?);
            let Some(voice) = voice else { return Ok(options) };
            if let Ok(voice) = voice.cast::<Voice>() {
                return Ok(options.voice(voice.get().0.clone()));
            }
            let refusal = |_| PyTypeError::new_err("`voice` must be a Voice or a name");
            let name: String = voice.extract().map_err(refusal)?;
            engine.with_named_voice(options, &name, &self.config).map_err(exception)
        })
    }
}

fn transcribing(options: Option<Given<'_>>) -> PyResult<(Reading, TranscribeOptions, Cancel)> {
    let cancel = Cancel::new();
    Keywords::read(options, |given| {
        let (reading, options) = (Reading::new(given)?, options::transcribe(given, &cancel)?);
        let options = options::speakers(given, options, reading.sample_rate)?;
        Ok((reading, options, cancel))
    })
}
