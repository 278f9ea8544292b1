//! The library at work, on the bundles and voices that the first release wrote.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use voxlet::{
    Attention, Audio, Config, Decoding, Dtype, Engine, ErrorKind, Provider, Quantize, SpeakOptions,
    Task, TranscribeOptions, Voice, Voices,
};

const SAMPLE: &str = "tests/data/sample.flac";

fn unpack() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.args(["-xzf", "tests/stored_data/65880b9.tar.gz", "-C"]).arg(folder.path());
    assert!(tar.status().unwrap().success());
    folder
}

fn load(release: &TempDir, family: &str, task: Task) -> Engine {
    let mut config = Config::default();
    (config.provider, config.slots, config.max_seq_len) = (vec![Provider::Cpu], Some(2), Some(250));
    Engine::load_for(task, release.path().join(family).to_str().unwrap(), &config).unwrap()
}

/// What the release's command line gave for the same request.
fn answer(name: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("65880b9.json")).unwrap()[name].take()
}

/// `value` equals what the release gave, except that an object may have gained keys.
fn assert_holds(value: &Value, released: &Value) {
    match (value, released) {
        (Value::Object(value), Value::Object(released)) => {
            released.iter().for_each(|(key, part)| assert_holds(&value[key], part));
        }
        (Value::Array(value), Value::Array(released)) if value.len() == released.len() => {
            value.iter().zip(released).for_each(|(value, part)| assert_holds(value, part));
        }
        _ => assert_eq!(value, released),
    }
}

fn greedy() -> Decoding {
    Decoding::new().temperature(0.0).max_new_tokens(12)
}

#[test]
fn a_recording_is_transcribed_from_any_source() {
    let release = unpack();
    let whisper = load(&release, "whisper", Task::Transcribe);
    let plan = whisper.plan();
    assert_eq!((plan.provider(), plan.attention()), (Provider::Cpu, Attention::Efficient));
    assert_eq!((plan.dtype(), plan.quantize()), (Dtype::Fp32, Quantize::Int8));
    assert_eq!((plan.slots(), plan.kv_capacity()), (2, 250));
    assert!(plan.fits() && plan.total_bytes() > 0);

    let (options, expected) =
        (TranscribeOptions::new().decoding(greedy()), answer("transcript of whisper"));
    let sources = [
        Audio::file(SAMPLE),
        Audio::bytes(std::fs::read(SAMPLE).unwrap()),
        Audio::reader(std::fs::File::open(SAMPLE).unwrap()),
    ];
    for audio in sources {
        let transcript = serde_json::to_value(whisper.transcribe(audio, &options).unwrap());
        assert_holds(&transcript.unwrap(), &expected);
    }

    let mut stream = whisper.transcribe_stream(Audio::file(SAMPLE), &options).unwrap();
    assert_eq!(stream.next().unwrap().unwrap().text, expected["segments"][0]["text"]);
    stream.by_ref().for_each(drop);
    assert_eq!(stream.language(), expected["language"].as_str());
    assert_eq!(stream.cut_short(), expected["cut_short"]);

    let raw = Audio::bytes([0; 32_000]).raw("s16le:8000:2".parse().unwrap());
    for silence in [raw, Audio::samples(vec![0.0; 16_000], 16_000)] {
        let transcript = whisper.transcribe(silence, &options).unwrap();
        assert_eq!((transcript.text.as_str(), transcript.duration), ("", 1.0));
    }
    let refused = whisper.speak("Hello.", &SpeakOptions::new()).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::Unsupported);
}

#[test]
fn a_stored_voice_speaks() {
    let release = unpack();
    let voice = Voices::at(release.path().join("voices")).get("Zoë").unwrap();
    let gpa = load(&release, "gpa", Task::Speak);
    let options = SpeakOptions::new().voice(voice).decoding(greedy());
    let speech = gpa.speak("A cab.", &options).unwrap();
    assert_eq!(speech.sample_rate(), 16_000);
    let count: usize = speech.map(|block| block.unwrap().len()).sum();
    assert_eq!(count, answer("speech of gpa as Zoë")["count"]);

    let file = release.path().join("speech.wav");
    gpa.speak("A cab.", &options).unwrap().save(&file).unwrap();
    assert!(std::fs::metadata(file).unwrap().len() > 2 * count as u64);
    let refused = gpa.speak("A cab.", &options.speed(9.0)).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::InvalidInput);
}

#[test]
fn voices_are_added_beside_the_releases() {
    let release = unpack();
    let voices = Voices::at(release.path().join("voices"));
    let voice = Voice::from_file(SAMPLE).unwrap().with_transcript("The quick brown fox");
    assert_eq!(voices.add("ann", &voice, false).unwrap().name(), Some("ann"));
    assert_eq!(voices.add("Zoë", &voice, false).unwrap_err().kind(), ErrorKind::AlreadyExists);
    voices.rename("codes", "bob").unwrap();
    voices.remove("Zoë").unwrap();
    assert_eq!(voices.list().unwrap(), ["ann", "bob"]);
    assert_eq!(voices.get("Zoë").unwrap_err().kind(), ErrorKind::NotFound);
}
