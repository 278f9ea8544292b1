//! Damaged files, and what is not audio, give a warning or an error that names the cause.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

fn is_input_error(error: &anyhow::Error) -> bool {
    matches!(ErrorKind::of(error), ErrorKind::InvalidInput | ErrorKind::Unsupported)
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn what_is_not_audio_is_refused_with_its_cause() {
    let folder = shared("audio-forms/no-speech");
    for (name, cause) in [
        ("zero-bytes.wav", "the file is empty"),
        ("error-page.mp3", "this is not audio"),
        ("cut-off-upload.m4a", "file is incomplete"),
        ("video-without-audio.mp4", "has no audio track"),
    ] {
        for audio in seekable_and_piped(&fs::read(folder.join(name)).unwrap()) {
            let error = refusal(audio);
            assert!(error.contains(cause), "{name}: {error}");
        }
    }
    assert_eq!(measure(Audio::file(folder.join("header-only.wav"))).unwrap(), (0.0, None));
    assert!(refusal(Audio::file(&folder)).contains("is a folder"));
    assert!(refusal(Audio::file(folder.join("absent.wav"))).contains("absent.wav"));
}

#[test]
fn the_limits_are_enforced_on_the_header_alone() {
    for (channels, rate, cause) in
        [(0, 8000, "0 channels"), (65, 8000, "65 channels"), (1, 999, "999 Hz"), (1, 384_001, "Hz")]
    {
        let endless = Cursor::new(wav(channels, rate, u32::MAX, &[])).chain(io::repeat(0));
        assert!(refusal(Audio::reader(endless)).contains(cause));
    }
    assert_eq!(measure(Audio::bytes(wav(64, 384_000, 0, &[0; 128 * 384]))).unwrap().0, 0.001);
}

#[test]
fn a_wrong_wav_size_loses_nothing_and_warns() {
    let read = |size, data: &[u8]| measure(Audio::bytes(wav(1, 1000, size, data))).unwrap();
    let (seconds, warning) = read(4_000_000_000, &[1; 2000]);
    assert!(seconds == 1.0 && warning.unwrap().contains("incomplete: only 1.00 s"));
    let (seconds, warning) = read(1000, &[1; 2000]);
    assert!(seconds == 1.0 && warning.unwrap().contains("longer than its header"));
    assert_eq!(read(2000, &[&[1; 2000][..], b"LIST\x04\0\0\0INFO"].concat()), (1.0, None));
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn a_failing_pipe_is_not_an_ending() {
    let folder = same_speech();
    for name in [REFERENCE, "aac-adts.aac", "flac-16k.flac", "opus-live-no-duration.webm"] {
        let start = fs::File::open(folder.join(name)).unwrap().take(20_000);
        let error = measure(Audio::reader(start.chain(Broken))).unwrap_err();
        assert!(format!("{error:#}").contains("the upload broke off"), "{name}: {error:#}");
    }
}

/// One form for each path through the decoders.
fn specimens(folder: &Path) -> Vec<(&'static str, Vec<u8>)> {
    let names = [
        "aac-adts.aac",
        "aac-fragmented.mp4",
        "aac-index-at-end.m4a",
        "adpcm-ima.wav",
        "adpcm-ms.wav",
        "aiff.aiff",
        "alac.m4a",
        "caf.caf",
        "flac-16k.flac",
        "mp3-id3-cover-art.mp3",
        "mp3-vbr-no-header.mp3",
        "mulaw-8k.wav",
        "opus-chained.ogg",
        "opus-voice-note.ogg",
        "rf64.wav",
        "vorbis.ogg",
    ];
    let mut files: Vec<_> = names.map(|name| (name, fs::read(folder.join(name)).unwrap())).into();
    files.push(("opus.webm", ffmpeg(&folder.join("opus-voice-note.ogg"), "-c copy", "opus.webm")));
    files
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn truncation_and_holes_never_shorten_audio_silently() {
    let folder = same_speech();
    let mut rng = ChaCha8Rng::seed_from_u64(11);
    for (name, bytes) in specimens(&folder) {
        for round in 0..6 {
            let at = rng.random_range(bytes.len() / 4..bytes.len() * 3 / 4);
            let mut damaged = bytes.clone();
            if round % 2 == 0 {
                damaged.truncate(at);
            } else {
                damaged[at..at + bytes.len() / 10].fill(0);
            }
            for audio in seekable_and_piped(&damaged) {
                if let Ok((seconds, None)) = measure(audio) {
                    assert!(seconds > SECONDS - 0.02, "{name}, round {round} at {at}: {seconds} s");
                }
            }
        }
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn damage_that_symphonia_passes_over_is_reported() {
    let damaged = |name: &str, marker: &[u8], nth: usize, damage: fn(&mut Vec<u8>, usize)| {
        let mut bytes = fs::read(same_speech().join(name)).unwrap();
        let at = memchr::memmem::find_iter(&bytes, marker).nth(nth).unwrap();
        damage(&mut bytes, at);
        seekable_and_piped(&bytes).map(|audio| measure(audio).unwrap().1.expect(name)).concat()
    };
    let cut = |bytes: &mut Vec<u8>, at| bytes.truncate(at + 2);
    assert!(damaged("opus-chained.ogg", b"OpusTags", 1, cut).contains("only 1.25 s"));
    assert!(damaged("aac-fragmented.mp4", b"moof", 1, cut).contains("incomplete"));
    let bad_page = |bytes: &mut Vec<u8>, at: usize| bytes[at + 200] ^= 1;
    assert!(damaged("opus-voice-note.ogg", b"OggS", 3, bad_page).contains("incomplete"));
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn mutated_files_give_bounded_audio_or_an_input_error() {
    let folder = same_speech();
    let mut rng = ChaCha8Rng::seed_from_u64(12);
    for (name, bytes) in specimens(&folder) {
        // Parsers written here must not need `contain`.
        let ours = [".wav", ".mp3", ".aac", ".webm"].iter().any(|suffix| name.ends_with(suffix));
        for round in 0..24 {
            let mut mutated = bytes.clone();
            for _ in 0..rng.random_range(1..6) {
                let span = [64, 1024, bytes.len()][round % 3];
                let at = rng.random_range(0..span - 4);
                let at = if round % 4 == 3 { bytes.len() - 4 - at } else { at };
                let value = [0, 0x7f, 0xff, rng.random()][rng.random_range(0..4)];
                mutated[at..at + rng.random_range(1..=4)].fill(value);
            }
            match measure_built_in(Audio::bytes(mutated)) {
                Ok((seconds, _)) => assert!(seconds < 120.0, "{name}, round {round}: {seconds} s"),
                Err(error) => {
                    let case = format!("{name}, round {round}: {error:#}");
                    assert!(is_input_error(&error), "{case}");
                    assert!(!(ours && case.contains("gave up")), "{case}");
                }
            }
        }
    }
}

/// Every field of the headers that are parsed here gets extreme values, and every prefix is read.
#[test]
fn the_parsers_written_here_never_panic() {
    let mut rng = ChaCha8Rng::seed_from_u64(13);
    let mp3 = [&b"\xff\xf3\x18\xc0"[..], &[0; 32]].concat();
    let adts = b"\xff\xf1\x60\x40\x01\x7f\xfc\x01\x18\x20\x07";
    let tags =
        b"ID3\x03\0\0\0\0\0\x02\0\0APETAGEX\xd0\x07\0\0\0\0\0\0\0\0\0\0\0\0\0\x20\0\0\0\0\0\0\0\0";
    let mut files = vec![[&tags[..], &mp3.repeat(5)].concat(), adts.repeat(5)];
    for (tag, block_size) in [(1, 2), (1, 6), (2, 16), (3, 4), (7, 1), (0x11, 16)] {
        let mut file = wav(1, 8000, 48, &[0; 48]);
        (file[20], file[32], file[34]) = (tag, block_size, 8);
        files.push(file.repeat(2));
    }
    for file in files {
        assert!(measure(Audio::bytes(&file[..])).unwrap().0 > 0.0, "{file:?}");
        let prefixes = (0..file.len()).map(|length| file[..length].to_vec());
        let mutants = (0..400).map(|_| {
            let mut bytes = file.clone();
            for _ in 0..rng.random_range(1..4) {
                let value = [0, 1, 0x7f, 0xff, rng.random()][rng.random_range(0..5)];
                bytes[rng.random_range(0..file.len())] = value;
            }
            bytes
        });
        for bytes in prefixes.chain(mutants) {
            match measure_built_in(Audio::bytes(&bytes[..])) {
                Ok((seconds, _)) => assert!(seconds < 5.0, "{seconds} s from {bytes:?}"),
                Err(error) => {
                    assert!(is_input_error(&error), "{bytes:?}");
                    assert!(!error.to_string().contains("gave up"), "{bytes:?}");
                }
            }
        }
    }
}

#[test]
fn a_panic_becomes_an_input_error() {
    let error = contain::<()>(|| panic!("in a parser")).unwrap_err();
    assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidInput);
}
