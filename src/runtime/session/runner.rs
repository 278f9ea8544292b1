//! A session, with the options for running it without a CUDA graph.

use std::marker::PhantomData;

use anyhow::{Context, Result};
use ort::session::{RunOptions, Session};
use ort::value::Outlet;

use super::binding;
use super::call::{Call, Values};
use super::interrupt::Interrupt;
use crate::runtime::memory::{Device, Element};

pub struct Runner {
    /// `None` only while dropping.
    session: Option<Session>,
    pub device: Device,
    uncaptured: RunOptions,
    /// A session runs on its thread's stream, and ONNX Runtime keeps cuBLAS's handles by thread.
    _not_send: PhantomData<*const ()>,
}

impl Runner {
    pub fn new(session: Session, device: Device) -> Result<Self> {
        let uncaptured = binding::run_options()?;
        Ok(Self { session: Some(session), device, uncaptured, _not_send: PhantomData })
    }

    pub fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().context("the session is closed")
    }

    pub fn run(&mut self, call: &Call) -> Result<Vec<(Element, Values)>> {
        let session = self.session.as_mut().context("the session is closed")?;
        // The runtime copies inputs into its arena at once, where a queued replay may be working.
        self.device.finish()?;
        let interruptible = match self.device {
            Device::Cpu => Interrupt::run_options()?,
            Device::Cuda(_) => None,
        };
        let options = interruptible.as_deref().unwrap_or(&self.uncaptured);
        self.device.enter(|| binding::run_once(session, options, call))
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Outlet> {
        self.session.iter().flat_map(Session::inputs)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Outlet> {
        self.session.iter().flat_map(Session::outputs)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.device.finish();
        // Freeing device memory while another thread captures a graph aborts the process.
        self.device.enter_for_long(|| drop(self.session.take()));
    }
}
