//! What the decoders' tests share: ways to read a file, from a path and from a pipe.

mod cuts;
mod damage;
mod films;
mod forms;

use std::fs;
use std::io::{self, Cursor, Read};
use std::path::PathBuf;

use super::*;
use crate::audio::testing::{ffmpeg, read_all};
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

fn refusal(audio: Audio) -> String {
    let error = measure(audio).unwrap_err();
    assert_eq!(ErrorKind::of(&error), ErrorKind::InvalidInput, "{error:#}");
    error.to_string()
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
