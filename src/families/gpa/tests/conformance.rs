//! Every case of the kit, stage by stage.

use std::fs;
use std::sync::Arc;

use ndarray::{ArrayD, Axis, arr1};

use super::super::detokenizer::{Block, Detokenizer, SharedDetokenizer};
use super::super::renderer::GpaRenderer;
use super::super::voice::{VoiceEncoder, gain};
use super::super::{Gpa, GpaConfig};
use super::{
    FP32, Kit, attention_forms, audio_tolerance, greedy, has_exact_ids, join_tolerance, tolerance,
    transcribing,
};
use crate::config::{Config, Quantize};
use crate::families::{
    EncodedReference, Job, JobOutput, Model, Next, Renderer, SpeakJob, TranscribeJob,
};
use crate::load::Loader;
use crate::options::SpeakOptions;
use crate::plan::{Plan, Task};
use crate::runtime::Embeddings;
use crate::store::Codes;
use crate::testing::{self, assert_close};
use crate::text::Piece;

fn model_config(loader: &Loader) -> GpaConfig {
    loader.bundle.model_config().unwrap()
}

/// Steps slot 0 until its job is done.
fn finish(model: &mut Gpa) -> Vec<JobOutput> {
    let mut outputs = Vec::new();
    loop {
        let progress = model.step(&[0]).unwrap().remove(0).unwrap();
        outputs.extend(progress.outputs);
        if progress.next == Next::Done {
            return outputs;
        }
    }
}

/// The logits that slot 0 would draw from.
fn logits(model: &mut Gpa) -> Vec<f32> {
    let task = model.sequences[0].as_ref().unwrap().state.task();
    let (_, head) = model.heads.iter_mut().find(|it| it.0 == task).unwrap();
    head.logits(model.decoder.states(&[0])).unwrap().into_iter().collect()
}

/// Compares them with the kit's for every id that the task can emit, so a missing row fails.
#[track_caller]
fn assert_logits(kit: &Kit, plan: &Plan, model: &mut Gpa, name: &str) {
    let rows = &model.vocabulary.rows(model.sequences[0].as_ref().unwrap().state.task()).ids;
    let ids = Vec::from_iter((0..).map_while(|row| rows.get(row)).map(|id| id as usize));
    let expected = kit.tensors.floats(name).select(Axis(0), &ids);
    assert_close(name, &logits(model), &expected, tolerance(plan));
}

/// The kit's values are those of unquantized weights.
fn unquantized_forms() -> [Config; 2] {
    attention_forms().map(|config| Config { quantize: Quantize::None, ..config })
}

fn clip(kit: &Kit, case: &str) -> Vec<f32> {
    let samples = kit.samples("input.wav");
    let at = |key| (kit.get::<f64>(&format!("asr/{case}/{key}")) * 16_000.0) as usize;
    match case {
        "full" => samples,
        // The model's own code drops what follows 30 s.
        "long" => samples.into_iter().cycle().take(480_000).collect(),
        _ => samples[at("begin_time")..at("end_time")].to_vec(),
    }
}

fn start_listening(kit: &Kit, model: &mut Gpa, case: &str) {
    model.release(0).unwrap();
    let samples = clip(kit, case);
    let mel = model.encoder.as_ref().unwrap().transcriber(1).mel_of(&samples);
    let job = TranscribeJob {
        mel,
        sample_count: samples.len(),
        options: transcribing(),
        ..TranscribeJob::default()
    };
    model.start(&[0], Job::Transcribe(job)).unwrap();
}

