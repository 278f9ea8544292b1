//! Audio that is transcribed as it is spoken, and text that is spoken as it is written.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use voxlet::{LiveEvent, TurnText};

use crate::audio::Samples;
use crate::error::exception;
use crate::transcript::{ResultWarning, Word, span, warnings};
use crate::wait::Handle;

/// Takes the audio of a LiveTranscription. Leaving its `with` block finishes it.
#[pyclass(module = "voxlet", frozen)]
pub struct AudioInput(Handle<voxlet::AudioInput>);

impl AudioInput {
    pub fn new(input: voxlet::AudioInput) -> Self {
        Self(Handle::new(input, None))
    }
}

#[pymethods]
impl AudioInput {
    /// Adds an array of any length. It waits only if the model has fallen several turns behind.
    fn push(&self, samples: &Bound<'_, PyAny>) -> PyResult<()> {
        let mono = Samples::new(samples)?.mono();
        self.0.call(samples.py(), move |input| input.push(&mono))
    }

    /// Ends the turn here. It gets a final text, which is empty if nobody spoke.
    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        self.0.call(py, voxlet::AudioInput::commit)
    }

    /// Ends the audio. The turns end after the last one's text.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.finish(_exception.py())
    }
}

/// The turns of audio that is still arriving. Dropping it cancels the work.
///
/// Ctrl-C leaves it running, so that a program can finish the audio and read the last turn.
#[pyclass(module = "voxlet", frozen)]
pub struct LiveTranscription(Handle<Events>);

struct Events {
    coming: voxlet::LiveTranscription,
    /// An event stays here until it is taken, so that an interrupted wait doesn't lose it.
    arrived: Option<voxlet::Result<LiveEvent>>,
}

impl LiveTranscription {
    pub fn new(coming: voxlet::LiveTranscription) -> Self {
        Self(Handle::new(Events { coming, arrived: None }, None))
    }
}

#[pymethods]
impl LiveTranscription {
    /// The next turn's text if it is ready, for a program that pushes and reads on one thread.
    fn poll(&self, py: Python<'_>) -> PyResult<Option<Turn>> {
        let take = |it: &mut Events| Ok(it.arrived.take().or_else(|| it.coming.try_next()));
        let event = self.0.call_if_idle(py, take)?.flatten();
        Ok(event.transpose().map_err(exception)?.and_then(Turn::of))
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Turn>> {
        let wait_for_one = |events: &mut Events| {
            events.arrived = events.arrived.take().or_else(|| events.coming.next());
            Ok(events.arrived.is_some())
        };
        while self.0.call(py, wait_for_one)? {
            if let Some(turn) = self.poll(py)? {
                return Ok(Some(turn));
            }
        }
        Ok(None)
    }
}

/// What has been said in one turn, and the seconds at which it starts and ends.
#[pyclass(module = "voxlet", frozen)]
pub struct Turn {
    turn: TurnText,
    /// Whether this is the whole turn's text, which replaces its partial ones.
    #[pyo3(get)]
    is_final: bool,
}

impl Turn {
    fn of(event: LiveEvent) -> Option<Self> {
        match event {
            LiveEvent::Partial(turn) => Some(Self { turn, is_final: false }),
            LiveEvent::Final(turn) => Some(Self { turn, is_final: true }),
            _ => None,
        }
    }
}

#[pymethods]
impl Turn {
    #[getter]
    fn text(&self) -> &str {
        &self.turn.text
    }

    #[getter]
    fn start(&self) -> f64 {
        self.turn.start
    }

    #[getter]
    fn end(&self) -> f64 {
        self.turn.end
    }

    #[getter]
    fn language(&self) -> Option<&str> {
        self.turn.language.as_deref()
    }

    /// A final text's words, if `word_timestamps` was set.
    #[getter]
    fn words(&self) -> Vec<Word> {
        self.turn.words.iter().cloned().map(Word).collect()
    }

    /// What a final text lacks, and why.
    #[getter]
    fn warnings(&self) -> Vec<ResultWarning> {
        warnings(self.turn.warnings.clone())
    }

    fn __repr__(&self) -> String {
        span("Turn", self.turn.start, self.turn.end, &self.turn.text)
    }
}

/// Takes the text of a Speech. Leaving its `with` block finishes it.
#[pyclass(module = "voxlet", frozen)]
pub struct TextInput(Handle<voxlet::TextInput>);

impl TextInput {
    pub fn new(input: voxlet::TextInput) -> Self {
        Self(Handle::new(input, None))
    }
}

#[pymethods]
impl TextInput {
    /// Adds text, which may be cut anywhere. It never waits.
    fn push(&self, py: Python<'_>, text: String) -> PyResult<()> {
        self.0.call(py, move |input| input.push(&text))
    }

    /// Speaks the text so far, without waiting to see whether its last sentence goes on.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.0.call(py, voxlet::TextInput::flush)
    }

    /// Ends the text. The speech ends after its last word.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.finish(_exception.py())
    }
}
