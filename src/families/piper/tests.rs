//! Tests on the real weights of `piper-ljspeech`.

use std::sync::LazyLock;

use super::symbols::Symbols;
use super::*;
use crate::families::Pronouncer;
use crate::testing::{self, word_error_rate};
use crate::{Audio, Config, Decoding, Dtype, Engine, ErrorKind, Quantize, TranscribeOptions};

const MODEL: &str = "piper-ljspeech";
const LINE: &str = "The ferry leaves at dawn, so pack your bags tonight.";

fn config() -> Config {
    Config { dtype: Dtype::Auto, quantize: Quantize::None, ..testing::config() }
}

/// Loading takes a second, so the tests share one engine.
static PIPER: LazyLock<Engine> = LazyLock::new(|| testing::engine(MODEL, &config()));

fn seeded(seed: u64) -> SpeakOptions {
    SpeakOptions::new().decoding(Decoding::new().seed(seed))
}

fn blocks(text: &str, options: &SpeakOptions) -> crate::Result<Vec<Vec<f32>>> {
    PIPER.speak(text, options)?.collect()
}

#[test]
fn five_hundred_words_are_heard_once_and_in_order() {
    let prose = include_str!("../../../tests/data/prose.txt");
    assert!(prose.split_whitespace().count() >= 500);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("prose.wav");
    let piper = testing::engine(MODEL, &Config { dtype: Dtype::Auto, ..testing::quick_config() });
    piper.speak(prose, &seeded(0)).unwrap().save(&path).unwrap();

    let whisper = testing::engine("whisper-base", &testing::quick_config());
    let options = TranscribeOptions::new().language("en");
    let transcript = whisper.transcribe(Audio::file(path), &options).unwrap().text;
    let rate = word_error_rate(prose, &transcript);
    println!("word error rate {:.2}%", 100.0 * rate);
    assert!(rate <= 0.05, "{rate}: {transcript}");

    // A sentence is found at each run of as many words in the transcript that mostly agrees with
    // it.
    let words: Vec<_> = transcript.split_whitespace().collect();
    let mut previous = None;
    for sentence in prose.lines().filter(|line| !line.is_empty()) {
        let length = sentence.split(' ').count();
        let agrees =
            |&at: &usize| word_error_rate(sentence, &words[at..][..length].join(" ")) < 0.4;
        let places: Vec<_> = (0..=words.len() - length).filter(agrees).collect();
        let (Some(first), Some(last)) = (places.first(), places.last()) else {
            panic!("{sentence:?} is missing from: {transcript}");
        };
        assert!(last - first < length, "{sentence:?} is repeated in: {transcript}");
        assert!(
            previous.replace(*first) < Some(*first),
            "{sentence:?} is out of order: {transcript}"
        );
    }
}

/// The expected values are what piper-tts 1.8 gives for this voice.
#[test]
fn ids_are_those_of_pipers_own_package() {
    let loader = testing::loader(MODEL, &config());
    let symbols: Symbols = loader.bundle.model_config().unwrap();
    assert_eq!(
        symbols.ids_of("nˈəʊ, ç!").unwrap(),
        [1, 0, 26, 0, 120, 0, 59, 0, 100, 0, 8, 0, 3, 0, 16, 0, 140, 0, 4, 0, 2]
    );
    let spelling = Spelling::start(loader.bundle.model_config().unwrap(), Some("en")).unwrap();
    let spelling = Arc::new(spelling);
    let utterances = |sentence: &str, speed| {
        let mut pronouncer = PiperPronouncer {
            spelling: Arc::clone(&spelling),
            speaker: 0,
            speed,
            temperature: None,
            finds_words: false,
            warnings: Warnings::default(),
        };
        Vec::from_iter(pronouncer.pronounce(sentence, 0).unwrap().into_iter().map(|it| it.0.ids))
    };
    for (sentence, expected) in [
        ("Hello, world; good night: a test!", "həlˈəʊ, wˈɜːld; ɡˈʊd nˈaɪt: ɐ tˈɛst!"),
        ("\"Yes,\" he said (quietly) — and left.", "jˈɛs, hiː sˈɛd kwˈaɪətli; and lˈɛft."),
        ("\"Why?\" she asked", "wˈaɪ?|ʃiː ˈaskt"),
    ] {
        let expected: Vec<_> =
            expected.split('|').map(|ipa| symbols.ids_of(ipa).unwrap()).collect();
        assert_eq!(utterances(sentence, 1.0), expected, "{sentence}");
    }

    for (speed, most_ids) in [(1.0, 1300), (0.25, 325)] {
        let numbers = utterances(&"777777777 ".repeat(30), speed);
        assert!(numbers.len() > 3 && numbers.iter().all(|ids| ids.len() < most_ids));
    }
}

#[test]
fn a_seed_repeats_the_speech_and_no_temperature_needs_none() {
    let speak = |decoding| blocks("Good night.", &SpeakOptions::new().decoding(decoding)).unwrap();
    let seed = |seed| Decoding::new().seed(seed);
    let close = |a: Vec<Vec<f32>>, b: Vec<Vec<f32>>| {
        a[0].len() == b[0].len() && testing::relative_error(&a[0], &b[0]) < 1e-3
    };
    assert!(close(speak(seed(1)), speak(seed(1))));
    assert!(!close(speak(seed(1)), speak(seed(2))));
    assert!(close(speak(seed(1).temperature(0.0)), speak(seed(2).temperature(0.0))));
}