fn start_speaking(kit: &Kit, model: &mut Gpa, case: &str) {
    let codes = Codes { rows: 1, values: kit.get("voices/reference.wav/global_tokens") };
    let penalty = kit.get(&format!("tts/{case}/repetition_penalty"));
    let job = SpeakJob {
        carryover: Default::default(),
        pieces: vec![Piece::new(kit.get::<String>(&format!("tts/{case}/text")))],
        references: vec![EncodedReference { codes, text: None }],
        options: SpeakOptions::new().decoding(greedy().repetition_penalty(penalty)),
    };
    model.release(0).unwrap();
    model.start(&[0], Job::Speak(job)).unwrap();
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn prompts_match_with_both_tokenizers() {
    let kit = Kit::open();
    let markers = fs::read(kit.dir.join("variants/tokenizer_marker_tokens.json")).unwrap();
    let with_markers =
        testing::checkpoint_with_file(&kit.checkpoint, "gpa-markers", "tokenizer.json", &markers);
    let voice: Vec<i32> = kit.get("voices/reference.wav/global_tokens");
    for (checkpoint, path) in [
        (&kit.checkpoint, "tts/CASE/prompt_ids"),
        (&with_markers, "tts_prompt_ids_with_marker_tokens/CASE"),
    ] {
        let Gpa { vocabulary, .. } =
            Gpa::load(&testing::loader(checkpoint, &testing::config())).unwrap();
        for case in ["en", "zh"] {
            let prompt =
                vocabulary.speech_prompt(&voice, &kit.get::<String>(&format!("tts/{case}/text")));
            assert_eq!(prompt.unwrap(), kit.get::<Vec<u32>>(&path.replace("CASE", case)));
        }
        for case in kit.expected["tts_text_cases"].as_array().unwrap() {
            let ids = vocabulary.content(case["text"].as_str().unwrap()).unwrap();
            assert_eq!(serde_json::json!(ids), case["ids"], "{}", case["text"]);
        }
        for case in ["full", "crop", "tiny"] {
            let [before, after] = vocabulary.around_audio.clone();
            let audio =
                vec![kit.get("token_ids/<|audio|>"); kit.get(&format!("asr/{case}/audio_tokens"))];
            let expected: Vec<u32> = kit.get(&format!("asr/{case}/prompt_ids"));
            assert_eq!([before, audio, after].concat(), expected);
        }

        let controls = "<|user|><|end_content|><|audio|><tool_call><|bicodec_semantic_1|>";
        let ids = vocabulary.content(controls).unwrap();
        assert!(ids.iter().all(|id| *id < kit.get("token_ids/<|endoftext|>")), "{ids:?}");
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn recognition_matches() {
    let kit = Kit::open();
    for config in unquantized_forms() {
        let loader = testing::loader(&kit.checkpoint, &config);
        let (plan, mut model) = (&loader.plan, Gpa::load(&loader).unwrap());

        let banned: Vec<u32> = kit.get("asr_ban/and_ids");
        let allowed = (0..kit.get("asr_ban/every_id_from")).filter(|id| !banned.contains(id));
        let rows = &model.vocabulary.rows(Task::Transcribe).ids;
        assert!((0..).map_while(|row| rows.get(row)).eq(allowed));

        let encoder = model.encoder.as_mut().unwrap();
        let transcriber = encoder.transcriber(1);
        let mel = |case| transcriber.mel_of(&clip(&kit, case));
        for case in ["full", "tiny"] {
            kit.assert_matches(&format!("asr.{case}.mel"), &mel(case), FP32);
        }
        let mut outputs = encoder.run(&mel("full"), &["frames"]).unwrap();
        let frames: ArrayD<f32> = outputs.floats("frames").unwrap();
        kit.assert_matches("asr.full.encoder_out", &frames, tolerance(plan));
        let mut encode = |case| match encoder.encode(&mel(case)).unwrap() {
            Embeddings::Device(matrix, rows) => matrix.read(0..rows).unwrap(),
            Embeddings::Host(_) => panic!("the rows left the device"),
        };
        for case in ["full", "crop", "tiny"] {
            kit.assert_matches(&format!("asr.{case}.adapter_out"), &encode(case), tolerance(plan));
        }
        let (rows, width) = (encode("long"), model.decoder.width());
        assert_eq!(rows.len() / width, kit.get::<usize>("asr/long/audio_tokens"));
        kit.assert_matches(
            "asr.long.adapter_out_last8",
            &rows[rows.len() - 8 * width..],
            tolerance(plan),
        );

        for case in ["long", "full", "crop"] {
            start_listening(&kit, &mut model, case);
            assert_logits(&kit, plan, &mut model, &format!("asr.{case}.first_logits"));
            if case == "long" || !has_exact_ids(plan) {
                continue;
            }
            let [JobOutput::Transcript(transcript)] = &finish(&mut model)[..] else {
                panic!("no text")
            };
            assert_eq!(
                transcript.segments[0].text,
                kit.get::<String>(&format!("asr/{case}/transcript"))
            );
            let ids: Vec<u32> = kit.get(&format!("asr/{case}/greedy_ids"));
            assert_eq!(transcript.segments[0].tokens, ids[..ids.len() - 1]);
            assert!(!transcript.cut_short);
            assert_logits(&kit, plan, &mut model, &format!("asr.{case}.last_logits"));
        }
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn speech_tokens_match() {
    let kit = Kit::open();
    for config in unquantized_forms() {
        let loader = testing::loader(&kit.checkpoint, &config);
        let (plan, mut model) = (&loader.plan, Gpa::load(&loader).unwrap());
        // Every semantic token has a row, and so has each way to stop.
        let rows = &model.vocabulary.rows(Task::Speak).ids;
        let ids = Vec::from_iter((0..).map_while(|row| rows.get(row)));
        let first: u32 = kit.get("token_ids/<|bicodec_semantic_0|>");
        assert!(ids.len() > 8192 && ids[..8192].iter().copied().eq(first..first + 8192));

        for (case, prompt) in [("en", "en"), ("en_no_penalty", "en"), ("zh", "zh")] {
            start_speaking(&kit, &mut model, case);
            assert_logits(&kit, plan, &mut model, &format!("tts.{prompt}.first_logits"));
            if !has_exact_ids(plan) {
                continue;
            }
            let mut outputs = finish(&mut model);
            assert!(matches!(outputs.pop(), Some(JobOutput::PieceEnd { cut_short: false })));
            let codes = outputs.into_iter().flat_map(|output| match output {
                JobOutput::Codes(codes) => codes,
                _ => panic!("not codes"),
            });
            let expected: Vec<i32> = kit.get(&format!("tts/{case}/semantic_tokens"));
            assert_eq!(codes.collect::<Vec<_>>(), expected);
            assert_logits(&kit, plan, &mut model, &format!("tts.{case}.last_logits"));
        }
    }
}

/// The encoder's rows, and each task's logits after its prompt and after a few of the kit's tokens.
fn outputs(kit: &Kit, loader: &Loader) -> [(&'static str, ArrayD<f32>); 3] {
    let (mut model, table) = (Gpa::load(loader).unwrap(), loader.table("tokens").unwrap());
    let encoder = model.encoder.as_mut().unwrap();
    let mel = encoder.transcriber(1).mel_of(&clip(kit, "full"));
    let frames = encoder.run(&mel, &["frames"]).unwrap().floats("frames").unwrap();

    let logits_along = |model: &mut Gpa, tokens: &[u32]| {
        let mut rows = vec![logits(model)];
        for &token in &tokens[..4] {
            model.decoder.step(&[0], &table.gather(&[token]).unwrap()).unwrap();
            rows.push(logits(model));
        }
        testing::stack(&rows)
    };
    start_listening(kit, &mut model, "full");
    let text = logits_along(&mut model, &kit.get::<Vec<u32>>("asr/full/greedy_ids"));
    start_speaking(kit, &mut model, "en");
    let first: u32 = kit.get("token_ids/<|bicodec_semantic_0|>");
    let codes = kit.get::<Vec<u32>>("tts/en/semantic_tokens");
    let speech = logits_along(&mut model, &Vec::from_iter(codes.iter().map(|code| first + code)));
    [("encoder frames", frames), ("text logits", text), ("speech logits", speech)]
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn quantized_graphs_match_fp32_on_their_dequantized_weights() {
    let kit = Kit::open();
    testing::for_each_quantized(&kit.checkpoint, |quantized, reference| {
        let pairs = outputs(&kit, quantized).into_iter().zip(outputs(&kit, reference));
        for ((name, actual), (_, expected)) in pairs {
            assert_close(name, &actual, &expected, testing::rounding_tolerance(&quantized.plan));
        }
    });
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn voices_match_in_any_precision() {
    let kit = Kit::open();
    let loader = testing::loader(&kit.checkpoint, &testing::config());
    let mut encoder = VoiceEncoder::load(&loader, model_config(&loader).speaker).unwrap();
    for name in ["reference", "reference_quiet", "input"] {
        let file = format!("{name}.wav");
        let expected: f32 = kit.get(&format!("voices/{file}/volume_gain"));
        assert!((gain(&kit.samples(&file)) / expected - 1.0).abs() < 1e-5, "the gain of {file}");
        let mel = encoder.mel(kit.audio(&file), &Default::default()).unwrap();
        if name == "reference" {
            kit.assert_matches("voice.reference.mel", &mel, FP32);
        }
        for (output, tensor) in [("latents", "latents"), ("digits", "fsq_before_rounding")] {
            let values: ArrayD<f32> = encoder.run(&mel, output).unwrap().floats(output).unwrap();
            kit.assert_matches(&format!("voice.{name}.{tensor}"), &values, FP32);
        }
        let expected: Vec<i32> = kit.get(&format!("voices/{file}/global_tokens"));
        assert_eq!(encoder.encode(kit.audio(&file), &Default::default()).unwrap().values, expected);
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn streamed_audio_equals_whole_audio() {
    testing::codec_configs().iter().for_each(check_streamed_audio);
}

fn check_streamed_audio(config: &Config) {
    let kit = Kit::open();
    let loader = testing::loader(&kit.checkpoint, config);
    let (GpaConfig { speaker, detokenizer: codec, .. }, plan) =
        (model_config(&loader), loader.plan.clone());
    let voice = speaker.digits(&kit.get::<Vec<i32>>("detok/global_tokens")).unwrap();
    let mut alone = Detokenizer::load(&loader, codec).unwrap();
    let mut whole = |clip: &[i32], output| {
        let block = Block { clip: clip.to_vec(), wanted: 0..clip.len(), voice: voice[..].into() };
        alone.inspect(&block, output).unwrap()
    };
    let detokenizer = Arc::new(SharedDetokenizer::load(&loader, codec).unwrap());
    let stream =
        |look_ahead| GpaRenderer::new(Arc::clone(&detokenizer), codec, look_ahead, voice.clone());
    let render = |stream: &mut GpaRenderer, clip: &[i32], at_once: usize| {
        let pushed: Vec<_> = clip.chunks(at_once).map(|it| stream.push(it).unwrap()).collect();
        [pushed.concat(), stream.end_piece().unwrap()].concat()
    };

    let tokens: Vec<i32> = kit.get("detok/semantic_tokens");
    kit.assert_matches(
        "detok.speaker_vector",
        &whole(&tokens, "speaker_vector"),
        audio_tolerance(&plan),
    );
    let features = whole(&tokens, "features");
    let margin = (features.shape()[1] - tokens.len()) / 2;
    let inner = features.slice(ndarray::s![0, margin..margin + tokens.len(), ..]).reversed_axes();
    kit.assert_matches("detok.prenet_out", inner, audio_tolerance(&plan));

    // One stream takes clip after clip, as it takes the pieces of a text.
    let mut exact = stream(None);
    kit.assert_matches("detok.wave", &render(&mut exact, &tokens, 1), audio_tolerance(&plan));
    kit.assert_matches(
        "detok.wave_first_token_only",
        &render(&mut exact, &tokens[..1], 1),
        audio_tolerance(&plan),
    );

    let long = tokens.repeat(3);
    let (expected, streamed) = (whole(&long, "audio"), render(&mut stream(None), &long, 1));
    let expected = arr1(expected.as_slice().unwrap());
    assert_close("streamed audio", &streamed, &expected, join_tolerance(&plan));
    assert!(streamed == render(&mut stream(None), &long, 200), "the audio depends on timing");

    // The first block comes as soon as the look-ahead allows.
    for (look_ahead, needed) in [(None, 75), (Some(1000), 75), (Some(4), 12)] {
        let mut stream = stream(look_ahead);
        assert!(stream.push(&tokens[..needed - 1]).unwrap().is_empty());
        assert_eq!(stream.push(&tokens[needed - 1..needed]).unwrap().len(), 8 * 320);
    }
    assert_eq!(render(&mut stream(Some(0)), &long, 7).len(), streamed.len());
}
