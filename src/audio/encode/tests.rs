//! Every format against ffmpeg as an independent decoder.

use std::fs;
use std::path::Path;

use super::AudioFormat::{Alaw, Flac, Mp3, Opus, Pcm, Ulaw, Wav};
use super::*;
use crate::audio::testing::{correlation, ffmpeg, noise, read_all, tone};
use crate::audio::{Audio, Channels, Clip, energy, resample};
use crate::testing::{relative_error, shared};

fn decode_with_ffmpeg(path: &Path) -> Clip {
    let wav = ffmpeg(path, "-c:a pcm_f32le -f wav", "-");
    Clip::decode(Audio::bytes(wav), Channels::Average, 60.0).unwrap()
}

fn write_file(path: &Path, format: AudioFormat, samples: &[f32], from: u32, to: Option<u32>) {
    let mut file = AudioFile::create(path, format, from, to).unwrap();
    samples.chunks(3001).for_each(|piece| file.write(piece).unwrap());
    file.finish().unwrap();
}

#[test]
fn lossless_formats_return_the_same_samples() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    for (length, rate) in [(1, 8000), (1024, 44_101), (1030, 96_000), (10_000, 22_050)] {
        let on_grid = |sample: f32| f32::from(quantize(2.1 * sample)) / 32768.0;
        let samples: Vec<f32> = noise(1, length).into_iter().map(on_grid).collect();
        for format in [Wav, Flac] {
            write_file(&path, format, &samples, rate, None);
            if format == Wav {
                assert_eq!(hound::WavReader::open(&path).unwrap().len() as usize, length);
            }
            let ours = Clip::decode(Audio::file(&path), Channels::Average, 60.0).unwrap();
            for clip in [decode_with_ffmpeg(&path), ours] {
                assert!(clip.rate == rate && clip.samples == samples, "{format}, {length}");
            }
        }
    }
}

#[test]
fn raw_pcm_is_rounded_and_clipped() {
    let bytes = Encoder::new(Pcm, 8000, None).unwrap().push(&[0.6 / 32768.0, 1.0, -7.0]).unwrap();
    assert_eq!(bytes, [1, i16::MAX, i16::MIN].map(i16::to_le_bytes).concat());
}

#[test]
fn telephone_formats_are_at_8_khz_and_keep_loud_and_soft_sound() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    for (format, raw) in [(Ulaw, "mulaw:8000"), (Alaw, "alaw:8000")] {
        for gain in [1.0, 0.1] {
            let sound = Vec::from_iter(tone(440.0, 22_050, 22_050).iter().map(|it| gain * it));
            write_file(&path, format, &sound, 22_050, None);
            let audio = Audio::file(&path).raw(raw.parse().unwrap());
            let Clip { samples, .. } = Clip::decode(audio, Channels::Average, 60.0).unwrap();
            assert_eq!(samples.len(), 8000, "{format}");
            // G.711 has 16 steps to an octave, so at any level a sample is off by up to 1/32.
            let error = relative_error(&samples, &resample(&sound, 22_050, 8000).unwrap());
            assert!(error < 0.032, "{format} at {gain}: {error}");
        }
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn speech_keeps_its_length_level_and_waveform() {
    let source = shared("audio-forms/same-speech/pcm16-16k-mono.wav");
    let speech = read_all(Audio::file(source)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    // An Opus decoder always gives 48 kHz.
    for (format, from, asked, decoded_rate) in [
        (Wav, 22_050, Some(24_000), 24_000),
        (Flac, 44_100, Some(16_000), 16_000),
        (Mp3, 16_000, None, 16_000),
        (Mp3, 20_000, None, 22_050),
        (Mp3, 44_100, None, 44_100),
        (Mp3, 16_000, Some(48_000), 48_000),
        (Opus, 16_000, None, 48_000),
        (Opus, 22_050, None, 48_000),
        (Opus, 44_100, None, 48_000),
    ] {
        let case = format!("{format} from {from} Hz");
        write_file(&path, format, &resample(&speech, 16_000, from).unwrap(), from, asked);
        let clip = decode_with_ffmpeg(&path);
        assert_eq!(clip.rate, decoded_rate, "{case}");
        let by_ffmpeg = resample(&clip.samples, clip.rate, 16_000).unwrap();
        for decoded in [by_ffmpeg, read_all(Audio::file(&path)).unwrap()] {
            assert!(decoded.len().abs_diff(speech.len()) <= 3, "{case}: {}", decoded.len());
            let (likeness, level) =
                (correlation(&speech, &decoded, 0), energy(&decoded) / energy(&speech));
            assert!(likeness > 0.98 && (0.9..1.1).contains(&level), "{case}: {likeness}, {level}");
        }
    }
}

#[test]
fn a_stream_of_unknown_length_plays_as_it_arrives() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    for format in [Wav, Flac, Mp3, Opus] {
        let mut encoder = Encoder::new(format, 44_100, None).unwrap();
        let mut bytes = Vec::new();
        let seconds_in = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            let clip = decode_with_ffmpeg(&path);
            let ours = read_all(Audio::file(&path)).unwrap().len() as f64 / 16_000.0;
            let seconds = clip.samples.len() as f64 / f64::from(clip.rate);
            assert!((ours - seconds).abs() < 0.03, "{format}: {ours} s against {seconds} s");
            seconds
        };
        for piece in tone(440.0, 44_100, 44_100).chunks(11_025) {
            bytes.extend(encoder.push(piece).unwrap());
        }
        let early = seconds_in(&bytes);
        assert!(early > 0.92, "{format} holds back {} s", 1.0 - early);
        bytes.extend(encoder.finish().unwrap().tail);
        let whole = seconds_in(&bytes);
        assert!((0.999..1.06).contains(&whole), "{format} lasts {whole} s");
    }
}

#[test]
fn no_samples_make_a_valid_empty_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    for format in [Wav, Mp3, Opus] {
        write_file(&path, format, &[], 22_050, None);
        let samples = read_all(Audio::file(&path)).unwrap_or_else(|e| panic!("{format}: {e}"));
        assert_eq!(samples, [0.0; 0], "{format}");
    }
    write_file(&path, Flac, &[], 22_050, None);
    assert_eq!(fs::read(&path).unwrap().len(), 42, "the header and no frame");
}

#[test]
fn impossible_rates_and_samples_are_refused() {
    for (format, rate) in [(Mp3, 96_000), (Opus, 44_100), (Flac, 192_000), (Wav, 0), (Pcm, 1 << 20)]
    {
        let error = Encoder::new(format, 16_000, Some(rate)).err().unwrap();
        assert_eq!(crate::ErrorKind::of(&error), crate::ErrorKind::InvalidInput);
        assert!(error.to_string().contains(&format!(" {rate} Hz")), "{error}");
    }
    let error = Encoder::new(Wav, 16_000, None).unwrap().push(&[f32::NAN]).unwrap_err();
    assert!(error.to_string().contains("NaN"));
}

#[test]
fn formats_are_named_in_any_case() {
    for format in [Wav, Flac, Mp3, Opus, Pcm, Ulaw, Alaw] {
        assert_eq!(format.to_string().to_uppercase().parse::<AudioFormat>().unwrap(), format);
    }
    assert_eq!(AudioFormat::from_extension("ogg"), Some(Opus));
    assert!("aac".parse::<AudioFormat>().unwrap_err().to_string().contains("wav, flac, mp3"));
}
