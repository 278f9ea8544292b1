//! Loads what a model is compared with: the same model in fp32 on the CPU.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use crate::config::{Config, Dtype, Kernels, Provider, Quantize};
use crate::load::{Host, Loader};
use crate::plan::{self, Plan, Workload};
use crate::store::ResolvedModel;

/// Where the fp32 run gets its graphs and weights.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fp32Reference {
    /// The CPU's fp32 variant. Its graphs are built apart from the checked ones.
    Fp32Variant,
    /// The checked graphs, on their dequantized weights. Against the original weights, the cost of
    /// quantization would be large enough to hide a broken kernel.
    DequantizedWeights,
    /// The checked graphs, for a bundle that lacks the fp32 variant and can't be extended.
    WidenedWeights,
}

impl Fp32Reference {
    /// The best reference for a `checked` plan of `model`, and a loader for it.
    pub fn load(model: &ResolvedModel, checked: &Plan, config: &Config) -> Result<(Self, Loader)> {
        let config = Config {
            provider: vec![Provider::Cpu],
            quantize: model.footprint().stock_quantization(checked.quantize),
            kernels: Kernels::Stock,
            max_seq_len: Some(checked.kv_capacity).filter(|positions| *positions > 0),
            // With several slots the CPU pads a quantized batch, and both runs must pad alike.
            slots: Some(if checked.provider.is_gpu() { 1 } else { checked.slots }),
            threads: config.threads,
            look_ahead: config.look_ahead,
            offline: config.offline,
            ..Config::default()
        };
        let host = Host::for_running(&config, &[model.footprint()])?;
        let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
        let mut plan = plan::plan(&config, &host.machine, model.footprint(), &workload)?;
        // Check the fit first, to avoid exporting gigabytes that could never be loaded.
        plan.require_fit()?;

        let reference = match config.quantize {
            Quantize::None => match model.bundle(&plan.bundle_parts()) {
                Ok(_) => return Ok((Self::Fp32Variant, host.loader(model, plan, &config)?)),
                // The same graphs would only be compared with themselves.
                Err(cause) if is_fp32_on_cpu(checked) => return Err(cause),
                Err(cause) => {
                    tracing::debug!("There is no fp32 variant to compare with: {cause:#}");
                    Self::WidenedWeights
                }
            },
            _ => Self::DequantizedWeights,
        };
        for (graph, placement) in &mut plan.placements {
            placement.variant = checked.placement(graph)?.variant.stock();
        }
        Ok((reference, host.loader(model, plan, &config)?.in_fp32()))
    }
}

fn is_fp32_on_cpu(plan: &Plan) -> bool {
    plan.dtype == Dtype::Fp32 && plan.placements.values().all(|it| it.provider == Provider::Cpu)
}

impl fmt::Display for Fp32Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fp32Variant => "the model's fp32 graphs, on the CPU",
            Self::DequantizedWeights => {
                "the same graphs in fp32 on the CPU, on dequantized weights"
            }
            Self::WidenedWeights => {
                "the same graphs and weights in fp32 on the CPU, as there is no fp32 variant"
            }
        })
    }
}
