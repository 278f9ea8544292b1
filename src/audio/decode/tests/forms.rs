//! Whole files in every form give the same audio.

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::CODEC_ID_AAC;

use super::*;
use crate::audio::decode::codec::PacketDecoder;
use crate::audio::downmix::Downmix;
use crate::audio::testing::{correlation, recordings};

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
/// - `opus-*`: `opus`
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
fn a_chunk_of_odd_size_is_passed_with_or_without_its_padding() {
    for chunk in [&b"note\x01\0\0\0a\0"[..], b"note\x01\0\0\0a"] {
        let file = wav(1, 1000, 2000, &[1; 2000]);
        let file = [&file[..36], chunk, &file[36..]].concat();
        assert_eq!(measure(Audio::bytes(file)).unwrap(), (1.0, None));
    }
}

#[test]
fn twenty_four_bits_in_four_bytes_are_the_low_ones() {
    let mut file = wav(1, 16_000, 4, &[0, 0, 0xc0, 0]);
    (file[32], file[34]) = (4, 24);
    assert_eq!(read_all(Audio::bytes(file)).unwrap(), [-0.5]);
}
