//! The `voxlet` command, and the two halves of `voxlet transcribe` that `voxlet.ray` connects.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use voxlet::command;

use crate::wait::{Handle, load};

/// Runs the command with these arguments, and returns its exit status.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| command::run(arguments))
}

/// Lists a batch's recordings and writes their results. An error is printed, and ends the program.
#[pyclass(module = "voxlet._native")]
pub struct Coordinator {
    /// `None` once it has finished.
    run: Option<command::Coordinator>,
    #[pyo3(get)]
    files: Vec<OsString>,
    #[pyo3(get)]
    address: Option<String>,
    #[pyo3(get)]
    allows_gpu: bool,
    #[pyo3(get)]
    verbose: bool,
}

#[pymethods]
impl Coordinator {
    #[new]
    fn new(arguments: Vec<OsString>) -> PyResult<Self> {
        let run = command::Coordinator::start(arguments).map_err(exit)?;
        Ok(Self {
            files: run.files.iter().map(OsString::from).collect(),
            address: run.address.clone(),
            allows_gpu: run.allows_gpu,
            verbose: run.verbose,
            run: Some(run),
        })
    }

    /// Writes what a Worker made of `files[index]`.
    fn record(&mut self, py: Python<'_>, index: usize, outcome: &[u8]) -> PyResult<()> {
        let run = self.run.as_mut();
        py.detach(|| run.map_or(Ok(()), |run| run.record(index, outcome))).map_err(exit)
    }

    /// Prints the count of results.
    fn finish(&mut self) -> PyResult<()> {
        self.run.take().map_or(Ok(()), command::Coordinator::finish).map_err(exit)
    }
}

fn exit(error: voxlet::Error) -> PyErr {
    PySystemExit::new_err(command::report(error))
}

/// Transcribes recordings as a Coordinator's arguments say.
#[pyclass(module = "voxlet._native", frozen)]
pub struct Worker(Handle<command::Worker>);

#[pymethods]
impl Worker {
    #[new]
    fn new(py: Python<'_>, arguments: Vec<OsString>, threads: usize) -> PyResult<Self> {
        let worker = load(py, move || command::Worker::load(arguments, threads))?;
        Ok(Self(Handle::new(worker, None)))
    }

    /// The outcome for each file, which only a Coordinator reads.
    fn transcribe(&self, py: Python<'_>, files: Vec<PathBuf>) -> PyResult<Vec<Vec<u8>>> {
        let worker = self.0.call(py, |worker| Ok(worker.clone()))?;
        load(py, move || worker.transcribe(&files))
    }
}
