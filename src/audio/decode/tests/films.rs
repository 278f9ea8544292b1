//! Files with several tracks and a clock: what is heard, and when.

use super::*;
use crate::audio::testing::{correlation, noise};

/// After the helper's own, the inputs are a picture for 16 s and a tone for 2 s.
const INPUTS: &str = "-f lavfi -i color=s=32x32:r=10:d=16 -f lavfi -i sine=r=48000:d=2";
const PICTURE: &str = "-map 1 -c:v mpeg2video";

fn make(options: &str, name: &str) -> Vec<u8> {
    ffmpeg(Path::new("tests/data/sample.flac"), &format!("{INPUTS} {options}"), name)
}

/// The start and end of each sound, in seconds. Pauses under `pause` seconds are part of it.
fn sounds(audio: Audio, pause: f64) -> Vec<[f64; 2]> {
    let mut sounds: Vec<[f64; 2]> = Vec::new();
    let samples = read_all(audio).unwrap();
    for (index, _) in samples.iter().enumerate().filter(|(_, sample)| sample.abs() > 0.02) {
        let time = index as f64 / 16_000.0;
        match sounds.last_mut() {
            Some([_, end]) if time - *end < pause => *end = time,
            _ => sounds.push([time, time]),
        }
    }
    sounds
}

#[track_caller]
fn assert_sounds(name: &str, audio: Audio, expected: &[[f64; 2]]) {
    let found = sounds(audio, 0.3);
    let mut times = std::iter::zip(found.as_flattened(), expected.as_flattened());
    let agrees = found.len() == expected.len() && times.all(|(a, b)| (a - b).abs() < 0.12);
    assert!(agrees, "{name} sounds at {found:?}, not at {expected:?}");
}

#[test]
fn an_offset_and_a_gap_are_played_as_silence() {
    // The gap is longer than the 10 s that ffmpeg takes for a break in a broadcast's clock.
    let late = "-map 2 -af asetpts=PTS+(2+11*gte(T\\,1))/TB";
    for (options, name, is_built_in) in [
        ("-c:a aac", "film.mp4", true),
        ("-c:a aac -movflags frag_keyframe+delay_moov", "fragments.mp4", true),
        ("-c:a libopus", "film.mkv", true),
        ("-c:a aac -output_ts_offset 36000", "clock.mkv", true),
        ("-c:a eac3", "dolby.mkv", false),
        ("-c:a ac3", "dolby.mp4", false),
        ("-c:a mp2", "broadcast.ts", false),
        ("-c:a ac3 -output_ts_offset 95437", "wrapping.m2ts", false),
    ] {
        let film = make(&format!("{PICTURE} {late} {options}"), name);
        assert_eq!(measure_built_in(Audio::bytes(&film[..])).is_ok(), is_built_in, "{name}");
        for audio in seekable_and_piped(&film) {
            assert_sounds(name, audio, &[[2.0, 3.0], [14.0, 15.0]]);
        }
        let warning = measure(Audio::bytes(film)).unwrap().1.unwrap();
        assert!(warning.contains("s of audio are missing inside the file"), "{name}: {warning}");
    }
}

#[test]
fn sound_alone_keeps_its_offset_unless_that_is_a_broadcasts_clock() {
    for (codec, name, start) in
        [("aac", "a.m4a", 3.0), ("flac", "a.mka", 3.0), ("ac3", "a.mka", 3.0), ("mp2", "a.ts", 0.0)]
    {
        let file = make(&format!("-map 2 -c:a {codec} -output_ts_offset 3"), name);
        assert_sounds(name, Audio::bytes(&file[..]), &[[start, start + 2.0]]);
        assert_eq!(measure(Audio::bytes(file)).unwrap().1, None, "{codec} in {name}");
    }
}

