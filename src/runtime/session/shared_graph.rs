//! A small graph that many threads run at once, each run on its caller's thread alone.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use ort::session::{Session, SessionInputValue};
use ort::value::TensorRef;

use super::spec::SessionSpec;
use crate::runtime::library::Runtime;
use crate::runtime::memory::Device;

/// Each session holds a copy of the weights.
const MAX_SESSIONS: usize = 8;

/// A graph on the CPU with fp32 inputs and outputs. No run waits for the models' pool of threads.
pub struct SharedGraph {
    runtime: &'static Runtime,
    onnx: Vec<u8>,
    /// One for each core. All but the first are opened when runs first overlap.
    sessions: Vec<Mutex<Option<Session>>>,
    /// Counts the runs that found every session busy, to spread them evenly.
    waits: AtomicUsize,
}

impl SharedGraph {
    pub fn open(runtime: &'static Runtime, onnx: Vec<u8>) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let mut sessions = vec![Mutex::new(Some(open_session(runtime, &onnx)?))];
        sessions.resize_with(cores.min(MAX_SESSIONS), Mutex::default);
        Ok(Self { runtime, onnx, sessions, waits: AtomicUsize::new(0) })
    }

    /// Takes each input's name, shape and values, and gives the values of the named outputs.
    pub fn run<const N: usize>(
        &self,
        inputs: &[(&str, &[usize], &[f32])],
        outputs: [&str; N],
    ) -> Result<[Vec<f32>; N]> {
        let mut feeds: Vec<(&str, SessionInputValue)> = Vec::new();
        for &(name, shape, values) in inputs {
            feeds.push((name, TensorRef::from_array_view((shape, values))?.into()));
        }
        let mut held = self.lock_session();
        let session = match &mut *held {
            Some(session) => session,
            unopened => unopened.insert(open_session(self.runtime, &self.onnx)?),
        };
        let results = session.run(feeds)?;
        let mut values = outputs.map(|_| Vec::new());
        for (name, values) in outputs.into_iter().zip(&mut values) {
            values.extend(results[name].try_extract_tensor::<f32>()?.1);
        }
        Ok(values)
    }

    fn lock_session(&self) -> MutexGuard<'_, Option<Session>> {
        self.sessions.iter().find_map(|session| session.try_lock().ok()).unwrap_or_else(|| {
            let turn = self.waits.fetch_add(1, Ordering::Relaxed) % self.sessions.len();
            self.sessions[turn].lock().unwrap_or_else(PoisonError::into_inner)
        })
    }
}

fn open_session(runtime: &'static Runtime, onnx: &[u8]) -> Result<Session> {
    let builder = SessionSpec::new(runtime, Device::Cpu).builder(false, None)?;
    let alone = builder.with_independent_thread_pool().and_then(|it| it.with_intra_threads(1));
    Ok(alone.map_err(ort::Error::<()>::from)?.commit_from_memory(onnx)?)
}
