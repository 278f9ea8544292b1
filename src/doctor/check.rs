//! `voxlet doctor --check`: runs a model as it is configured, and again in fp32 on the CPU.
//!
//! After each graph, the fp32 run continues from the first run's outputs and not from its own, so
//! both see the same tokens. Whisper's encoder writes straight into the decoder's memory, so its
//! error is part of the decoder's.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::check_report::{CheckReport, Speed};
use super::reference::Fp32Reference;
use crate::config::{Config, Kernels};
use crate::engine::Engine;
use crate::load::{Host, Loader};
use crate::measure::{GpuMemoryMonitor, Work, peak_host_bytes};
use crate::options::Decoding;
use crate::plan::{self, Plan, Task, Workload};
use crate::runtime::{Mode, Observer};
use crate::store::ResolvedModel;

/// Tokens in a request that is compared. A power of two, which no codec pads.
const COMPARED_TOKENS: usize = 16;
/// A timed transcription decodes about as many tokens as the built-in recording has. A timed speech
/// request makes `TIMED_SECONDS` of audio.
const TIMED_TOKENS: usize = 24;
const TIMED_SECONDS: f64 = 5.0;

/// Whatever goes wrong goes into the report.
pub fn check(name: &str, config: &Config) -> CheckReport {
    let (mut report, observer) = (CheckReport::new(name), Arc::new(Observer::default()));
    let measured = ResolvedModel::resolve(name, config.offline).and_then(|model| {
        let plan = measure(&model, config, &observer, &mut report)?;
        Ok((model, plan))
    });
    if let Ok((model, plan)) = &measured
        && plan.kernels == Kernels::Own
    {
        match time_stock(model, plan, config) {
            Ok(speeds) => report.stock_speeds = speeds,
            Err(error) => report.notes.push(format!("The stock kernels weren't timed: {error:#}")),
        }
    }
    // Read the nodes' providers now, because loading the fp32 reference overwrites them.
    let placed = observer.stats();
    let mut compared = BTreeMap::new();
    match measured.map(|(model, plan)| compare(&model, &plan, config, &observer)) {
        Ok(Ok(reference)) => (report.reference, compared) = (Some(reference), observer.stats()),
        Ok(Err(error)) => report.gaps.push(format!("Not compared with fp32: {error:#}")),
        Err(error) => report.problems.push(format!("{error:#}")),
    }
    report.conclude(&placed, &compared);
    report
}

/// Records one request for each task, and times another. Gives the plan as it ran.
fn measure(
    model: &ResolvedModel,
    config: &Config,
    observer: &Arc<Observer>,
    report: &mut CheckReport,
) -> Result<Plan> {
    let watch = GpuMemoryMonitor::start(config);
    let host = Host::for_running(config, &[model.footprint()])?;
    let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
    let plan = plan::plan(config, &host.machine, model.footprint(), &workload)?;
    report.check_providers(&plan, config, host.fell_back);
    report.plan = Some(plan.clone());
    let loader = host.loader(model, plan.clone(), config)?;
    loader.bundle.verify()?;
    let recorded = observe(model, loader.clone(), observer, Mode::Record);
    // The plan is read after the requests, since a graph may be opened, and fall back, on first
    // use.
    report.plan = Some(loader.current_plan());
    let engine = recorded?;
    report.speeds = time(model, &engine)?;
    let on_gpu = watch.map(GpuMemoryMonitor::finish).filter(|_| plan.provider.is_gpu());
    report.peak_bytes = on_gpu.or_else(peak_host_bytes);
    Ok(loader.current_plan())
}

/// Times a request for each task, after one that warms up.
fn time(model: &ResolvedModel, engine: &Engine) -> Result<Vec<Speed>> {
    let mut speeds = Vec::new();
    for &task in &engine.plan().tasks {
        let speech = model.footprint().speech_token_rate().map(|rate| rate * TIMED_SECONDS);
        let tokens =
            if task == Task::Speak { speech.unwrap_or(1.0) as usize } else { TIMED_TOKENS };
        let work = work(model, task, tokens)?;
        work.request(engine, 0)?;
        let before = engine.activity();
        let timing = work.request(engine, 0)?;
        let after = engine.activity();
        let step = (after.step_time - before.step_time).as_secs_f64();
        speeds.push(Speed {
            task,
            real_time_factor: timing.real_time_factor(),
            first_output_ms: timing.first_output_ms(),
            step_ms: model
                .footprint()
                .takes_steps()
                .then(|| 1e3 * step / (after.steps - before.steps) as f64),
        });
    }
    Ok(speeds)
}

/// Times the stock kernels on the same weights as the `checked` plan's own.
fn time_stock(model: &ResolvedModel, checked: &Plan, config: &Config) -> Result<Vec<Speed>> {
    let (dtype, quantize) = (checked.dtype, model.footprint().stock_quantization(checked.quantize));
    let config = Config { kernels: Kernels::Stock, dtype, quantize, ..config.clone() };
    let host = Host::for_running(&config, &[model.footprint()])?;
    let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
    let plan = plan::plan(&config, &host.machine, model.footprint(), &workload)?;
    time(model, &Engine::start(model, plan, &host, &config)?)
}

/// Repeats the recorded requests in fp32 on the CPU.
fn compare(
    model: &ResolvedModel,
    checked: &Plan,
    config: &Config,
    observer: &Arc<Observer>,
) -> Result<Fp32Reference> {
    let (reference, loader) = Fp32Reference::load(model, checked, config)?;
    tracing::info!("Comparing with {reference}");
    observe(model, loader, observer, Mode::Compare).map(|_| reference)
}

/// Loads the model and makes one request of each task, with the observer in `mode`.
pub(super) fn observe(
    model: &ResolvedModel,
    loader: Loader,
    observer: &Arc<Observer>,
    mode: Mode,
) -> Result<Engine> {
    let engine = Engine::with_loader(model, loader.observed_by(observer))?;
    observer.set_mode(mode);
    let request = |&task| work(model, task, COMPARED_TOKENS)?.request(&engine, 0).map(drop);
    let done = engine.plan().tasks.iter().try_for_each(request);
    observer.set_mode(Mode::Idle);
    done.map(|()| engine)
}

/// A request that decodes exactly `tokens` greedily, if the model has a decoder.
fn work(model: &ResolvedModel, task: Task, tokens: usize) -> Result<Work> {
    let (decodes, mut decoding) = (model.footprint().takes_steps(), Decoding::new().seed(0));
    if decodes {
        decoding =
            Decoding { ignore_end: true, ..decoding.temperature(0.0).max_new_tokens(tokens) };
    }
    Work::built_in(task, decoding, decodes)
}
