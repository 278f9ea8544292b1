//! ffmpeg, for what the built-in decoders refuse.
//!
//! It sends PCM in Matroska, so that the timestamps come along. Its own filter for filling gaps
//! would hold each one in memory, however long the file says that it is.

mod log;

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};

use anyhow::{Context, Result};

use self::log::{Complaints, FfmpegLog, InputSummary};
use super::format::FileFormat;
use super::matroska::Matroska;
use super::rewind::Rewindable;
use super::{Block, FormatDecoder, Progress, TrackChoice, ogg, source};
use crate::error::{ErrorKind, reject};

/// The formats that ffmpeg may read. Each holds its own audio; playlists, manifests and scripts,
/// which name other files or addresses, are not among them. `mov` follows no reference unless it
/// is told to. `mp3` and `aac` are left out because they would take raw PCM for their own.
const DEMUXERS: &str = "ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dss,dts,dtshd,dv,eac3,flac,flv,ircam,\
                        loas,matroska,mlp,mov,mpc,mpc8,mpeg,mpegts,mxf,nistsphere,nut,ogg,oma,qcp,\
                        rm,shn,sox,tak,truehd,tta,voc,w64,wav,wtv,wv,xwma";
/// Seconds that ffmpeg adds to each timestamp, since Matroska has no negative ones. It is more than
/// the 26.5 hours after which a broadcast's clock wraps.
const TIME_BIAS: f64 = 100_000.0;

pub struct Ffmpeg {
    process: Process,
    output: Matroska,
    log: FfmpegLog,
    input: InputSummary,
    /// ffmpeg's name for the track's codec.
    codec: String,
    /// Gets the error if the pipe that feeds ffmpeg fails.
    broken_pipe: Receiver<io::Error>,
    /// Whether an Ogg file lacks pages. Final only at the end.
    lacks_pages: Arc<AtomicBool>,
}

/// A child that doesn't outlive its reader.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only when the process has already ended and been reaped.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Ffmpeg {
    /// Decodes `bytes`, which the built-in decoders gave up on with `refusal`.
    pub fn open(
        program: &str,
        mut bytes: Rewindable,
        format: FileFormat,
        track: &mut TrackChoice,
        refusal: anyhow::Error,
    ) -> Result<Self> {
        let mut lacks_pages = Arc::default();
        if matches!(format, FileFormat::Ogg) {
            let checked;
            (checked, lacks_pages) = ogg::check_pages(source::pipe(bytes.into_reader()?));
            bytes = Rewindable::pipe(checked);
        }
        let (mut command, pipe) = match bytes {
            Rewindable::Pipe(_) => (
                command(program, "pipe", "pipe:0", Stdio::piped(), track),
                Some(bytes.into_reader()?),
            ),
            // ffmpeg never sees the file's name, which could pass for an address or a pattern.
            bytes => {
                let file = bytes.into_file()?.into();
                (command(program, "file", "file:/dev/stdin", file, track), None)
            }
        };
        let mut process = match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(advise_installing(&refusal));
            }
            spawned => Process(spawned.context("starting ffmpeg")?),
        };
        let broken_pipe = feed(pipe.zip(process.0.stdin.take()));
        let stdout = process.0.stdout.take().context("ffmpeg has no output")?;
        let (input, log) = FfmpegLog::read(process.0.stderr.take().context("ffmpeg has no log")?);
        let Some(input) = input else {
            check_pipe(&broken_pipe)?;
            return undecodable(refusal);
        };
        track.check(input.audio_codecs.len())?;
        let Ok(mut output) = Matroska::open(source::pipe(stdout), &mut TrackChoice::new(None)?)
        else {
            check_pipe(&broken_pipe)?;
            return undecodable(refusal);
        };
        output.start_at(TIME_BIAS + input.origin());
        let codec = input.audio_codecs[track.index()].clone();
        Ok(Self { process, output, log, input, broken_pipe, lacks_pages, codec })
    }

    pub fn declared_seconds(&self) -> Option<f64> {
        self.input.declared_seconds()
    }
}

