//! A file that declares its length is whole only if all of that is there.

use super::*;

/// After the helper's own, the inputs are a picture for 6 s and noise for 4 s.
const INPUTS: &str =
    "-f lavfi -i testsrc=s=32x32:r=25:d=6 -f lavfi -i anoisesrc=r=16000:d=4:seed=1";

/// The format, and the other options. In the films, the picture outlasts the sound, and
/// the first file's sound starts late.
const FORMS: [(&str, &str); 20] = [
    ("avi", "-c:a libmp3lame -q:a 5 -af asetpts=PTS+1/TB"),
    ("avi", "-c:a pcm_s16le -map 1 -c:v mpeg4"),
    ("avi", "-c:a flac"),
    ("asf", "-c:a wmav2"),
    ("asf", "-c:a wmav2 -map 1 -c:v wmv2"),
    ("flv", "-c:a libmp3lame -ar 22050"),
    ("flv", "-c:a aac -map 1 -t 60"),
    ("au", "-c:a pcm_mulaw"),
    ("wav", "-c:a libgsm_ms -ar 8000"),
    ("wav", "-c:a g722"),
    ("wav", "-c:a libmp3lame"),
    ("spx", "-c:a libspeex"),
    ("w64", ""),
    ("sox", ""),
    ("wv", "-frame_size 4000"),
    ("tta", ""),
    ("rm", "-c:a real_144 -ar 8000"),
    ("mxf", "-ar 48000 -map 1 -c:v mpeg2video"),
    ("aiff", "-c:a adpcm_ima_qt"),
    ("caf", "-c:a adpcm_ima_qt"),
];

fn make(format: &str, options: &str, output: &str) -> Vec<u8> {
    let options = format!("{INPUTS} {options} -map 2 -f {format}");
    ffmpeg(Path::new("tests/data/sample.flac"), &options, output)
}

#[track_caller]
fn assert_healthy(case: &str, audio: Audio) {
    let (seconds, warning) = measure(audio).unwrap();
    assert!(seconds > 3.9 && warning.is_none(), "{case}: {seconds} s, {warning:?}");
}

#[track_caller]
fn assert_noticed(case: &str, audio: Audio) {
    let (seconds, warning) = measure(audio).unwrap();
    assert!(warning.is_some(), "{case}: {seconds} s passed as whole");
}

#[test]
fn a_cut_is_noticed_and_a_whole_file_passes() {
    for (format, options) in FORMS {
        let (case, whole) = (format!("{format} {options}"), make(format, options, "file"));
        // A cut at a multiple of 4,096 bytes, as a full disk makes, often falls between packets.
        let cut = &whole[..(whole.len() / 2).next_multiple_of(4096)];
        seekable_and_piped(&whole).into_iter().for_each(|audio| assert_healthy(&case, audio));
        seekable_and_piped(cut).into_iter().for_each(|audio| assert_noticed(&case, audio));
    }
}

#[test]
fn a_length_that_counts_the_last_packets_padding_is_no_cut() {
    assert_healthy("ALAC in CAF", Audio::bytes(make("caf", "-c:a alac", "file")));
}

#[test]
fn frames_of_varying_size_in_avi_leave_no_gaps() {
    // ffmpeg writes Vorbis with a late first timestamp.
    for (codec, start) in [("-c:a aac", 0.0), ("-c:a libvorbis", 0.2), ("-c:a flac", 0.0)] {
        let file = ffmpeg(Path::new("tests/data/sample.flac"), codec, "talk.avi");
        let (seconds, warning) = measure(Audio::bytes(file)).unwrap();
        assert!((4.5..4.7).contains(&(seconds - start)), "{codec}: {seconds} s");
        assert_eq!(warning, None, "{codec}");
    }
}

#[test]
fn a_header_that_was_written_to_a_pipe_declares_nothing() {
    let plain = ["-c:a pcm_s16be", "-c:a pcm_s24be -af atrim=end_sample=63999"];
    for (format, options) in FORMS.into_iter().chain(plain.map(|options| ("aiff", options))) {
        let pipe = Cursor::new(make(format, options, "-"));
        assert_healthy(&format!("{format} {options}"), Audio::reader(pipe));
    }
}

#[test]
fn a_file_that_lacks_its_sizes_is_read_whole_and_left_as_it_is() {
    for format in ["aiff", "w64"] {
        let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), make(format, "", "-"));
        std::fs::write(&file, &bytes).unwrap();
        let whole = measure(Audio::bytes(make(format, "", "file"))).unwrap();
        assert_eq!(measure(Audio::file(file.path())).unwrap(), whole, "{format}");
        assert!(std::fs::read(&file).unwrap() == bytes, "{format}");
    }
}

#[test]
fn a_hole_is_noticed_where_the_size_is_right() {
    for (format, options) in &FORMS[..5] {
        let mut file = make(format, options, "file");
        let tenth = file.len() / 10;
        file[6 * tenth..7 * tenth].fill(0);
        assert_noticed(&format!("{format} {options}"), Audio::bytes(file));
    }
}

#[test]
fn no_header_makes_its_reader_panic() {
    for (format, options) in FORMS {
        let mut header = make(format, &format!("{options} -t 0.2"), "file");
        header.truncate(8192);
        let read = |bytes: &[u8]| {
            let mut source = source::new(Cursor::new(bytes.to_vec()));
            declared::end_of_sound_chunk(&mut source).unwrap();
            Declared::read(&mut source).unwrap();
        };
        for at in 0..header.len().min(200) {
            read(&header[..at]);
            read(&[&header[..at], &[0xff; 8], header.get(at + 8..).unwrap_or(&[])].concat());
        }
    }
}
