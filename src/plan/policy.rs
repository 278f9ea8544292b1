//! The choices that don't depend on memory. Each comes with its reason.
//!
//! A `gpu` of `None` means that the model runs on the CPU.

use anyhow::Result;

use super::{Footprint, Gpu, GraphCost, Machine, Task};
use crate::config::{Config, Dtype, Kernels, Provider};
use crate::error::reject;

/// The most KV positions that a slot gets unless `max_seq_len` asks for more.
const DEFAULT_CAPACITY_LIMIT: usize = 4096;

pub const AS_SET: &str = "as set";

/// A choice and its reason.
pub type Reasoned<T> = (T, String);

/// The first of the configured providers that can run.
pub fn choose_provider(config: &Config, machine: &Machine) -> Result<Reasoned<Provider>> {
    let mut passed_over: Option<(Provider, &str)> = None;
    for &asked in
        config.provider.iter().chain(config.provider.is_empty().then_some(&Provider::Auto))
    {
        if let Some(why) = why_not(asked, machine) {
            passed_over.get_or_insert((asked, why));
            continue;
        }
        let (provider, reason) = match (asked, &machine.gpu) {
            (Provider::Auto, Ok(gpu)) => (Provider::Cuda, gpu.label()),
            (Provider::Auto, Err(why)) => (Provider::Cpu, format!("CUDA can't run: {why}")),
            (_, Ok(gpu)) if asked.is_gpu() => (asked, format!("{AS_SET}: {}", gpu.label())),
            _ => (asked, AS_SET.into()),
        };
        let fell_back = |(first, why)| format!("fell back from {first}, which can't run: {why}");
        return Ok((provider, passed_over.map_or(reason, fell_back)));
    }
    let (first, why) = passed_over.unwrap_or_default();
    reject!(Unsupported, "provider {first} was asked for and can't run: {why}")
}

/// Why a provider can't run, with the remedy.
pub fn why_not(provider: Provider, machine: &Machine) -> Option<&str> {
    let no_gpu = machine.gpu.as_ref().err();
    let why = match provider {
        Provider::Auto | Provider::Cpu => None,
        Provider::Cuda => no_gpu,
        Provider::TensorRt => no_gpu.or(machine.tensorrt.as_ref().err()),
        Provider::Plugin => machine.plugin.as_ref().err(),
    };
    why.map(String::as_str)
}

pub fn provider(
    config: &Config,
    machine: &Machine,
    footprint: &Footprint,
) -> Result<Reasoned<Provider>> {
    if footprint.prebuilt && matches!(config.provider[..], [] | [Provider::Auto, ..]) {
        let reason = "ready-made graphs are small and suit the CPU; `provider: cuda` overrides";
        return Ok((Provider::Cpu, reason.into()));
    }
    let chosen = choose_provider(config, machine)?;
    let is_on_cpu = |graph: &GraphCost| config.placement.get(&graph.name) == Some(&Provider::Cpu);
    if chosen.0.is_gpu() && footprint.takes_int16() && footprint.graphs.iter().all(is_on_cpu) {
        return Ok((Provider::Cpu, "`placement` puts every graph there".into()));
    }
    Ok(chosen)
}

/// The tasks to load, in order and without repeats.
pub fn tasks(wanted: &[Task], footprint: &Footprint) -> Result<Vec<Task>> {
    let mut tasks: Vec<Task> = footprint.steps_per_second.keys().copied().collect();
    if let Some(missing) = wanted.iter().find(|task| !tasks.contains(task)) {
        let able: Vec<_> = tasks.iter().map(Task::to_string).collect();
        reject!(
            Unsupported,
            "this model can't {missing}, only {}; choose another model",
            able.join(" and ")
        );
    }
    tasks.retain(|task| wanted.is_empty() || wanted.contains(task));
    Ok(tasks)
}

pub fn dtype(config: &Config, gpu: Option<&Gpu>, footprint: &Footprint) -> Result<Reasoned<Dtype>> {
    use Dtype::{Auto, Bf16, Fp16, Fp32};
    let asked = config.dtype;
    let (dtype, reason) = match (asked, gpu) {
        (Auto | Fp32, _) if footprint.prebuilt => (Fp32, "the graphs come ready-made in fp32"),
        (_, _) if footprint.prebuilt => reject!(
            Unsupported,
            "this model's graphs come ready-made in fp32 and can't run in {asked}; use `dtype: auto`"
        ),
        (Bf16, None) => reject!(Unsupported, "the CPU has no bf16 kernels; use `dtype: fp32`"),
        (Bf16, Some(gpu)) if !gpu.is_ampere_or_newer() => reject!(
            Unsupported,
            "the {} has no bf16, which needs 8.0; use `dtype: {}`",
            gpu.label(),
            if gpu.has_fast_fp16() { Fp16 } else { Fp32 }
        ),
        (Fp32 | Fp16 | Bf16, _) => (asked, AS_SET),
        (Auto, None) => (Fp32, "the CPU's kernels compute in fp32"),
        (Auto, Some(gpu)) if !gpu.has_fast_fp16() => (Fp32, "fp16 is slow on this GPU"),
        (Auto, Some(gpu)) if !gpu.is_ampere_or_newer() => {
            (Fp16, "this GPU has fast fp16 and no bf16, which needs capability 8.0")
        }
        (Auto, Some(_)) if config.kernels == Kernels::Own => (Fp16, "own kernels compute in it"),
        (Auto, Some(_)) if footprint.trained_dtype == Bf16 => {
            (Bf16, "the model was trained in bf16, and this GPU has it")
        }
        (Auto, Some(_)) => (Fp16, "this GPU has fast fp16, and the model wasn't trained in bf16"),
    };
    Ok((dtype, reason.into()))
}

/// KV positions in each slot.
pub fn capacity(asked: Option<usize>, footprint: &Footprint) -> Result<Reasoned<usize>> {
    let Some(cache) = &footprint.cache else {
        return Ok((0, "this model has no KV cache".into()));
    };
    let (least, most) = (cache.min_len, cache.max_len);
    let needed = cache.needed_len.min(most);
    let limit = DEFAULT_CAPACITY_LIMIT.max(least);
    Ok(match asked {
        Some(asked) if (least..=most).contains(&asked) => (asked, AS_SET.into()),
        Some(asked) => reject!(
            InvalidInput,
            "`max_seq_len: {asked}` is outside this model's range, {least} to {most} positions"
        ),
        None if needed > limit => (limit, format!("the default limit; the model can take {most}")),
        None => (needed, format!("what a long request needs; the model can take {most}")),
    })
}
