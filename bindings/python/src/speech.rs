//! `voxlet.Speech`.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use numpy::PyArray1;
use pyo3::prelude::*;
use voxlet::{AudioFormat, Cancel};

use crate::error::{InvalidInputError, exception};
use crate::transcript::{ResultWarning, Transcript, warnings};
use crate::wait::Handle;

type Block<'py> = Bound<'py, PyArray1<f32>>;

/// Mono float32 samples, block by block as they are made. Dropping it cancels the work.
///
/// It is read once: `samples`, `encode` and `save` each take all that is left.
#[pyclass(module = "voxlet", frozen)]
pub struct Speech {
    speech: Handle<voxlet::Speech>,
    #[pyo3(get)]
    sample_rate: u32,
    has_ended: AtomicBool,
}

impl Speech {
    pub fn new(speech: voxlet::Speech, cancel: Cancel) -> Self {
        Self {
            sample_rate: speech.sample_rate(),
            speech: Handle::new(speech, Some(cancel)),
            has_ended: AtomicBool::new(false),
        }
    }

    /// Waiting for another thread's reading could deadlock, since that may be waiting for text.
    fn inspect<R: Send + 'static>(
        &self,
        py: Python<'_>,
        read: impl FnOnce(&voxlet::Speech) -> R + Send + 'static,
    ) -> PyResult<R> {
        let found = self.speech.call_if_idle(py, |speech| Ok(read(speech)))?;
        found.ok_or_else(|| InvalidInputError::new_err("another thread is reading the speech"))
    }

    /// Refuses a second reading, which would give silence or an empty file.
    fn rest<R: Send + 'static>(
        &self,
        py: Python<'_>,
        read: impl FnOnce(&mut voxlet::Speech) -> voxlet::Result<R> + Send + 'static,
    ) -> PyResult<R> {
        if self.has_ended.load(Ordering::Relaxed) {
            return Err(InvalidInputError::new_err("the speech has been read to its end already"));
        }
        self.speech.call(py, read).inspect(|_| self.has_ended.store(true, Ordering::Relaxed))
    }
}

#[pymethods]
impl Speech {
    /// What the speech so far lacks, and what was left out of its text or its voice.
    #[getter]
    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<ResultWarning>> {
        self.inspect(py, |speech| warnings(speech.warnings()))
    }

    /// With `captions`, the sentences that have been spoken so far, and their times.
    fn transcript(&self, py: Python<'_>) -> PyResult<Transcript> {
        Transcript::new(py, self.inspect(py, voxlet::Speech::transcript)?)
    }

    /// The speech as one array.
    fn samples<'py>(&self, py: Python<'py>) -> PyResult<Block<'py>> {
        let blocks = self.rest(py, |speech| Ok(speech.collect::<voxlet::Result<Vec<_>>>()))?;
        let blocks = blocks.map_err(exception)?;
        Ok(PyArray1::from_vec(py, blocks.concat()))
    }

    /// The speech as the bytes of a "wav", "flac", "mp3", "opus", "pcm", "ulaw" or "alaw" file.
    #[pyo3(signature = (format="wav", *, sample_rate=None))]
    fn encode(&self, py: Python<'_>, format: &str, sample_rate: Option<u32>) -> PyResult<Vec<u8>> {
        let format = format.parse().map_err(exception)?;
        self.rest(py, move |speech| speech.encode(format, sample_rate))
    }

    /// Writes a file, which appears only once it is whole. Its extension gives the default format.
    #[pyo3(signature = (path, *, format=None, sample_rate=None))]
    fn save(
        &self,
        py: Python<'_>,
        path: PathBuf,
        format: Option<&str>,
        sample_rate: Option<u32>,
    ) -> PyResult<()> {
        let format =
            format.map_or_else(|| AudioFormat::of(&path), str::parse).map_err(exception)?;
        self.rest(py, move |speech| speech.save_as(path, format, sample_rate))
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Block<'py>>> {
        let block = self.speech.call(py, |speech| speech.next().transpose());
        self.has_ended.store(!matches!(block, Ok(Some(_))), Ordering::Relaxed);
        Ok(block?.map(|block| PyArray1::from_vec(py, block)))
    }
}
