//! What ffmpeg's log says of its input. A pipe can be read only once, so ffprobe can't be asked.

use std::io::{BufRead, BufReader, Read};
use std::thread::JoinHandle;

/// A longer line is read in pieces.
const MAX_LINE: u64 = 512;
/// The demuxers that take the duration from the header, and not from the file's size or its end.
const READ_DURATION: [&str; 11] =
    ["aiff", "ape", "asf", "dsf", "flac", "mpc", "mpc8", "nistsphere", "tak", "tta", "wv"];
/// These demuxers read in pieces of one size, and call a short last piece corrupt even where the
/// header leaves the length open.
const READ_PIECES: [&str; 3] = ["caf", "w64", "wav"];

#[derive(Debug, Default, PartialEq)]
pub struct InputSummary {
    pub demuxer: String,
    pub seconds: Option<f64>,
    /// Whether ffmpeg says that `seconds` comes from the bit rate.
    is_estimate: bool,
    /// The timestamp at which the earliest track starts, in seconds.
    start: f64,
    has_video: bool,
    /// One for each audio track.
    pub audio_codecs: Vec<String>,
}

impl InputSummary {
    /// The timestamp that a player shows as zero, by the rule of the built-in readers.
    pub fn origin(&self) -> f64 {
        let starts_at_zero = matches!(self.demuxer.as_str(), "matroska" | "mov");
        if starts_at_zero && !self.has_video { 0.0 } else { self.start }
    }

    /// The length of the audio, where the header gives it and it can be of no other track.
    pub fn declared_seconds(&self) -> Option<f64> {
        let is_declared = READ_DURATION.contains(&self.demuxer.as_str()) && !self.is_estimate;
        let is_alone = !self.has_video && self.audio_codecs.len() == 1;
        Some(self.seconds.filter(|_| is_declared && is_alone)? - self.start.max(0.0))
    }

    /// Takes what it can from a line of the input's description.
    fn note(&mut self, line: &str) {
        if let Some(rest) = line.strip_prefix("  Duration: ") {
            let parts = first_word(rest).split(':').map(number);
            self.seconds = parts.into_iter().try_fold(0.0, |sum, part| Some(sum * 60.0 + part?));
            let start = rest.split_once("start: ").and_then(|(_, rest)| number(first_word(rest)));
            self.start = start.unwrap_or(0.0);
        } else if line.trim_start().starts_with("Stream #0:") {
            let codec = line.split_once(": Audio: ").map(|(_, rest)| first_word(rest).to_owned());
            self.audio_codecs.extend(codec);
            self.has_video |= line.contains(": Video: ") && !line.contains("(attached pic)");
        }
    }
}

/// The first errors in the log.
#[derive(Default)]
pub struct Complaints {
    pub first: Option<String>,
    /// The first that is about the file's structure, and not a codec's packet.
    pub of_demuxer: Option<String>,
}

impl Complaints {
    fn note(&mut self, line: &str) {
        let Some(complaint) = complaint_in(line) else { return };
        if is_of_demuxer(line) {
            self.of_demuxer.get_or_insert_with(|| complaint.clone());
        }
        self.first.get_or_insert(complaint);
    }
}

/// The rest of the log, which a thread reads so that ffmpeg never waits for it.
pub struct FfmpegLog(Option<JoinHandle<Complaints>>);

impl FfmpegLog {
    /// Waits until ffmpeg has described its input. There is no summary if it couldn't open that.
    pub fn read(log: impl Read + Send + 'static) -> (Option<InputSummary>, Self) {
        let mut log = BufReader::new(log);
        let mut lines = std::iter::from_fn(move || {
            let mut line = Vec::new();
            (&mut log).take(MAX_LINE).read_until(b'\n', &mut line).ok().filter(|&n| n > 0)?;
            Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
        });
        let (mut summary, mut is_estimate) = (None::<InputSummary>, false);
        let mut complaints = Complaints::default();
        for line in lines.by_ref() {
            let text = line.strip_prefix("[info] ").unwrap_or(&line);
            if text == "Stream mapping:" {
                break;
            } else if let Some(summary) = &mut summary {
                summary.note(text);
            } else if let Some(rest) = text.strip_prefix("Input #0, ") {
                let demuxer = first_word(rest).into();
                summary = Some(InputSummary { demuxer, is_estimate, ..<_>::default() });
            } else if line.contains("Estimating duration from bitrate") {
                is_estimate = true;
            } else if is_of_demuxer(&line) {
                // Other early errors are from trying each track, as on video that starts mid-scene.
                complaints.note(&line);
            }
        }
        let reads_pieces = summary.as_ref().is_some_and(|it| READ_PIECES.contains(&&*it.demuxer));
        // AVI may hold empty chunks, and ffmpeg ends FLAC with one. It refuses them as arguments.
        let has_empty_packets = summary.as_ref().is_some_and(|it| it.demuxer == "avi");
        let is_harmless = move |line: &str| {
            reads_pieces && line.contains("corrupt input")
                || has_empty_packets && line.ends_with(": Invalid argument")
        };
        let rest = move || {
            lines.filter(|line| !is_harmless(line)).for_each(|line| complaints.note(&line));
            complaints
        };
        (summary, Self(Some(std::thread::spawn(rest))))
    }

    /// Waits for the log to end.
    pub fn complaints(&mut self) -> Complaints {
        self.0.take().and_then(|thread| thread.join().ok()).unwrap_or_default()
    }
}

fn is_of_demuxer(line: &str) -> bool {
    line.starts_with("[matroska") || line.starts_with("[mov")
}

fn complaint_in(line: &str) -> Option<String> {
    let after = |level: &str| Some(line.split_once(level)?.1);
    let corruption = after("[warning] ").filter(|text| text.contains("corrupt input"));
    let text = after("[error] ").or(after("[fatal] ")).or(corruption)?;
    Some(text.replace(char::is_control, " "))
}

fn first_word(text: &str) -> &str {
    text.split([',', ' ']).next().unwrap_or(text)
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_input_is_summarised_and_only_errors_in_the_audio_count() {
        let log = "[h264 @ 0x1] [error] no frame!\n\
                   [info] Input #0, mpegts, from 'pipe:0':\n\
                   [info]   Duration: 01:00:20.50, start: 1.736000, bitrate: 45 kb/s\n\
                   [info]   Stream #0:0[0x100]: Video: h264 (High), yuv420p\n\
                   [info]   Stream #0:1[0x101](deu): Audio: ac3 (AC-3 / 0x332D4341), 48000 Hz\n\
                   [info]   Stream #0:2[0x102]: Audio: mp2, 48000 Hz\n\
                   [info] Stream mapping:\n\
                   [info]   Stream #0:0: Audio: pcm_f32le, 48000 Hz\n\
                   [ac3 @ 0x2] [error] frame sync error\n\
                   [error] Error while decoding stream #0:1\n";
        let (summary, mut rest) = FfmpegLog::read(log.as_bytes());
        let summary = summary.unwrap();
        assert_eq!((summary.seconds, summary.origin()), (Some(3620.5), 1.736));
        assert_eq!(summary.audio_codecs, ["ac3", "mp2"]);
        assert_eq!(rest.complaints().first.unwrap(), "frame sync error");
        assert_eq!(FfmpegLog::read(&b"[error] pipe:0: Invalid data\n"[..]).0, None);
    }
}
