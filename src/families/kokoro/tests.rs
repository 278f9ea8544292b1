//! Tests on a tiny random checkpoint. Those on the real weights are in `tests/cli`.

use std::iter::zip;
use std::sync::LazyLock;

use super::*;
use crate::families::{Spoken, Utterance, WordStarts};
use crate::runtime::{Mode, Observer};
use crate::testing;
use crate::{Decoding, Engine, ErrorKind, Kernels, Quantize, WarningKind};

const LINE: &str = "The ferry leaves at dawn.";

static LOADER: LazyLock<Loader> =
    LazyLock::new(|| testing::loader(testing::random("kokoro"), &testing::config()));
static KOKORO: LazyLock<Engine> =
    LazyLock::new(|| testing::engine(testing::random("kokoro"), &testing::config()));

fn seeded(seed: u64) -> SpeakOptions {
    SpeakOptions::new().decoding(Decoding::new().seed(seed))
}

fn say(options: SpeakOptions) -> crate::Result<Vec<f32>> {
    Ok(KOKORO.speak("Dawn.", &options)?.collect::<crate::Result<Vec<_>>>()?.concat())
}

fn pronounce(sentence: &str, options: &SpeakOptions) -> (Vec<(Utterance, WordStarts)>, Warnings) {
    let front_end = Arc::new(FrontEnd::new(&LOADER.bundle).unwrap());
    let synthesizer = KokoroSynthesizer { front_end, voices: Voices::of(&LOADER.bundle).unwrap() };
    let warnings = Warnings::default();
    let Voicing::OnePass(mut pronouncer) = synthesizer.begin(options, &warnings).unwrap() else {
        panic!("Kokoro has no codes");
    };
    (pronouncer.pronounce(sentence, 0).unwrap(), warnings)
}

fn utterance(sentence: &str) -> Utterance {
    pronounce(sentence, &SpeakOptions::new()).0.remove(0).0
}

#[test]
fn a_seed_repeats_the_speech_and_a_voice_changes_it() {
    let heart = say(seeded(1)).unwrap();
    assert_eq!(heart, say(seeded(1).speaker("af_heart")).unwrap());
    assert_eq!(heart, say(seeded(1).speaker("af_heart(3)+af_sky(0)")).unwrap());
    let file = testing::random("kokoro").join("voices/af_heart.bin");
    assert_eq!(heart, say(seeded(1).speaker_file(file)).unwrap());
    for other in [seeded(2), seeded(1).speaker("af_sky"), seeded(1).speaker("af_heart+af_sky")] {
        assert_ne!(heart, say(other).unwrap());
    }
}

