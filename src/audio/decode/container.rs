//! The formats that Symphonia demultiplexes.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use symphonia::core::codecs::CodecParameters;
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::errors::Error;
use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::core::packet::Packet;
use symphonia::core::units::{Duration, TimeBase};

use super::codec::PacketDecoder;
use super::timeline::SLACK;
use super::{Block, FormatDecoder, PlayTime, Progress, Source, TrackChoice, unsupported};
use crate::error::reject;

/// Takes each packet's timestamp and length, and gives the time at which it is played, if it is.
/// All are in seconds.
type PacketClock = Box<dyn FnMut(f64, f64) -> Option<f64> + Send>;

pub struct Container {
    /// The format's name, for errors.
    name: &'static str,
    reader: Box<dyn FormatReader>,
    track: AudioTrack,
    /// The track's place among the audio tracks, in each part of a chained file.
    track_index: usize,
    /// Whether bytes are missing in a way that `reader` doesn't report. Final only at the end.
    pub incomplete: Arc<AtomicBool>,
    /// Without one, a track is played from its first packet.
    pub clock: Option<PacketClock>,
    /// False if the track may go on after the length that it declares.
    pub declares_whole_length: bool,
    /// Whether that length may count the last packet as a full one.
    pub counts_padding: bool,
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
    /// The seconds from there to the end of the last packet.
    reached: f64,
    longest_packet: f64,
}

pub fn probe(name: &str, source: Source) -> Result<Box<dyn FormatReader>> {
    symphonia::default::get_probe()
        .probe(&Default::default(), source, Default::default(), Default::default())
        .or_else(|error| fail(name, error))
}

impl Container {
    pub fn open(name: &'static str, source: Source, choice: &mut TrackChoice) -> Result<Self> {
        let reader = probe(name, source)?;
        let ids = audio_tracks(&*reader);
        // Symphonia lists no track for a codec that it doesn't know.
        if ids.is_empty() {
            return unsupported(&format!("this {name} file's codec"));
        }
        let id = choice.among(ids, |_| true)?;
        let container = Self::with_track(name, reader, id, |_| {})?;
        Ok(Self { track_index: choice.index(), ..container })
    }

    /// `amend` corrects the codec parameters that `reader` reports for the track.
    pub fn with_track(
        name: &'static str,
        reader: Box<dyn FormatReader>,
        id: u32,
        amend: impl FnOnce(&mut AudioCodecParameters),
    ) -> Result<Self> {
        Ok(Self {
            name,
            track: AudioTrack::new(&*reader, Some(id), amend)?,
            reader,
            track_index: 0,
            incomplete: Arc::default(),
            clock: None,
            declares_whole_length: true,
            counts_padding: false,
        })
    }

    /// The packet's samples, or `None` if they are not played.
    fn decode(&mut self, packet: &Packet, progress: &mut Progress) -> Option<Block> {
        let track = &mut self.track;
        let decoded = track.decoder.decode(packet);
        let length = decoded.as_ref().map_or(0.0, Block::seconds);
        if let Some(time) = track.time_base.and_then(|base| base.calc_time(packet.pts)) {
            let time = time.as_secs_f64().max(0.0);
            let elapsed = time - *track.start.get_or_insert(time);
            track.reached = track.reached.max(elapsed);
            let declared = track.declared_seconds.filter(|_| self.declares_whole_length);
            let is_past_end = declared.is_some_and(|declared| elapsed > declared + 1.0);
            let seconds = match &mut self.clock {
                Some(clock) => clock(time, length)?,
                None => track.earlier_seconds + elapsed,
            };
            progress.place(PlayTime { seconds, is_past_end });
        }
        let block = progress.conceal(decoded);
        track.reached += block.seconds();
        track.longest_packet = track.longest_packet.max(length);
        Some(block)
    }

    /// The length of the longest track.
    fn media_seconds(&self) -> Option<f64> {
        let media = self.reader.media_info();
        seconds(media.time_base, media.duration)
    }

    /// Reports what the track that has ended lacks. `abruptly` means that the bytes ran out in it.
    fn end_track(&self, abruptly: bool, progress: &mut Progress) -> Result<()> {
        let AudioTrack { declared_seconds, reached, longest_packet, .. } = self.track;
        let slack = if self.counts_padding { SLACK.max(longest_packet) } else { SLACK };
        let incomplete = abruptly || declared_seconds.is_some_and(|all| all - reached > slack);
        if incomplete && progress.seconds == 0.0 {
            reject!(InvalidInput, "the {} file is incomplete: it ends before its audio", self.name);
        } else if incomplete {
            progress.cut_short();
        }
        Ok(())
    }
}

impl FormatDecoder for Container {
    fn next(&mut self, progress: &mut Progress) -> Result<Option<Block>> {
        let abruptly = loop {
            match self.reader.next_packet() {
                Ok(Some(packet)) if packet.track_id == self.track.id => {
                    if let Some(block) = self.decode(&packet, progress) {
                        return Ok(Some(block));
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) => break self.incomplete.load(Ordering::Relaxed),
                Err(Error::ResetRequired) => {
                    self.end_track(false, progress)?;
                    let id = audio_tracks(&*self.reader).get(self.track_index).copied();
                    self.track = AudioTrack::new(&*self.reader, id, |_| {})?;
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
        reader: &dyn FormatReader,
        id: Option<u32>,
        amend: impl FnOnce(&mut AudioCodecParameters),
    ) -> Result<Self> {
        let Some(track @ Track { codec_params: Some(CodecParameters::Audio(parameters)), .. }) =
            reader.tracks().iter().find(|track| Some(track.id) == id)
        else {
            return unsupported("the file's audio codec");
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
            reached: 0.0,
            longest_packet: 0.0,
        })
    }
}

/// The ids of the audio tracks.
fn audio_tracks(reader: &dyn FormatReader) -> Vec<u32> {
    let is_audio = |track: &&Track| track.track_type() == Some(TrackType::Audio);
    reader.tracks().iter().filter(is_audio).map(|track| track.id).collect()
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
