use super::*;
use crate::ErrorKind::{InvalidInput, Unsupported};

#[test]
fn the_policy_over_real_gpus() {
    for (gpu, for_whisper, for_s2) in [
        ("cpu", "fp32 int8 efficient", "fp32 int8 efficient"),
        ("p4", "fp32 none math", "fp32 int4 math"),
        ("p100", "fp16 none efficient", "fp16 none efficient"),
        ("v100", "fp16 none efficient", "fp16 none efficient"),
        ("t4", "fp16 none efficient", "fp16 int8 efficient"),
        ("a10g", "fp16 none flash", "bf16 none flash"),
        ("l4", "fp16 none flash", "bf16 int8 flash"),
        ("orin", "fp16 none flash", "bf16 int4 flash"),
        ("h100", "fp16 none flash", "bf16 none flash"),
        ("7.5:16GiB", "fp16 none efficient", "fp16 none efficient"),
    ] {
        for (footprint, expected, capacity) in
            [(whisper(), for_whisper, 448), (s2_pro(), for_s2, 4096)]
        {
            let plan = planned(gpu, &footprint, "");
            let chosen = format!("{} {} {}", plan.dtype(), plan.quantize(), plan.attention());
            assert_eq!(chosen, expected, "{gpu}");
            assert_eq!((plan.kv_capacity(), plan.slots(), plan.fits()), (capacity, 1, true));
            assert_eq!(plan.cuda_graphs, gpu != "cpu");
        }
    }
}

#[test]
fn quantization_shows_its_arithmetic() {
    let plan = planned("t4", &s2_pro(), "");
    assert_eq!(
        plan.reasons["quantize"],
        "fp16 is too slow for real time: 14.74 GB a step x 21.5 steps/s = 317 GB/s, against 240 \
         (75% of the GPU's 320); int8 is projected to reach real time: 7.48 GB a step x 21.5 \
         steps/s = 161 GB/s, against 208 (65% of the GPU's 320)"
    );
    assert_eq!(plan.bytes_per_step, 7_484_140_625);
    assert!(planned("orin", &s2_pro(), "").reasons["quantize"].contains("int4 is too slow"));
}

#[test]
fn only_auto_unfuses_a_grouped_decoder_and_only_without_flash() {
    for (gpu, model, flags, unfused) in [
        ("t4", s2_pro(), "", true),
        ("t4", s2_pro(), "--attention efficient", false),
        ("t4", whisper(), "", false),
        ("l4", s2_pro(), "", false),
        ("cpu", s2_pro(), "", false),
    ] {
        let plan = planned(gpu, &model, &format!("--kernels stock {flags}"));
        assert_eq!(plan.variant().form, Form::Fused, "{gpu} {flags}");
        assert_eq!(plan.kernel == Kernel::Unfused, unfused, "{gpu} {flags}");
    }
}

#[test]
fn the_unfused_kernel_is_not_trusted_before_1_31() {
    for (release, kernel, reason) in [
        ((1, 24), Kernel::Efficient, "can't be trusted on ONNX Runtime 1.24"),
        ((1, 26), Kernel::Efficient, "can't be trusted on ONNX Runtime 1.26"),
        ((1, 31), Kernel::Unfused, "on ONNX Runtime 1.31 the decoder's grouped heads use the"),
    ] {
        let machine = Machine { runtime_release: release, ..machine("t4") };
        let plan = plan(&config(""), &machine, &s2_pro(), &wanting(1)).unwrap();
        assert_eq!((plan.kernel, plan.attention), (kernel, Attention::Efficient));
        assert!(plan.reason("attention").contains(reason), "{}", plan.reason("attention"));
    }
}

#[test]
fn impossible_settings_are_refused_with_a_remedy() {
    for (gpu, footprint, flags, kind, expected) in [
        ("t4", s2_pro(), "--dtype bf16", Unsupported, "7.5) has no bf16, which needs 8.0"),
        ("p4", s2_pro(), "--dtype bf16", Unsupported, "use `dtype: fp32`"),
        ("cpu", s2_pro(), "--dtype bf16", Unsupported, "the CPU has no bf16"),
        ("t4", s2_pro(), "--attention flash", Unsupported, "this GPU can't run flash"),
        ("cpu", s2_pro(), "--attention flash", Unsupported, "needs a GPU"),
        ("l4", s2_pro(), "--attention flash --dtype fp32", Unsupported, "no fp32 kernel"),
        ("p4", s2_pro(), "--attention efficient", Unsupported, "no fp32 kernel"),
        ("cpu", s2_pro(), "--provider cuda", Unsupported, "can't run: no driver"),
        ("t4", whisper(), "--max-seq-len 449", InvalidInput, "16 to 448"),
        ("t4", whisper(), "--max-seq-len 15", InvalidInput, "16 to 448"),
        ("t4", whisper(), "--slots 99999999999", InvalidInput, "from 1 to 1024"),
        ("t4", piper(), "--dtype fp16", Unsupported, "ready-made in fp32"),
        ("t4", piper(), "--quantize int8", Unsupported, "no int8 form"),
    ] {
        let result = plan(&config(flags), &machine(gpu), &footprint, &wanting(1));
        assert_refused(result, kind, expected);
    }
    let speak = Workload { tasks: vec![Task::Speak], wanted_slots: 1 };
    let result = plan(&config(""), &machine("t4"), &whisper(), &speak);
    assert_refused(result, Unsupported, "can't speak, only transcribe");
}