#[test]
fn a_wrong_voice_is_refused_with_the_reason() {
    let named = |name: &str| SpeakOptions::new().speaker(name);
    let file = |path: &str| SpeakOptions::new().speaker_file(path);
    for (options, kind, words) in [
        (named("af_haert"), ErrorKind::NotFound, "Did you mean af_heart?"),
        (named("../voices/af_sky.bin"), ErrorKind::NotFound, "has no voice"),
        (named("af_sky+jf_alpha"), ErrorKind::Unsupported, "is a Japanese voice"),
        (file("zm_yunxi.bin"), ErrorKind::Unsupported, "is a Mandarin voice"),
        (file("absent.bin"), ErrorKind::NotFound, "absent.bin"),
        (file("Cargo.toml"), ErrorKind::InvalidInput, "is not a Kokoro voice"),
        (file("/dev/zero"), ErrorKind::InvalidInput, "is not a Kokoro voice"),
    ] {
        let error = say(options).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_sentence_past_510_phonemes_is_cut_between_words_and_loses_none() {
    let (parts, _) = pronounce(&"harbour market, ".repeat(100), &SpeakOptions::new());
    assert!(parts.len() == 4 && parts.iter().all(|(it, _)| it.ids.len() <= 512));
    let mut starts = Vec::new();
    for (_, words) in parts {
        let mut own = Vec::from_iter(words.into_iter().flatten());
        own.dedup();
        starts.extend(own);
    }
    assert_eq!(starts, Vec::from_iter((0..200).map(|word| 8 * word)));
}

#[test]
fn what_cant_be_spoken_is_named_in_a_warning() {
    for (sentence, example) in [("Dawn 你好.", "你好"), ("?!", "?!"), ("[[ʘˈɑ]]", "ʘ")] {
        let warnings = pronounce(sentence, &SpeakOptions::new()).1.to_vec();
        assert!(
            matches!(&warnings[..], [it] if it.kind == WarningKind::UnreadText && it.message.contains(example))
        );
    }
}

#[test]
fn the_voices_letter_or_a_tag_picks_the_language() {
    let ids = |options: SpeakOptions| pronounce("Hola", &options).0.remove(0).0.ids;
    let spanish = ids(SpeakOptions::new().speaker("ef_dora"));
    assert_eq!(spanish, utterance("[[ˈola]]").ids);
    assert_eq!(spanish, ids(SpeakOptions::new().language("es")));
    assert_ne!(spanish, ids(SpeakOptions::new()));
}

fn assert_spans_its_samples(spoken: &Spoken, utterance: &Utterance) {
    assert_eq!(spoken.durations.len(), utterance.ids.len());
    assert_eq!(600 * spoken.durations.iter().sum::<f32>() as usize, spoken.samples.len());
}

#[test]
fn an_utterance_of_too_many_frames_is_spoken_in_halves() {
    let (mut model, line) = (KokoroModel::load(&LOADER).unwrap(), utterance(LINE));
    let frames = model.run(std::slice::from_ref(&line)).unwrap()[0].samples.len() / 600;
    model.limits.max_frames = frames / 2;
    let spoken = model.run(std::slice::from_ref(&line)).unwrap().remove(0);
    assert_spans_its_samples(&spoken, &line);
    assert!(
        spoken.samples.len() / 600 > frames / 2 && spoken.durations.iter().all(|&it| it >= 1.0)
    );
}

/// Only voxlet's own GPU kernels take batches. Without them, plain Rust stands in.
#[test]
fn a_batch_changes_no_sample_of_a_sentence() {
    let loader = match LOADER.plan.provider.is_gpu() && LOADER.plan.kernels == Kernels::Own {
        true => LOADER.clone(),
        false => testing::own_graphs_on_cpu(&testing::random("kokoro"), Quantize::None),
    };
    let mut model = KokoroModel::load(&loader).unwrap();
    // The first and the last are alike enough to share a run of the vocoder.
    let batch = ["Dawn", "at", "Dawn."].map(|text| Utterance { speed: 4.0, ..utterance(text) });
    for (utterance, together) in zip(&batch, model.run(&batch).unwrap()) {
        let alone = model.run(std::slice::from_ref(utterance)).unwrap().remove(0);
        assert_spans_its_samples(&together, utterance);
        assert!(together.durations == alone.durations && together.samples == alone.samples);
    }
}

#[test]
fn own_kernels_agree_with_fp32_in_every_graph() {
    let (model, observer) = (testing::random("kokoro"), Arc::new(Observer::default()));
    let own = testing::own_graphs_on_cpu(&model, Quantize::None);
    let fp32 = testing::reference(&model, &own.plan);
    for (loader, mode) in [(own, Mode::Record), (fp32, Mode::Compare)] {
        let mut model = KokoroModel::load(&loader.observed_by(&observer)).unwrap();
        observer.set_mode(mode);
        model.run(&[utterance("Dawn.")]).unwrap();
        observer.set_mode(Mode::Idle);
    }
    for graph in ["text", "prosody", "vocoder"] {
        let error = observer.stats()[graph].error().unwrap();
        assert!(error > 0.0 && error < 0.01, "{graph}: {error}");
    }
}
