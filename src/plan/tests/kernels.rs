use super::*;
use crate::ErrorKind::Unsupported;

/// S2-Pro as a bundle folder that holds these variants, and can't be given more.
fn bundle_of(variants: &[&str]) -> Footprint {
    Footprint {
        only_variants: Some(variants.iter().map(|it| it.to_string()).collect()),
        ..s2_pro()
    }
}

#[test]
fn auto_takes_own_kernels_wherever_they_run_and_own_is_refused_elsewhere() {
    for (gpu, model) in [("t4", s2_pro()), ("t4", whisper()), ("l4", whisper())] {
        assert_eq!(planned(gpu, &model, "").variant().form, Form::Own, "{gpu}");
    }
    for (gpu, model, flags, why) in [
        ("cpu", whisper(), "", "the provider is cpu"),
        ("t4", whisper(), "--provider tensorrt", "the provider is tensorrt"),
        ("v100", whisper(), "", "need capability 7.5"),
        ("t4", whisper(), "--dtype fp32", "not in fp32"),
        ("l4", whisper(), "--dtype bf16", "not in bf16"),
        ("t4", whisper(), "--standard-ops on", "`standard_ops`"),
        ("t4", whisper(), "--attention efficient", "stock attention kernel is set"),
        ("t4", whisper(), "--cuda-options sdpa_kernel=2", "stock attention kernel is set"),
        ("t4", piper(), "--provider cuda", "ready-made"),
        ("t4", bundle_of(&["gpu-fp16-int8-fused"]), "", "the bundle has no graphs"),
        ("t4", bundle_of(&["gpu-fp16-int8-own"]), "--quantize int4", "the bundle has no graphs"),
    ] {
        let auto = planned(gpu, &model, flags);
        assert_eq!(auto.kernels(), Kernels::Stock, "{gpu} {flags}");
        assert!(auto.reason("kernels").contains(why), "{}", auto.reason("kernels"));
        assert!(!spelled(&auto.bundle_parts()).concat().contains("own"));
        let own = config(&format!("--kernels own {flags}"));
        assert_refused(plan(&own, &machine(gpu), &model, &wanting(1)), Unsupported, why);
    }
}

#[test]
fn asking_for_own_kernels_picks_fp16_over_bf16() {
    assert_eq!(planned("h100", &s2_pro(), "").variant().to_string(), "gpu-bf16-none-fused");
    let own = planned("h100", &s2_pro(), "--kernels own");
    assert_eq!(own.variant().to_string(), "gpu-fp16-none-own");
    assert!(own.overflow_remedy().starts_with("try `dtype: bf16` and `kernels: auto`"));
}

#[test]
fn auto_quantization_keeps_to_the_weights_that_a_bundle_has() {
    for variant in ["gpu-fp16-none-fused", "gpu-fp16-int8-fused", "gpu-fp16-int4-own"] {
        let plan = planned("t4", &bundle_of(&["cpu-fp32-int8-fused", variant]), "");
        assert_eq!(spelled(&plan.bundle_parts()), [variant]);
    }
}

#[test]
fn weights_are_narrowed_only_where_the_kernels_gain_from_it() {
    assert_eq!(planned("t4", &s2_pro(), "--kernels own").quantize(), Quantize::Int8);
    // The stock kernels miss real time on a T4 with any weights, and quantizing hardly helps.
    let model = s2_pro();
    assert_eq!(planned("t4", &model, "--kernels stock").quantize(), Quantize::None);
    let tight = planned("t4", &model, "--kernels stock --memory-limit 7GiB");
    assert_eq!(tight.quantize(), Quantize::Int8);
}

#[test]
fn own_kernels_are_not_charged_for_windows_or_expanded_matrices() {
    let working = |model: &Footprint, flags: &str| planned("t4", model, flags).working_bytes;
    let (plain, mut windowed) = (s2_pro(), s2_pro());
    windowed.graphs[2].window_values = 30 * MIB;
    let (own, stock) = ("--kernels own --quantize none", "--kernels stock --quantize none");
    assert_eq!(working(&plain, own) - working(&windowed, own), 60 * MIB);
    assert_eq!(working(&plain, stock), working(&windowed, stock));
    assert_eq!(working(&plain, own), working(&plain, "--kernels own --quantize int8"));
    assert!(working(&plain, stock) < working(&plain, "--kernels stock --quantize int8"));
}
