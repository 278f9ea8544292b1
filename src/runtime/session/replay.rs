//! CUDA graphs: each kind of call is captured once, checked once, and replayed from then on.
//!
//! The check runs a call both replayed and uncaptured. If the results differ, or the capture fails,
//! the graph runs without CUDA graphs and says so.
//!
//! A capture breaks if another thread allocates, so it holds a lock that all GPU work shares. While
//! another model's session opens or closes, calls run uncaptured, so that none waits for that lock.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use ort::session::RunOptions;

use super::binding::FixedBinding;
use super::call::{Call, Outputs, Signature};
use super::runner::Runner;
use crate::runtime::cuda::{Cuda, Forecast};
use crate::runtime::memory::Device;

/// Each capture keeps a little device memory; further kinds of call run uncaptured.
const MAX_CAPTURES: usize = 128;

#[derive(Default)]
pub struct Replays(HashMap<Signature, Capture>);

struct Capture {
    binding: FixedBinding,
    options: RunOptions,
    checked: bool,
    /// Of a whole replay, and of the wait for its outputs once ONNX Runtime has returned.
    whole: Forecast,
    wait: Forecast,
}

impl Replays {
    pub fn run(&mut self, runner: &mut Runner, call: &Call) -> Result<Outputs> {
        let signature = call.signature();
        let Some(capture) = self.0.get_mut(&signature) else {
            let fetched = runner.run(call)?;
            if self.0.len() < MAX_CAPTURES && !Cuda::capture_would_stall() {
                let device = runner.device;
                let binding = FixedBinding::new(runner.session()?, device, call, &fetched)?;
                let capture = Capture::record(runner, call, binding, self.0.len() + 1);
                self.0.insert(signature, capture.context("the capture failed")?);
            }
            return Ok(Outputs::of(call, fetched.into_iter().map(|(_, values)| values)));
        };

        // The second call has other input values, so this check also catches an input whose value
        // was frozen at capture.
        if !capture.checked {
            let replayed = capture.replay(runner, call)?.with_device_results(call)?;
            let expected = runner.run(call)?.into_iter().map(|(_, values)| values);
            let agree = replayed.matches(&Outputs::of(call, expected).with_device_results(call)?);
            ensure!(agree, "a replay gave other results than an uncaptured run");
            capture.checked = true;
        }
        capture.replay(runner, call)
    }
}

impl Capture {
    fn record(runner: &mut Runner, call: &Call, binding: FixedBinding, id: usize) -> Result<Self> {
        let mut options = RunOptions::new()?;
        options.set("gpu_graph_id", id.to_string())?;
        binding.upload(call)?;
        runner.device.finish()?;
        Cuda::exclusive(|| binding.run(runner.session()?, &options, call))?;
        // A replay is only queued, so the host prepares the next graph's run meanwhile.
        options.set("disable_synchronize_execution_providers", "1")?;
        Ok(Self {
            binding,
            options,
            checked: false,
            whole: Forecast::default(),
            wait: Forecast::default(),
        })
    }

    fn replay(&mut self, runner: &mut Runner, call: &Call) -> Result<Outputs> {
        self.binding.upload(call)?;
        let Device::Cuda(cuda) = runner.device else { bail!("only a GPU replays graphs") };
        cuda.spinning_if_short(&mut self.whole, || {
            Cuda::shared(|| self.binding.run(runner.session()?, &self.options, call))?;
            if call.fetches.is_empty() { Ok(()) } else { cuda.finish_as_forecast(&mut self.wait) }
        })?;
        Ok(Outputs::of(call, self.binding.download()?))
    }
}
