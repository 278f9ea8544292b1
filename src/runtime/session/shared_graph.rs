//! A small graph with fp32 inputs and outputs, which any thread may run.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use ndarray::IxDyn;
use ort::session::{Session, SessionInputValue};
use ort::value::TensorRef;

use super::call::Call;
use super::graph::Graph;
use super::spec::SessionSpec;
use super::thread_bound::ThreadBound;
use crate::runtime::library::Runtime;
use crate::runtime::memory::Device;

/// Each session holds a copy of the weights.
const MAX_SESSIONS: usize = 8;

/// Each input's name, shape and values.
type Inputs<'a> = &'a [(&'static str, &'a [usize], &'a [f32])];

pub struct SharedGraph(Runs);

enum Runs {
    OnCaller(Sessions),
    OnOwnThread(ThreadBound<Graph>),
}

impl SharedGraph {
    /// For runs that are too brief to share out: each is on the CPU and on its caller's thread alone,
    /// so none waits for the models' pool of threads.
    pub fn on_caller(runtime: &'static Runtime, onnx: Vec<u8>) -> Result<Self> {
        Sessions::open(runtime, onnx).map(|sessions| Self(Runs::OnCaller(sessions)))
    }

    /// For a graph on any device. Its runs wait for each other.
    pub fn on_own_thread(
        name: &str,
        open: impl FnOnce() -> Result<Graph> + Send + 'static,
    ) -> Result<Self> {
        ThreadBound::spawn(name, open).map(|graph| Self(Runs::OnOwnThread(graph)))
    }

    /// Gives the values of the named outputs.
    pub fn run<const N: usize>(
        &self,
        inputs: Inputs,
        outputs: [&'static str; N],
    ) -> Result<[Vec<f32>; N]> {
        let graph = match &self.0 {
            Runs::OnCaller(sessions) => return sessions.run(inputs, outputs),
            Runs::OnOwnThread(graph) => graph,
        };
        let inputs = Vec::from_iter(inputs.iter().map(|it| (it.0, it.1.to_vec(), it.2.to_vec())));
        graph.with(move |graph| {
            let call = Call::new().fetch_all(&outputs);
            let call = inputs.iter().fold(call, |call, it| call.input(it.0, &it.1, &it.2));
            let (mut results, mut values) = (graph.run(&call)?, outputs.map(|_| Vec::new()));
            for (name, values) in outputs.into_iter().zip(&mut values) {
                *values = results.floats::<IxDyn>(name)?.into_raw_vec_and_offset().0;
            }
            Ok(values)
        })
    }
}

struct Sessions {
    runtime: &'static Runtime,
    onnx: Vec<u8>,
    /// One for each core. All but the first are opened when runs first overlap.
    sessions: Vec<Mutex<Option<Session>>>,
    /// Counts the runs that found every session busy, to spread them evenly.
    waits: AtomicUsize,
}

impl Sessions {
    fn open(runtime: &'static Runtime, onnx: Vec<u8>) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let mut sessions = vec![Mutex::new(Some(open_session(runtime, &onnx)?))];
        sessions.resize_with(cores.min(MAX_SESSIONS), Mutex::default);
        Ok(Self { runtime, onnx, sessions, waits: AtomicUsize::new(0) })
    }

    fn run<const N: usize>(&self, inputs: Inputs, outputs: [&str; N]) -> Result<[Vec<f32>; N]> {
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
