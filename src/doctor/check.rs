//! `voxlet doctor --check`: runs a model as it is configured, and again in fp32 on the CPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::check_report::{CheckReport, Speed};
use crate::config::{Config, Provider, Quantize};
use crate::engine::Engine;
use crate::load::Host;
use crate::measure::{GpuWatch, Work, peak_host_bytes};
use crate::options::Decoding;
use crate::plan::{self, Plan, Task, Workload};
use crate::runtime::{GraphStats, Mode, Observer};
use crate::store::ResolvedModel;

/// Tokens in a request that is compared. A power of two, which no codec pads.
const COMPARED_TOKENS: usize = 16;
/// What a timed request decodes: about the text of the built-in recording, and seconds of speech.
const TIMED_TOKENS: usize = 24;
const TIMED_SECONDS: f64 = 5.0;

/// Whatever goes wrong goes into the report.
pub fn check(name: &str, config: &Config) -> CheckReport {
    let (mut report, observer) = (CheckReport::new(name), Arc::new(Observer::default()));
    let measured = ResolvedModel::resolve(name, config.offline).and_then(|model| {
        measure(&model, config, &observer, &mut report)?;
        Ok(model)
    });
    // The second load would overwrite where the nodes are.
    let placed = observer.stats();
    let mut compared = BTreeMap::<String, GraphStats>::new();
    match measured {
        Err(error) => report.problems.push(format!("{error:#}")),
        Ok(model) => match compare(&model, config, report.plan.as_ref(), &observer) {
            Ok(()) => compared = observer.stats(),
            Err(error) => report.gaps.push(format!("Not compared with fp32: {error:#}")),
        },
    }
    report.conclude(&placed, &compared);
    report
}

/// Records one request for each task, and times another.
fn measure(
    model: &ResolvedModel,
    config: &Config,
    observer: &Arc<Observer>,
    report: &mut CheckReport,
) -> Result<()> {
    let watch = GpuWatch::start(config);
    let host = Host::for_running(config, &[model.footprint()])?;
    let plan = plan_for(model, config, &host)?;
    report.check_providers(&plan, config, host.fell_back);
    report.plan = Some(plan.clone());
    let loader = host.loader(model, plan.clone(), config)?.observed_by(observer);
    loader.bundle.verify()?;
    let recorded = Engine::with_loader(model, loader.clone()).and_then(|engine| {
        observer.set_mode(Mode::Record);
        make_compared_requests(model, &engine).map(|()| engine)
    });
    // After the requests, which may be the first to open a graph.
    report.plan = Some(loader.current_plan());
    let engine = recorded?;
    observer.set_mode(Mode::Idle);
    for &task in &engine.plan().tasks {
        let speech = model.footprint().speech_token_rate().map(|rate| rate * TIMED_SECONDS);
        let tokens =
            if task == Task::Speak { speech.unwrap_or(1.0) as usize } else { TIMED_TOKENS };
        let work = work(model, task, tokens)?;
        work.request(&engine, 0)?;
        let before = engine.activity();
        let timing = work.request(&engine, 0)?;
        let after = engine.activity();
        let step = (after.step_time - before.step_time).as_secs_f64();
        report.speeds.push(Speed {
            task,
            real_time_factor: timing.real_time_factor(),
            first_output_ms: timing.first_output_ms(),
            step_ms: (plan.kv_capacity > 0)
                .then(|| 1e3 * step / (after.steps - before.steps) as f64),
        });
    }
    let on_gpu = watch.map(GpuWatch::finish).filter(|_| plan.provider.is_gpu());
    report.peak_bytes = on_gpu.or_else(peak_host_bytes);
    Ok(())
}

/// Makes the recorded requests of the model in fp32 on the CPU.
fn compare(
    model: &ResolvedModel,
    config: &Config,
    measured: Option<&Plan>,
    observer: &Arc<Observer>,
) -> Result<()> {
    let reference = Config {
        provider: vec![Provider::Cpu],
        quantize: Quantize::None,
        max_seq_len: measured.map(Plan::kv_capacity).filter(|positions| *positions > 0),
        threads: config.threads,
        look_ahead: config.look_ahead,
        offline: config.offline,
        ..Config::default()
    };
    tracing::info!("Comparing with fp32 on the CPU");
    let host = Host::for_running(&reference, &[model.footprint()])?;
    let loader = host.loader(model, plan_for(model, &reference, &host)?, &reference)?;
    let engine = Engine::with_loader(model, loader.observed_by(observer))?;
    observer.set_mode(Mode::Compare);
    make_compared_requests(model, &engine)
}

fn plan_for(model: &ResolvedModel, config: &Config, host: &Host) -> Result<Plan> {
    let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
    plan::plan(config, &host.machine, model.footprint(), &workload)
}

fn make_compared_requests(model: &ResolvedModel, engine: &Engine) -> Result<()> {
    let request = |&task| work(model, task, COMPARED_TOKENS)?.request(engine, 0).map(drop);
    engine.plan().tasks.iter().try_for_each(request)
}

/// Exactly `tokens`, chosen greedily, if the model has a decoder.
fn work(model: &ResolvedModel, task: Task, tokens: usize) -> Result<Work> {
    let (decodes, mut decoding) = (model.footprint().cache.is_some(), Decoding::new().seed(0));
    if decodes {
        decoding =
            Decoding { ignore_end: true, ..decoding.temperature(0.0).max_new_tokens(tokens) };
    }
    Work::built_in(task, decoding, decodes)
}
