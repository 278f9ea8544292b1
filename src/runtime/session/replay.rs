//! CUDA graphs: each kind of call is captured once, checked once, and replayed from then on.
//!
//! The check runs a call both replayed and uncaptured. If the results differ, or the capture fails,
//! the graph runs without CUDA graphs and says so.
//!
//! A capture breaks if another thread allocates, so it holds a lock that all GPU work shares. While
//! another model's session opens or closes, calls run uncaptured, so that none waits for that lock.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::binding::RecordedCall;
use super::call::{Call, Outputs, Signature};
use super::runner::Runner;
use crate::runtime::cuda::Cuda;
use crate::runtime::memory::Device;

/// Each capture keeps a little device memory; further kinds of call run uncaptured.
const MAX_CAPTURES: usize = 128;

#[derive(Default)]
pub struct Replays(HashMap<Signature, Capture>);

struct Capture {
    recorded: RecordedCall,
    checked: bool,
}

impl Replays {
    pub fn run(&mut self, runner: &mut Runner, call: &Call) -> Result<Outputs> {
        let signature = call.signature();
        let Some(capture) = self.0.get_mut(&signature) else {
            let fetched = runner.run(call)?;
            if self.0.len() < MAX_CAPTURES && !Cuda::capture_would_stall() {
                let Device::Cuda(cuda) = runner.device else { bail!("only a GPU replays graphs") };
                let recorded = RecordedCall::new(runner.session()?, cuda, call, &fetched);
                let recorded = recorded.context("the capture failed")?;
                self.0.insert(signature, Capture { recorded, checked: false });
            }
            return Ok(Outputs::of(call, fetched.into_iter().map(|(_, values)| values)));
        };

        // The second call has other input values, so this check also catches an input whose value
        // was frozen at capture.
        if !capture.checked {
            let replayed = capture.recorded.replay(call)?.with_device_results(call)?;
            let expected = runner.run(call)?.into_iter().map(|(_, values)| values);
            let agree = replayed.matches(&Outputs::of(call, expected).with_device_results(call)?);
            ensure!(agree, "a replay gave other results than an uncaptured run");
            capture.checked = true;
        }
        capture.recorded.replay(call)
    }
}
