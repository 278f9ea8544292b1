//! Every case of the kit, through the real export.

use ndarray::{Array3, ArrayD, Axis, arr1};

use super::super::encoder::CodecEncoder;
use super::super::renderer::Vocoder;
use super::super::resample::resample;
use super::super::stream::StreamingGraph;
use super::*;
use crate::audio::{Audio, Channels, Clip};
use crate::config::{Attention, Provider};
use crate::families::Renderer;
use crate::plan::{self, Gpu, Machine, Plan, Workload};
use crate::runtime::Call;
use crate::store::{self, Voice};
use crate::testing::{Tolerance, assert_close};

/// The kit's bound for fp32.
const FP32: Tolerance = Tolerance::Absolute(5e-4);

/// Unquantized, as the kit's values are.
fn both_attention_forms() -> [Config; 2] {
    let config = Config { quantize: Quantize::None, ..testing::config() };
    [config.clone(), Config { attention: Attention::Math, ..config }]
}

/// For the first slow logits, and for the other logits and the hidden states. At 16 bits the error
/// is rounding noise, which varies twofold with the order of the sums.
fn tolerances(plan: &Plan) -> [Tolerance; 2] {
    match plan.dtype {
        Dtype::Bf16 => [0.35, 0.4].map(Tolerance::Absolute),
        Dtype::Fp16 => [Tolerance::Absolute(0.05); 2],
        _ => [FP32; 2],
    }
}

/// The codec computes in fp16 under both 16-bit plans, and never in fewer bits.
fn codec_tolerance(plan: &Plan) -> Tolerance {
    match plan.dtype {
        _ if plan.placements["codec_decoder"].in_int16 => Tolerance::Absolute(0.006),
        Dtype::Fp32 => FP32,
        _ => Tolerance::Absolute(0.05),
    }
}

fn case_options(case: &Value) -> SpeakOptions {
    let number = |key: &str| case[key].as_u64().unwrap() as usize;
    let decoding = Decoding::new().top_k(number("top_k")).max_new_tokens(number("max_new_tokens"));
    let options = SpeakOptions::new().raw_text(true).decoding(decoding);
    SpeakOptions { chunk_length: Some(number("chunk_length")), ..options }
}

