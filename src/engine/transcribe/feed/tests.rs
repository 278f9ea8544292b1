use std::io::Cursor;
use std::sync::Arc;

use crossbeam_utils::sync::Parker;

use super::*;
use crate::audio::{Audio, AudioFormat, Channels, Clip, Encoder};
use crate::options::TranscribeOptions;
use crate::testing::{self, relative_error};
use crate::warning::Warnings;

/// The sample recording, repeated to fill three batches and a part of a fourth.
fn speech() -> Vec<f32> {
    let clip = Clip::decode(testing::sample().0, Channels::First, 30.0).unwrap();
    clip.samples.into_iter().cycle().take(35 * 16_000).collect()
}

fn encoded(format: AudioFormat) -> Vec<u8> {
    let mut encoder = Encoder::new(format, 16_000, None).unwrap();
    [encoder.push(&speech()).unwrap(), encoder.finish().unwrap().tail].concat()
}

/// Each channel's samples.
fn feed(reader: Reader, can_stall: bool, threads: usize) -> Result<Vec<Vec<f32>>> {
    let (parker, mut signals) = (Parker::new(), vec![Vec::new(); reader.signals()]);
    let mut feed =
        Feed::new(reader, can_stall, Pool::with_threads(threads, parker.unparker().clone()))?;
    let mut open = signals.len();
    while open > 0 {
        match feed.poll()? {
            Some(ChannelBlock { channel, samples: Some(more), .. }) => {
                signals[channel].extend(more)
            }
            Some(_) => open -= 1,
            None => parker.park(),
        }
    }
    Ok(signals)
}

fn mono(file: &[u8], can_stall: bool, threads: usize) -> Vec<f32> {
    let reader = Reader::open(Audio::bytes(file), 16_000).unwrap();
    feed(reader, can_stall, threads).unwrap().remove(0)
}

/// The samples from one decoder that hears the whole file.
fn unbatched(audio: Audio) -> Vec<f32> {
    let mut reader = Reader::open(audio, 16_000).unwrap();
    std::iter::from_fn(|| reader.read().unwrap()).flatten().collect()
}

#[test]
fn split_channels_get_a_streams_samples_with_any_number_of_threads() {
    let frames = speech().into_iter().flat_map(|sample| [sample, 0.25 - sample]);
    let file = Vec::from_iter(frames.flat_map(f32::to_le_bytes));
    let channels = |can_stall, threads| {
        let audio = Audio::bytes(&file[..]).raw("f32le:22050:2".parse().unwrap());
        feed(Reader::open_channels(audio, 16_000).unwrap(), can_stall, threads).unwrap()
    };
    let streamed = channels(true, 0);
    assert_eq!(streamed[1].len(), (35 * 16_000 * 16_000_usize).div_ceil(22_050));
    assert!(streamed[0] != streamed[1]);
    for threads in [0, 1, 3] {
        assert!(channels(false, threads) == streamed, "{threads} threads");
    }
}