#[test]
fn only_short_utterances_get_less_noise_by_default() {
    let at = |temperature| seeded(0).decoding(Decoding::new().seed(0).temperature(temperature));
    let long = "The ferry leaves the harbour at dawn, and crosses the sound in under an hour.";
    for (text, temperature) in [("Hello there.", 0.4), (long, 1.0)] {
        assert!(blocks(text, &seeded(0)).unwrap() == blocks(text, &at(temperature)).unwrap());
    }
}

#[test]
fn speed_divides_the_length() {
    let length = |speed| blocks(LINE, &seeded(0).speed(speed)).unwrap().concat().len() as f32;
    let natural = length(1.0);
    for speed in [0.5, 1.3, 4.0] {
        assert!((length(speed) * speed / natural - 1.0).abs() < 0.02, "{speed}");
    }
}

/// The seconds of each stretch below -40 dB that lasts over a fifth of a second.
fn silences(text: &str, options: &SpeakOptions) -> Vec<f32> {
    let samples = blocks(text, options).unwrap().concat();
    let lengths =
        samples.split(|sample| sample.abs() >= 0.01).map(|run| run.len() as f32 / 22050.0);
    lengths.filter(|&seconds| seconds > 0.2).collect()
}

#[test]
fn pauses_follow_the_structure_the_scale_and_the_speed() {
    let text =
        "# Dawn\nGo. Run.\n\n- Eggs\n- Jam\n\n***\nNow <break time='2s'/> go<break time='1s'/>";
    for (options, expected) in [
        (seeded(0), &[1.0, 0.3, 0.7, 0.5, 1.5, 2.0, 1.0][..]),
        (seeded(0).pause_scale(4.0).speed(2.0), &[2.0, 0.6, 1.4, 1.0, 3.0, 2.0, 1.0]),
        (seeded(0).pause_scale(0.0).speed(0.9), &[2.0, 1.0]),
    ] {
        let found = silences(text, &options);
        let close = found.iter().zip(expected).all(|(found, wanted)| (found - wanted).abs() < 0.05);
        assert!(close && found.len() == expected.len(), "{found:?}");
    }
}

#[test]
fn pauses_add_only_silence_and_raw_text_gets_none() {
    let speak = |options: SpeakOptions| blocks("Go.\n\nRun.", &options).unwrap();
    let (paused, unpaused) = (speak(seeded(0)), speak(seeded(0).pause_scale(0.0)));
    assert_eq!(unpaused, speak(seeded(0).raw_text(true)));
    let (added, second) = paused[1].split_at(paused[1].len() - unpaused[1].len());
    assert!(!added.is_empty() && added.iter().all(|&sample| sample == 0.0));
    assert_eq!([&paused[0][..], second], [&unpaused[0][..], &unpaused[1]]);
}

#[test]
fn a_lexicon_ssml_and_brackets_give_the_same_speech_as_the_word() {
    let expected = blocks("A cat ran.", &seeded(0)).unwrap();
    let options = seeded(0).lexicon("dog: cat\nfox: '[[kˈat]]'".parse().unwrap());
    for word in
        ["Dog", "fox", "[[kˈat]]", "<phoneme ph='kˈat'>x</phoneme>", "<sub alias='cat'>x</sub>"]
    {
        assert!(blocks(&format!("A {word} ran."), &options).unwrap() == expected, "{word}");
    }
}

#[test]
fn each_sentence_is_one_block_even_in_raw_text() {
    for raw in [false, true] {
        let blocks = blocks("One\nline. Two!\n\nThree\n\nFour", &seeded(0).raw_text(raw)).unwrap();
        assert_eq!(blocks.len(), 4);
    }
}

#[test]
fn what_the_voice_cannot_do_is_refused() {
    let hot = Decoding::new().temperature(50.0);
    for (text, options, kind, cause) in [
        (LINE, seeded(0).speaker("ann"), ErrorKind::NotFound, "a single speaker"),
        (LINE, seeded(0).decoding(hot), ErrorKind::InvalidInput, "at most 2"),
        (LINE, seeded(0).pause_scale(f32::NAN), ErrorKind::InvalidInput, "from 0 to 10"),
        ("...", seeded(0).raw_text(true), ErrorKind::InvalidInput, "nothing to speak"),
    ] {
        let error = blocks(text, &options).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn speakers_go_by_name_and_then_by_number() {
    let model_config: PiperConfig = serde_json::from_str(
        r#"{"sample_rate": 16000, "english": true, "scales": [1, 1, 1], "speaker_count": 4,
            "speakers": {"ann": 3, "2": 0}, "default_speaker": 1}"#,
    )
    .unwrap();
    for (asked, id) in [(None, 1), (Some("ann"), 3), (Some("2"), 0), (Some("3"), 3)] {
        assert_eq!(model_config.speaker_id(asked).unwrap(), id);
    }
    for asked in ["bob", "4", "-1"] {
        let error = model_config.speaker_id(Some(asked)).unwrap_err().to_string();
        assert!(error.ends_with("a number from 0 to 3, or a name such as 2, ann"), "{error}");
    }
}