#[test]
fn what_an_edit_list_cuts_off_is_not_heard() {
    let cut = make("-map 2 -c:a aac -output_ts_offset -1.5", "cut.m4a");
    assert_sounds("cut.m4a", Audio::bytes(&cut[..]), &[[0.0, 0.5]]);
    assert_eq!(measure(Audio::bytes(cut)).unwrap().1, None);
}

#[test]
fn a_jump_of_days_is_closed_with_a_warning() {
    for (jump, codec) in [("1", "flac"), ("gte(T\\,1)", "flac"), ("gte(T\\,1)", "ac3")] {
        let options = format!("-map 2 -af asetpts=PTS+1000000*{jump}/TB -c:a {codec}");
        let (seconds, warning) = measure(Audio::bytes(make(&options, "jump.mka"))).unwrap();
        assert!((seconds - 2.0).abs() < 0.1, "{options}: {seconds} s");
        assert!(warning.unwrap().contains("too far to follow"), "{options}");
    }
}

#[test]
fn the_default_track_is_read_unless_another_is_asked_for() {
    // Track N has the tone from N seconds, and the second is the default.
    let tracks = "-map 2 -map 2 -map 2 -filter:a:0 adelay=1s -filter:a:1 adelay=2s \
                  -filter:a:2 adelay=3s:all=1 -disposition:a:0 0 -disposition:a:1 default";
    for (codecs, name, default) in [
        ("-c:a aac -c:a:0 ac3", "a.mkv", 2.0),
        ("-c:a aac -c:a:1 eac3 -ac:a:2 6", "b.mkv", 2.0),
        ("-c:a aac -c:a:2 ac3", "a.mp4", 2.0),
        ("-c:a mp2", "a.ts", 1.0),
    ] {
        let film = make(&format!("{PICTURE} {tracks} {codecs}"), name);
        let audio = || Audio::bytes(&film[..]);
        assert_sounds(name, audio(), &[[default, default + 2.0]]);
        assert_sounds(name, audio().track(1), &[[1.0, 3.0]]);
        assert_sounds(name, audio().track(3), &[[3.0, 5.0]]);
        assert!(refusal(audio().track(4)).contains("has 3 audio tracks"), "{name}");
    }
    let sample = || Audio::file("tests/data/sample.flac");
    assert!(refusal(sample().track(2)).contains("has 1 audio track"));
    assert!(refusal(sample().track(0)).contains("count from 1"));
}

#[test]
fn what_is_not_built_in_goes_to_ffmpeg_or_asks_for_it() {
    for (options, name) in [
        ("-map 1 -t 2 -c:a libmp3lame", "film.avi"),
        ("-c:a wmav2", "song.wma"),
        ("-c:a mp2", "film.mpg"),
        ("-c:a aac", "film.flv"),
        ("-c:a eac3", "bare.eac3"),
        ("-c:a dca -strict -2", "dts.mka"),
        ("-c:a libspeex -ar 16000", "speex.ogg"),
        ("-c:a adpcm_yamaha", "yamaha.wav"),
        ("-f sox", "no-signature-known"),
    ] {
        let file = make(&format!("-map 2 {options}"), name);
        for audio in seekable_and_piped(&file) {
            assert_sounds(name, audio, &[[0.0, 2.0]]);
        }
        let error = measure_built_in(Audio::bytes(&file[..])).unwrap_err().to_string();
        assert!(error.contains("apt install ffmpeg"), "{name}: {error}");
        assert_eq!(measure(Audio::bytes(file)).unwrap().1, None, "{name}");
    }
    assert!(refusal(Audio::bytes(make(PICTURE, "mute.ts"))).contains("no audio track"));
    assert!(refusal(Audio::reader(io::repeat(b'y'))).contains("this is not audio"));
}

