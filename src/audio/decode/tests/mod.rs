//! Real files in every form, whole and damaged, from a path and from a pipe.

mod films;

use std::fs;
use std::io::{self, Cursor, Read};
use std::path::PathBuf;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::CODEC_ID_AAC;

use super::codec::PacketDecoder;
use super::*;
use crate::audio::downmix::Downmix;
use crate::audio::testing::{correlation, ffmpeg, read_all, recordings};
use crate::audio::{Reader, energy};
use crate::testing::shared;

const REFERENCE: &str = "pcm16-16k-mono.wav";
const SECONDS: f64 = 2.51;

fn same_speech() -> PathBuf {
    shared("audio-forms/same-speech")
}

/// A pipe that delivers its bytes in small, uneven pieces.
struct Trickle(Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = into.len().min(1 + self.0.position() as usize % 997);
        self.0.read(&mut into[..count])
    }
}

/// The rest of a pipe that has failed.
struct Broken;

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the upload broke off"))
    }
}

fn seekable_and_piped(bytes: &[u8]) -> [Audio; 2] {
    [Audio::bytes(bytes), Audio::reader(Trickle(Cursor::new(bytes.to_vec())))]
}

/// The length of a recording in seconds, and the warning that reading it gives.
fn measure(audio: Audio) -> Result<(f64, Option<String>)> {
    measure_with(audio, "ffmpeg")
}

/// Like [`measure`], on a machine that has no ffmpeg.
fn measure_built_in(audio: Audio) -> Result<(f64, Option<String>)> {
    measure_with(audio, "/absent/ffmpeg")
}

fn measure_with(audio: Audio, ffmpeg: &str) -> Result<(f64, Option<String>)> {
    let mut decoder = AudioDecoder::open_with(audio, ffmpeg)?;
    let mut seconds = 0.0;
    while let (silence, Some(block)) = (decoder.silence_ahead(), decoder.next()?) {
        seconds += silence + block.seconds();
    }
    Ok((seconds, decoder.progress.verdict()?))
}

fn is_input_error(error: &anyhow::Error) -> bool {
    matches!(ErrorKind::of(error), ErrorKind::InvalidInput | ErrorKind::Unsupported)
}

fn refusal(audio: Audio) -> String {
    let error = measure(audio).unwrap_err();
    assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidInput, "{error:#}");
    error.to_string()
}

/// Checks that `bytes` hold the whole sentence, and are read without a warning.
fn assert_same_speech(name: &str, bytes: &[u8], reference: &[f32]) {
    for audio in seekable_and_piped(bytes) {
        let (seconds, warning) = measure(audio).unwrap_or_else(|error| panic!("{name}: {error:#}"));
        assert!((SECONDS - 0.04..SECONDS + 0.12).contains(&seconds), "{name} lasts {seconds} s");
        assert!(warning.is_none(), "{name}: {warning:?}");
    }
    let [seekable, piped] = seekable_and_piped(bytes).map(|audio| read_all(audio).unwrap());
    assert!(seekable == piped, "{name} differs through a pipe");
    let least = match name {
        // These codecs keep the sound more than the waveform, and clipping changes it.
        _ if name.contains("amr") || name.contains("gsm") || name.contains("clipped") => 0.55,
        _ => 0.85,
    };
    // Each half is aligned by itself, because a joined file has a gap in the middle.
    for half in [0..16_000, 24_000..40_000] {
        let delayed = &seekable[half.start..seekable.len().min(half.end + 1600)];
        let likeness = correlation(&reference[half], delayed, 1600);
        assert!(likeness > least, "{name} correlates by {likeness}");
    }
    let level = energy(&seekable) / energy(reference);
    assert!(level > 0.01 || name.contains("quiet"), "{name} has {level} of the energy");
}