#[test]
fn a_build_without_flash_is_not_blamed_on_the_gpu() {
    let machine = Machine { runtime_has_flash: false, ..machine("l4") };
    let with = |flags| plan(&config(flags), &machine, &s2_pro(), &wanting(1));
    assert_eq!(with("").unwrap().attention, Attention::Efficient);
    assert_refused(with("--attention flash"), Unsupported, "this build of ONNX Runtime lacks");
}

#[test]
fn providers_are_tried_in_order() {
    for (gpu, list, provider, reason) in [
        ("cpu", "auto", Provider::Cpu, "CUDA can't run: no driver"),
        ("cpu", "cuda,cpu", Provider::Cpu, "fell back from cuda, which can't run: no driver"),
        ("t4", "cuda,cpu", Provider::Cuda, "as set: Tesla T4 (compute capability 7.5)"),
        ("t4", "cpu,cuda", Provider::Cpu, "as set"),
    ] {
        let chosen = choose_provider(&config(&format!("--provider {list}")), &machine(gpu));
        assert_eq!(chosen.unwrap(), (provider, reason.into()));
    }
}

#[test]
fn ready_made_graphs_stay_on_the_cpu_unless_sent_to_cuda() {
    assert_eq!(planned("t4", &piper(), "").variant().to_string(), "cpu-fp32-none-math");
    let plan = planned("t4", &piper(), "--provider cuda");
    assert_eq!((plan.variant().to_string().as_str(), plan.kv_bytes), ("gpu-fp32-none-math", 0));
    assert!(!plan.cuda_graphs);
}

#[test]
fn the_overflow_remedy_suits_the_gpu() {
    for (gpu, footprint, flags, remedy) in [
        ("l4", whisper(), "", "try `dtype: bf16`,"),
        ("l4", s2_pro(), "", "try `dtype: fp32`,"),
        ("t4", whisper(), "", "try `dtype: fp32`,"),
        ("t4", whisper(), "--attention efficient", "try `dtype: fp32` and `attention: math`,"),
        ("t4", s2_pro(), "--quantize none", "try `provider: cpu`,"),
        ("cpu", whisper(), "", "try `quantize: none`,"),
        ("cpu", whisper(), "--quantize none", "the weights may be damaged"),
    ] {
        let found = planned(gpu, &footprint, flags).overflow_remedy();
        assert!(found.starts_with(remedy), "{gpu} {flags}: {found}");
    }
}

#[test]
fn gpus_are_assumed_by_name_or_by_figures() {
    let t4 = Gpu::assumed("NVIDIA Tesla T4").unwrap();
    assert_eq!((t4.capability, t4.total_bytes), ((7, 5), 15_360 * MIB));
    assert_eq!(Gpu::assumed("RTX 4090").unwrap().capability, (8, 9));
    let described = Gpu::assumed("8.6: 6 GiB").unwrap();
    assert_eq!((described.capability, described.total_bytes), ((8, 6), 6 << 30));
    assert_refused(Gpu::assumed("rtx4091"), InvalidInput, "did you mean `rtx4090`?");
    assert_refused(Gpu::assumed("75:16GiB"), InvalidInput, "such as 7.5");
    assert_refused(Gpu::assumed("7.5:16"), InvalidInput, "as in 16GiB");
}

#[test]
fn a_gpu_imitates_only_what_it_can_do() {
    let t4 = Gpu::assumed("t4").unwrap();
    let busy = Gpu { free_bytes: 4 << 30, ..Gpu::assumed("h100").unwrap() };
    let seen = busy.imitating(t4.clone()).unwrap();
    assert_eq!(seen, Gpu { name: seen.name.clone(), free_bytes: 4 << 30, ..t4.clone() });
    assert_refused(t4.imitating(busy), Unsupported, "can't behave as the newer H100");
}
