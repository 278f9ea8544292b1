//! The formats that Symphonia demultiplexes.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use symphonia::core::codecs::CodecParameters;
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::errors::Error;
use symphonia::core::formats::well_known::FORMAT_ID_MKV;
use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::core::units::{Duration, TimeBase};

use super::codec::PacketDecoder;
use super::{Block, FormatDecoder, Progress, Source};
use crate::error::reject;

/// Codec delays and rounded timestamps explain a shortfall of up to this many seconds.
const SLACK: f64 = 0.05;

pub struct Container {
    /// The format's name, for errors.
    name: &'static str,
    reader: Box<dyn FormatReader>,
    track: AudioTrack,
    /// Whether bytes are missing in a way that `reader` doesn't report. Final only at the end.
    pub incomplete: Arc<AtomicBool>,
}

/// The track being decoded. A chained Ogg file has several in a row.
struct AudioTrack {
    id: u32,
    decoder: PacketDecoder,
    time_base: Option<TimeBase>,
    declared_seconds: Option<f64>,
    /// The length of the tracks before this one.
    earlier_seconds: f64,
    /// The time of the first packet.
    start: Option<f64>,
    /// How far the decoded audio has fallen behind the timestamps.
    lost_seconds: f64,
}

pub fn probe(name: &str, source: Source) -> Result<Box<dyn FormatReader>> {
    symphonia::default::get_probe()
        .probe(&Default::default(), source, Default::default(), Default::default())
        .or_else(|error| fail(name, error))
}

impl Container {
    pub fn open(name: &'static str, source: Source) -> Result<Box<dyn FormatDecoder>> {
        Ok(Box::new(Self::new(name, probe(name, source)?, |_| {})?))
    }

    /// `amend` corrects the codec parameters that `reader` reports for the audio track.
    pub fn new(
        name: &'static str,
        reader: Box<dyn FormatReader>,
        amend: impl FnOnce(&mut AudioCodecParameters),
    ) -> Result<Self> {
        let track = AudioTrack::new(name, &*reader, amend)?;
        Ok(Self { name, reader, track, incomplete: Arc::default() })
    }

    /// The length of the longest track.
    fn media_seconds(&self) -> Option<f64> {
        let media = self.reader.media_info();
        seconds(media.time_base, media.duration)
    }

    /// Reports what the track that has ended lacks. `abruptly` means that the bytes ran out in it.
    fn end_track(&self, abruptly: bool, progress: &mut Progress) -> Result<()> {
        let AudioTrack { declared_seconds, earlier_seconds, lost_seconds, .. } = self.track;
        let is_short = |declared: f64| earlier_seconds + declared - progress.seconds > SLACK;
        // A whole Matroska file also ends abruptly if it was recorded live or comes from a pipe.
        let incomplete = if abruptly && self.reader.format_info().format == FORMAT_ID_MKV {
            self.media_seconds().is_some_and(is_short) || progress.seconds == 0.0
        } else {
            abruptly || declared_seconds.is_some_and(is_short)
        };
        if incomplete && progress.seconds == 0.0 {
            reject!(InvalidInput, "the {} file is incomplete: it ends before its audio", self.name);
        } else if lost_seconds > SLACK {
            progress.fault =
                Some(format!("{lost_seconds:.2} s of audio are missing inside the file"));
        } else if incomplete {
            progress.cut_short();
        }
        Ok(())
    }
}

impl FormatDecoder for Container {
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>> {
        let abruptly = loop {
            let track = &mut self.track;
            match self.reader.next_packet() {
                Ok(Some(packet)) if packet.track_id == track.id => {
                    if let Some(time) = track.time_base.and_then(|base| base.calc_time(packet.pts))
                    {
                        let time = time.as_secs_f64().max(0.0);
                        let elapsed = time - *track.start.get_or_insert(time);
                        track.lost_seconds = track.earlier_seconds + elapsed - progress.seconds;
                    }
                    return Ok(Some(progress.conceal(track.decoder.decode(&packet))));
                }
                Ok(Some(_)) => {}
                Ok(None) => break self.incomplete.load(Ordering::Relaxed),
                Err(Error::ResetRequired) => {
                    self.end_track(false, progress)?;
                    self.track = AudioTrack::new(self.name, &*self.reader, |_| {})?;
                    self.track.earlier_seconds = progress.seconds;
                }
                Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                    break true;
                }
                Err(error) => return fail(self.name, error),
            }
        };
        self.end_track(abruptly, progress).map(|()| None)
    }

    fn duration_hint(&self) -> Option<f64> {
        Some(self.track.earlier_seconds + self.track.declared_seconds.or(self.media_seconds())?)
    }
}

impl AudioTrack {
    fn new(
        name: &str,
        reader: &dyn FormatReader,
        amend: impl FnOnce(&mut AudioCodecParameters),
    ) -> Result<Self> {
        // Symphonia's default track has a codec that it knows. `amend` may identify another.
        let track = reader.default_track(TrackType::Audio).or(reader.first_track(TrackType::Audio));
        let Some(track @ Track { codec_params: Some(CodecParameters::Audio(parameters)), .. }) =
            track
        else {
            let unknown = reader.tracks().iter().any(|track| track.track_type().is_none());
            let qualifier = if unknown { " in a known codec" } else { "" };
            reject!(InvalidInput, "the {name} file has no audio track{qualifier}");
        };
        let mut parameters = parameters.clone();
        amend(&mut parameters);
        Ok(Self {
            id: track.id,
            decoder: PacketDecoder::new(&parameters)?,
            time_base: track.time_base,
            declared_seconds: seconds(track.time_base, track.duration),
            earlier_seconds: 0.0,
            start: None,
            lost_seconds: 0.0,
        })
    }
}

fn seconds(time_base: Option<TimeBase>, duration: Option<Duration>) -> Option<f64> {
    Some(time_base?.calc_duration(duration?)?.as_secs_f64()).filter(|&seconds| seconds > 0.0)
}

fn fail<T>(name: &str, error: Error) -> Result<T> {
    match error {
        Error::IoError(error)
            if !matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::InvalidInput) =>
        {
            Err(error).context("reading the audio")
        }
        error => reject!(InvalidInput, "the {name} file is incomplete or damaged ({error})"),
    }
}
