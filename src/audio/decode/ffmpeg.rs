//! The telephone codecs AMR and GSM, which only ffmpeg decodes.

use std::io::{self, Read};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::{Block, FormatDecoder, Progress, Wav, WavHeader, source};
use crate::error::reject;

/// ffmpeg drops AMR's silence frames as errors; these options go on and fill the gaps.
const KEEP_TIME: [&str; 4] =
    ["-max_error_rate", "1", "-af", "aresample=async=1:min_hard_comp=0.01:first_pts=0"];

pub struct Ffmpeg {
    name: &'static str,
    process: Process,
    output: Box<dyn FormatDecoder>,
    _input: NamedTempFile,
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
    /// Decodes `bytes`, in the format `name`, with the `demuxer` given.
    ///
    /// Naming the demuxer keeps ffmpeg from taking the bytes for a playlist of other files.
    pub fn open(
        name: &'static str,
        demuxer: &str,
        mut bytes: impl Read,
    ) -> Result<Box<dyn FormatDecoder>> {
        let mut input = NamedTempFile::new().context("creating a temporary file for the audio")?;
        io::copy(&mut bytes, &mut input).context("copying the audio to a temporary file")?;
        let spawned = Command::new("ffmpeg")
            .args(["-nostdin", "-protocol_whitelist", "file", "-f", demuxer, "-i"])
            .arg(input.path())
            .args(KEEP_TIME)
            .args(["-vn", "-c:a", "pcm_f32le", "-f", "wav", "-"])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        let mut process = match spawned {
            Err(error) if error.kind() == io::ErrorKind::NotFound => reject!(
                Unsupported,
                "{name} audio needs ffmpeg, which isn't installed (`apt install ffmpeg`)"
            ),
            spawned => Process(spawned.context("starting ffmpeg")?),
        };
        let stdout = process.0.stdout.take().context("ffmpeg has no output")?;
        let mut wav = source::pipe(stdout);
        let output = Wav::open(WavHeader::read(&mut wav).or_else(|_| fail(name))?, wav)?;
        Ok(Box::new(Self { name, process, output, _input: input }))
    }
}

impl FormatDecoder for Ffmpeg {
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>> {
        let block = self.output.next(progress)?;
        if block.is_none() && !(self.process.0.wait()?.success() && progress.seconds > 0.0) {
            return fail(self.name);
        }
        Ok(block)
    }

    fn duration_hint(&self) -> Option<f64> {
        None
    }
}

fn fail<T>(name: &str) -> Result<T> {
    reject!(InvalidInput, "ffmpeg can't decode this file as {name}: it is damaged or has no audio")
}
