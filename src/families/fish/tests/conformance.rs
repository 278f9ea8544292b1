//! Every case of the kit, through the real export.

use ndarray::{Array3, ArrayD, Axis};

use super::super::encoder::CodecEncoder;
use super::super::renderer::Vocoder;
use super::super::resample::resample;
use super::super::stream::StreamingGraph;
use super::*;
use crate::audio::{Audio, Channels, Clip};
use crate::config::Attention;
use crate::families::Renderer;
use crate::plan::{self, Gpu, Machine, Workload};
use crate::runtime::Call;
use crate::store::{self, Voice};

/// The kit's bound for fp32.
const TOLERANCE: f32 = 5e-4;

fn both_attention_forms() -> [Config; 2] {
    [testing::config(), Config { attention: Attention::Math, ..testing::config() }]
}

/// The codec computes in fp16 under both 16-bit plans, and is never quantized.
fn codec_tolerance(loader: &Loader) -> f32 {
    if loader.plan.dtype == Dtype::Fp32 { TOLERANCE } else { 0.05 }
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

/// Feeds a case's own frames back. Gives the largest error of the first slow logits, and the
/// largest of the first fast logits and every frame's hidden state and best logits.
fn errors_along(kit: &Kit, model: &mut Fish, case: &str) -> (f32, f32) {
    let ids = model.vocabulary.ids;
    let expected = |name: &str| kit.tensors.floats(&format!("{case}.{name}"));
    let (hiddens, best) = (expected("slow_hidden"), expected("top_logits"));
    let prompt = model.vocabulary.embed(&kit.columns(&format!("{case}.prompt"), ids)).unwrap();
    model.decoder.prefill(0, &prompt).unwrap();
    let mut sampler = FrameSampler::new(&Decoding::new()).unwrap();

    let (mut first, mut overall) = (0f32, 0f32);
    for (at, frame) in kit.positions(&format!("{case}.frames")).into_iter().enumerate() {
        let mut batch = model.frames.batch();
        batch.push(&[], &mut sampler);
        batch.forced = frame[1..].iter().map(|&code| code.into()).collect();
        let names = ["slow_logits", "fast_logits"];
        let mut outputs = model.frames.run(model.decoder.states(&[0]), batch, &names).unwrap();
        let [slow, fast]: [Array3<f32>; 2] = names.map(|name| outputs.floats(name).unwrap());
        if at == 0 {
            let all = expected("slow_logits_first");
            let rows = (ids.first_semantic..ids.first_semantic + ids.codes).chain([ids.end]);
            let allowed: Vec<f32> = rows.map(|row| all[row as usize]).collect();
            first = largest_error(&slow, &allowed);
            overall = largest_error(&fast, &expected("fast_logits_first"));
        }
        let rows = slow.rows().into_iter().chain(fast.rows());
        let tops: Vec<f32> = rows.map(|row| row.fold(f32::MIN, |a, &b| a.max(b))).collect();
        overall = overall.max(largest_error(&tops, &best.index_axis(Axis(1), at)));
        let hidden = model.decoder.state(0).unwrap();
        overall = overall.max(largest_error(&hidden, &hiddens.index_axis(Axis(0), at)));

        let column = Column { token: frame[0], codes: frame[1..].to_vec() };
        let embedding = model.vocabulary.embed(&[column]).unwrap();
        model.decoder.step(&[0], &embedding).unwrap();
    }
    model.release(0).unwrap();
    (first, overall)
}

fn check_logits(kit: &Kit, config: &Config) {
    let loader = kit.loader(config);
    // At 16 bits the error is rounding noise, which varies twofold with the order of the sums.
    // Random weights round badly, so the quantized bounds only tell working graphs from broken.
    let (first_bound, overall_bound) = match (loader.plan.quantize, loader.plan.dtype) {
        (Quantize::Int4, _) => (7.0, 7.0),
        (Quantize::Int8, _) => (1.0, 1.0),
        (_, Dtype::Bf16) => (0.35, 0.4),
        (_, Dtype::Fp16) => (0.05, 0.05),
        _ => (TOLERANCE, TOLERANCE),
    };
    let mut model = Fish::load(&loader).unwrap();
    for case in ["plain", "clone"] {
        let (first, overall) = errors_along(kit, &mut model, case);
        println!(
            "{} {case}: first slow logits {first:.1e}, others {overall:.1e}",
            loader.plan.variant()
        );
        assert!(first <= first_bound && overall <= overall_bound);
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn logits_follow_the_kits_when_its_frames_are_fed_back() {
    let kit = Kit::open();
    both_attention_forms().iter().for_each(|config| check_logits(&kit, config));
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn quantized_logits_stay_near_the_kits() {
    let kit = Kit::open();
    for quantize in [Quantize::Int8, Quantize::Int4] {
        check_logits(&kit, &Config { quantize, ..testing::config() });
    }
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
            assert!(largest_error(&samples, &expected) < 1e-5);
        }
        let pieces = encoder.run(samples.clone(), "latent").unwrap().into_iter();
        let latent =
            pieces.flat_map(|mut outputs| -> ArrayD<f32> { outputs.floats("latent").unwrap() });
        let expected = kit.tensors.floats(&format!("{name}.latent"));
        let error = largest_error(&latent.collect::<Vec<_>>(), &expected);
        assert!(error <= codec_tolerance(&loader), "{name}: {error}");

        let (codes, expected) =
            (encoder.encode(samples).unwrap(), kit.codes(&format!("{name}.codes")));
        let equal = codes.values.iter().zip(&expected.values).filter(|(a, b)| a == b).count();
        let share = if loader.plan.dtype == Dtype::Fp32 { 1.0 } else { 0.8 };
        assert_eq!((codes.rows, codes.values.len()), (expected.rows, expected.values.len()));
        assert!(equal as f64 >= share * expected.values.len() as f64, "{name}: {equal} are equal");
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn streamed_audio_equals_a_whole_decode_and_the_kits() {
    let kit = Kit::open();
    let loader = kit.loader(&testing::config());
    let (model_config, tolerance) =
        (loader.bundle.model_config::<FishConfig>().unwrap().codec, codec_tolerance(&loader));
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
    assert!(largest_error(&latent, &kit.tensors.floats("decode.post_transformer")) <= tolerance);
    assert!(largest_error(&whole, &kit.tensors.floats("decode.waveform")) <= tolerance);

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
    for samples in [one_by_one, streamed(3, 13)] {
        let error = largest_error(&samples, &whole);
        println!("streamed against whole: {error:.1e}");
        assert!(error <= tolerance / 2.0);
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn the_engine_speaks_the_kits_waveforms() {
    let kit = Kit::open();
    let engine = testing::engine(kit.dir.join("checkpoint"), &testing::config());
    let exact = (engine.plan().dtype, engine.plan().quantize) == (Dtype::Fp32, Quantize::None);
    for name in ["plain", "clone"] {
        let case = &kit.json["cases"][name];
        let mut options = case_options(case);
        if let Some((audio, text)) = references(case).next() {
            options =
                options.voice(Voice::from_file(kit.dir.join(audio)).unwrap().with_transcript(text));
        }
        let speech = engine.speak(case["text"].as_str().unwrap(), &options).unwrap();
        let samples: Vec<f32> = speech.flat_map(Result::unwrap).collect();
        let expected = kit.tensors.floats(&format!("{name}.waveform"));
        assert!(!exact || largest_error(&samples, &expected) <= TOLERANCE, "{name}");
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
        host_free_bytes: None,
    };
    let workload = Workload { tasks: Vec::new(), wanted_slots: 1 };
    let planned = |config| plan::plan(&config, &machine, model.footprint(), &workload).unwrap();
    let with = |quantize| Config { quantize, ..Config::default() };

    let default = planned(Config::default());
    assert!(default.fits && default.bytes_per_step <= 8_000_000_000);
    assert_eq!((default.quantize, default.kv_capacity), (Quantize::Int8, 4096));
    for (quantize, most) in [(Quantize::None, 9700), (Quantize::Int8, 6000), (Quantize::Int4, 4500)]
    {
        assert!(planned(with(quantize)).total_bytes <= most * MIB, "{quantize}");
    }
    assert_eq!(
        planned(Config { max_seq_len: Some(32_768), ..Config::default() }).kv_bytes,
        4608 * MIB
    );
    let refused = planned(Config { memory_limit: Some(6144 * MIB), ..with(Quantize::None) });
    assert!(refused.require_fit().unwrap_err().to_string().contains("`quantize: int8`"));
}
