//! Chooses between voxlet's own kernels and ONNX Runtime's stock ones.

use anyhow::Result;

use super::attention::SDPA_KERNEL;
use super::policy::{self, AS_SET, Reasoned};
use super::variant::{Form, Variant};
use super::{Footprint, Machine};
use crate::config::{Attention, Config, Dtype, Kernels, Provider, Quantize};
use crate::error::reject;

/// Turing, whose tensor core instructions the kernels are written in.
const LEAST_CAPABILITY: (u32, u32) = (7, 5);
const NOT_IN_BUNDLE: &str = "the bundle has no graphs for voxlet's own, until it is exported again";

/// `Own` or `Stock`. Own kernels that were asked for are refused if they can't run.
pub fn choose_kernels(
    config: &Config,
    machine: &Machine,
    footprint: &Footprint,
) -> Result<Reasoned<Kernels>> {
    let on_cpu = policy::provider(config, machine, footprint)?.0 == Provider::Cpu;
    let (obstacle, merit) = match on_cpu && footprint.takes_int16() {
        true => {
            let set = machine.instruction_set.as_deref().unwrap_or_default();
            let merit =
                format!("voxlet's own convolution is faster, in 16-bit integers with {set}");
            (why_not_on_cpu(config, machine, footprint), merit)
        }
        false => {
            let merit = "voxlet's own run here, and are faster".into();
            (why_not_on_gpu(config, machine, footprint)?, merit)
        }
    };
    Ok(match (config.kernels, obstacle) {
        (Kernels::Stock, _) => (Kernels::Stock, AS_SET.into()),
        (Kernels::Own, None) => (Kernels::Own, AS_SET.into()),
        (Kernels::Own, Some(why)) => {
            reject!(Unsupported, "`kernels: own` can't be honoured: {why}; use `kernels: auto`")
        }
        (Kernels::Auto, None) => (Kernels::Own, merit),
        (Kernels::Auto, Some(why)) => (Kernels::Stock, why),
    })
}

pub fn gets_own_gpu_kernels(config: &Config, machine: &Machine, footprint: &Footprint) -> bool {
    config.kernels != Kernels::Stock
        && matches!(why_not_on_gpu(config, machine, footprint), Ok(None))
}

fn why_not_on_cpu(config: &Config, machine: &Machine, footprint: &Footprint) -> Option<String> {
    let quantize = if config.quantize == Quantize::Auto { Quantize::Int8 } else { config.quantize };
    let variant = Variant { on_gpu: false, dtype: Dtype::Fp32, quantize, form: Form::Own };
    let why = match config.dtype {
        _ if quantize == Quantize::None => "`quantize: none` keeps convolutions in fp32".into(),
        dtype @ (Dtype::Fp16 | Dtype::Bf16) => format!("voxlet's own take fp32, not {dtype}"),
        _ if config.standard_ops => "`standard_ops` is set".into(),
        _ if config.attention == Attention::Math && !footprint.prebuilt => {
            "`attention: math` is set".into()
        }
        _ if !footprint.offers(variant) => NOT_IN_BUNDLE.into(),
        _ => return machine.instruction_set.clone().err(),
    };
    Some(why)
}

fn why_not_on_gpu(
    config: &Config,
    machine: &Machine,
    footprint: &Footprint,
) -> Result<Option<String>> {
    let provider = policy::provider(config, machine, footprint)?.0;
    let gpu = machine.gpu.as_ref().ok().filter(|_| provider.is_gpu());
    let dtype = policy::dtype(config, gpu, footprint)?.0;
    let sets_attention =
        config.attention != Attention::Auto || config.cuda_options.contains_key(SDPA_KERNEL);
    let is_in_bundle = [Quantize::None, Quantize::Int8, Quantize::Int4]
        .into_iter()
        .filter(|quantize| [Quantize::Auto, *quantize].contains(&config.quantize))
        .any(|quantize| {
            footprint.offers(Variant { on_gpu: true, dtype, quantize, form: Form::Own })
        });
    let why = match gpu.filter(|_| provider == Provider::Cuda) {
        _ if footprint.prebuilt => "these ready-made graphs have only stock operators here".into(),
        None => format!("voxlet's own run on cuda, and the provider is {provider}"),
        Some(gpu) if gpu.capability < LEAST_CAPABILITY => {
            format!("voxlet's own need capability 7.5, which the {} lacks", gpu.label())
        }
        _ if config.standard_ops => "`standard_ops` is set".into(),
        _ if dtype != Dtype::Fp16 => format!("voxlet's own compute in fp16, not in {dtype}"),
        _ if sets_attention => "a stock attention kernel is set".into(),
        _ if !is_in_bundle => NOT_IN_BUNDLE.into(),
        _ => return Ok(machine.own_kernels.clone().err()),
    };
    Ok(Some(why))
}
