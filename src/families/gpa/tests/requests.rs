//! Whole requests, through the engine.

use ndarray::arr1;

use super::{
    Kit, attention_forms, audio_tolerance, exactly, greedy, has_exact_ids, join_tolerance,
    transcribing,
};
use crate::audio::Audio;
use crate::config::{Config, Dtype, Quantize};
use crate::engine::{Engine, Speech};
use crate::error::ErrorKind;
use crate::options::{Decoding, SpeakOptions};
use crate::plan::Task;
use crate::store::{Codes, Reference, Voice};
use crate::testing;

const TOKEN_SAMPLES: usize = 320;

/// The samples, and whether they were cut short.
fn collect(mut speech: Speech) -> (Vec<f32>, bool) {
    (speech.by_ref().flat_map(Result::unwrap).collect(), speech.cut_short())
}

fn speak(engine: &Engine, text: &str, options: &SpeakOptions) -> (Vec<f32>, bool) {
    collect(engine.speak(text, options).unwrap())
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn a_mixed_batch_gives_each_request_its_own_result() {
    let kit = Kit::open();
    for config in attention_forms() {
        let config = Config { slots: Some(4), quantize: Quantize::None, ..config };
        let mut engine = testing::engine(&kit.checkpoint, &config);
        if !has_exact_ids(engine.plan()) {
            // bf16's rounding changes the kit's greedy tokens, and fp16's doesn't.
            engine = testing::engine(&kit.checkpoint, &Config { dtype: Dtype::Fp16, ..config });
        }
        let imported = Voice::from_npy(kit.dir.join("reference_global_tokens.npy")).unwrap();
        let start = |case| {
            let decoding =
                greedy().repetition_penalty(kit.get(&format!("tts/{case}/repetition_penalty")));
            let options = kit.speaking().voice(imported.clone()).decoding(decoding);
            (case, engine.speak(&kit.get::<String>(&format!("tts/{case}/text")), &options).unwrap())
        };
        // Nothing reads this request, so it fills its buffer and is then left out of the others'
        // steps.
        let unread = engine.speak("Hi", &kit.speaking().decoding(exactly(600))).unwrap();
        let speeches = ["en", "zh", "en_no_penalty"].map(start);
        let transcript = engine.transcribe(kit.audio("input.wav"), &transcribing()).unwrap();
        assert_eq!(transcript.text, kit.get::<String>("asr/full/transcript"));
        for (case, speech) in speeches {
            let tolerance = audio_tolerance(engine.plan());
            kit.assert_matches(&format!("tts.{case}.wave"), &collect(speech).0, tolerance);
        }
        assert_eq!(collect(unread).0.len(), 600 * TOKEN_SAMPLES);
        let activity = engine.activity();
        assert!(activity.tokens > activity.steps, "nothing was batched: {activity:?}");
    }
}

#[test]
fn a_seed_repeats_speech_in_a_steady_default_voice() {
    let engine = testing::engine(testing::random("gpa"), &testing::config());
    let options = |seed| SpeakOptions::new().decoding(exactly(12).temperature(1.0).seed(seed));
    let (first, _) = speak(&engine, "Hello there.", &options(1));
    assert_eq!(first.len(), 12 * TOKEN_SAMPLES);
    assert!(first == speak(&engine, "Hello there.", &options(1)).0);
    assert!(first != speak(&engine, "Hello there.", &options(2)).0);

    let (pieces, _) = speak(&engine, "Hello there.\n\nAnd goodbye.", &options(1).pause_scale(0.0));
    assert_eq!(pieces.len(), 2 * first.len());
    assert!(pieces.starts_with(&first));
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn each_piece_is_spoken_as_if_alone() {
    let kit = Kit::open();
    let engine = testing::engine(&kit.checkpoint, &testing::config());
    let options =
        kit.speaking().raw_text(false).pause_scale(0.0).decoding(greedy().max_new_tokens(10));
    let [both, first, second] =
        ["This one is longer.\n\nGoodbye.", "This one is longer.", "Goodbye."]
            .map(|text| speak(&engine, text, &options).0);
    let alone = arr1(&[first, second].concat());
    testing::assert_close("both pieces", &both, &alone, join_tolerance(engine.plan()));
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn limits_cut_a_result_short() {
    let kit = Kit::open();
    let (text, prompt): (String, Vec<u32>) = (kit.get("tts/en/text"), kit.get("tts/en/prompt_ids"));
    let config = Config { max_seq_len: Some(prompt.len() + 7), ..testing::config() };
    let engine = testing::engine(&kit.checkpoint, &config);
    for (limit, tokens) in [(3, 3), (1000, 7)] {
        let options = kit.speaking().decoding(greedy().max_new_tokens(limit));
        let (samples, cut_short) = speak(&engine, &text, &options);
        assert_eq!((samples.len(), cut_short), (tokens * TOKEN_SAMPLES, true));
    }
    let options = transcribing().decoding(Decoding::new().max_new_tokens(2));
    assert!(engine.transcribe(kit.audio("input.wav"), &options).unwrap().cut_short);

    let error =
        engine.speak(&text.repeat(2), &kit.speaking()).unwrap().next().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("`max_seq_len`"), "{error}");
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn long_audio_is_split_to_fit_and_never_dropped() {
    let kit = Kit::open();
    let samples: Vec<f32> = kit.samples("input.wav").into_iter().cycle().take(496_000).collect();
    for (max_seq_len, longest) in [(None, 30.0), (Some(256), 12.0)] {
        let engine = testing::engine(&kit.checkpoint, &Config { max_seq_len, ..testing::config() });
        let options = transcribing().decoding(exactly(4));
        let transcript =
            engine.transcribe(Audio::samples(samples.clone(), 16_000), &options).unwrap();
        let mut covered = 0.0;
        for segment in transcript.segments {
            assert!((segment.start - covered).abs() < 1e-6 && segment.end - covered <= longest);
            covered = segment.end;
        }
        assert!((covered - 31.0).abs() < 1e-6, "{covered}");
    }
}

#[test]
fn a_task_loads_only_its_own_graphs() {
    let mut loader = testing::loader(testing::random("gpa"), &testing::config());
    for task in [Task::Transcribe, Task::Speak] {
        loader.plan.tasks = vec![task];
        let (_, capabilities) = super::super::load(&loader).unwrap();
        let loaded = (capabilities.transcriber.is_some(), capabilities.synthesizer.is_some());
        assert_eq!(loaded, (task == Task::Transcribe, task == Task::Speak));
    }
}

#[test]
fn an_unusable_voice_is_refused() {
    let engine = testing::engine(testing::random("gpa"), &testing::config());
    let mut silence = std::io::Cursor::new(Vec::new());
    let format = hound::SampleFormat::Int;
    let spec = hound::WavSpec {
        channels: 1,
        sample_rate: 8000,
        bits_per_sample: 16,
        sample_format: format,
    };
    let mut writer = hound::WavWriter::new(&mut silence, spec).unwrap();
    (0..8000).for_each(|_| writer.write_sample(0i16).unwrap());
    writer.finalize().unwrap();

    let imported = |values| Reference {
        imported: Some(("gpa".to_owned(), Codes { rows: 1, values })),
        ..Reference::default()
    };
    for (reference, cause) in [
        (
            Reference { audio: Some(silence.into_inner().into()), ..Reference::default() },
            "no sound",
        ),
        (imported(vec![0; 31]), "32 tokens"),
        (imported(vec![4096; 32]), "below 4096"),
    ] {
        let options = SpeakOptions::new().voice(Voice::from_references(vec![reference]));
        let error = engine.speak("Hello.", &options).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn the_engine_stretches_speech_to_its_speed() {
    let kit = Kit::open();
    let engine = testing::engine(&kit.checkpoint, &testing::config());
    let length = |speed| -> usize {
        let options = kit.speaking().decoding(exactly(12)).speed(speed);
        engine.speak("Hello.", &options).unwrap().map(|block| block.unwrap().len()).sum()
    };
    let natural = length(1.0);
    assert_eq!((natural, length(0.25), length(4.0)), (12 * 320, natural * 4, natural / 4));
}
