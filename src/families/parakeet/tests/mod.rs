//! Parakeet as the scheduler and the engine drive it, on a small random checkpoint.

mod conformance;

use ndarray::{Array2, ArrayD};

use super::Parakeet;
use super::config::FRAME_SAMPLES;
use super::features::{FeatureExtractor, HOP};
use super::search::TimedToken;
use crate::audio::{Audio, Channels, Clip};
use crate::config::{Config, Quantize};
use crate::error::ErrorKind;
use crate::families::{Job, Model, NewJob, Next, TranscribeJob};
use crate::options::TranscribeOptions;
use crate::testing;

fn sample_samples() -> Vec<f32> {
    Clip::decode(testing::sample().0, Channels::First, 30.0).unwrap().samples
}

fn new_job((slot, mel): (usize, &Array2<f32>)) -> NewJob {
    let (mel, sample_count) = (mel.clone(), mel.ncols() * HOP);
    let job = TranscribeJob { mel, sample_count, ..TranscribeJob::default() };
    NewJob { slots: vec![slot], job: Job::Transcribe(job) }
}

/// Starts the windows as one batch, and steps them together until each has its tokens.
fn decode(model: &mut Parakeet, windows: &[Array2<f32>]) -> Vec<Vec<TimedToken>> {
    let started = model.start_batch(windows.iter().enumerate().map(new_job).collect());
    started.into_iter().for_each(Result::unwrap);
    let mut slots = Vec::from_iter(0..windows.len());
    while !slots.is_empty() {
        let mut reports = model.step(&slots).unwrap().into_iter();
        slots.retain(|_| reports.next().unwrap().unwrap().next == Next::Step);
    }
    let tokens = |slot: usize| model.sequences[slot].take().unwrap().search.tokens;
    (0..windows.len()).map(tokens).collect()
}

#[test]
fn a_window_gets_the_same_tokens_and_scores_whoever_shares_its_batch() {
    let samples = sample_samples().repeat(3);
    let windows = [100..170_000, 9_000..60_000, 30_000..30_400, 5_000..50_000]
        .map(|range| FeatureExtractor::new(128).compute(&samples[range]));
    for quantize in [Quantize::None, Quantize::Int8] {
        let config = Config { slots: Some(4), quantize, ..testing::cpu_config() };
        let loader = testing::loader(testing::random("parakeet"), &config);
        let mut model = Parakeet::load(&loader).unwrap();
        let together = decode(&mut model, &windows);
        assert!(together.concat().len() > 20, "{together:?}");
        for (window, together) in windows.iter().zip(together) {
            assert_eq!(decode(&mut model, std::slice::from_ref(window)), [together], "{quantize}");
        }
    }
}

#[test]
fn a_pass_takes_as_many_short_windows_as_its_frames_or_its_profile_hold() {
    let (samples, extractor) = (sample_samples(), FeatureExtractor::new(128));
    let ids = |tokens: &[TimedToken]| Vec::from_iter(tokens.iter().map(|it| (it.id, it.frame)));
    for (standard_ops, expected) in [(false, 9..64), (true, 4..5)] {
        let config = Config { slots: Some(64), standard_ops, ..testing::cpu_config() };
        let loader = testing::loader(testing::random("parakeet"), &config);
        let mut model = Parakeet::load(&loader).unwrap();
        let (mut windows, mut batch) = (Vec::new(), Vec::new());
        for slot in 0..64 {
            let mel = extractor.compute(&samples[100 * slot..][..30 * FRAME_SAMPLES - 50 * slot]);
            let new = new_job((slot, &mel));
            if model.padding_to_join(&batch, &new.job).is_some() {
                batch.push(new);
                windows.push(mel);
            }
        }
        assert!(expected.contains(&windows.len()), "{}", windows.len());
        let together = decode(&mut model, &windows);
        assert!(together.concat().len() > windows.len(), "{together:?}");
        for (window, together) in windows.iter().zip(together) {
            assert_eq!(ids(&decode(&mut model, std::slice::from_ref(window))[0]), ids(&together));
        }
    }
}

