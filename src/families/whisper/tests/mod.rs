//! Whisper through the engine. Word error rates on real speech are in `tests/python/cli`.

mod conformance;

use crate::audio::Audio;
use crate::config::Config;
use crate::error::ErrorKind;
use crate::options::{Decoding, TranscribeOptions};
use crate::testing;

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
    let before = engine.activity();
    let together = std::thread::scope(|scope| {
        files.map(|file| scope.spawn(move || transcribe(file))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(together, alone);
    let after = engine.activity();
    assert!(after.tokens - before.tokens > after.steps - before.steps, "no step was shared");
}

#[test]
fn reaching_the_bound_keeps_the_text_and_marks_it() {
    let engine = tiny(&Config { max_seq_len: Some(10), ..testing::config() });
    let transcript = engine.transcribe(testing::sample().0, &TranscribeOptions::new()).unwrap();
    assert!(
        transcript.cut_short && transcript.text.starts_with("The quick brown"),
        "{transcript:?}"
    );

    let long_prompt = TranscribeOptions::new().prompt("one two three four five six seven eight");
    let error = engine.transcribe(testing::sample().0, &long_prompt).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("`max_seq_len`"), "{error}");
}

#[test]
fn an_unknown_language_is_refused_with_the_known_ones() {
    let engine = testing::engine(testing::random("whisper"), &testing::config());
    let options = TranscribeOptions::new().language("xx");
    let error = engine.transcribe(testing::sample().0, &options).unwrap_err().to_string();
    assert!(error.contains("de, en, es"), "{error}");
}
