//! Where each graph runs.

use super::*;

/// S2-Pro with its graphs' names, and Whisper's kind of encoder beside them.
fn model() -> Footprint {
    let mut model = s2_pro();
    let (speaker, encoder) = ([0, 0, 100, 1], [50, 0, 0, 1]);
    model.graphs.push(GraphCost { on_host: true, ..graph(Task::Speak, speaker, 0.0) });
    model.graphs.push(GraphCost { feeds_decoder: true, ..graph(Task::Speak, encoder, 0.0) });
    let names = ["decoder", "frame", "codec", "speaker", "encoder"];
    model.graphs.iter_mut().zip(names).for_each(|(graph, name)| graph.name = name.into());
    model
}

/// The providers of the codec, decoder, encoder, frame and speaker; `*` marks standard ops.
fn places(plan: &Plan) -> String {
    let mark =
        |it: &Placement| format!("{}{}", it.provider, if it.is_standard() { "*" } else { "" });
    plan.placements.values().map(mark).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_graph_goes_where_its_weights_and_the_settings_allow() {
    for (flags, expected) in [
        ("--provider cuda", "cuda cuda cuda cuda cpu"),
        ("--provider trt --quantize none", "tensorrt* tensorrt* tensorrt* tensorrt* cpu"),
        ("--provider trt --quantize int8", "tensorrt* cuda cuda cuda cpu"),
        ("--provider cuda --placement encoder=trt,codec=cpu", "cpu cuda tensorrt* cuda cpu"),
        (
            "--provider trt --quantize none --placement decoder=cuda,speaker=cuda",
            "tensorrt* cuda tensorrt* tensorrt* cuda",
        ),
        ("--provider cuda --quantize none --standard-ops on", "cuda* cuda* cuda* cuda* cpu*"),
        ("--provider cpu --placement encoder=plugin", "cpu cpu plugin* cpu cpu"),
        ("--provider plugin", "plugin* plugin* plugin* plugin* plugin*"),
    ] {
        assert_eq!(places(&planned("t4", &model(), flags)), expected, "{flags}");
    }
    let quantized = planned("t4", &model(), "--provider tensorrt --quantize int8");
    assert!(quantized.to_string().contains("standard ops have no matmul with int8 weights"));
    assert_eq!(quantized.attention, Attention::Efficient);
    assert!(spelled(&quantized.bundle_parts()).contains(&"gpu-fp16-none-standard/codec".into()));
    assert_eq!(spelled(&planned("t4", &model(), "").bundle_parts()), ["gpu-fp16-int8-own"]);
    assert_eq!(places(&planned("t4", &piper(), "--provider tensorrt")), "cuda");
}

#[test]
fn a_decoder_in_standard_ops_leaves_the_other_graphs_their_kernel() {
    let plan = planned("t4", &model(), "--provider trt --quantize none --placement encoder=cuda");
    assert_eq!(plan.placements["encoder"].variant.to_string(), "gpu-fp16-none-fused");
    // Its own scores are still counted, which flash attention would never hold.
    let working = |flags| planned("l4", &model(), flags).working_bytes;
    assert_eq!(
        working("--provider trt --quantize none"),
        working("--attention math --quantize none")
    );
}

#[test]
fn a_graph_falls_back_to_the_usual_form_of_the_same_weights() {
    for (flags, expected) in [
        ("--quantize int8 --placement decoder=trt", &["gpu-fp16-none-fused/decoder"][..]),
        ("--dtype fp32 --placement decoder=trt", &["gpu-fp32-none-math/decoder"]),
        ("--dtype fp32 --placement codec=plugin", &["cpu-fp32-none-fused/codec"]),
        ("--provider trt --quantize int8", &["gpu-fp16-none-fused/codec"]),
        ("--provider trt --standard-ops on", &[]),
    ] {
        assert_eq!(spelled(&planned("t4", &model(), flags).fallback_parts()), expected, "{flags}");
    }
}

#[test]
fn a_graph_is_priced_where_it_runs() {
    let weights = |gpu, flags: &str| {
        planned(gpu, &model(), &format!("--dtype fp16 --quantize int8 {flags}")).weight_bytes
    };
    let usual = weights("t4", "");
    assert_eq!(usual - weights("t4", "--placement codec=cpu"), 2 * 390_000_000);
    assert_eq!(weights("t4", "--placement speaker=cuda") - usual, 2 * 100_000_000);
    assert!(weights("t4", "--placement encoder=tensorrt") > usual + 49_000_000);
    // On a Jetson the CPU's graphs take the same memory, and one that moves there widens to fp32.
    assert_eq!(weights("agx-orin", "") - usual, 2 * 100_000_000);
    assert_eq!(weights("agx-orin", "--placement codec=cpu") - weights("agx-orin", ""), 780_000_000);
}

#[test]
fn without_tensorrt_only_a_list_falls_back() {
    let machine = Machine { tensorrt: Err("install it".into()), ..machine("t4") };
    let attempt = |flags| plan(&config(flags), &machine, &model(), &wanting(1));
    let unsupported = ErrorKind::Unsupported;
    assert_refused(attempt("--provider tensorrt"), unsupported, "can't run: install it");
    assert_refused(attempt("--placement codec=tensorrt"), unsupported, "on tensorrt: install it");
    let plan = attempt("--provider tensorrt,cuda --placement codec=tensorrt").unwrap();
    assert_eq!(places(&plan), "cuda cuda cuda cuda cpu");
    assert_eq!(plan.reasons["provider"], "fell back from tensorrt, which can't run: install it");
}

#[test]
fn an_old_tensorrt_leaves_the_decoder_to_cuda() {
    let machine = Machine { tensorrt: Ok((10, 3)), ..machine("t4") };
    let attempt = |flags| plan(&config(flags), &machine, &model(), &wanting(1));
    let plan = attempt("--provider tensorrt --quantize none").unwrap();
    assert_eq!(places(&plan), "tensorrt* cuda tensorrt* tensorrt* cpu");
    assert_refused(attempt("--placement decoder=tensorrt"), ErrorKind::Unsupported, "10.15");
}

#[test]
fn placements_that_cannot_work_are_refused() {
    for (flags, expected) in [
        ("--placement decoder=cpu", "change `provider`"),
        ("--placement encoder=plugin", "the decoder's memory"),
        ("--provider cpu --placement codec=cuda", "the provider is cpu"),
        ("--provider tensorrt --attention efficient", "no efficient attention"),
    ] {
        let refused = plan(&config(flags), &machine("t4"), &model(), &wanting(1));
        assert_refused(refused, ErrorKind::Unsupported, expected);
    }
}

#[test]
fn a_voices_graph_takes_room_from_further_slots_but_never_from_the_weights() {
    let mut model = model();
    (model.graphs[3].gpu_if_room, model.graphs[3].dense_values) = (true, 400 << 20);
    let plan = |flags: &str| planned("t4", &model, &format!("--provider cuda {flags}"));
    let (roomy, without) = (plan(""), plan("--placement speaker=cpu"));
    assert_eq!(places(&roomy), "cuda cuda cuda cuda cuda");
    assert!(roomy.total_bytes > without.total_bytes + (800 << 20));

    let tight = plan(&format!("--memory-limit {}MiB", (roomy.total_bytes >> 20) - 1));
    assert_eq!(places(&tight), "cuda cuda cuda cuda cpu");
    assert_eq!((tight.fits, tight.quantize), (true, roomy.quantize));
    assert!(tight.to_string().contains("the GPU has no room"));
    // A bundle that was exported for either plan serves the other.
    assert_eq!(spelled(&tight.bundle_parts()), spelled(&roomy.bundle_parts()));
}
