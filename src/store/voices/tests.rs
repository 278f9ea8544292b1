use std::cell::Cell;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

use super::npy::tests::npy;
use super::*;
use crate::store::bundles::bundle::tests::assert_fails;

fn folder() -> (TempDir, Voices) {
    let root = tempfile::tempdir().unwrap();
    let voices = Voices::at(root.path().join("voices"));
    (root, voices)
}

fn spoken(audio: &[u8], text: &str) -> Reference {
    Reference { audio: Some(audio.into()), text: Some(text.into()), imported: None }
}

fn imported(family: &str, rows: usize, values: impl Iterator<Item = i32>) -> Reference {
    let codes = Codes { rows, values: values.collect() };
    Reference { imported: Some((family.into(), codes)), ..Reference::default() }
}

fn voice(audio: &[u8]) -> Voice {
    Voice::from_references(vec![spoken(audio, "Hello.")])
}

fn write(root: &TempDir, path: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = root.path().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

fn counting(shape: &[usize]) -> Vec<u8> {
    npy("<i8", false, shape, &(0..).take(shape.iter().product()).collect::<Vec<_>>())
}

#[test]
fn version_1_stays_readable() {
    let voices = Voices::at(concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/voices/fixtures"));
    let voice = voices.get("version-1").unwrap();
    let [recording, codes] = voice.references() else { panic!("{voice:?}") };
    assert_eq!(recording.text.as_deref(), Some("Grüße, 世界."));
    let mut wav = hound::WavReader::new(recording.audio.as_deref().unwrap()).unwrap();
    assert_eq!(wav.samples().collect::<Result<Vec<i16>, _>>().unwrap(), [0, 1000, 0, -1000]);
    assert_eq!(*codes, imported("gpa", 1, 0..32));
}

#[test]
fn add_overwrite_rename_and_remove() {
    let (root, voices) = folder();
    let file = write(&root, "me.wav", "first");
    let first = Voice::from_file(file).unwrap().with_transcript("Hello.");
    assert_eq!(voices.add("Ann", &first, false).unwrap().name(), Some("Ann"));
    assert_eq!(
        voices.add("Ann", &voice(b"x"), false).unwrap_err().kind(),
        ErrorKind::AlreadyExists
    );
    assert_eq!(voices.get("Ann").unwrap().references(), [spoken(b"first", "Hello.")]);
    assert_fails(voices.get("anne"), "the nearest: Ann");

    voices.add("Ann", &voice(b"second"), true).unwrap();
    voices.add("Bo", &first, false).unwrap();
    assert_eq!(voices.rename("Ann", "Bo").unwrap_err().kind(), ErrorKind::AlreadyExists);
    voices.rename("Ann", "Cy").unwrap();
    voices.remove("Bo").unwrap();
    assert_eq!(voices.remove("Bo").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(voices.list().unwrap(), ["Cy"]);
    assert_eq!(voices.get("Cy").unwrap().references(), [spoken(b"second", "Hello.")]);
    assert_fails(voices.add("Di", &Voice::from_references(vec![]), false), "needs a recording");
}

#[test]
fn no_voice_gets_a_built_in_name_but_one_that_has_it_opens() {
    let (root, voices) = folder();
    voices.add("Ann", &voice(b"a"), false).unwrap();
    for name in ["default", " alloy ", "piper-ljspeech"] {
        assert_fails(voices.add(name, &voice(b"b"), true), "built-in");
        assert_fails(voices.rename("Ann", name), "built-in");
        assert_fails(voices.import(voices.file("Ann"), Some(name), None, true), "built-in");
        let codes = write(&root, &format!("{name}.npy"), counting(&[32]));
        assert_fails(voices.import(codes, None, None, true), "built-in");
    }
    fs::rename(voices.file("Ann"), voices.file("nova")).unwrap();
    assert_eq!(voices.get("nova").unwrap().references(), voice(b"a").references());
    voices.rename("nova", "Nova").unwrap();
    assert_eq!(voices.list().unwrap(), ["Nova"]);
}

#[test]
fn a_name_is_never_a_path() {
    let (root, voices) = folder();
    let outside =
        write(&root, "out.voice", format::encode_voice(voice(b"x").references()).unwrap());
    for name in ["小明", "Zoë's 2nd: best?", "a..b", "-rf", "🎙", &"n".repeat(MAX_NAME_BYTES)]
    {
        voices.add(name, &voice(name.as_bytes()), false).unwrap();
        assert_eq!(voices.get(name).unwrap().references(), [spoken(name.as_bytes(), "Hello.")]);
    }
    assert_eq!(voices.get("Zoe\u{308}'s 2nd: best?").unwrap().name(), Some("Zoë's 2nd: best?"));

    let absolute = outside.with_extension("");
    let long = "é".repeat(125);
    for name in ["", " ", "..", "../out", absolute.to_str().unwrap(), "a\\b", "a\0", "a\nb", &long]
    {
        assert_eq!(
            voices.add(name, &voice(b"x"), true).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        assert_eq!(voices.rename("小明", name).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(voices.get(name).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(voices.remove(name).unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(disk::entries(root.path()).collect::<Vec<_>>(), [outside, voices.dir]);
}

#[test]
fn any_damage_is_noticed_and_hides_no_other_voice() {
    let (_root, voices) = folder();
    for name in ["bad", "good"] {
        voices.add(name, &voice(b"audio"), false).unwrap();
    }
    let mut bytes = fs::read(voices.file("bad")).unwrap();
    for at in 0..bytes.len() {
        assert!(format::decode_voice(&bytes[..at]).is_err());
        bytes[at] ^= 1;
        assert!(format::decode_voice(&bytes).is_err());
        bytes[at] ^= 1;
    }
    fs::write(voices.file("bad"), &bytes[..30]).unwrap();
    assert_fails(voices.get("bad"), "damaged");
    assert_eq!(voices.list().unwrap(), ["bad", "good"]);
    voices.remove("bad").unwrap();

    bytes[8] = 2;
    assert_fails(format::decode_voice(&bytes), "format 2, from a newer voxlet");
}

#[test]
fn a_mangled_header_with_a_right_checksum_is_refused_or_usable() {
    let references = [spoken(b"audio", "Hi."), imported("fish", 10, 0..20)];
    let whole = format::encode_voice(&references).unwrap();
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut bytes = whole[..whole.len() - 4].to_vec();
        let (at, any) = (rng.random_range(8..bytes.len()), rng.random());
        bytes[at] = [any, rng.random_range(b'0'..=b'9')][rng.random_range(0..2)];
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let Ok(references) = format::decode_voice(&bytes) else { continue };
        for (_, codes) in references.iter().filter_map(|reference| reference.imported.as_ref()) {
            assert_eq!(codes.values.len() % codes.rows, 0);
        }
        accepted += 1;
    }
    assert!((100..2900).contains(&accepted), "{accepted}");
}

#[test]
fn a_transcript_is_unicode_unless_its_encoding_is_given() {
    let (root, voices) = folder();
    let (audio, text) = (write(&root, "ann.wav", b"audio"), "Le garçon a déjà mangé.");
    let stored = || voices.get("ann").unwrap().references()[0].text.clone().unwrap();
    write(&root, "ann.lab", encoding_rs::WINDOWS_1252.encode(text).0);
    assert_fails(voices.import(&audio, None, None, false), "line 1 is not valid UTF-8");
    voices.import_encoded(&audio, None, None, false, "latin1".parse().unwrap()).unwrap();
    assert_eq!(stored(), text);
    let utf16 = Vec::from_iter("\u{feff}Déjà".encode_utf16().flat_map(u16::to_le_bytes));
    write(&root, "ann.lab", utf16);
    voices.import(&audio, None, None, true).unwrap();
    assert_eq!(stored(), "Déjà");
}

#[test]
fn racing_writers_have_one_winner_and_readers_see_whole_voices() {
    let (_root, voices) = folder();
    let race = |id: u8| {
        let mine = voice(&[id; 50_000]);
        let won = voices.add("shared", &mine, false).is_ok();
        for _ in 0..5 {
            voices.add("shared", &mine, true).unwrap();
            let audio = voices.get("shared").unwrap().references()[0].audio.clone().unwrap();
            assert_eq!(*audio, [audio[0]; 50_000]);
        }
        won
    };
    let winners = std::thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|id| scope.spawn(move || race(id)));
        threads.into_iter().map(|thread| usize::from(thread.join().unwrap())).sum::<usize>()
    });
    assert_eq!(winners, 1);
}

#[test]
fn audio_is_encoded_once_for_each_model() {
    let (_root, voices) = folder();
    let runs = Cell::new(0);
    // The code that stands for the audio's length, and the number of encodings so far.
    let encoded = |voice: &Voice, model: &str| {
        let codes = voice.codes(0, "gpa", model, |audio| {
            runs.set(runs.get() + 1);
            Ok(Codes { rows: 1, values: vec![audio.len() as i32] })
        });
        (codes.unwrap().values[0], runs.get())
    };
    let stored = || voices.get("v").unwrap();

    let loose = voice(b"abc");
    assert_eq!([encoded(&loose, "a"), encoded(&loose.clone(), "a")], [(3, 1), (3, 1)]);
    let old = voices.add("v", &loose, false).unwrap();
    assert_eq!([encoded(&stored(), "a"), encoded(&stored(), "a")], [(3, 2), (3, 2)]);
    assert_eq!(encoded(&stored(), "b"), (3, 3));

    disk::entries(&voices.cache("v")).for_each(|file| fs::write(file, "torn").unwrap());
    assert_eq!([encoded(&stored(), "a"), encoded(&stored(), "a")], [(3, 4), (3, 4)]);

    voices.add("v", &voice(b"longer"), true).unwrap();
    assert_eq!([encoded(&old, "a"), encoded(&stored(), "a")], [(3, 5), (6, 6)]);

    voices.remove("v").unwrap();
    assert_eq!(encoded(&old, "c"), (3, 7));
    assert_eq!(disk::files(&voices.dir), [voices.dir.join(".lock")]);

    fs::remove_dir(voices.dir.join(CACHE)).unwrap();
    fs::write(voices.dir.join(CACHE), "in the way").unwrap();
    assert_eq!(encoded(&voices.add("v", &loose, false).unwrap(), "a"), (3, 8));
}

#[test]
fn imported_codes_serve_their_own_family_only() {
    let voice = Voice::from_references(vec![imported("gpa", 1, 0..32)]);
    let codes = |index, family| voice.codes(index, family, "model", |_| unreachable!());
    assert_eq!(codes(0, "gpa").unwrap().values[31], 31);
    assert_fails(codes(0, "fish"), "only codes for gpa models");
    assert_fails(codes(1, "gpa"), "no recording");
}

#[test]
fn imports_gpa_files_folders_and_registries() {
    let (root, voices) = folder();
    let tokens = write(&root, "gpa/items/id1/global_tokens.npy", counting(&[1, 1, 32]));
    write(&root, "gpa/items/id1/meta.json", r#"{"name": "旁白", "voice_id": "id1"}"#);
    write(&root, "gpa/items/id2/global_tokens.npy", counting(&[32]));
    let registry = write(&root, "gpa/registry.json", "{}");

    assert_eq!(voices.import(&tokens, None, None, false).unwrap(), ["旁白"]);
    assert_eq!(voices.get("旁白").unwrap().references(), [imported("gpa", 1, 0..32)]);
    assert_fails(voices.import(&registry, None, None, false), "already a voice");
    assert_eq!(voices.list().unwrap(), ["旁白"]);
    assert_fails(voices.import(&registry, Some("one"), None, false), "holds 2 voices");
    assert_eq!(voices.import(root.path().join("gpa"), None, None, true).unwrap(), ["id2", "旁白"]);
    assert_eq!(voices.import(tokens.parent().unwrap(), Some("n"), None, false).unwrap(), ["n"]);
    assert_eq!(voices.import(voices.file("n"), Some("copy"), None, false).unwrap(), ["copy"]);

    write(&root, "gpa/items/id1/meta.json", r#"{"name": "default"}"#);
    assert_eq!(voices.import(&registry, None, None, true).unwrap(), ["default", "id2"]);
    write(&root, "gpa/items/id1/meta.json", r#"{"name": "../up"}"#);
    assert_fails(voices.import(&registry, None, None, true), "under another name");
}

#[test]
fn imports_fish_references_and_codes() {
    let (root, voices) = folder();
    for (file, content) in [
        ("ann/b.MP3", "B"),
        ("ann/b.lab", "\u{feff}Second.\r\n"),
        ("ann/a.wav", "A"),
        ("ann/a.lab", "First."),
        ("ann/untranscribed.wav", "U"),
        ("bo/takes/c.flac", "C"),
        ("bo/takes/c.lab", "Third."),
    ] {
        write(&root, &format!("references/{file}"), content);
    }
    let references = root.path().join("references");
    assert_eq!(voices.import(&references, None, None, false).unwrap(), ["ann", "bo"]);
    let ann = [spoken(b"A", "First."), spoken(b"B", "Second.")];
    assert_eq!(voices.get("ann").unwrap().references(), ann);
    assert_eq!(voices.import(references.join("bo"), None, None, true).unwrap(), ["bo"]);
    assert_fails(voices.import(references.join("ann"), None, Some("x"), true), "2 recordings");

    let codes = write(&root, "fake.npy", counting(&[10, 3]));
    assert_eq!(voices.import(codes, None, Some("Hi."), false).unwrap(), ["fake"]);
    let expected = Reference { text: Some("Hi.".into()), ..imported("fish", 10, 0..30) };
    assert_eq!(voices.get("fake").unwrap().references(), [expected]);
}

#[test]
fn bad_imports_name_the_cause() {
    let (root, voices) = folder();
    let import = |file, bytes: &[u8]| voices.import(write(&root, file, bytes), None, None, false);
    assert_fails(import("a.npy", &counting(&[3, 10])), "shape [3, 10]");
    assert_fails(import("a.npy", &counting(&[10, 0])), "shape [10, 0]");
    assert_fails(import("a.npy", &counting(&[10, 410])), "holds 4096");
    assert_fails(import("a.npy", b""), "is empty");
    assert_fails(import("a.wav", b"RIFF"), "voxlet voices add");
    assert_fails(voices.import(root.path().join("none"), None, None, false), "no file or folder");
    assert!(!voices.dir.exists());
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn reads_tokens_written_by_numpy() {
    let file = "conformance/gpa-v1.5/reference_global_tokens.npy";
    let file = crate::testing::shared(file);
    let bytes = fs::read(&file).unwrap();
    let (values, _) = bytes[bytes.len() - 32 * 8..].as_chunks();
    let expected = values.iter().map(|value| i64::from_le_bytes(*value) as i32);
    assert_eq!(Voice::from_npy(file).unwrap().references(), [imported("gpa", 1, expected)]);
}