fn references(case: &Value) -> impl Iterator<Item = (&str, &str)> {
    let references = case["references"].as_array().unwrap().iter();
    references.map(|one| (one["audio"].as_str().unwrap(), one["text"].as_str().unwrap()))
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn text_is_tokenized_and_chunked_as_the_model_does() {
    let kit = Kit::open();
    let loader = kit.loader(&testing::config());
    let ids = loader.bundle.model_config::<FishConfig>().unwrap().vocabulary;
    assert_eq!(ids.end, kit.json["token_ids"]["<|im_end|>"]);
    assert_eq!(ids.first_semantic, kit.json["token_ids"]["<|semantic:0|>"]);
    let first_control = kit.json["token_ids"]["<|endoftext|>"].as_u64().unwrap() as u32;

    let vocabulary = Vocabulary::load(&loader, ids).unwrap();
    let tokens = |columns: Result<Vec<Column>>| -> Vec<u32> {
        columns.unwrap().iter().map(|column| column.token).collect()
    };
    for case in kit.json["tokenize"].as_array().unwrap() {
        let text = case["text"].as_str().unwrap();
        let expected = Vec::<u32>::deserialize(&case["ids"]).unwrap();
        assert_eq!(tokens(vocabulary.markup(text)), expected, "{text}");
        let plain = tokens(vocabulary.plain(text));
        assert!(plain.iter().all(|&id| id < first_control), "{text}");
        assert_eq!(plain == expected, expected.iter().all(|&id| id < first_control), "{text}");
    }
    for case in kit.json["chunking"].as_array().unwrap() {
        let length = case["chunk_length"].as_u64().unwrap() as usize;
        let expected = Vec::<String>::deserialize(&case["chunks"]).unwrap();
        assert_eq!(chunks::split(case["text"].as_str().unwrap(), length), expected);
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn greedy_speech_has_the_kits_prompts_and_codes() {
    let kit = Kit::open();
    for config in both_attention_forms() {
        let loader = kit.loader(&config);
        let mut model = Fish::load(&loader).unwrap();
        let ids = model.vocabulary.ids;
        for (name, case) in kit.json["cases"].as_object().unwrap() {
            let encoded = references(case).map(|(audio, text)| EncodedReference {
                codes: kit.codes(&audio.replace(".wav", ".codes")),
                text: Some(text.to_owned()),
            });
            let job = job(&[case["text"].as_str().unwrap()], encoded.collect(), case_options(case));
            let spoken = speak(&mut model, vec![job]).remove(0);

            let expected = case["chunks"].as_array().unwrap().iter().map(|chunk| {
                let prefix = chunk["tensor_prefix"].as_str().unwrap();
                Spoken {
                    prompt: kit.columns(&format!("{prefix}prompt"), ids),
                    frames: kit.positions(&format!("{prefix}codes")),
                    cut_short: chunk["stopped_by"] == "max_new_tokens",
                }
            });
            let expected: Vec<_> = expected.collect();
            assert_eq!((spoken.len(), &spoken[0].prompt), (expected.len(), &expected[0].prompt));
            assert!(!is_exact(&loader) || spoken == expected, "{name}: {spoken:?}");
        }
    }
}

/// What the model computes for each frame when it is fed a case's own frames.
struct Trace {
    /// `[frames, width]`.
    hidden: ArrayD<f32>,
    /// `[frames, codes + 1]`.
    slow_logits: ArrayD<f32>,
    /// `[frames, codebooks - 1, codes]`.
    fast_logits: ArrayD<f32>,
}

impl Trace {
    /// Of at most the first `limit` frames.
    fn of(kit: &Kit, model: &mut Fish, case: &str, limit: usize) -> Self {
        let ids = model.vocabulary.ids;
        let prompt = model.vocabulary.embed(&kit.columns(&format!("{case}.prompt"), ids)).unwrap();
        model.decoder.prefill(0, &prompt).unwrap();
        let mut sampler = FrameSampler::new(&Decoding::new()).unwrap();

        let (mut hidden, mut slow, mut fast) = (Vec::new(), Vec::new(), Vec::new());
        for frame in kit.positions(&format!("{case}.frames")).into_iter().take(limit) {
            let mut batch = model.frames.batch();
            batch.push(&[], &mut sampler);
            batch.forced = frame[1..].iter().map(|&code| code.into()).collect();
            let names = ["slow_logits", "fast_logits"];
            let mut outputs = model.frames.run(model.decoder.states(&[0]), batch, &names).unwrap();
            for (name, rows) in names.into_iter().zip([&mut slow, &mut fast]) {
                let logits: Array3<f32> = outputs.floats(name).unwrap();
                rows.push(Vec::from_iter(logits.index_axis_move(Axis(0), 0)));
            }
            hidden.push(model.decoder.state(0).unwrap().to_vec());

            let column = Column { token: frame[0], codes: frame[1..].to_vec() };
            let embedding = model.vocabulary.embed(&[column]).unwrap();
            model.decoder.step(&[0], &embedding).unwrap();
        }
        model.decoder.release(0).unwrap();
        let codes = ids.codes as usize;
        let shape = vec![fast.len(), fast[0].len() / codes, codes];
        Self {
            hidden: testing::stack(&hidden),
            slow_logits: testing::stack(&slow),
            fast_logits: ArrayD::from_shape_vec(shape, fast.concat()).unwrap(),
        }
    }

    /// `[codebooks, frames]`: the largest logit of each draw.
    fn top_logits(&self) -> Vec<f32> {
        let top = |logits: &ArrayD<f32>| {
            logits.fold_axis(Axis(logits.ndim() - 1), f32::MIN, |top, &logit| top.max(logit))
        };
        top(&self.slow_logits).iter().chain(top(&self.fast_logits).t()).copied().collect()
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn logits_follow_the_kits_when_its_frames_are_fed_back() {
    let kit = Kit::open();
    for config in both_attention_forms() {
        let loader = kit.loader(&config);
        let (mut model, [first, tolerance]) =
            (Fish::load(&loader).unwrap(), tolerances(&loader.plan));
        let TokenIds { first_semantic, codes, end, .. } = model.vocabulary.ids;
        let slow_rows = (first_semantic..first_semantic + codes).chain([end]);
        let slow_rows = Vec::from_iter(slow_rows.map(|row| row as usize));
        for case in ["plain", "clone"] {
            let trace = Trace::of(&kit, &mut model, case, usize::MAX);
            let expected = |name: &str| kit.tensors.floats(&format!("{case}.{name}"));
            let [slow, fast] =
                [&trace.slow_logits, &trace.fast_logits].map(|it| it.index_axis(Axis(0), 0));
            let first_slow = expected("slow_logits_first").select(Axis(0), &slow_rows);
            assert_close("first slow logits", slow, &first_slow, first);
            assert_close("first fast logits", fast, &expected("fast_logits_first"), tolerance);
            assert_close("top logits", &trace.top_logits(), &expected("top_logits"), tolerance);
            assert_close("hidden states", &trace.hidden, &expected("slow_hidden"), tolerance);
        }
    }
}

fn assert_follows_reference(kit: &Kit, quantized: &Loader, reference: &Loader) {
    let [actual, expected] = [quantized, reference]
        .map(|loader| Trace::of(kit, &mut Fish::load(loader).unwrap(), "clone", 4));
    let tolerance = testing::rounding_tolerance(&quantized.plan);
    assert_close("hidden states", &actual.hidden, &expected.hidden, tolerance);
    assert_close("slow logits", &actual.slow_logits, &expected.slow_logits, tolerance);
    assert_close("fast logits", &actual.fast_logits, &expected.fast_logits, tolerance);
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn quantized_graphs_match_fp32_on_their_dequantized_weights() {
    let kit = Kit::open();
    testing::for_each_quantized(&kit.dir.join("checkpoint"), |quantized, reference| {
        assert_follows_reference(&kit, quantized, reference);
    });
}

/// The fast model's nodes share their weights, which the CPU's kernel prepacks wrongly when the
/// scales are fp16.
#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn int8_with_fp16_scales_is_right_on_the_cpu() {
    let kit = Kit::open();
    let config = Config { dtype: Dtype::Fp16, quantize: Quantize::Int8, ..testing::cpu_config() };
    let loader = kit.loader(&config);
    let reference = testing::reference(&kit.dir.join("checkpoint"), &loader.plan);
    assert_follows_reference(&kit, &loader, &reference);
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn references_are_encoded_to_the_kits_codes() {
    let kit = Kit::open();
    let loader = kit.loader(&testing::config());
    let model_config = loader.bundle.model_config::<FishConfig>().unwrap().codec;
    let rate = model_config.sample_rate;
    let mut encoder = CodecEncoder::load(loader.clone(), model_config).unwrap();
    for name in ["reference", "reference2"] {
        let audio = Audio::file(kit.dir.join(format!("{name}.wav")));
        let clip = Clip::decode(audio, Channels::Average, 60.0).unwrap();
        let samples = resample(clip.samples, clip.rate, rate);
        if clip.rate != rate {
            let expected = kit.tensors.floats(&format!("{name}.resampled"));
            assert_close("resampled", &samples, &expected, Tolerance::Absolute(1e-5));
        }
        let pieces = encoder.run(samples.clone(), "latent", &<_>::default()).unwrap().into_iter();
        let latent =
            pieces.flat_map(|mut outputs| -> ArrayD<f32> { outputs.floats("latent").unwrap() });
        let expected = kit.tensors.floats(&format!("{name}.latent"));
        assert_close("latent", &Vec::from_iter(latent), &expected, codec_tolerance(&loader.plan));

        let (codes, expected) = (
            encoder.encode(samples, &<_>::default()).unwrap(),
            kit.codes(&format!("{name}.codes")),
        );
        let equal = codes.values.iter().zip(&expected.values).filter(|(a, b)| a == b).count();
        let share = if loader.plan.dtype == Dtype::Fp32 { 1.0 } else { 0.95 };
        assert_eq!((codes.rows, codes.values.len()), (expected.rows, expected.values.len()));
        println!("figure: {name}: {equal} of {} codes equal fp32's", expected.values.len());
        assert!(equal as f64 >= share * expected.values.len() as f64, "{name}: {equal} are equal");
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn streamed_audio_equals_a_whole_decode_and_the_kits() {
    testing::codec_configs().iter().for_each(check_streamed_audio);
}

fn check_streamed_audio(config: &Config) {
    let kit = Kit::open();
    let loader = kit.loader(config);
    let (model_config, tolerance) =
        (loader.bundle.model_config::<FishConfig>().unwrap().codec, codec_tolerance(&loader.plan));
    let frames = kit.positions("decode.codes");
    let codes: Vec<i32> = frames.iter().flatten().map(|&code| code as i32).collect();
    let books = model_config.codebook_sizes.len();

    let sizes = model_config.codebook_sizes.iter().cycle();
    let clamped: Vec<i32> =
        codes.iter().zip(sizes).map(|(code, size)| *code.min(&(size - 1))).collect();
    let graph = loader.graph(&model_config.decoder.graph).unwrap();
    let mut stream = StreamingGraph::new(graph, model_config.decoder.clone()).unwrap();
    let call = Call::new().input("codes", &[1, frames.len(), books], &clamped);
    let call = call.fetch("latent").fetch("audio");
    let mut outputs = stream.run(&mut stream.start().unwrap(), frames.len(), call).unwrap();
    let [latent, whole]: [Array3<f32>; 2] =
        ["latent", "audio"].map(|it| outputs.floats(it).unwrap());
    assert_close("latent", &latent, &kit.tensors.floats("decode.post_transformer"), tolerance);
    assert_close("waveform", &whole, &kit.tensors.floats("decode.waveform"), tolerance);

    let vocoder = Vocoder::load(&loader, &model_config).unwrap();
    let streamed = |arriving: usize, piece: usize| {
        let (mut renderer, mut samples) = (vocoder.renderer(), Vec::new());
        for piece in codes.chunks(piece * books) {
            samples
                .extend(piece.chunks(arriving * books).flat_map(|it| renderer.push(it).unwrap()));
            samples.extend(renderer.end_piece().unwrap());
        }
        samples
    };
    let one_by_one = streamed(1, frames.len());
    assert_eq!(one_by_one, streamed(50, frames.len()));
    let joins = Tolerance::Absolute(if loader.plan.dtype == Dtype::Fp32 { 2.5e-4 } else { 0.025 });
    for samples in [one_by_one, streamed(3, 13)] {
        assert_close("streamed audio", &samples, &whole, joins);
    }
}

/// Below fp32, a near tie may send greedy decoding down another path than the kit's. The engine's
/// samples must then be what fp32's codec, which the kit vouches for, makes of the model's codes.
#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn the_engine_speaks_the_kits_waveforms() {
    let (kit, config) = (Kit::open(), Config { slots: Some(1), ..testing::config() });
    let (engine, loader) =
        (testing::engine(kit.dir.join("checkpoint"), &config), kit.loader(&config));
    let codec = loader.bundle.model_config::<FishConfig>().unwrap().codec;
    let fp32_vocoder = Vocoder::load(&kit.loader(&testing::cpu_config()), &codec).unwrap();
    let (rate, tolerance) = (codec.sample_rate, codec_tolerance(&loader.plan));
    let mut encoder = CodecEncoder::load(loader.clone(), codec).unwrap();
    let mut model = Fish::load(&loader).unwrap();

    for name in ["plain", "clone"] {
        let case = &kit.json["cases"][name];
        let (text, mut options) = (case["text"].as_str().unwrap(), case_options(case));
        let mut encoded = Vec::new();
        if let Some((audio, said)) = references(case).next() {
            let file = kit.dir.join(audio);
            options = options.voice(Voice::from_file(&file).unwrap().with_transcript(said));
            let clip = Clip::decode(Audio::file(file), Channels::Average, 60.0).unwrap();
            let codes =
                encoder.encode(resample(clip.samples, clip.rate, rate), &<_>::default()).unwrap();
            encoded.push(EncodedReference { codes, text: Some(said.to_owned()) });
        }
        let samples =
            Vec::from_iter(engine.speak(text, &options).unwrap().flat_map(Result::unwrap));

        let chunks = speak(&mut model, vec![job(&[text], encoded, options)]).remove(0);
        let codes = chunks.iter().flat_map(|chunk| chunk.frames.concat()).map(|code| code as i32);
        let mut renderer = fp32_vocoder.renderer();
        let decoded = [renderer.push(&Vec::from_iter(codes)), renderer.end_piece()];
        assert_close(name, &samples, &arr1(&decoded.map(Result::unwrap).concat()), tolerance);
        if is_exact(&loader) {
            assert_close(name, &samples, &kit.tensors.floats(&format!("{name}.waveform")), FP32);
        }
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn the_real_model_is_planned_from_its_config_alone() {
    const MIB: u64 = 1 << 20;
    let dir = testing::shared("conformance/fish-s2/real-size");
    let model = store::ResolvedModel::resolve(dir.to_str().unwrap(), false).unwrap();
    let gpu = Ok(Gpu::assumed("t4").unwrap());
    let machine = Machine {
        tensorrt: Err(String::new()),
        plugin: Err(String::new()),
        gpu,
        runtime_has_flash: true,
        runtime_release: (1, 31),
        kernel_faults: Vec::new(),
        own_kernels: Ok(()),
        instruction_set: Ok("avx2"),
        host_free_bytes: None,
        loaded_bytes: Default::default(),
    };
    let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
    let planned = |config| plan::plan(&config, &machine, model.footprint(), &workload).unwrap();
    let with = |quantize| Config { quantize, ..Config::default() };

    let default = planned(Config::default());
    assert!(default.fits && default.bytes_per_step <= 8_000_000_000);
    assert_eq!((default.quantize, default.kv_capacity), (Quantize::Int8, 4096));
    for (quantize, most) in [(Quantize::None, 9700), (Quantize::Int8, 6000), (Quantize::Int4, 4500)]
    {
        let placement = [("codec_quantizer".into(), Provider::Cpu)].into();
        let least = planned(Config { placement, ..with(quantize) }).total_bytes;
        assert!(least <= most * MIB, "{quantize}");
        let quantizer = planned(with(quantize)).total_bytes - least;
        assert!((350 * MIB..450 * MIB).contains(&quantizer), "{quantizer}");
    }
    assert_eq!(
        planned(Config { max_seq_len: Some(32_768), ..Config::default() }).kv_bytes,
        4608 * MIB
    );
    let refused = planned(Config { memory_limit: Some(6144 * MIB), ..with(Quantize::None) });
    assert!(refused.require_fit().unwrap_err().to_string().contains("`quantize: int8`"));
}
