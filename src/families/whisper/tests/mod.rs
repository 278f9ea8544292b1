//! Whisper through the engine. Word error rates on real speech are in `tests/cli`.

mod conformance;

use crate::audio::Audio;
use crate::config::{Config, Quantize};
use crate::error::ErrorKind;
use crate::options::{Decoding, TranscribeOptions};
use crate::testing;
use crate::warning::WarningKind;

/// `VOXLET_TEST_WHISPER` names a copy of whisper-tiny for machines without a network.
fn tiny(config: &Config) -> crate::Engine {
    testing::engine(std::env::var("VOXLET_TEST_WHISPER").unwrap_or("whisper-tiny".into()), config)
}

#[test]
fn a_sentence_comes_out_with_its_language_and_word_times() {
    let (audio, said) = testing::sample();
    let options = TranscribeOptions::new().word_timestamps(true);
    let transcript = tiny(&testing::config()).transcribe(audio, &options).unwrap();
    assert_eq!(testing::word_error_rate(said, &transcript.text), 0.0, "{}", transcript.text);
    assert_eq!((transcript.language.as_deref(), transcript.cut_short), (Some("en"), false));

    let words: Vec<_> = transcript.segments.iter().flat_map(|segment| &segment.words).collect();
    assert_eq!(words.len(), said.split(' ').count());
    assert!(
        words.windows(2).all(|pair| pair[0].start <= pair[0].end && pair[0].end <= pair[1].start)
    );
    // The recording pauses from 2.7 s to 3.0 s, after "dog".
    assert!((2.4..3.0).contains(&words[8].end), "{:?}", words[8]);
    assert!((2.7..3.3).contains(&words[9].start), "{:?}", words[9]);
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn batched_equals_alone() {
    let speech = testing::shared("speech");
    let files =
        ["de-leopard.flac", "spont-fast-and-slow.flac", "fr-leopard.flac", "ko-leopard.flac"];
    let engine = tiny(&Config { slots: Some(3), ..testing::config() });
    let options =
        TranscribeOptions::new().decoding(Decoding::new().temperature(0.0).max_new_tokens(20));
    let transcribe =
        |file| engine.transcribe(Audio::file(speech.join(file)), &options).unwrap().text;
    let alone = files.map(transcribe);
    // On a GPU, a request can end before the next has been decoded, so it may take some tries.
    let shares_a_step = |_| {
        let before = engine.activity();
        let together = std::thread::scope(|scope| {
            files.map(|file| scope.spawn(move || transcribe(file))).map(|it| it.join().unwrap())
        });
        assert_eq!(together, alone);
        let after = engine.activity();
        after.tokens - before.tokens > after.steps - before.steps
    };
    assert!((0..20).any(shares_a_step), "no step was shared");
}

/// The CPU's graph shares a window's cross-attention keys, and TensorRT's form takes copies.
#[test]
fn beams_find_a_likelier_text_whether_keys_are_shared_or_copied_and_beside_other_requests() {
    let decode = |engine: &crate::Engine, beams| {
        // In the wrong language the model is unsure, so the beams part ways.
        let decoding = Decoding::new().temperature(0.0).max_new_tokens(16);
        let options = TranscribeOptions::new().language("fr").beam_size(beams).decoding(decoding);
        let transcript = engine.transcribe(testing::sample().0, &options).unwrap();
        (transcript.text, transcript.segments[0].avg_logprob)
    };
    let config = Config { slots: Some(8), quantize: Quantize::None, ..testing::config() };
    let engine = tiny(&config);
    let alone = [1, 3, 4].map(|beams| decode(&engine, beams));
    assert!(alone[2].1 > alone[0].1, "{alone:?}");

    let copying = tiny(&Config { standard_ops: true, ..config });
    for engine in [&engine, &copying] {
        let together = std::thread::scope(|scope| {
            [1, 3, 4]
                .map(|beams| scope.spawn(move || decode(engine, beams)))
                .map(|it| it.join().unwrap())
        });
        for (together, alone) in together.iter().zip(&alone) {
            assert!(
                together.0 == alone.0 && (together.1 - alone.1).abs() < 1e-2,
                "{together:?} {alone:?}"
            );
        }
    }
}

#[test]
fn beams_give_the_sentence_and_its_word_times_and_need_a_slot_each() {
    let engine = tiny(&Config { slots: Some(5), ..testing::config() });
    let options = |beams| TranscribeOptions::new().beam_size(beams).word_timestamps(true);
    let transcript = engine.transcribe(testing::sample().0, &options(5)).unwrap();
    let said = testing::sample().1;
    assert_eq!(testing::word_error_rate(said, &transcript.text), 0.0, "{}", transcript.text);
    let words = transcript.segments.iter().flat_map(|segment| &segment.words);
    assert_eq!(words.count(), said.split(' ').count());

    for (beams, cause) in [(0, "from 1 to 32"), (33, "from 1 to 32"), (6, "`slots` is 5")] {
        let error = engine.transcribe(testing::sample().0, &options(beams)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn reaching_the_bound_keeps_the_text_and_marks_it() {
    let engine = tiny(&Config { max_seq_len: Some(10), ..testing::config() });
    let transcript = engine.transcribe(testing::sample().0, &TranscribeOptions::new()).unwrap();
    assert!(
        transcript.cut_short && transcript.text.starts_with("The quick brown"),
        "{transcript:?}"
    );
    assert_eq!(
        Vec::from_iter(transcript.warnings.iter().map(|it| it.kind)),
        [WarningKind::CutShort]
    );

    let long_prompt = TranscribeOptions::new().prompt("one two three four five six seven eight");
    let error = engine.transcribe(testing::sample().0, &long_prompt).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("`max_seq_len`"), "{error}");
}

#[test]
fn half_a_file_gives_a_transcript_that_says_so() {
    let (engine, whole) = (tiny(&testing::config()), crate::sample::RECORDING);
    let kinds = |bytes: &[u8]| {
        let transcript = engine.transcribe(Audio::bytes(bytes), &TranscribeOptions::new()).unwrap();
        Vec::from_iter(transcript.warnings.iter().map(|warning| warning.kind))
    };
    assert_eq!(kinds(&whole[..whole.len() / 2]), [WarningKind::DamagedAudio]);
    assert_eq!(kinds(whole), []);
}

#[test]
fn an_unknown_language_is_refused_with_the_known_ones() {
    let engine = testing::engine(testing::random("whisper"), &testing::config());
    let options = TranscribeOptions::new().language("xx");
    let error = engine.transcribe(testing::sample().0, &options).unwrap_err().to_string();
    assert!(error.contains("de, en, es"), "{error}");
}

#[test]
fn keywords_respell_only_their_own_words_as_far_as_they_fit_the_prompt() {
    let engine = tiny(&Config { slots: Some(2), ..testing::config() });
    let transcribe = |options| engine.transcribe(testing::sample().0, &options).unwrap();
    for options in [TranscribeOptions::new(), TranscribeOptions::new().beam_size(2)] {
        let options = options.word_timestamps(true);
        let plain = transcribe(options.clone()).text;
        let named = transcribe(options.keywords(["Quick Brown Fox", "Orla Pemberton"])).text;
        assert!(named.contains("Brown Fox") && !plain.contains("Brown"), "{named}");
        assert_eq!(named.to_lowercase(), plain.to_lowercase());
    }

    let lamps = (0..100).map(|number| format!("Living room lamp {number}"));
    let transcript = transcribe(TranscribeOptions::new().keywords(lamps));
    assert_eq!(transcript.text, transcribe(TranscribeOptions::new()).text);
    assert_eq!(transcript.warnings[0].kind, WarningKind::IgnoredInput);
}
