//! `voxlet._native`: the Rust API, with Python's types at its edge and no logic of its own.
//!
//! The doc comments of what Python sees are its docstrings, and `voxlet/_native.pyi` has the types.

mod audio;
mod command;
mod engine;
mod error;
mod keywords;
mod live;
mod logging;
mod options;
mod plan;
mod speech;
mod transcript;
mod transcription;
mod voices;
mod wait;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        command::{Coordinator, Worker, run_command},
        engine::Engine,
        live::{AudioInput, LiveTranscription, TextInput, Turn},
        plan::{Plan, plan},
        speech::Speech,
        transcript::{ResultWarning, Segment, SpeakerTurn, Transcript, Word},
        transcription::{Transcription, Transcripts},
        voices::{Voice, Voices},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let (py, sys) = (module.py(), module.py().import("sys")?);
        let folders = sys.getattr("path")?.try_iter()?;
        voxlet::command::use_python(
            sys.getattr("executable")?.extract().unwrap_or_default(),
            folders.filter_map(|folder| folder.ok()?.extract().ok()).collect(),
        );
        let close_all = wrap_pyfunction!(crate::wait::close_all, module)?;
        py.import("atexit")?.call_method1("register", (close_all,))?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