#[test]
fn ffmpeg_follows_no_playlist() {
    let folder = tempfile::tempdir().unwrap();
    let other = folder.path().join("other.ts");
    fs::write(&other, make("-map 2 -c:a aac", "other.ts")).unwrap();
    let other = other.display();
    for (name, text) in [
        (
            "list.m3u8",
            format!("#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{other}\n#EXT-X-ENDLIST\n"),
        ),
        ("list.ffconcat", "ffconcat version 1.0\nfile other.ts\n".to_owned()),
    ] {
        let list = folder.path().join(name);
        fs::write(&list, &text).unwrap();
        // Left to itself, ffmpeg reads the other file.
        assert!(ffmpeg(&list, "-f wav", "-").len() > 100_000, "{name}");
        for audio in seekable_and_piped(text.as_bytes()).into_iter().chain([Audio::file(list)]) {
            assert!(refusal(audio).contains("this is not audio"), "{name}");
        }
    }
}

#[test]
fn damage_costs_only_its_own_stretch_of_a_film() {
    let garbage: Vec<u8> = noise(3, 4000).iter().map(|x| (x * 256.0) as i8 as u8).collect();
    let twelve_seconds = "-map 2 -af aloop=5:96000";
    for (options, name) in [
        ("-c:a libopus", "indexed.webm"),
        ("-c:a libopus -live 1 -cluster_time_limit 30000 -cluster_size_limit 1M", "live.webm"),
        ("-map 1 -c:v mpeg2video -c:a aac", "film.mkv"),
        ("-c:a ac3", "dolby.mkv"),
        ("-c:a ac3", "dolby.ts"),
    ] {
        let whole = make(&format!("{twelve_seconds} {options}"), name);
        for filler in [&[0; 4000][..], &garbage, &[]] {
            let at = whole.len() / 3;
            let damaged = [&whole[..at], filler, &whole[at + 4000..]].concat();
            let case = format!("{name} with {:?}", filler.first());
            let (seconds, warning) = measure(Audio::bytes(&damaged[..])).unwrap();
            assert!((seconds - 12.0).abs() < 0.1 && warning.is_some(), "{case}: {seconds} s");
            let heard = sounds(Audio::reader(Cursor::new(damaged)), 0.05);
            let heard: f64 = heard.iter().map(|[start, end]| end - start).sum();
            assert!(heard > 10.5, "{case}: {heard} s are heard");
        }
    }
}

#[test]
fn a_pipe_that_fails_on_its_way_to_ffmpeg_is_not_an_ending() {
    let start = Cursor::new(make("-map 2 -c:a mp2", "a.ts")).take(20_000);
    let error = measure(Audio::reader(start.chain(Broken))).unwrap_err();
    assert!(format!("{error:#}").contains("the upload broke off"), "{error:#}");
}

#[test]
#[cfg_attr(no_test_data, ignore = "needs the test data")]
fn the_hard_recordings_speak_when_a_player_does() {
    let file = |name: &str| Audio::file(shared("hard-recordings").join(name));
    let starts = |name| sounds(file(name), 2.0).iter().map(|[start, _]| *start).collect::<Vec<_>>();
    for name in ["audio-starts-late.mp4", "audio-starts-late.mkv"] {
        assert!(matches!(starts(name)[..], [4.95..5.35]), "{name}: {:?}", starts(name));
    }
    assert!(matches!(starts("gap.mkv")[..], [..1.0, 13.15..13.55]), "{:?}", starts("gap.mkv"));
    let sentence = read_all(file("broadcast.ts")).unwrap();
    for name in ["second-track-default.mp4", "second-track-default.mkv", "dolby.mkv"] {
        let likeness = correlation(&sentence[4000..], &read_all(file(name)).unwrap(), 16_000);
        assert!(likeness > 0.8, "{name} correlates by {likeness}");
    }
    let (seconds, warning) = measure_built_in(file("damaged-middle.webm")).unwrap();
    let warning = warning.unwrap();
    assert!((seconds - 60.0).abs() < 0.1, "{seconds}");
    assert!(
        warning.starts_with("the file is damaged at 11.9") && warning.contains("; 0."),
        "{warning}"
    );
}
