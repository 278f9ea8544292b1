//! Loads quantized models beside their fp32 references.

use std::path::Path;

use super::{Tolerance, config, cpu_config, loader, loader_with};
use crate::config::{Config, Dtype, Kernels, Quantize};
use crate::doctor::Fp32Reference;
use crate::load::Loader;
use crate::plan::{DECODER, Form, Plan, Variant};
use crate::store::ResolvedModel;

/// Calls `check` with each quantized form of a model, and with fp32 on its dequantized weights.
///
/// The forms are int8 and int4 under the tests' config. On the CPU, whose kernels round activations
/// and so need wider bounds, the GPU's fp16 graphs are run too, both stock and own.
pub fn for_each_quantized(checkpoint: &Path, check: impl Fn(&Loader, &Loader)) {
    for quantize in [Quantize::Int8, Quantize::Int4] {
        let config = Config { quantize, standard_ops: false, ..config() };
        let mut forms = vec![loader(checkpoint, &config)];
        if !forms[0].plan.provider.is_gpu() {
            forms.push(gpu_graphs_on_cpu(checkpoint, Dtype::Fp16, quantize));
            forms.push(own_graphs_on_cpu(checkpoint, quantize));
        }
        for form in forms {
            println!("{}", variant_of(&form.plan));
            check(&form, &reference(checkpoint, &form.plan));
        }
    }
}

/// The graphs that a GPU gets from ONNX Runtime's stock kernels, to be run by the CPU.
pub fn gpu_graphs_on_cpu(checkpoint: &Path, dtype: Dtype, quantize: Quantize) -> Loader {
    loader_with(checkpoint, &Config { quantize, ..cpu_config() }, |plan| {
        plan.dtype = dtype;
        let variant = Variant { on_gpu: true, dtype, quantize, form: Form::Fused };
        plan.placements.values_mut().for_each(|placement| placement.variant = variant);
    })
}

/// The graphs of voxlet's own kernels, with each of its operators in plain Rust.
pub fn own_graphs_on_cpu(checkpoint: &Path, quantize: Quantize) -> Loader {
    loader_with(checkpoint, &Config { quantize, ..cpu_config() }, |plan| {
        (plan.dtype, plan.kernels) = (Dtype::Fp16, Kernels::Own);
        let variant = Variant { on_gpu: true, dtype: Dtype::Fp16, quantize, form: Form::Own };
        plan.placements.values_mut().for_each(|placement| placement.variant = variant);
    })
}

/// What `doctor --check` compares a plan of this model with.
pub fn reference(checkpoint: &Path, checked: &Plan) -> Loader {
    let model = ResolvedModel::resolve(checkpoint.to_str().unwrap(), false).unwrap();
    Fp32Reference::load(&model, checked, &config()).unwrap().1
}

/// What rounding activations costs a small transformer, against fp32 on the same weights.
///
/// On the conformance kits, the largest errors on a CPU are 0.05 for 8-bit activations and 0.0024
/// for fp16. bf16 has three bits fewer than fp16.
pub fn rounding_tolerance(plan: &Plan) -> Tolerance {
    let is_for_cpu = !variant_of(plan).on_gpu;
    Tolerance::Relative(match plan.dtype {
        _ if is_for_cpu && plan.quantize != Quantize::None => 0.1,
        Dtype::Bf16 => 0.1,
        Dtype::Fp16 => 0.012,
        _ => 1e-4,
    })
}

/// The variant of the model's decoder, or of its first graph if it has none.
fn variant_of(plan: &Plan) -> Variant {
    plan.placements.get(DECODER).or(plan.placements.values().next()).unwrap().variant
}