impl FormatDecoder for Ffmpeg {
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>> {
        progress.timeline.omits_silence = self.codec.starts_with("amr");
        // ffmpeg times AVI by its blocks, which are no measure of these codecs' frames.
        progress.timeline.ignores_gaps =
            self.input.demuxer == "avi" && matches!(&*self.codec, "aac" | "vorbis");
        match self.output.next(progress) {
            Ok(None) => {}
            // The output ended before any audio, and the log says why.
            Err(error) if ErrorKind::of(&error) == ErrorKind::InvalidInput => {}
            block => return block,
        }
        let status = self.process.0.wait()?;
        check_pipe(&self.broken_pipe)?;
        let Complaints { first, of_demuxer } = self.log.complaints();
        if !status.success() || progress.seconds == 0.0 {
            let cause = first.unwrap_or_else(|| status.to_string());
            reject!(InvalidInput, "the file is damaged: ffmpeg can't decode it ({cause})");
        }
        // The decoders report AMR's silent frames as errors, and also the byte that pads GSM in WAV.
        let complains_anyway = self.codec.starts_with("amr") || self.codec.starts_with("gsm");
        if let Some(complaint) = if complains_anyway { of_demuxer } else { first } {
            progress.fault.get_or_insert(format!("the file is damaged (ffmpeg: {complaint})"));
        }
        if self.lacks_pages.load(Ordering::Relaxed) {
            progress.cut_short();
        }
        Ok(None)
    }

    fn duration_hint(&self) -> Option<f64> {
        self.input.seconds
    }
}

/// The command that reads `stdin` as `url`, and can use no other `protocol`.
fn command(program: &str, protocol: &str, url: &str, stdin: Stdio, track: &TrackChoice) -> Command {
    let mut command = Command::new(program);
    command
        .args(["-nostdin", "-hide_banner", "-nostats", "-loglevel", "level+info"])
        .args(["-protocol_whitelist", protocol, "-format_whitelist", DEMUXERS])
        .args(["-max_error_rate", "1", "-copyts", "-threads", "1", "-i", url])
        .args(["-map", &format!("0:a:{}", track.index())])
        .args(["-map_metadata", "-1", "-map_chapters", "-1", "-c:a", "pcm_f32le"])
        .args(["-output_ts_offset", &TIME_BIAS.to_string(), "-f", "matroska", "pipe:1"])
        .env("AV_LOG_FORCE_NOCOLOR", "1")
        .env_remove("FFREPORT")
        // Ctrl-C must not reach it, because audio that has arrived is still to be finished.
        .process_group(0)
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Copies a pipe to ffmpeg on a thread, which ends when either of them does.
fn feed(ends: Option<(impl Read + Send + 'static, ChildStdin)>) -> Receiver<io::Error> {
    let (failure, failures) = channel();
    if let Some((mut pipe, mut stdin)) = ends {
        std::thread::spawn(move || match io::copy(&mut pipe, &mut stdin) {
            // The error is sent before `stdin` closes, so it is there when ffmpeg ends.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => drop(failure.send(error)),
            _ => {}
        });
    }
    failures
}

fn check_pipe(failures: &Receiver<io::Error>) -> Result<()> {
    failures.try_recv().map_or(Ok(()), Err).context("reading the audio")
}

fn advise_installing(refusal: &anyhow::Error) -> anyhow::Error {
    let kind = ErrorKind::of(refusal);
    let advice = match kind {
        ErrorKind::Unsupported => ", so it needs ffmpeg, which isn't installed",
        _ => "; ffmpeg reads more kinds of file, but isn't installed",
    };
    kind.error(format!("{refusal:#}{advice} (`apt install ffmpeg`)"))
}

fn undecodable<T>(refusal: anyhow::Error) -> Result<T> {
    if ErrorKind::of(&refusal) == ErrorKind::Unsupported {
        reject!(InvalidInput, "{refusal:#}, and ffmpeg can't decode this file: it may be damaged");
    }
    Err(refusal)
}
