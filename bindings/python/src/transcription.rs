//! Results that arrive over time: one recording's segments, and many recordings' transcripts.

use std::collections::VecDeque;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyString};
use voxlet::{Batch, Cancel};

use crate::audio::Reading;
use crate::error::exception;
use crate::transcript::{ResultWarning, Segment, SpeakerTurn, Transcript, warnings};
use crate::wait::Handle;

/// A recording's segments, in order, as they are recognised. Dropping it cancels the work.
#[pyclass(module = "voxlet", frozen)]
pub struct Transcription(pub Handle<voxlet::Transcription>);

#[pymethods]
impl Transcription {
    /// The code of the language that most of the text so far is in, once one is known.
    #[getter]
    fn language(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.0.call(py, |it| Ok(it.language().map(String::from)))
    }

    /// Seconds of audio read so far: at the end, the recording's length.
    #[getter]
    fn duration(&self, py: Python<'_>) -> PyResult<f64> {
        self.0.call(py, |it| Ok(it.duration()))
    }

    /// Who spoke when, with `diarize`. It is empty until the first segment has come.
    #[getter]
    fn speaker_turns(&self, py: Python<'_>) -> PyResult<Vec<SpeakerTurn>> {
        self.0.call(py, |it| Ok(it.speaker_turns().iter().cloned().map(SpeakerTurn).collect()))
    }

    /// What the text so far lacks, and why.
    #[getter]
    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<ResultWarning>> {
        self.0.call(py, |it| Ok(warnings(it.warnings())))
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Segment>> {
        Ok(self.0.call(py, |it| it.next().transpose())?.map(Segment))
    }
}

/// The transcripts of many recordings, in order. Dropping it cancels the work.
#[pyclass(module = "voxlet", generic)]
pub struct Transcripts {
    batch: Handle<Batch>,
    capacity: usize,
    recordings: Py<PyIterator>,
    reading: Reading,
    /// The recordings whose results are still to be given.
    begun: VecDeque<Begun>,
    returns_exceptions: bool,
}

enum Begun {
    InBatch,
    Refused(PyErr),
    /// The iterator of recordings itself failed, so any later ones are missing.
    NotListed(PyErr),
}

impl Transcripts {
    pub fn new(
        batch: Batch,
        cancel: Cancel,
        recordings: &Bound<'_, PyAny>,
        reading: Reading,
        returns_exceptions: bool,
    ) -> PyResult<Self> {
        if recordings.is_instance_of::<PyString>() || recordings.is_instance_of::<PyBytes>() {
            return Err(PyTypeError::new_err("give a list of recordings, or call `transcribe`"));
        }
        Ok(Self {
            capacity: batch.capacity(),
            batch: Handle::new(batch, Some(cancel)),
            recordings: recordings.try_iter()?.unbind(),
            reading,
            begun: VecDeque::new(),
            returns_exceptions,
        })
    }

    fn fill(&mut self, py: Python<'_>) -> PyResult<()> {
        let room = self.capacity - self.begun.len();
        for recording in self.recordings.bind(py).clone().take(room) {
            let begun = match recording.map(|it| self.reading.audio(&it)) {
                Err(interrupt) | Ok(Err(interrupt))
                    if !interrupt.is_instance_of::<PyException>(py) =>
                {
                    self.batch.cancel();
                    return Err(interrupt);
                }
                Err(error) => Begun::NotListed(error),
                Ok(Err(error)) => Begun::Refused(error),
                Ok(Ok(audio)) => {
                    self.batch.call(py, |batch| batch.push(audio)).map(|()| Begun::InBatch)?
                }
            };
            self.begun.push_back(begun);
        }
        Ok(())
    }
}

#[pymethods]
impl Transcripts {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.fill(py)?;
        let next = match self.begun.pop_front() {
            Some(Begun::InBatch) => {
                self.batch.call(py, |batch| Ok(batch.next()))?.transpose().map_err(exception)
            }
            Some(Begun::Refused(refusal)) => Err(refusal),
            Some(Begun::NotListed(error)) => return Err(error),
            None => Ok(None),
        };
        match next {
            Ok(next) => next.map(|it| Transcript::new(py, it)?.into_py_any(py)).transpose(),
            Err(failure) if self.returns_exceptions => failure.into_py_any(py).map(Some),
            Err(failure) => Err(failure),
        }
    }
}
