//! Signals and measures for the audio tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
pub use voxlet_numerics::signals::{correlation, noise, tone};

use super::{Audio, Reader};

/// The whole recording at 16 kHz.
pub fn read_all(audio: Audio) -> Result<Vec<f32>> {
    let mut reader = Reader::open(audio, 16_000)?;
    let mut samples = Vec::new();
    while let Some(block) = reader.read()? {
        samples.extend(block);
    }
    Ok(samples)
}

/// Runs ffmpeg on `input` with the output `options`, and returns what it writes to `output`
/// (a file name, or `-` for a pipe). Anything that ffmpeg calls an error fails the test.
pub fn ffmpeg(input: &Path, options: &str, output: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let result = Command::new("ffmpeg")
        .current_dir(&folder)
        .args(["-nostdin", "-v", "error", "-i"])
        .arg(std::path::absolute(input).unwrap())
        .args(options.split_whitespace())
        .arg(output)
        .output()
        .expect("the audio tests need ffmpeg");
    let errors = String::from_utf8_lossy(&result.stderr);
    assert!(result.status.success() && errors.is_empty(), "ffmpeg {options} {output}: {errors}");
    if output == "-" { result.stdout } else { std::fs::read(folder.path().join(output)).unwrap() }
}

/// The files in `folder` other than its notes and tables, by name.
pub fn recordings(folder: &Path) -> Vec<(String, PathBuf)> {
    let mut files: Vec<_> = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap())
        .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
        .filter(|(name, _)| !name.ends_with(".md") && !name.ends_with(".tsv"))
        .collect();
    files.sort();
    files
}