#[test]
fn a_long_recording_has_words_in_order() {
    let config = Config { slots: Some(2), ..testing::config() };
    let engine = testing::engine(testing::random("parakeet"), &config);
    let audio = Audio::samples(sample_samples().repeat(14), 16_000);
    let options = TranscribeOptions::new().word_timestamps(true).detect_speech(false);
    let transcript = engine.transcribe(audio, &options).unwrap();
    let words = Vec::from_iter(transcript.segments.iter().flat_map(|segment| &segment.words));
    assert!(words.windows(2).all(|it| it[0].start <= it[0].end && it[0].end <= it[1].start));
    let end = words.last().unwrap().end;
    assert!(60.0 < end && end <= transcript.duration, "{end}");
    assert_eq!(Vec::from_iter(words.iter().map(|word| &*word.text)).join(" "), transcript.text);
    assert_eq!((transcript.language, transcript.cut_short), (None, false));
}

#[test]
fn it_repeats_a_language_that_it_has_and_refuses_others_and_translation() {
    let engine = testing::engine(testing::random("parakeet"), &testing::config());
    let transcribe = |options| engine.transcribe(testing::sample().0, &options);
    let transcript = transcribe(TranscribeOptions::new().language("de-AT")).unwrap();
    assert_eq!(transcript.language.as_deref(), Some("de"));
    assert!(transcript.segments.iter().all(|it| it.words.is_empty() && it.avg_logprob < 0.0));

    let error = transcribe(TranscribeOptions::new().language("zh")).unwrap_err().to_string();
    assert!(error.contains("no language \"zh\"") && error.contains("bg, cs, da"), "{error}");
    let error = transcribe(TranscribeOptions::new().translate(true)).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("translate"));
}

#[test]
fn keywords_steer_the_text_of_their_own_request_within_limits() {
    let engine = testing::engine(testing::random("parakeet"), &testing::config());
    let text = |keywords: &[&str]| {
        let options = TranscribeOptions::new().keywords(keywords);
        engine.transcribe(testing::sample().0, &options).map(|transcript| transcript.text)
    };
    let plain = text(&[]).unwrap();
    let is_taken = |word: &str| {
        let alike = format!("{word}{}", &word[word.len() - 1..]);
        !plain.contains(&alike) && text(&[&alike, "", "北京"]).unwrap().contains(&alike)
    };
    assert!(plain.split(' ').any(is_taken), "{plain}");
    assert_eq!(text(&["Zzyzx"]).unwrap(), plain);
    assert_eq!(text(&[" "]).unwrap(), plain);

    assert!(text(&["a"; 501]).unwrap_err().to_string().contains("501 keywords"));
    assert!(text(&[&"é".repeat(101)]).unwrap_err().to_string().contains("101 characters"));
}

#[test]
fn speech_that_got_no_words_is_heard_again_and_then_given_up() {
    // The blank is logit 256, and the next but one is a duration of one frame.
    let silence = |name: &str, values: &mut ArrayD<f64>| {
        if name == "joint.head.bias" {
            (values[256], values[258]) = (1e3, 1e3);
        }
    };
    let deaf = testing::checkpoint_with_weights(&testing::random("parakeet"), "deaf", silence);
    let engine = testing::engine(deaf, &testing::config());
    let samples = [sample_samples(), vec![0.0; 16_000], sample_samples()].concat();
    let frames = samples.len() as f64 / FRAME_SAMPLES as f64;
    let transcript = engine.transcribe(Audio::samples(samples, 16_000), &TranscribeOptions::new());
    assert_eq!(transcript.unwrap().text, "");
    // The whole, each sentence, perhaps each of their two clauses, and those after a lead-in.
    let steps = engine.activity().tokens;
    let passes = steps as f64 / frames;
    assert!((2.8..4.4).contains(&passes), "{passes}");

    // Speech that is cut off after 15 frames has no pause. It gets one more try, of 19 frames.
    let cut_off = Audio::samples(sample_samples()[..15 * FRAME_SAMPLES].to_vec(), 16_000);
    assert_eq!(engine.transcribe(cut_off, &TranscribeOptions::new()).unwrap().text, "");
    assert_eq!(engine.activity().tokens - steps, 15 + 19);
}