/// Symphonia alone misreads or refuses these, which need the module or type beside them:
///
/// - `rf64.wav`, `rifx-big-endian.wav`, `piped-*.wav`, `unfinished-header-zero-length.wav`: `wav`
/// - `mp3-joined-rate-change.mp3`: `frames`
/// - `opus-*`: `codec::Opus`
/// - `amr-nb-8k.amr`, `gsm-8k.wav`: `ffmpeg`
/// - `raw-s16le-16k-mono.pcm`: `pcm`
#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn every_form_gives_the_same_speech() {
    let folder = same_speech();
    let reference = read_all(Audio::file(folder.join(REFERENCE))).unwrap();
    let forms = recordings(&folder);
    assert_eq!(forms.len(), 49);
    for (name, path) in forms {
        if name.starts_with("raw-") {
            assert!(refusal(Audio::file(&path)).contains("raw PCM needs its format"));
            let raw = Audio::file(&path).raw("s16le:16000:1".parse().unwrap());
            assert_eq!(read_all(raw).unwrap(), reference);
            continue;
        }
        assert_same_speech(&name, &fs::read(&path).unwrap(), &reference);
        let needs_ffmpeg = name.starts_with("amr") || name.starts_with("gsm");
        assert_eq!(measure_built_in(Audio::file(&path)).is_err(), needs_ffmpeg, "{name}");
        if let Some(hint) = Reader::open(Audio::file(&path), 16_000).unwrap().duration_hint() {
            assert!((SECONDS / 4.0..SECONDS * 2.0).contains(&hint), "{name} suggests {hint} s");
        }
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn lossless_forms_are_exact_and_gapless_ones_keep_their_length() {
    let folder = same_speech();
    let read = |name: &str| read_all(Audio::file(folder.join(name))).unwrap();
    let reference = read(REFERENCE);
    for name in [
        "aiff.aiff",
        "alac.m4a",
        "caf.caf",
        "flac-piped-unknown-length.flac",
        "float64-16k-extensible.wav",
        "pcm24-16k-plain-header.wav",
        "rf64.wav",
        "rifx-big-endian.wav",
        "stereo-opposite-phase.wav",
        "unfinished-header-zero-length.wav",
    ] {
        assert!(read(name) == reference, "{name}");
    }
    for name in ["mp3-id3-cover-art.mp3", "opus-voice-note.ogg", "opus-chained.ogg", "vorbis.ogg"] {
        let samples = read(name);
        assert!(samples.len().abs_diff(reference.len()) <= 1, "{name}: {}", samples.len());
        let likeness = correlation(&reference, &samples, 0);
        assert!(likeness > 0.9, "{name} correlates by {likeness}");
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn opus_and_aac_agree_with_ffmpeg() {
    let folder = same_speech();
    for name in ["opus-chained.ogg", "opus-live-no-duration.webm", "aac-adts.aac"] {
        let path = folder.join(name);
        let expected = read_all(Audio::bytes(ffmpeg(&path, "-f wav", "-"))).unwrap();
        let likeness = correlation(&expected, &read_all(Audio::file(path)).unwrap(), 0);
        assert!(likeness > 0.99, "{name} correlates by {likeness}");
    }
}

/// `little-endian.mov`, `float.mov` and `alac.mov` need `mp4::read_wave_box`, and the
/// surround files need `rusty_aac`.
#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn forms_made_by_ffmpeg_give_the_same_speech() {
    let folder = same_speech();
    let source = folder.join(REFERENCE);
    let reference = read_all(Audio::file(&source)).unwrap();
    for (options, output) in [
        ("-af pan=5.1|FC=c0 -ar 48000 -c:a aac", "surround.m4a"),
        ("-af pan=7.1|FC=c0 -c:a aac", "surround.aac"),
        ("-af pan=quad|FR=c0 -c:a aac", "program-config.m4a"),
        ("-af pan=5.1|FC=c0 -c:a libopus", "surround.opus"),
        ("-ac 2 -ar 44100 -c:a aac", "aac.mov"),
        ("-ac 2 -ar 48000 -c:a pcm_s16le", "pcm.mov"),
        ("-ar 96000 -c:a pcm_s24be", "pcm24.mov"),
        ("-c:a pcm_s24le", "little-endian.mov"),
        ("-c:a pcm_f32le", "float.mov"),
        ("-c:a alac", "alac.mov"),
        ("-c:a aac", "aac.mkv"),
        ("-c:a flac", "flac.mka"),
        ("-c:a libmp3lame", "mp3.mka"),
        ("-ac 2 -c:a pcm_s24le", "pcm.mka"),
        ("-c:a aac", "aac.3gp"),
        ("-c:a libopus", "opus.webm"),
        ("-c:a libopus", "opus.mp4"),
        ("-c:a libvorbis", "vorbis.webm"),
        ("-c:a flac", "flac.oga"),
        ("-c:a libmp3lame", "mp3.wav"),
        ("-c:a libmp3lame", "mp3.mp4"),
        ("-ar 48000 -c:a mp2 -b:a 128k", "layer2.mp2"),
        ("-ar 8000 -c:a libmp3lame", "8k.mp3"),
        ("-ac 2 -c:a adpcm_ima_wav", "stereo-ima.wav"),
        ("-f wav -rf64 always", "-"),
        ("-f matroska -c:a libopus", "-"),
    ] {
        let name = format!("{options} {output}");
        let bytes = ffmpeg(&source, options, output);
        assert_same_speech(&name, &bytes, &reference);
        assert!(measure_built_in(Audio::bytes(bytes)).is_ok(), "{name} needs ffmpeg");
    }
    let amr = ffmpeg(&folder.join("amr-nb-8k.amr"), "-c copy", "amr.3gp");
    assert_same_speech("amr.3gp", &amr, &reference);
}

/// ffmpeg can't encode HE-AAC, so this is a plain core that is declared to be one.
#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn he_aac_is_played_at_twice_its_core_rate() {
    let folder = same_speech();
    let source = folder.join(REFERENCE);
    let adts = ffmpeg(&source, "-ar 22050 -f adts", "-");
    // Object type 5 over a 22.05 kHz mono core of type 2, extended to 44.1 kHz.
    let setup = Box::new([0x2b, 0x8a, 0x08, 0x00]);
    let mut parameters = AudioCodecParameters::new();
    let mut codec =
        PacketDecoder::new(parameters.for_codec(CODEC_ID_AAC).with_extra_data(setup)).unwrap();
    let (mut rest, mut samples) = (&adts[..], Vec::new());
    while let Ok(header) = rusty_aac::parse_adts(rest) {
        let packet = rest[header.header_len..header.frame_length].to_vec();
        rest = &rest[header.frame_length..];
        let block = codec.decode_bytes(packet, 1024).unwrap();
        assert_eq!((block.rate, block.frames()), (44_100, 2048));
        samples.extend(Downmix::default().mix(&block));
    }
    let decoded = read_all(Audio::samples(samples, 44_100)).unwrap();
    assert!(correlation(&read_all(Audio::file(source)).unwrap(), &decoded, 1600) > 0.95);
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn files_joined_end_to_end_are_read_whole() {
    let folder = same_speech();
    for names in [
        ["mp3-id3-cover-art.mp3", "mp3-id3-cover-art.mp3"],
        ["mp3-id3-cover-art.mp3", "mp3-vbr-no-header.mp3"],
        ["pcm16-44k1-stereo.wav", "mulaw-8k.wav"],
        ["vorbis.ogg", "opus-voice-note.ogg"],
        ["wrong-ext-webm.wav", "opus-live-no-duration.webm"],
    ] {
        let joined = names.map(|name| fs::read(folder.join(name)).unwrap()).concat();
        for audio in seekable_and_piped(&joined) {
            let (seconds, warning) = measure(audio).unwrap();
            assert!((2.0 * SECONDS - 0.001..5.15).contains(&seconds), "{names:?}: {seconds}");
            assert_eq!(warning, None, "{names:?}");
        }
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn the_public_wav_files_read_as_their_table_says() {
    let folder = shared("audio-forms/public");
    let table = fs::read_to_string(folder.join("README.md")).unwrap();
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with("| `")).collect();
    assert_eq!(rows.len(), 38);
    for row in rows {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        let audio = Audio::file(folder.join(cells[1]));
        if cells[2] == "-" || cells[1].contains("inconsistent") {
            assert!(refusal(audio).starts_with("the WAV file is"), "{row}");
            continue;
        }
        let mut decoder =
            AudioDecoder::open(audio).unwrap_or_else(|error| panic!("{row}: {error}"));
        let (mut rate, mut channels, mut frames) = (0, 0, 0);
        while let Some(block) = decoder.next().unwrap() {
            (rate, channels, frames) =
                (block.rate as usize, block.channels, frames + block.frames());
        }
        assert_eq!([rate, channels, frames].map(|n| n.to_string()), cells[2..5], "{row}");
    }
}

/// SciPy's files hold the same ramp at each width. Symphonia has no integers of over 32 bits.
#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn integers_wider_than_32_bits_keep_their_values() {
    let read = |bits: u32| {
        let name = format!("audio-forms/public/scipy/test-8000Hz-le-3ch-5S-{bits}bit.wav");
        AudioDecoder::open(Audio::file(shared(&name))).unwrap().next().unwrap().unwrap().samples
    };
    for bits in [36, 45, 53, 64] {
        let errors =
            std::iter::zip(read(bits), read(24)).map(|(wide, narrow)| (wide - narrow).abs());
        assert!(errors.fold(0.0, f32::max) < 1e-6, "{bits} bits");
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn data_that_a_camera_appends_to_an_mp4_file_is_not_damage() {
    let video = fs::read(same_speech().join("video-h264-aac.mp4")).unwrap();
    let appended = [&video[..], b"the camera's own data"].concat();
    let whole = measure(Audio::bytes(video)).unwrap().0;
    assert_eq!(measure(Audio::bytes(appended)).unwrap(), (whole, None));
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn short_packets_are_joined_into_blocks_that_show_their_phase() {
    let note = Audio::file(same_speech().join("opus-voice-note.ogg"));
    let mut decoder = AudioDecoder::open(note).unwrap();
    assert!(decoder.next().unwrap().unwrap().frames() >= BLOCK_FRAMES);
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

/// A 16-bit WAV file whose header says what it is told to.
fn wav(channels: u16, rate: u32, data_size: u32, data: &[u8]) -> Vec<u8> {
    let fields: [&[u8]; 8] = [
        b"RIFF\xff\xff\xff\xffWAVEfmt \x10\0\0\0\x01\0",
        &channels.to_le_bytes(),
        &rate.to_le_bytes(),
        &[0; 4],
        &channels.wrapping_mul(2).to_le_bytes(),
        b"\x10\0data",
        &data_size.to_le_bytes(),
        data,
    ];
    fields.concat()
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
fn a_chunk_of_odd_size_is_passed_with_or_without_its_padding() {
    for chunk in [&b"note\x01\0\0\0a\0"[..], b"note\x01\0\0\0a"] {
        let file = wav(1, 1000, 2000, &[1; 2000]);
        let file = [&file[..36], chunk, &file[36..]].concat();
        assert_eq!(measure(Audio::bytes(file)).unwrap(), (1.0, None));
    }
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
fn twenty_four_bits_in_four_bytes_are_the_low_ones() {
    let mut file = wav(1, 16_000, 4, &[0, 0, 0xc0, 0]);
    (file[32], file[34]) = (4, 24);
    assert_eq!(read_all(Audio::bytes(file)).unwrap(), [-0.5]);
}

#[test]
fn a_panic_becomes_an_input_error() {
    let error = contain::<()>(|| panic!("in a parser")).unwrap_err();
    assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidInput);
}
