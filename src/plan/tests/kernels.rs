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

/// The model, with its last graph's weights in reach of the CPU's convolution.
fn with_int16(mut model: Footprint) -> Footprint {
    model.graphs.last_mut().into_iter().for_each(|graph| graph.int16_values = graph.dense_values);
    model
}

#[test]
fn the_cpu_takes_its_own_convolution_when_it_quantizes() {
    let (voice, codec) = (with_int16(piper()), with_int16(s2_pro()));
    for (gpu, model, flags, variant) in [
        ("cpu", &voice, "", "cpu-fp32-int8-own"),
        ("t4", &voice, "", "cpu-fp32-int8-own"),
        ("t4", &voice, "--provider cuda --placement graph=cpu", "cpu-fp32-int8-own"),
        ("cpu", &voice, "--quantize none", "cpu-fp32-none-math"),
        ("cpu", &voice, "--kernels stock", "cpu-fp32-none-math"),
        ("cpu", &codec, "--quantize int4", "cpu-fp32-int4-own"),
        ("cpu", &codec, "--quantize none", "cpu-fp32-none-fused"),
        ("cpu", &codec, "--dtype fp16", "cpu-fp16-int8-fused"),
    ] {
        assert_eq!(spelled(&planned(gpu, model, flags).bundle_parts()), [variant], "{flags}");
    }
    let weights = |flags| planned("cpu", &voice, flags).weight_bytes;
    assert_eq!(2 * weights(""), weights("--quantize none"));

    let models = [(&voice, wanting(1)), (&codec, wanting(1))];
    for (flags, kernels) in [("--quantize none", Kernels::Stock), ("--quantize int4", Kernels::Own)]
    {
        let plans = plan_together(&config(flags), &machine("cpu"), &models).unwrap();
        assert_eq!(plans[0].kernels(), kernels, "{flags}");
    }
}

#[test]
fn another_processor_or_an_older_bundle_keeps_the_stock_convolutions() {
    let arm = Machine { instruction_set: Err("no AVX2".into()), ..machine("cpu") };
    for (machine, model, variant, why) in [
        (&arm, with_int16(piper()), "cpu-fp32-none-math", "no AVX2"),
        (&arm, with_int16(s2_pro()), "cpu-fp32-int8-fused", "no AVX2"),
        (&machine("cpu"), with_int16(bundle_of(&[])), "cpu-fp32-int8-fused", "the bundle has no"),
    ] {
        let planned = |flags| plan(&config(flags), machine, &model, &wanting(1));
        assert_eq!(spelled(&planned("").unwrap().bundle_parts()), [variant]);
        assert_refused(planned("--kernels own"), Unsupported, why);
    }
}