#[test]
fn mp3_in_batches_has_one_decoders_samples_and_losses() {
    let mut file = encoded(AudioFormat::Mp3);
    assert!(mono(&file, false, 3) == unbatched(Audio::bytes(&file[..])));

    // Side information that is all ones counts more values than a frame has.
    let header: [u8; 3] =
        *file[file.len() / 2..].array_windows().find(|it| **it == file[..3]).unwrap();
    let starts = Vec::from_iter(memchr::memmem::find_iter(&file, &header));
    for start in [100, 500, 800].map(|index| starts[index]) {
        file[start + 4..start + 13].fill(0xff);
    }
    let read = |read: &dyn Fn(Audio) -> Vec<f32>| {
        let warnings = Warnings::default();
        (read(Audio::bytes(&file[..]).reporting_to(&warnings)), format!("{:?}", warnings.to_vec()))
    };
    let whole = read(&unbatched);
    assert!(whole.1.contains("packets were read as silence"), "{}", whole.1);
    for (can_stall, threads) in [(true, 0), (false, 0), (false, 3)] {
        let fed = |audio| feed(Reader::open(audio, 16_000).unwrap(), can_stall, threads);
        assert!(read(&|audio| fed(audio).unwrap().remove(0)) == whole, "{can_stall} {threads}");
    }
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn mp3_is_exact_at_any_bit_rate() {
    for settings in
        ["-ar 44100 -b:a 32k", "-ar 24000 -b:a 8k", "-ar 48000 -q:a 0", "-ar 8000 -q:a 9"]
    {
        let mut ffmpeg = std::process::Command::new("ffmpeg");
        ffmpeg.args(["-t", "25", "-i"]).arg(testing::shared("speech/long-ls-3080.flac"));
        let file = ffmpeg.args(settings.split(' ')).args(["-ac", "2", "-f", "mp3", "-"]).output();
        let file = file.unwrap().stdout;
        assert!(mono(&file, false, 2) == unbatched(Audio::bytes(file)), "{settings}");
    }
}

#[test]
fn opus_in_batches_differs_from_one_decoders_only_by_rounding() {
    let file = encoded(AudioFormat::Opus);
    let (whole, batched) = (unbatched(Audio::bytes(&file[..])), mono(&file, false, 0));
    assert_eq!(batched.len(), speech().len());
    let error = relative_error(&batched, &whole);
    assert!(error < 2e-4, "{error}");
    assert!(mono(&file, false, 3) == batched && mono(&file, true, 0) == batched);
}

#[test]
fn a_file_that_is_not_being_taken_is_read_only_a_few_batches_ahead() {
    let endless = Audio::reader(std::io::repeat(1)).raw("s16le:8000".parse().unwrap());
    let (parker, reader) = (Parker::new(), Reader::open(endless, 16_000).unwrap());
    let pool = Pool::with_threads(2, parker.unparker().clone());
    let Ok(Feed::File(mut pipeline)) = Feed::new(reader, false, pool) else { panic!() };
    pipeline.advance().unwrap();
    while pipeline.reading.running.is_some() || pipeline.mixed.len() < pipeline.batches() {
        assert!(pipeline.batches() <= 4);
        parker.park();
        pipeline.advance().unwrap();
    }
    assert_eq!(pipeline.mixed.len(), 4);
}

#[test]
fn a_failed_read_reaches_the_caller() {
    struct Broken;
    impl std::io::Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            Err(std::io::Error::other("the disk is gone"))
        }
    }
    for (can_stall, threads) in [(true, 0), (false, 0), (false, 2)] {
        let bytes = std::io::Read::chain(Cursor::new(vec![1; 1 << 19]), Broken);
        let reader = Reader::open(Audio::reader(bytes).raw("s16le:8000".parse().unwrap()), 16_000);
        let error = feed(reader.unwrap(), can_stall, threads).unwrap_err();
        assert!(format!("{error:#}").contains("the disk is gone"), "{error:#}");
    }
}

#[test]
fn the_text_is_the_same_when_windows_are_prepared_ahead() {
    // A pause of over half a minute ends a window. The first is short enough to get a lead-in.
    let (speech, pause) = (speech(), vec![0.0; 31 * 16_000]);
    let samples =
        Vec::from_iter((1..=6).flat_map(|seconds| [&speech[..seconds * 16_000], &pause])).concat();
    let mut engine = testing::engine("whisper-tiny", &testing::quick_config());
    let [inline, pooled] = [false, true].map(|uses_pool| {
        Arc::get_mut(&mut engine.0).unwrap().uses_pool = uses_pool;
        let options = TranscribeOptions::new().language("en");
        engine.transcribe(Audio::samples(samples.clone(), 16_000), &options).unwrap().segments
    });
    assert!(inline.len() >= 6, "{inline:?}");
    assert_eq!(pooled, inline);
}
